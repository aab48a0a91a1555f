import inspect
import io
import json
from annotationlib import Format
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text

import sca_snn
from sca_snn import InputError, plots
from sca_snn.plots import validation
from sca_snn.runs.evaluate import build_evaluation

STUDY_PLOTS = "class_similarity", "feature_map", "recall_curves"
RUN_PLOTS = [name for name in plots.__all__ if name not in STUDY_PLOTS]
SWEEP_PLOTS = [
    name
    for name in RUN_PLOTS
    if "GroupLike" in str(inspect.signature(getattr(plots, name), annotation_format=Format.STRING))
]
EVALUATION = build_evaluation(
    np.array([0, 0, 0, 0, 1]), np.array([0, 0, 0, 2, 1]), ["a", "$b$", "c"]
)
# The number of labels of a plot of one two-task run, where that is not 2.
LABEL_COUNTS = {"raster": 3, "confusion_matrix": 3} | dict.fromkeys(
    (
        "accuracy_curve",
        "distance_and_pruning",
        "energy_by_task",
        "metric_by_setting",
        "validation_curve",
    ),
    1,
)


def list_texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


@pytest.mark.parametrize("name", RUN_PLOTS)
def test_every_plot_draws_into_ax_with_labels_and_rcparams(name, finished_sweep, stream):
    run = finished_sweep / "inherit/seed-0"
    arguments = {
        "raster": (run, stream[1].test.images[0], 2),
        "confusion_matrix": (EVALUATION,),
        "neuron_history": (run, stream[1].test, 2, 1, 4, 0),
    }
    labels = [f"Label {index}" for index in range(LABEL_COUNTS.get(name, 2))]
    with matplotlib.rc_context({"axes.labelsize": 7, "axes.titlesize": 8, "image.cmap": "gray"}):
        figure = Figure()
        unused, axes = figure.subplots(2)
        assert getattr(plots, name)(*arguments.get(name, [run]), ax=axes, labels=labels) is figure
    assert axes.has_data()
    assert not unused.has_data()
    assert (axes.xaxis.label.get_size(), axes.title.get_size()) == (7, 8)
    assert axes.get_xlabel()
    assert any(labels[0] in text for text in list_texts(figure))


@pytest.mark.parametrize("name", STUDY_PLOTS)
def test_every_study_plot_draws_into_ax_with_labels(name):
    study = SimpleNamespace(
        classes=["a", "b"],
        similarity=np.eye(2),
        linkage=np.array([[0, 1, 1.0, 2]]),
        similar={2: [0]},
        confusion=dict.fromkeys(("fil", "swil")),
        curves=lambda *_: np.array([[0.1, 0.2], [0.3, 0.4]]),
        features={"swil": (np.eye(6), np.arange(6) % 2)},
    )
    axes = Figure().subplots()
    assert getattr(plots, name)(study, ax=axes, labels=["First", "Second"]) is axes.figure
    assert axes.has_data()
    assert {"First", "Second"} <= set(list_texts(axes.figure))


@pytest.mark.parametrize("name", SWEEP_PLOTS)
def test_a_plot_of_a_sweep_names_its_settings(name, finished_sweep):
    texts = " ".join(list_texts(getattr(plots, name)(finished_sweep, labels={"inherit": "Ours"})))
    assert "Ours" in texts
    assert "lateral" in texts
    assert "seed-0" not in texts


def test_curves_are_means_with_sample_deviation_bands(finished_sweep):
    runs = sorted(finished_sweep.glob("fine_tuning/seed-*"))
    curves = [plots.accuracy_curve(run).axes[0].lines[0].get_ydata() for run in runs]
    mean, std = np.mean(curves, 0), np.std(curves, 0, ddof=1)
    (axes,) = plots.accuracy_curve(finished_sweep).axes
    assert axes.lines[2].get_ydata() == pytest.approx(mean)
    vertices = axes.collections[2].get_paths()[0].vertices
    band = vertices[vertices[:, 0] == 2, 1]
    assert [band.min(), band.max()] == pytest.approx([mean[1] - std[1], mean[1] + std[1]])
    matrix = plots.accuracy_matrix(finished_sweep).axes[2].images[0].get_array()
    assert matrix.mean(1).tolist() == pytest.approx(mean)


def test_validation_curves_are_the_means_of_the_saved_epochs(finished_sweep):
    histories = [
        json.loads(file.read_text())["tasks"][1]["history"]
        for file in finished_sweep.glob("inherit/*/results.json")
    ]
    expected = 100 * np.mean([[e["validation_accuracy"] for e in h] for h in histories], 0)
    line = plots.validation_curve(finished_sweep, task=2).axes[0].lines[0]
    np.testing.assert_allclose(line.get_xydata(), np.stack([[1, 2], expected], 1))
    line = plots.validation_curve(finished_sweep).axes[0].lines[0]
    np.testing.assert_allclose(line.get_ydata()[2:], [np.nan, *expected, np.nan])


def test_a_long_comparison_averages_validation_over_tasks(finished_sweep, monkeypatch):
    monkeypatch.setattr(validation, "MAX_SEPARATE_TASKS", 1)
    first, second, mean = (
        plots.validation_curve(finished_sweep / "inherit", task=task).axes[0].lines[0].get_ydata()
        for task in (1, 2, None)
    )
    assert mean == pytest.approx((first + second) / 2)


def test_a_new_figure_has_the_size_and_colors_of_rcparams(finished_sweep):
    colors = ["#ff0000", "#00ff00", "#0000ff"]
    style = {"figure.figsize": (5, 4), "axes.prop_cycle": matplotlib.cycler(color=colors)}
    with matplotlib.rc_context(style):
        figure = plots.accuracy_curve(finished_sweep)
    assert figure.get_size_inches().tolist() == [5, 4]
    assert [to_hex(line.get_color()) for line in figure.axes[0].lines] == colors


@pytest.mark.parametrize("has_own_axes", [False, True])
def test_a_pdf_has_no_type_3_fonts_and_rcparams_are_unchanged(has_own_axes):
    axes = Figure().subplots() if has_own_axes else None
    plots.confusion_matrix(EVALUATION, ax=axes).savefig(file := io.BytesIO(), format="pdf")
    assert b"/Type3" not in file.getvalue()
    assert b"/CIDFontType2" in file.getvalue()
    assert matplotlib.rcParams["pdf.fonttype"] == 3


def test_confusion_is_normalized_by_true_class():
    axes = plots.confusion_matrix(EVALUATION).axes[0]
    assert axes.images[0].get_array().tolist() == [[75, 0, 25], [0, 100, 0], [None] * 3]
    assert axes.get_yticklabels()[1].get_text() == r"\$b\$"


def test_confusion_of_a_run_directory(finished_sweep, stream):
    run, split = finished_sweep / "fine_tuning/seed-0", stream[0].test
    data = {"x_train": split.images.numpy(), "y_train": split.labels.numpy()}
    counts = np.array(sca_snn.evaluate(run, data, task=1)["confusion"])
    actual = plots.confusion_matrix(run, data=data, task=1).axes[0].images[0].get_array()
    np.testing.assert_allclose(actual, 100 * counts / counts.sum(1, keepdims=True))
    with pytest.raises(InputError, match="requires data"):
        plots.confusion_matrix(run)


def test_plotted_values_match_the_task_records(learner):
    distances = plots.distance_matrix(learner).axes[0].images[0].get_array()
    assert distances[2, :2].tolist() == learner.tasks[2].distances
    assert distances.mask[np.triu_indices(3)].all()
    (points,) = plots.distance_and_pruning(learner).axes[0].lines
    second = learner.tasks[1]
    assert points.get_xydata()[0].tolist() == [second.distances[0], 100 * second.pruned[0]]
    joules = plots.energy_by_layer(learner).axes[0].images[0].get_array().sum(1)
    assert joules.tolist() == pytest.approx([1e6 * t.joules for t in sca_snn.energy(learner)])


def test_pruning_by_layer_matches_the_table(learner):
    figure = plots.pruning_by_layer(learner, task=3)
    expected = [100 * r["pruning_rate"] for r in sca_snn.pruning_table(learner) if r["task"] == 3]
    assert figure.axes[0].images[0].get_array().ravel().tolist() == pytest.approx(expected)
    assert figure.get_supxlabel().startswith("Built in with lateral reuse")


def test_invalid_arguments_are_refused(finished_sweep, finished_run):
    with pytest.raises(InputError, match="--validation"):
        plots.validation_curve(finished_run)
    with pytest.raises(InputError, match="ax has 2 axes, and this plot has 3 panels"):
        plots.accuracy_matrix(finished_sweep, ax=Figure().subplots(2))
    with pytest.raises(InputError, match="ax must be"):
        plots.accuracy_curve(finished_sweep, ax=Figure())
    with pytest.raises(InputError, match="is a sweep; expected one of its runs"):
        plots.reading_map(finished_sweep)
    with pytest.raises(InputError, match="not by sca"):
        plots.pruning_by_layer(finished_sweep / "fine_tuning")

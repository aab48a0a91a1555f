"""Plots of a `Study` of SWIL's interleaving conditions."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from sca_snn.analysis.run_groups import Labels
from sca_snn.errors import InputError
from sca_snn.plots.canvas import AxesLike, create_panels, get_colors
from sca_snn.plots.confusion import CONDITION_LABELS, draw_class_heatmap, validate_condition
from sca_snn.plots.series import draw_curve
from sca_snn.plots.text import add_legend, resolve_labels, set_axis_labels, set_name_ticks

if TYPE_CHECKING:
    from sca_snn.analysis.swil_experiment import Study

METRIC_TITLES = {
    "new_recall": "New classes",
    "similar_recall": "Similar old classes",
    "other_recall": "Other old classes",
    "accuracy": "All classes",
    "loss": "Loss",
}
MAX_ANNOTATED_CLASSES = 20


def class_similarity(study: Study, *, ax: AxesLike = None, labels: Labels = None) -> Figure:
    """Cosine similarity between the classes' mean features, and its dendrogram."""
    from scipy.cluster.hierarchy import dendrogram

    class_names = resolve_labels(study.classes, labels, max_line_count=1)
    figure, (left, right) = create_panels(["Class similarity", "Dendrogram"], ax, scale=(1.2, 1))
    color = to_hex(get_colors(1)[0])
    tree = dendrogram(study.linkage, ax=right, color_threshold=0, above_threshold_color=color)
    order = tree["leaves"]
    names = [class_names[label] for label in order]
    similarity = study.similarity[np.ix_(order, order)]
    draw_class_heatmap(left, similarity, names, "Cosine similarity", ".1f")
    set_name_ticks(right.xaxis, names, right.get_xticks().tolist())
    right.set_ylabel("Cosine distance")
    return figure


def recall_curves(
    study: Study,
    task: int | None = None,
    against: Literal["epoch", "shown"] = "epoch",
    *,
    ax: AxesLike = None,
    labels: Labels = None,
) -> Figure:
    """Recall and loss while a task, by default the last, is added. Bands are standard errors."""
    from sca_snn.analysis.swil_experiment import compute_mean_and_sem

    task = max(study.similar) if task is None else task
    if task not in study.similar:
        raise InputError(f"task={task!r} is not in the study; expected one of {[*study.similar]}")
    if against not in ("epoch", "shown"):
        raise InputError(f"against={against!r} must be 'epoch' or 'shown'")
    names = resolve_labels([CONDITION_LABELS[condition] for condition in study.confusion], labels)
    figure, axes = create_panels([*METRIC_TITLES.values()], ax, max_columns=5, scale=(0.65, 1))
    for panel, metric in zip(axes, METRIC_TITLES, strict=True):
        for condition, name in zip(study.confusion, names, strict=True):
            curves = study.curves(task, condition, metric) * (1 if metric == "loss" else 100)
            x_values = study.curves(task, condition, against)[0]
            draw_curve(panel, x_values, *compute_mean_and_sem(curves), name)
        y_label = "Cross-entropy" if metric == "loss" else "Recall (%)" if panel is axes[0] else ""
        set_axis_labels(panel, "Training images seen" if against == "shown" else "Epoch", y_label)
        if against == "shown":
            panel.set_xscale("log")
        if metric != "loss":
            panel.set_ylim(-2, 102)
    add_legend(axes[2])
    return figure


def feature_map(
    study: Study, condition: str = "swil", *, ax: AxesLike = None, labels: Labels = None
) -> Figure:
    """A t-SNE embedding of test features, after all classes are added."""
    from sklearn.manifold import TSNE

    features, targets = study.features[validate_condition(study, condition)]
    names = resolve_labels(study.classes, labels, max_line_count=1)
    embedding = TSNE(perplexity=min(30, len(targets) / 3), init="random", random_state=0)
    points = embedding.fit_transform(features)
    figure, (axes,) = create_panels([f"Features after {CONDITION_LABELS[condition]}"], ax)
    colors = get_colors(len(names))
    if len(names) > len(rcParams["axes.prop_cycle"]):
        colors = [*colormaps["tab20"](np.arange(len(names)) % 20)]
    size = rcParams["lines.markersize"] / 2
    for index, (name, color) in enumerate(zip(names, colors, strict=True)):
        class_points = points[targets == index]
        axes.plot(*class_points.T, ".", markersize=size, color=color, alpha=0.7)
        if len(class_points) and index >= len(names) - MAX_ANNOTATED_CLASSES:
            x, y = np.median(class_points, 0)
            axes.text(x, y, name, ha="center", size="small", weight="bold")
    axes.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
    return figure

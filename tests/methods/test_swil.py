import numpy as np
import pytest
from helpers import SMALL_NETWORK, are_equal, create_strategy, make_patterns
from hypothesis import given
from hypothesis import strategies as st

import sca_snn
from sca_snn import SWIL, InputError, Study, plots
from sca_snn.analysis.swil_experiment import MEASURES
from sca_snn.methods.swil import compute_class_weights, sample_rows
from sca_snn.settings import SWILSettings

NAMES = ["shirt", "coat", "sandal", "dress", r"$\boot"]
SETTINGS = SMALL_NETWORK | {"network": "cnn6", "neuron": "relu", "budget": 20, "new_share": 0.2}


def count_sampled(similarity, available=500, **settings):
    labels = np.arange(len(similarity) + 1).repeat(available)
    rows = sample_rows(
        labels,
        np.arange(len(similarity) + 1) == len(similarity),
        np.array(similarity),
        SWILSettings(new_share=0.2, **settings),
        np.random.default_rng(0),
    )
    assert len(set(rows)) == len(rows)
    return np.bincount(labels[rows], minlength=len(similarity) + 1)


@given(
    st.lists(st.integers(-100, 100).map(lambda n: n / 100), min_size=1, max_size=9),
    st.integers(5, 400),
    st.floats(0, 3),
)
def test_the_sample_follows_the_similarities(similarity, budget, sharpness):
    *old, new = count_sampled(similarity, budget=budget, sharpness=sharpness)
    assert (new, sum(old) + new) == (round(0.2 * budget), budget)
    weights = compute_class_weights(np.array(similarity), sharpness)
    np.testing.assert_allclose(old, sum(old) * weights / weights.sum(), atol=len(old) / 2)
    assert all(old[a] >= old[b] for a, b in np.argwhere(np.greater.outer(weights, weights * 1.001)))
    assert (np.diff(weights[np.argsort(similarity)]) >= 0).all()


def test_each_condition_samples_the_expected_counts():
    actual = {
        condition: count_sampled(
            [0.1, 0.9], 100, budget=30, condition=condition, sharpness=1
        ).tolist()
        for condition in ("fol", "fil", "pil", "eqwil", "swil")
    }
    assert actual == {
        "fol": [0, 0, 100],
        "fil": [100, 100, 100],
        "pil": [10, 10, 10],
        "eqwil": [12, 12, 6],
        "swil": [3, 21, 6],  # In the ratio 1 to e squared.
    }
    assert count_sampled([0.1, 0.9], 15, budget=30, sharpness=1).tolist() == [9, 15, 6]


@pytest.fixture(scope="module")
def shoes():
    """The new class is a paler sandal."""
    arrays = make_patterns(5) | {"classes": NAMES}
    for split in ("train", "test"):
        images, labels = arrays[f"x_{split}"], arrays[f"y_{split}"]
        images[labels == 4] = 0.8 * images[labels == 2] + 0.2 * images[labels == 4]
    stream = sca_snn.load_stream(arrays, tasks=2, first_classes=4)
    learner = SWIL(**SETTINGS)
    learner.learn(stream[0])
    return learner, stream


@pytest.fixture(scope="module")
def study(shoes):
    return sca_snn.study_interleaving(*shoes, repeats=2, branches=4, epochs=6)


def test_the_most_similar_class_is_replayed_most(shoes):
    learner, stream = shoes
    class_counts = create_strategy(learner, stream[1]).batches.train.labels.bincount()
    assert (class_counts.sum(), class_counts[4], class_counts[:4].argmax()) == (20, 4, 2)


def test_a_study_scores_every_epoch_and_leaves_the_learner_unchanged(shoes, study):
    assert len(shoes[0].tasks) == 1
    assert study.similar == {2: [2]}
    assert len(study.rows) == 5 * 2 * 6
    summary = {row["condition"]: row for row in study.summary()}
    assert [row["images"] for row in summary.values()] == [24, 120, 20, 20, 20]
    assert summary["swil"]["memory_ratio"] == 6
    assert summary["fol"]["accuracy"] < summary["fil"]["accuracy"]
    confusion = study.confusion["pil"]
    assert summary["pil"]["accuracy"] == pytest.approx(confusion.trace() / confusion.sum())
    assert summary["pil"]["similar_recall"] == pytest.approx(confusion[2, 2] / 16)


def test_scoring_does_not_affect_training(shoes):
    learner, stream = shoes
    scored, untrained = SWIL(**SETTINGS), SWIL(**SETTINGS)

    def evaluate_epoch(_epoch, strategy):
        strategy.calibrate_batch_norm()
        strategy.network(stream[0].test.images)
        strategy.network.train()

    scored.learn(stream[0], on_epoch=evaluate_epoch)
    assert are_equal(scored.get_shared_tensors(), learner.get_shared_tensors())
    with pytest.raises(InputError, match="proper prefix"):
        sca_snn.study_interleaving(untrained, stream)


def test_the_speed_up_counts_images_until_recall_levels_off():
    curves = {"fil": (1000, [0.5, 0.79, 0.8]), "swil": (10, [0.1, 0.6, 0.9])}
    study = Study([], np.eye(2), similar={2: []}, confusion=dict.fromkeys(curves))
    for condition, (images, recalls) in curves.items():
        for repeat, offset in enumerate((-0.01, 0.01), start=1):
            for epoch, recall in enumerate(recalls, start=1):
                row = {"task": 2, "condition": condition, "repeat": repeat, "shown": epoch * images}
                study.rows.append(row | dict.fromkeys(MEASURES, recall + offset))
    swil = study.summary()[1]
    assert (swil["memory_ratio"], swil["speed_up"]) == (100, 2000 / 30)
    assert swil["new_recall_error"] == pytest.approx(0.01)
    assert study.p_value(2, "accuracy") == pytest.approx(0.1213, abs=1e-4)  # H is 2.4.


def test_a_condition_that_never_learns_the_class_has_no_speed_up():
    study = Study([], np.eye(2), similar={2: []}, confusion=dict.fromkeys(("fil", "pil")))
    for condition, images, recall in (("fil", 1000, 0.8), ("pil", 10, 0.0)):
        row = {"task": 2, "condition": condition, "repeat": 1, "shown": images}
        study.rows.append(row | dict.fromkeys(MEASURES, recall))
    assert [row["speed_up"] for row in study.summary()] == [1, None]


def test_the_plots_show_the_study(study):
    figures = {
        "similarity": plots.class_similarity(study),
        "curves": plots.recall_curves(study, against="shown"),
        "confusion": plots.confusion_matrix(study, "fil"),
        "features": plots.feature_map(study),
    }
    for figure in figures.values():
        figure.draw_without_rendering()
    order = [label.get_text() for label in figures["similarity"].axes[1].get_xticklabels()]
    assert abs(order.index("sandal") - order.index(NAMES[4])) == 1
    curve = figures["curves"].axes[0].lines[-1]
    np.testing.assert_allclose(curve.get_xdata(), 20 * np.arange(1, 7))
    np.testing.assert_allclose(
        curve.get_ydata(), 100 * study.curves(2, "swil", "new_recall").mean(0)
    )
    np.testing.assert_allclose(figures["confusion"].axes[0].images[0].get_array().sum(1), 100)
    assert [len(line.get_xdata()) for line in figures["features"].axes[0].lines] == [8] * 5

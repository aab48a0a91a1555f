from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import SHALLOW, TINY, are_equal, create_strategy, learn_tasks, make_patterns

import sca_snn
from sca_snn import SCA, InputError, LearnerSettings, Split
from sca_snn.methods.sca.candidates import ReuseBudget
from sca_snn.methods.sca.expansion import compute_widths
from sca_snn.methods.sca.probe import LateralProbe
from sca_snn.methods.sca.relevance import compute_scores
from sca_snn.models.column import Column, compute_cost
from sca_snn.models.resnet import Stem
from sca_snn.models.subnetwork import find_required_neurons

# Relevance updates would otherwise cost more than the few training steps.
SHORT_SELECTION = {"relevance_updates": 1, "relevance_batches": 1}


def train_sca(stream, **options):
    return learn_tasks(SCA(**TINY | options), stream)


def create_column(index, widths, lateral_inputs, settings):
    return Column(index, widths, 2, lateral_inputs, Stem(3, 1), settings)


def have_equal_weights(first, second):
    indices = range(len(first.tasks))
    return all(are_equal(first.get_task_tensors(i), second.get_task_tensors(i)) for i in indices)


def test_it_learns_grows_reuses_and_prunes(learner, stream):
    assert all(learner.accuracy(task.test, n) > 0.9 for n, task in enumerate(stream, start=1))
    assert learner.tasks[0].new_neurons == [8] * 9 + [12] * 8
    last = learner.tasks[2]
    assert all(0 <= s <= 1 for s in last.distances)
    assert all(0 < fraction < 1 for fraction in last.pruned)
    assert sum(last.reused_neurons) == sum(learner.columns[2].count_lateral_inputs()) > 0


@pytest.mark.parametrize("weights", ["int8", "float"])
def test_old_outputs_never_change_and_ignore_the_rest_of_the_batch(stream, weights):
    learner, outputs = SCA(**SHALLOW, weights=weights), []
    for number, task in enumerate(stream, start=1):
        learner.learn(task)
        outputs.append(learner.logits(task.train.images, number))
    for number, (task, before) in enumerate(zip(stream, outputs, strict=True), start=1):
        images = task.train.images
        assert torch.equal(learner.logits(images, number), before)
        for rows in ([5], [7, 3], [*range(40, 0, -3)]):
            assert torch.equal(learner.logits(images[rows], number), before[rows])


def test_the_seed_determines_the_weights(learner, stream):
    torch.manual_seed(123)
    state = torch.get_rng_state()
    assert have_equal_weights(train_sca(stream), learner)
    assert torch.equal(torch.get_rng_state(), state)
    assert not have_equal_weights(train_sca(stream[:1], seed=1), learner)


def test_the_test_split_does_not_affect_training(learner, stream):
    def randomize(split):
        return Split(torch.randint_like(split.images, 256), split.labels.flip(0))

    other = train_sca([replace(task, test=randomize(task.test)) for task in stream])
    assert have_equal_weights(other, learner)
    assert [t.distances for t in other.tasks] == [t.distances for t in learner.tasks]


@pytest.mark.parametrize(("trained_on", "run_on"), [("native", "plain"), ("plain", "native")])
@pytest.mark.parametrize("weights", ["int8", "float"])
def test_a_model_predicts_the_same_on_another_backend(stream, trained_on, run_on, weights):
    first = train_sca(stream[:2], **SHALLOW | {"epochs": 2}, backend=trained_on, weights=weights)
    second = SCA(**SHALLOW, backend=run_on, weights=weights)
    for index, record in enumerate(first.tasks):
        second.add_task(record, first.get_task_tensors(index))
    images = stream[1].train.images
    assert torch.equal(first.logits(images, 2), second.logits(images, 2))


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "snntorch", "surrogate": "atan"},
        {"backend": "snntorch", "relevance": "input-gradient"},
        {"gradient": "bptt"},
        {"relevance": "input-gradient", "estimator": "gaussian"},
        {"relevance": "random", "estimator": "jensen-shannon"},
        {"time_steps": 2, "stem_stride": 2},
    ],
    ids=str,
)
def test_other_settings_learn_too(stream, options):
    learner = train_sca(stream[:2], **SHALLOW | {"epochs": 6} | options)
    assert learner.accuracy(stream[1].test, 2) > 0.85
    assert 0 < learner.tasks[1].pruned[0] < 1


def test_reuse_and_pruning_can_be_turned_off(stream):
    assert train_sca(stream[:2], epochs=1, reuse_budget=0).tasks[1].pruned == [None]
    assert train_sca(stream[:2], epochs=1, relevance="none").tasks[1].pruned == [0]


def test_random_ranks_prune_about_as_much_as_saliency_but_other_neurons(stream):
    wide = {"first_widths": (32,) * 4, "epochs": 2}
    first, second = (
        train_sca(stream[:2], relevance=name, **wide) for name in ("saliency", "random")
    )
    assert second.tasks[1].pruned[0] == pytest.approx(first.tasks[1].pruned[0], abs=0.1)
    masks = [
        torch.cat(learner.coefficients[1][0].get_connection_masks()) for learner in (first, second)
    ]
    assert torch.stack(masks).float().corrcoef()[0, 1].abs() < 0.2


def test_the_paper_preset_learns_three_tasks_growing_and_pruning():
    stream = sca_snn.load_stream(make_patterns(classes=6, train=50, size=8), tasks=3)
    learner = SCA(preset="paper", epochs=6, device="cpu", **SHORT_SELECTION, network="resnet10")
    for number, task in enumerate(stream, start=1):
        record = learner.learn(task)
        assert learner.accuracy(task.test, number) > 0.8
    assert tuple(record.new_neurons[2::2]) == compute_widths(record.distances, learner.settings)
    assert all(0 < fraction < 1 for fraction in record.pruned)


def test_the_published_score_is_the_summed_gradient_on_the_old_weights(learner, stream):
    strategy = create_strategy(learner, stream[0])
    batches = strategy.batches.sample_batches("probe", 2)
    scores = LateralProbe(strategy, batches).filter_gradient_norms
    weight = learner.columns[0].layers[3].weight
    assert not weight.requires_grad
    weight.requires_grad_()
    (gradient,) = torch.autograd.grad(sum(map(strategy.loss, batches)), weight)
    weight.requires_grad_(False)
    assert gradient.any()
    torch.testing.assert_close(scores[0][3], gradient.abs().sum((1, 2, 3)))


def test_saliency_ranks_a_silent_neuron_last(stream):
    learner = train_sca(stream[:1])
    learner.columns[0].layers[1].norm.bias[5] = -100
    strategy = create_strategy(learner, stream[1])
    batches = strategy.batches.sample_batches("probe", 1)
    ranks = compute_scores(LateralProbe(strategy, batches), 1)[0][1].pruning
    assert ranks[5] == ranks.max() > 0


def test_a_repeated_twentieth_task_reuses_its_original_and_grows_less():
    # Real images, and the default widths and budget. Only the training is short.
    options = {"image_size": 14, "train_per_class": 64, "tasks": 10}
    rng = np.random.default_rng(0)
    stream = sca_snn.load_stream("fashion-mnist-sample", "mnist-sample", **options)
    stream += sca_snn.load_stream(make_patterns(18, train=32, size=14), tasks=9)
    learner = SCA(
        reuse="lateral",
        epochs=1,
        stem_stride=2,
        similarity_images=64,
        device="cpu",
        **SHORT_SELECTION,
    )
    for task in stream:
        learner.learn(task)
    dissimilar_sizes = [sum(t.new_neurons) for t in learner.tasks[1:] if t.nearest[1] > 0.3]

    for original in (3, 6, 8):
        # The budget excludes a column that itself counted as a repeat.
        assert learner.tasks[original].nearest[1] > learner.settings.twin_distance
        unseen = replace(stream[original], train=stream[original].test.sample(64, rng))
        strategy = create_strategy(learner, unseen)
        distances = strategy.selection.distances
        assert min(distances, key=distances.get) == original
        assert original in strategy.column.lateral_inputs
    record = learner.learn(unseen)
    assert len(learner.tasks) == 20
    assert record.nearest[0] == original + 1
    assert record.nearest[1] < 0.15
    assert record.reused_neurons[original] > 0
    assert sum(record.new_neurons) < 0.7 * min(dissimilar_sizes)
    assert sum(s is not None for s in record.distances) == 8


@pytest.mark.parametrize("distance_range", [(0.2, 0.6), (0.11, 0.2)], ids=["dissimilar", "similar"])
def test_the_budget_bounds_every_task_and_does_not_decay_to_the_first_column(distance_range):
    settings, rng = (
        LearnerSettings(reuse_columns="all", twin_distance=0.15, least_column_cost=0),
        np.random.default_rng(0),
    )
    budget, columns, reused = ReuseBudget(settings), [], set()
    for index in range(60):
        distances = {old: rng.uniform(*distance_range) for old in range(index)}
        widths = compute_widths(distances.values(), settings)
        selected, _ = budget.select_candidates(distances, widths)
        with torch.device("meta"):
            lateral_inputs = {old: columns[old].list_lateral_neurons() for old in selected}
            columns.append(create_column(index, widths, lateral_inputs, settings))
        budget.add_column(columns[-1])
        assert budget.compute_total_cost([index]) <= 3 * compute_cost(settings.first_widths)
        assert budget.select_candidates(distances | {index: 0.04}, widths)[0][0] == index
        reused |= set(selected) if index >= 40 else set()
    assert len(reused) > 2


def test_the_default_candidate_is_a_repeated_task_or_else_the_first():
    settings = LearnerSettings(reuse="lateral")
    budget, narrow = ReuseBudget(settings), (16, 16, 32, 64)
    budget.add_column(first := create_column(0, settings.first_widths, {}, settings))
    budget.add_column(create_column(1, narrow, {0: first.list_lateral_neurons()}, settings))
    assert budget.select_candidates({0: 0.4, 1: 0.14}, narrow) == (
        [0],
        ["first-column", "first-column-preferred"],
    )
    assert budget.select_candidates({0: 0.4}, narrow) == ([0], ["nearest", "not-shortlisted"])
    assert budget.select_candidates({0: 0.4, 1: 0.05}, narrow) == ([1], ["farther", "repeated"])


def test_repeated_tasks_never_build_a_long_ancestor_chain():
    settings, narrow = LearnerSettings(reuse="lateral"), (16, 16, 32, 64)
    budget = ReuseBudget(settings)
    columns = [create_column(0, settings.first_widths, {}, settings)]
    for index in range(1, 30):
        budget.add_column(columns[-1])
        distances = {old: 0.09 - old / 1000 if old else 0.3 for old in range(index)}
        (source,), _ = budget.select_candidates(distances, narrow)
        neurons_subset = [neurons[:4] for neurons in columns[source].list_lateral_neurons()]
        columns.append(create_column(index, narrow, {source: neurons_subset}, settings))
    assert max(len(find_required_neurons(columns, c.head.sources)[0]) for c in columns) == 3


def test_an_unrelated_first_column_loses_its_priority():
    settings = LearnerSettings(reuse="lateral")
    budget, wide = ReuseBudget(settings), settings.growth_widths
    first = create_column(0, settings.first_widths, {}, settings)
    neurons_subset = [neurons[:8] for neurons in first.list_lateral_neurons()]
    budget.add_column(first)
    budget.add_column(create_column(1, wide, {0: neurons_subset}, settings))
    assert budget.select_candidates({0: 0.99, 1: 0.6}, wide)[0] == [1]
    assert budget.select_candidates({0: 0.7, 1: 0.6}, wide)[0] == [0]


def test_predicting_needs_a_task_that_exists(learner, stream):
    images = stream[0].test.images
    for task, message in ((None, "is needed"), (0, "from 1 to 3"), (4, "from 1 to 3")):
        with pytest.raises(InputError, match=message):
            learner.predict(images, task)
    with pytest.raises(InputError, match="no task has been learned"):
        SCA().predict(images)


def test_images_to_predict_on_may_take_any_usual_form(learner, stream):
    images = stream[1].test.images
    expected = learner.logits(images, 2)
    forms = images.numpy(), images.permute(0, 3, 1, 2) / 255, list(images), images.double()
    assert all(torch.equal(learner.logits(form, 2), expected) for form in forms)
    assert learner.predict(images[:0], 2).shape == (0,)


def test_unbalanced_classes_and_tasks_smaller_than_a_batch():
    arrays = make_patterns(classes=4, train=9)
    rows = [*range(10), 18, 27]
    arrays |= {"x_train": arrays["x_train"][rows], "y_train": arrays["y_train"][rows]}
    stream = sca_snn.load_stream(arrays, tasks=2)
    learner = train_sca(stream, batch_size=64)
    assert [record.train_images for record in learner.tasks] == [40, 8]
    assert learner.logits(stream[1].test.images, 2).isfinite().all()


def test_a_diverged_task_leaves_the_learner_unchanged(stream):
    learner = SCA(**TINY, optimizer="sgd", learning_rate=1e30)
    with pytest.raises(sca_snn.TrainingError, match=r"diverged.*learning_rate"):
        learner.learn(stream[0])
    assert (learner.tasks, learner.columns, learner.input_spec) == ([], [], None)


def test_predicting_in_inference_mode_does_not_break_later_training(stream):
    learner = train_sca(stream[:2], relevance="input-gradient", epochs=1)
    with torch.inference_mode():
        logits = learner.logits(stream[1].test.images, 2)
    learner.learn(stream[2])
    assert torch.equal(learner.logits(stream[1].test.images, 2), logits)

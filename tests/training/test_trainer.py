import pytest
import torch
from helpers import are_equal, create_strategy, get_small_options, learn_tasks
from torch import nn

import sca_snn
from sca_snn import LearnerSettings, NetworkLesson, TrainingError
from sca_snn.methods.learner import METHODS
from sca_snn.training import trainer as trainer_module
from sca_snn.training.batch import Batch
from sca_snn.training.muon import NEWTON_SCHULZ_COEFFICIENTS, orthogonalize_matrix
from sca_snn.training.optimizer import Optimizer, ParameterGroup, compute_learning_rate_scale
from sca_snn.training.trainer import Trainer


def create_finetune_strategy(task, **overrides):
    options = get_small_options("finetune", neuron="relu", **overrides)
    return create_strategy(sca_snn.make_learner(**options), task)


def copy_state(strategy):
    return {name: tensor.clone() for name, tensor in strategy.model.state_dict().items()}


@pytest.mark.parametrize("shape", [(5, 12), (12, 5)])
def test_orthogonalizing_applies_the_polynomial_to_the_singular_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, values, right = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(3):
        values = a * values + b * values**3 + c * values**5
    expected = left * values @ right
    torch.testing.assert_close(orthogonalize_matrix(matrix), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("step_count", [170, 1700])
def test_the_published_schedule_scales_with_the_step_count(step_count):
    settings = LearnerSettings(preset="paper")
    steps = [step_count * epoch // 170 for epoch in (5, 10, 109, 110, 130)]
    scales = [compute_learning_rate_scale(step, step_count, settings) for step in steps]
    assert scales == pytest.approx([0.5, 1, 1, 0.1, 0.01], rel=0.11)


def test_pruning_shrinks_the_optimizer_state(learner, stream):
    trainer = Trainer(strategy := create_strategy(learner, stream[0]))
    before = strategy.column.layers[8].weight.shape
    for _ in range(len(strategy.batches) // 2):
        trainer.train_step()
    after = strategy.column.layers[8].weight.shape
    assert trainer.optimizer.state()["layer8.weight/momentum_buffer"].shape == after < before


@pytest.mark.parametrize("shape", [(3, 4), (3, 1, 1, 4)])
def test_the_default_optimizer_needs_no_particular_parameter_shape(shape):
    weight = nn.Parameter(torch.ones(shape))
    optimizer = Optimizer([ParameterGroup({"weight": weight})], LearnerSettings(), {})
    optimizer.step([torch.ones(shape)], 1.0)
    assert (weight < 1).all()


def test_parameter_groups_select_what_trains_and_how(stream):
    strategy = create_finetune_strategy(stream[0], schedule="constant", warmup=0)
    bias, before = strategy.network.head.bias, copy_state(strategy)
    group = ParameterGroup({"head.bias": bias}, 3.0, optimizer="sgd", weight_decay=0)
    strategy.get_parameter_groups = lambda: [group]
    (gradient,) = torch.autograd.grad(strategy.loss(strategy.batch(0, 0)), bias)
    Trainer(strategy).train_step()
    torch.testing.assert_close(bias.detach(), -3 * strategy.settings.learning_rate * gradient)
    assert torch.equal(strategy.network.head.weight, before["head.weight"])


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_frozen_rows_stay_bit_identical_and_the_others_train(stream, optimizer):
    """With muon, Adam trains the tensors that are not 4-D. SGD has momentum and weight decay."""
    strategy = create_finetune_strategy(stream[0], optimizer=optimizer, weight_decay=0.1)
    trainer = Trainer(strategy)
    trainer.train_step()  # The rows are frozen once they have momentum.
    before = copy_state(strategy)
    strategy.frozen_masks = {
        name: (torch.arange(len(tensor)) % 2 == 0).view(-1, *[1] * (tensor.ndim - 1))
        for name, tensor in before.items()
    }
    for _ in range(5):
        trainer.train_step()
    strategy.calibrate_batch_norm()
    for name, tensor in strategy.model.state_dict().items():
        assert torch.equal(tensor[::2], before[name][::2]), name
        assert not torch.equal(tensor[1::2], before[name][1::2]), name


def test_muon_normalizes_only_the_trainable_filters(stream):
    strategy = create_finetune_strategy(stream[0])
    weight = strategy.network.body.layers[1].weight.detach()
    weight[:4] *= 10
    strategy.frozen_masks = {"body.layer1.weight": (torch.arange(8) < 4).view(-1, 1, 1, 1)}
    trainer = Trainer(strategy)
    for _ in range(4):
        trainer.train_step()
    assert weight[4:].square().sum().item() == pytest.approx(4, rel=0.05)


def test_after_step_sees_the_updated_weights(stream):
    strategy, snapshots = create_finetune_strategy(stream[0], updates=2), {}
    strategy.after_step = lambda step: snapshots.update({step: copy_state(strategy)})
    Trainer(strategy).train_step()
    assert snapshots.keys() == {0}
    assert are_equal(snapshots[0], copy_state(strategy))


def test_named_losses_are_summed(stream):
    strategy = create_finetune_strategy(stream[0])
    expected = strategy.loss(strategy.batch(0, 0)).item() + 5
    strategy.compute_losses = lambda batch: {"main": strategy.loss(batch), "other": torch.tensor(5)}
    assert Trainer(strategy).train_step().item() == pytest.approx(expected)


def test_losses_are_read_at_intervals_and_divergence_names_its_step(stream, monkeypatch):
    monkeypatch.setattr(trainer_module, "LOSS_CHECK_INTERVAL", 5)
    trainer = Trainer(strategy := create_finetune_strategy(stream[0]))
    trainer.train_step()
    strategy.network.head.bias.data[0] = torch.nan
    for _ in range(3):
        trainer.train_step()
    with pytest.raises(TrainingError, match="at step 2 of task 1"):
        trainer.train_step()


def test_graph_capture_is_not_inherited():
    class Unstated(NetworkLesson):
        pass

    class OptedIn(Unstated):
        recordable = True

    assert (NetworkLesson.recordable, Unstated.recordable, OptedIn.recordable) == (
        True,
        False,
        True,
    )
    assert all(METHODS[method].lesson.recordable for method in ("er", "dualnet", "ewc", "swil"))


@pytest.mark.parametrize("method", ["er", "dualnet"])
def test_replay_losses_depend_only_on_the_tensors_of_the_batch(stream, method):
    """A CUDA graph replaces those tensors, and nothing else."""
    learner = sca_snn.make_learner(**get_small_options(method, epochs=1, neuron="relu"))
    strategy = create_strategy(learn_tasks(learner, stream[:1]), stream[1])
    batch = strategy.batch(0, 0)
    expected = strategy.compute_losses(batch)
    assert not torch.equal(strategy.batch(1, 0).replay.images, batch.replay.images)
    assert "replay" in expected
    assert strategy.compute_losses(Batch.unflatten(batch.flatten())) == expected

import itertools

import numpy as np
import pytest
import torch
from helpers import SMALL_NETWORK, create_strategy, to_byte_set
from hypothesis import given, settings
from hypothesis import strategies as st

from sca_snn import GEM, TrainingError
from sca_snn.methods.gem import project_gradient
from sca_snn.training.trainer import Trainer

KINDS = st.lists(st.sampled_from(["random", "parallel", "opposite", "against", "zero"]), max_size=5)


def make_constraints(gradient, kinds, rng):
    rows = [rng.normal(size=len(gradient))]
    for kind in kinds:
        special_rows = {"parallel": 2 * rows[-1], "opposite": -rows[-1], "against": -3 * gradient}
        rows.append(
            (special_rows | {"zero": 0 * gradient}).get(kind, rng.normal(size=len(gradient)))
        )
    return np.array(rows)


def project_by_brute_force(gradient, constraints):
    """The solution lies on a subset of the constraint planes, so try every subset."""
    candidates = [gradient]
    for count in range(1, len(constraints) + 1):
        for planes in map(np.array, itertools.combinations(constraints, count)):
            candidates.append(gradient - np.linalg.pinv(planes, 1e-9) @ planes @ gradient)
    slack = 1e-7 * np.abs(constraints).max() * np.abs(gradient).max()
    feasible = [vector for vector in candidates if (constraints @ vector >= -slack).all()]
    return min(feasible, key=lambda vector: np.linalg.norm(vector - gradient))


@settings(max_examples=300)
@given(st.integers(0, 999), KINDS, st.sampled_from([0, 1e-4, 1, 1e4]), st.sampled_from([1e-3, 1]))
def test_the_projection_is_the_nearest_vector_that_breaks_no_constraint(seed, kinds, size, scale):
    rng = np.random.default_rng(seed)
    direction = rng.normal(size=7)
    gradient, constraints = size * direction, scale * make_constraints(direction, kinds, rng)
    actual = project_gradient(torch.from_numpy(gradient), torch.from_numpy(constraints)).numpy()
    assert (constraints @ actual >= -1e-5 * size * scale).all()
    np.testing.assert_allclose(
        actual, project_by_brute_force(gradient, constraints), atol=1e-5 * size
    )


@given(st.integers(0, 999), KINDS)
def test_a_margin_breaks_no_constraint_either(seed, kinds):
    rng = np.random.default_rng(seed)
    gradient = rng.normal(size=7)
    constraints = torch.from_numpy(make_constraints(gradient, kinds, rng)).float()
    assert (
        constraints @ project_gradient(torch.from_numpy(gradient).float(), constraints, 0.5) > -1e-3
    ).all()


def test_margin_and_ridge_equal_analytic_values():
    gradient, constraints = torch.tensor([-2.0, 1, 1]), torch.eye(3)[:2]
    assert project_gradient(gradient, constraints, 0.5).tolist() == pytest.approx(
        [0, 1.5, 1], abs=1e-6
    )
    assert project_gradient(gradient, constraints, 0, 1.0).tolist() == pytest.approx(
        [-1, 1, 1], abs=1e-6
    )
    assert project_gradient(gradient.abs(), constraints, 0.5).tolist() == [2, 1, 1]


@pytest.mark.parametrize("preset", ["fast", "paper"])
@pytest.mark.parametrize(
    ("neuron", "network"), [("lif", "cnn6"), ("relu", "cnn6"), ("relu", "mlp"), ("lif", "mlp")]
)
def test_the_weights_change_by_exactly_that_vector(stream, preset, neuron, network):
    exact = {"margin": 0, "ridge": 0, "replay_batch": "all", "schedule": "constant", "warmup": 0}
    options = {"preset": preset, "neuron": neuron, "scenario": "class", "precision": "float32"}
    learner = GEM(**SMALL_NETWORK | exact | options | {"epochs": 2, "network": network})
    for task in stream[:2]:
        learner.learn(task)
    trainer = Trainer(strategy := create_strategy(learner, stream[2]))
    weights = list(trainer.optimizer.parameters.values())

    def flatten_tensors(tensors):
        return torch.cat([tensor.detach().flatten() for tensor in tensors]).double().numpy()

    def compute_gradient(split):
        return flatten_tensors(torch.autograd.grad(strategy.loss(split), weights))

    projection_count = 0
    for step in range(4):
        before, own = flatten_tensors(weights), compute_gradient(strategy.batches.get_batch(step))
        constraints = np.array([*map(compute_gradient, strategy.old_tasks)])
        trainer.train_step()
        applied = (before - flatten_tensors(weights)) / learner.settings.learning_rate
        np.testing.assert_allclose(applied, project_by_brute_force(own, constraints), atol=1e-4)
        projection_count += (constraints @ own < 0).any()
    assert projection_count


def test_the_buffer_holds_each_tasks_last_images(stream):
    learner, last = GEM(**SMALL_NETWORK | {"epochs": 1, "task_memory": 16}), set()
    for task in stream:
        last |= to_byte_set(create_strategy(learner, task).batches.get_batch(2).images)
        learner.learn(task)
        assert to_byte_set(learner.kept["memory.images"]) == last


def test_divergence_is_reported(stream):
    learner = GEM(**SMALL_NETWORK | {"neuron": "relu", "network": "mlp", "epochs": 1})
    learner.learn(stream[0])
    learner.settings = learner.settings.replace(learning_rate=1e30)
    with pytest.raises(TrainingError, match="diverged"):
        learner.learn(stream[1])

"""Each optimizer against its definition."""

import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sca_snn.settings import LearnerSettings
from sca_snn.training.muon import BatchedMuon, Muon, orthogonalize_matrix
from sca_snn.training.optimizer import Optimizer, ParameterGroup, compute_learning_rate_scale

SHAPES = (6, 3, 3, 4), (6, 1, 1, 2), (6, 3, 3, 6), (20, 1, 1, 3)


def create_mask(kind, shape, generator):
    mask_shape = {"rows": (shape[0], 1, 1, 1), "channels": (shape[3],)}.get(kind, shape)
    probability = {"all": 1, "none": 0}.get(kind, 0.5)
    return (torch.rand(mask_shape, generator=generator) < probability).expand(shape)


def apply_full_size_muon(weight, grads, mask, learning_rate):
    buffer = torch.zeros_like(weight)
    for grad in grads:
        buffer = grad + 0.8 * buffer
        direction = (grad + 0.8 * buffer).masked_fill(mask, 0)
        update = orthogonalize_matrix(direction.flatten(1)).reshape(weight.shape)
        norm = ((~mask).sum() / weight[0].numel()).sqrt()
        rescaled = weight * norm / weight[~mask].norm()
        weight = torch.where(mask, weight, rescaled - learning_rate * update)
    return weight


@pytest.mark.parametrize(
    ("create_optimizer", "tolerance"),
    [
        (Muon, 1e-4),
        (BatchedMuon, 1e-4),
        (functools.partial(BatchedMuon, dtype=torch.float16), 0.01),
    ],
    ids=["single", "batched", "float16"],
)
@given(st.tuples(*[st.sampled_from(("none", "rows", "channels", "entries", "all"))] * len(SHAPES)))
def test_muon_on_the_trainable_entries_equals_a_masked_update(create_optimizer, tolerance, kinds):
    generator = torch.Generator().manual_seed(0)
    samples = [torch.randn(3, *shape, generator=generator) for shape in SHAPES]
    weights = [nn.Parameter(sample[0].clone()) for sample in samples]
    masks = [create_mask(*case, generator) for case in zip(kinds, SHAPES, strict=True)]
    frozen_masks = {w: mask for w, mask in zip(weights, masks, strict=True) if mask.any()}
    optimizer = create_optimizer(weights, 0.1, frozen_masks)
    for step in (1, 2):
        for weight, sample in zip(weights, samples, strict=True):
            weight.grad = sample[step].clone()
        optimizer.step()
    for weight, (initial, *grads), mask in zip(weights, samples, masks, strict=True):
        assert torch.equal(weight[mask], initial[mask])
        expected = apply_full_size_muon(initial, grads, mask, 0.1)
        torch.testing.assert_close(weight.detach(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("name", "decay"), [("adam", 0), ("adamw", 0.5)])
def test_adam_trains_filters_at_the_stated_learning_rate_and_resumes(name, decay):
    initial, *grads = torch.randn(4, *SHAPES[0], generator=torch.Generator().manual_seed(0))
    actual, expected = nn.Parameter(initial.clone()), nn.Parameter(initial.clone())
    reference, state = torch.optim.AdamW([expected], 0.01, weight_decay=decay), {}
    settings = LearnerSettings(optimizer=name, learning_rate=0.02, weight_decay=0.5)
    for grad in grads:
        optimizer = Optimizer([ParameterGroup({"weight": actual})], settings, {})
        optimizer.restore(state)
        optimizer.step([grad], 0.5)
        state, expected.grad = optimizer.state(), grad
        reference.step()
    torch.testing.assert_close(actual, expected)


def test_adam_beside_muon_scales_the_learning_rate():
    bias = nn.Parameter(torch.zeros(2))
    settings = LearnerSettings(learning_rate=0.05, adam_learning_rate_scale=0.4)
    Optimizer([ParameterGroup({"bias": bias})], settings, {}).step([torch.ones(2)], 1.0)
    assert bias.tolist() == pytest.approx([-0.02, -0.02])


@pytest.mark.parametrize(
    ("decay_start", "expected"),
    [(0.6, [0.5, 1, 1, 0.75, 0.25]), (0.1, [0.5, 0.875, 0.625, 0.375, 0.125])],
)
def test_the_linear_decay_starts_after_the_warmup_and_decay_start(decay_start, expected):
    settings = LearnerSettings(schedule="linear", warmup=0.2, decay_start=decay_start)
    scales = [compute_learning_rate_scale(step, 5, settings) for step in range(5)]
    assert scales == pytest.approx(expected)

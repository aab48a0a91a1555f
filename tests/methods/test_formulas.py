"""The method's formulas, against analytically derived values."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sca_snn import LearnerSettings
from sca_snn.methods.sca.expansion import compute_widths
from sca_snn.methods.sca.reuse_coefficients import (
    ReuseCoefficients,
    compute_tolerance,
    normalize_min_max,
    update_layer,
)
from sca_snn.methods.sca.similarity import (
    Anchors,
    Features,
    compute_gaussian_kl,
    compute_published_kl,
    compute_symmetric_kl,
    convert_to_distance,
)
from sca_snn.settings.methods.sca_components import ESTIMATORS

PAPER = LearnerSettings(preset="paper")


def make_features(rates, labels, layer_sizes=(2,)):
    return Features(torch.tensor(rates).float(), torch.tensor(labels), layer_sizes)


def make_anchors(means, variance):
    return Anchors(torch.tensor(means).float(), torch.tensor(variance), torch.tensor([0.5, 0.5]))


def test_anchors_are_class_means_and_the_mean_variance():
    actual = Anchors.from_features(make_features([[0, 1], [2, 1], [0, 5], [6, 5]], [0, 0, 1, 1]))
    assert actual.means.tolist() == [[1, 1], [3, 5]]
    assert actual.variance.tolist() == pytest.approx([(1 + 9) / 2 + 1e-4, 1e-4])


def test_layers_have_equal_total_weight():
    actual = Anchors.from_features(make_features([[0, 0, 0]], [0], layer_sizes=(1, 2)))
    assert actual.weight.tolist() == [0.5, 0.25, 0.25]


def test_gaussian_kl():
    old, new = (
        make_anchors([[0, 0], [4, 0]], [0.5, 2.0]),
        make_anchors([[1, 2], [4, 1]], [9.0, 9.0]),
    )
    # To the nearest old class: (1/1 + 4/4) / 2 and (0 + 1/4) / 2.
    assert compute_gaussian_kl(new, old) == pytest.approx((1 + 0.125) / 2)


def test_symmetric_kl():
    old, new = make_anchors([[0, 0]], [1.0, 2.0]), make_anchors([[2, 2]], [3.0, 2.0])
    # Both pooled variances are 2. Only the first feature's variances differ.
    expected = (4 / 4 + 4 / 4) / 2 + math.log(4 / 3) / 2
    assert compute_symmetric_kl(new, old) == pytest.approx(expected)
    assert compute_symmetric_kl(old, new) == pytest.approx(expected)
    assert compute_symmetric_kl(old, old) == pytest.approx(0)


def test_the_other_divergences():
    new, old = make_anchors([[2, 2]], [4.0, 4.0]), make_anchors([[0, 0], [9, 9]], [1.0, 1.0])
    new_normal, old_normal = (
        torch.distributions.Normal(2.0, 2.0),
        torch.distributions.Normal(0.0, 1.0),
    )
    mixture, kl = torch.distributions.Normal(1.0, 3.5**0.5), torch.distributions.kl_divergence
    expected = {
        "jeffreys": kl(new_normal, old_normal) + kl(old_normal, new_normal),
        "jensen-shannon": (kl(new_normal, mixture) + kl(old_normal, mixture)) / 2,
        "cross-entropy": kl(new_normal, old_normal)
        + new_normal.entropy()
        - math.log(2 * math.pi) / 2,
        "euclidean": 2,
    }
    for name, value in expected.items():
        assert ESTIMATORS.get_function(name)(new, old) == pytest.approx(float(value), rel=1e-5)


def test_published_kl():
    old = make_anchors([[0, 0], [100, 1]], [1.0, 1.0])
    # The first class lies 3 and 5 from its anchor and 1 from its mean. The second is clipped to 0.
    new = make_features([[3, 0], [5, 0], [100, 0.9], [100, -90]], [0, 0, 1, 1])
    expected = (math.log(3 / 0.9) + math.log(5 / 0.9)) / 2
    assert compute_published_kl(Anchors.from_features(new), old, gamma=0.9) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(("kl", "expected"), [(0, 0), (0.3, 0.3), (1, 0.864665), (3, 0.997521)])
def test_distance(kl, expected):
    assert convert_to_distance(kl) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("distances", "expected"),
    [
        ([], (32, 64, 128, 256)),
        ([0.9, 0.5], (29, 58, 88, 117)),  # 1 - exp(-2.5) = 0.918
        ([0.01], (12, 25, 37, 50)),  # 1 - exp(-0.5) = 0.393
    ],
)
def test_expansion(distances, expected):
    assert compute_widths(distances, PAPER) == expected


@given(st.floats(0, 1), st.floats(0, 1), st.integers(1, 40))
def test_growth_rises_with_distance_and_stays_within_its_limits(near, far, multiple):
    settings = LearnerSettings(width_multiple=multiple)
    less, more = (compute_widths([s], settings) for s in sorted((near, far)))
    assert all(1 <= a <= b <= m for a, b, m in zip(less, more, settings.growth_widths, strict=True))


def test_tolerance():
    by_depth = [compute_tolerance(0.5, depth, beta=1) for depth in (0, 5, 6, 9, 10, 12, 13, 15)]
    assert by_depth == pytest.approx([0.7, 0.7, 0.6, 0.6, 0.4, 0.4, 0.7, 0.7])
    assert (compute_tolerance(0, 0, beta=1), compute_tolerance(1, 10, beta=1)) == (0.9, 0.2)


def test_minmax():
    assert normalize_min_max(torch.tensor([2.0, 3.0, 6.0])).tolist() == [0, 0.25, 1]
    assert normalize_min_max(torch.tensor([2.0, 2.0])).tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("update", "weight"),
    [(0, 1), (1, 1), (2, 1), (3, 1 / math.e), (4, 1 / math.e), (5, math.e**-2)],
)
def test_a_coefficient_update(update, weight):
    # d is 0.7, -0.3 and -1.3, and the first gets the reward of 3.
    actual = update_layer(torch.ones(3), torch.tensor([0.0, 1.0, 2.0]), 0.7, update)
    assert actual.tolist() == pytest.approx([0.999 + d * weight for d in (3.7, -0.3, -1.3)])


@given(st.lists(st.lists(st.floats(0, 9), min_size=4, max_size=4), min_size=1, max_size=8))
def test_a_pruned_neuron_is_never_reconnected(updates):
    coefficients = ReuseCoefficients([4])
    for scores in updates:
        before = coefficients.get_connection_masks()[0]
        coefficients.update([torch.tensor(scores)], distance=0.8, beta=1)
        assert not (coefficients.get_connection_masks()[0] & ~before).any()
    assert len(coefficients.history) == len(updates) + 1

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sca_snn import LayerSettings
from sca_snn.models.column import Column
from sca_snn.models.heads import create_head
from sca_snn.models.inference import calibrate_norms
from sca_snn.models.resnet import Stem
from sca_snn.models.subnetwork import Subnetwork
from sca_snn.settings.resnet_layout import RESNET18

IMAGES = torch.randint(256, (8, 12, 12, 3), generator=torch.Generator().manual_seed(0)).byte()


def create_column(columns, **options):
    """Return a random column that is fully connected to `columns`."""
    lateral_inputs = {index: column.list_lateral_neurons() for index, column in enumerate(columns)}
    generator = torch.Generator().manual_seed(len(columns))
    column = Column(
        len(columns),
        (6, 6, 8, 8),
        3,
        lateral_inputs,
        Stem(3, 1),
        LayerSettings(**options),
        generator,
    )
    calibrate_norms(Subnetwork([*columns, column]), [IMAGES])
    return column.freeze()


def count_weights(network):
    return sum(layer.weight.numel() for _, _, layer in network.named_layers())


def test_the_first_column_is_a_resnet18():
    column = Column(0, (32, 64, 128, 256), 10, {}, Stem(3, 1), LayerSettings())
    # Stem, sixteen 3x3 convolutions and three shortcuts.
    filters = 27 * 32 + 9 * (4 * 32**2 + sum(w * w // 2 + 3 * w * w for w in (64, 128, 256)))
    assert count_weights(Subnetwork([column])) == filters + (64**2 + 128**2 + 256**2) // 2


@settings(max_examples=8)
@given(seed=st.integers(0, 999), connected_fraction=st.sampled_from((0.0, 0.1, 0.5, 0.8)))
def test_a_pruned_network_equals_the_masked_one_and_is_smaller(seed, connected_fraction):
    old = [create_column([])]
    old.append(create_column(old))
    pruned = create_column(old)
    generator = torch.Generator().manual_seed(seed)
    connected = {
        source: [
            torch.rand(column.get_width(d), generator=generator) < connected_fraction
            for d in RESNET18.lateral_depths
        ]
        for source, column in enumerate(old)
    }
    masked = copy.deepcopy(pruned)
    for depth in RESNET18.lateral_depths:
        own = torch.ones(masked.get_width(depth), dtype=torch.bool)
        masked.layers[depth + 1].weight *= torch.cat([own, *(c[depth] for c in connected.values())])
    pruned.prune(connected)

    small, large = Subnetwork([*old, pruned]), Subnetwork([*old, masked])
    assert large.extract_features(IMAGES).std(0).any()
    assert torch.equal(small(IMAGES), large(IMAGES))
    assert count_weights(small) < count_weights(large)
    assert pruned.count_lateral_inputs() == [
        sum(int(c[d].sum()) for c in connected.values()) for d in RESNET18.lateral_depths
    ]


def test_unconnected_old_neurons_are_not_computed():
    first = create_column([])
    second = create_column([first])
    connected = [
        torch.zeros(first.get_width(depth), dtype=torch.bool) for depth in RESNET18.lateral_depths
    ]
    connected[2][4] = True
    second.prune({0: connected})
    layers = Subnetwork([first, second]).named_layers()
    old = {name: len(layer.weight) for column, name, layer in layers if column == 0}
    assert old == {"layer0": 6, "layer1": 6, "layer2": 1}


@pytest.mark.parametrize("gradient", ["rate", "bptt"])
def test_two_columns_give_the_same_gradients_on_both_backends(gradient):
    gradients = []
    for backend in ("native", "plain"):
        options = {"backend": backend, "gradient": gradient, "precision": "float32"}
        first = create_column([], **options)
        second = create_column([first], **options).requires_grad_().train()
        Subnetwork([first, second])(IMAGES).square().sum().backward()
        assert all(parameter.grad is None for parameter in first.parameters())
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in second.parameters()]))
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[1].norm()


def test_the_heads_sources_determine_what_runs():
    first = create_column([])
    second = Column(1, (6, 6, 8, 8), 3, {}, Stem(3, 1), LayerSettings()).freeze()
    assert second.get_parents() == set()
    sources = [second.get_feature_source(4), first.get_feature_source(2)]
    second.head = create_head(sources, 3, torch.Generator())
    network = Subnetwork([first, second])
    assert second.get_parents() == {0}
    layers = {(column, name) for column, name, _ in network.named_layers()}
    assert layers == {(0, f"layer{d}") for d in range(3)} | {(1, f"layer{d}") for d in range(5)}
    expected = [Subnetwork([first, second], [s]).extract_features(IMAGES) for s in sources]
    assert torch.equal(network(IMAGES), second.head(torch.cat(expected, 1)))

"""ResNet10 and ResNet34, besides the default ResNet18."""

import pytest
import torch
from helpers import INHERIT, TINY, get_small_options, learn_tasks

import sca_snn
from sca_snn import InputError, LearnerSettings
from sca_snn.settings.resnet_layout import RESNET18, RESNET_LAYOUTS

LAST_DEPTHS = {"resnet10": 8, "resnet34": 32}


@pytest.mark.parametrize("network", LAST_DEPTHS)
@pytest.mark.parametrize(
    "options",
    [TINY | {"reuse": "lateral"}, INHERIT | {"scenario": "class", "memory": 24}],
    ids=["lateral", "inherit"],
)
def test_sca_prunes_and_saves_at_every_depth(stream, tmp_path, network, options):
    learner = sca_snn.SCA(**options | {"network": network, "relevance_updates": 1, "epochs": 1})
    learn_tasks(learner, stream[:2]).save(tmp_path)
    record, last_depth = learner.tasks[1], LAST_DEPTHS[network]
    assert len(record.new_neurons) == last_depth + 1
    assert 0 < record.pruned[0] < 1
    assert len(sca_snn.pruning_table(learner)) == last_depth + bool(record.parent)
    layers = [layer.layer for layer in sca_snn.energy(tmp_path)[1].layers if layer.column == 2]
    assert len(layers) == 1 + last_depth + 3 + 1  # The stem, the shortcuts and the head.
    images = stream[1].test.images
    assert torch.equal(sca_snn.load(tmp_path).logits(images, 2), learner.logits(images, 2))


@pytest.mark.parametrize("network", LAST_DEPTHS)
def test_a_column_of_every_depth_learns(stream, network):
    learner = learn_tasks(sca_snn.SCA(**INHERIT, network=network), stream[:1])
    assert learner.accuracy(stream[0].test) > 0.8


@pytest.mark.parametrize(("method", "network"), [("dualnet", "resnet10"), ("er", "resnet34")])
def test_other_methods_take_every_depth(stream, method, network):
    options = get_small_options(method, network=network, widths=(8, 8, 8, 16), epochs=1)
    record = sca_snn.make_learner(**options).learn(stream[0], progress=False)
    assert f"layer{LAST_DEPTHS[network]}" in [layer.layer for layer in record.activity]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"network": "resnet10"}, (0, 1, 2, 8)),
        ({"network": "resnet18"}, (0, 2, 4, 16)),
        ({"network": "resnet34"}, (0, 3, 6, 32)),
        ({"network": "resnet34", "preset": "paper"}, (32,)),
        ({"network": "resnet34", "anchor_depths": (20,)}, (20,)),
    ],
)
def test_the_default_anchor_depths_follow_the_network(options, expected):
    assert LearnerSettings(**options).anchor_depths == expected


def test_an_anchor_depth_beyond_the_network_is_refused():
    with pytest.raises(InputError, match="entry 9, but the last depth of network='resnet10' is 8"):
        sca_snn.SCA(network="resnet10", anchor_depths=(0, 9))


@pytest.mark.parametrize("layout", RESNET_LAYOUTS.values(), ids=RESNET_LAYOUTS)
def test_a_converted_depth_stays_in_its_stage(layout):
    for depth in layout.depths:
        assert layout.convert_depth(depth, layout) == depth
        assert RESNET18.get_stage(layout.convert_depth(depth, RESNET18)) == layout.get_stage(depth)

import json

import pytest
import torch
import torchvision
from neurobench.metrics.workload import SynapticOperations
from neurobench.models import TorchModel
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import sca_snn
from sca_snn import LayerSettings, Signal, SpikingConv
from sca_snn.analysis.energy import account_layers, count_resnet18_ops
from sca_snn.data.input_spec import InputSpec
from sca_snn.models.spike_counter import count_activity
from sca_snn.settings import EnergySettings
from sca_snn.spiking.neuron import lif_forward


def create_constant_layer(inputs, kernel, stride, currents):
    """Return a layer whose neurons get these currents for any input."""
    layer = SpikingConv(inputs, len(currents), kernel, stride, norm=False).requires_grad_(False)
    layer.weight.zero_()
    layer.norm.bias.copy_(torch.tensor(currents))
    return layer.eval()


def test_the_counts_equal_analytic_values(learner):
    # A current of 2 fires at all four steps, 0.7 at two, and 0 never. The image is 2 x 2.
    stem, block, last = (
        create_constant_layer(3, 3, 1, [2, 0.7]),
        create_constant_layer(2, 3, 1, [2, 0]),
        create_constant_layer(2, 1, 2, [0.7] * 3),
    )

    def run():
        first = stem(Signal.from_images(torch.zeros(5, 2, 2, 3, dtype=torch.uint8)))
        last(block(first, first))

    named_layers = [(0, "stem", stem), (0, "block", block), (0, "last", last)]
    activity = count_activity(named_layers, [(0, "last")], run)
    record = learner.tasks[0].model_copy(update={"activity": activity, "classes": ["a", "b"]})
    layers = account_layers(record.activity, len(record.classes), 4, EnergySettings())

    def get_field(field):
        return [getattr(layer, field) for layer in layers]

    assert get_field("layer") == ["stem", "block", "last", "head"]
    assert get_field("connections") == [54, 36, 6, 6]
    assert get_field("neurons") == [2, 2, 3, 0]
    assert get_field("neuron_updates") == [32, 32, 12, 0]
    assert get_field("firing_rate") == [24 / 32, 16 / 32, 6 / 12, None]
    assert get_field("dense_ops") == [216, 144, 6, 6]
    assert get_field("multiply_accumulates") == [216, 0, 0, 6]
    # Block: each of 24 spikes reaches 4 pixels of 2 neurons, and is added once as the residual.
    # Last: one pixel is read, whose values, some of them 2, add up to 10. Head: 6 spikes pooled.
    assert get_field("accumulates") == [0, 24 * 4 * 2 + 24, 10 * 3, 6]
    assert sum(get_field("joules")) * 1e12 == pytest.approx(252 * 0.9 + 222 * 4.6)
    assert sum(get_field("ann_joules")) * 1e12 == pytest.approx(372 * 4.6)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (1, 1), (1, 2)])
def test_the_counts_agree_with_neurobench_on_binary_inputs(kernel, stride):
    generator = torch.Generator().manual_seed(0)
    options = {"norm": False, "settings": LayerSettings(weights="float"), "generator": generator}
    own_layers = [
        SpikingConv(4, 6, kernel, stride, **options),
        SpikingConv(6, 5, kernel, **options),
    ]
    spikes = torch.randint(2, (4, 3, 7, 7, 4), generator=generator, dtype=torch.uint8)
    layers = [(0, str(index), layer) for index, layer in enumerate(own_layers)]
    activity = count_activity(layers, [], lambda: nn.Sequential(*own_layers)(Signal(spikes)))

    class Plain(nn.ModuleList):
        def forward(self, spikes):
            for conv in self:
                spikes = lif_forward(torch.stack([conv(step) for step in spikes])).detach()

    plain = Plain(
        nn.Conv2d(*layer.weight.shape[::-3], kernel, layer.stride, kernel // 2, bias=False)
        for layer in own_layers
    )
    for conv, layer in zip(plain, own_layers, strict=True):
        conv.load_state_dict({"weight": layer.weight.permute(0, 3, 1, 2)})
    model, inputs = TorchModel(plain), spikes.permute(0, 1, 4, 2, 3).float()
    model.register_hooks()
    model(inputs)
    neurobench_counts = SynapticOperations()(model, None, (inputs[0], None))

    assert activity[1].accumulates > 0
    assert sum(layer.accumulates for layer in activity) == pytest.approx(
        neurobench_counts["Effective_ACs"]
    )
    if kernel == 1:  # Without padding, the dense counts coincide too.
        assert (
            4 * sum(a.inputs * a.neurons * a.positions for a in activity)
            == neurobench_counts["Dense"]
        )


@pytest.mark.parametrize(("height", "width"), [(28, 28), (32, 32), (20, 50)])
def test_the_standard_resnet18_is_torchvisions(height, width):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = torchvision.models.resnet18(num_classes=10).eval()
        model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, 1, 1), nn.Identity()
        model(torch.zeros(1, 3, height, width))
    assert 2 * count_resnet18_ops(InputSpec(height, width, 3), 10) == counter.get_total_flops()


def test_a_task_is_charged_for_every_old_neuron_that_it_runs(learner, stream):
    account = sca_snn.energy(learner)[2]
    network = learner.get_subnetwork(2)
    assert {layer.column for layer in account.layers} == {1, 2, 3}
    weights = (
        p for name, p in network.named_parameters() if name.endswith("weight") and p.ndim > 1
    )
    assert account.connections == sum(weight.numel() for weight in weights)
    spikes = learner.spikes(stream[2].train.images, 3)
    assert account.neurons == sum(train.shape[-1] for train in spikes.values())
    assert all(train.max() <= 1 for train in spikes.values())
    assert account.spikes == pytest.approx(sum(int(t.sum()) for t in spikes.values()) / 48)


def test_the_command_needs_no_data_and_takes_prices(cli, finished_run, learner):
    tasks = json.loads(cli("energy", finished_run, "--json").out)["tasks"]
    assert tasks == [task.as_dict() for task in sca_snn.energy(learner)]
    prices = "--accumulate-pj", 1, "--multiply-accumulate-pj", 10
    task = json.loads(cli("energy", finished_run, "--json", *prices).out)["tasks"][1]
    picojoules = task["accumulates"] + 10 * task["multiply_accumulates"]
    assert task["joules"] * 1e12 == pytest.approx(picojoules)
    assert task["ann_joules"] * 1e12 == pytest.approx(10 * task["dense_ops"])
    assert f"{task['connections']:,}" in cli("energy", finished_run).out
    assert "shortcut6" in cli("energy", finished_run, "--layers").out
    assert cli("energy", finished_run, "--accumulate-pj", -1).status == 2
    assert cli("energy", "nowhere").status == 2

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from sca_snn import LayerSettings, LearnerSettings, Signal, SpikingConv
from sca_snn.data.input_spec import InputSpec
from sca_snn.models.network import Network, create_backbone
from sca_snn.settings import DEFAULT_WIDTHS
from sca_snn.spiking.signal import to_maps

IMAGES = torch.randint(256, (6, 13, 13, 3), generator=torch.Generator().manual_seed(0)).byte()


def create_network(name, **settings):
    settings = LearnerSettings(
        method="finetune", network=name, widths=[8] * len(DEFAULT_WIDTHS[name]), **settings
    )
    generator = torch.Generator().manual_seed(0)
    input_spec = InputSpec(13, 13, 3)
    return Network(create_backbone(settings, input_spec, generator), input_spec, 3, generator)


@pytest.mark.parametrize(
    ("name", "layers"),
    [("linear", 1), ("mlp", 2), ("cnn6", 5), ("vgg11", 8), ("vgg19", 16), ("resnet18", 20)],
)
@pytest.mark.parametrize("neuron", ["lif", "relu"])
def test_every_layer_of_each_network_learns(name, layers, neuron):
    network = create_network(name, neuron=neuron)
    weights = [layer.weight for _, _, layer in network.named_layers()]
    loss = functional.cross_entropy(network(IMAGES), torch.arange(6) % 3)
    assert [bool(gradient.any()) for gradient in torch.autograd.grad(loss, weights)] == [
        True
    ] * layers
    assert network.eval()(IMAGES[:1, ..., :1]).shape == (1, 3)


def test_the_linear_network_is_linear():
    network, images = create_network("linear", neuron="relu"), IMAGES // 2
    torch.testing.assert_close(
        network(images[:3] + images[3:]), network(images[:3]) + network(images[3:])
    )


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (1, 2)])
def test_a_relu_layer_equals_torchs_conv_batch_norm_and_relu(kernel, stride):
    layer = SpikingConv(3, 4, kernel, stride, settings=LayerSettings(neuron="relu"))
    inputs = Signal(IMAGES[None] / 255)
    maps = functional.conv2d(
        to_maps(inputs.values), layer.weight.permute(0, 3, 1, 2), None, stride, kernel // 2
    )
    layer.norm.momentum = 1.0
    for training in (True, False):
        actual = to_maps(layer.train(training)(inputs).values)
        torch.testing.assert_close(actual, nn.BatchNorm2d(4)(maps).relu(), rtol=1e-4, atol=1e-4)


@given(st.integers(1, 5), st.integers(1, 5), st.sampled_from([1, 3]), st.integers(0, 99))
def test_pooling_and_gating_have_the_gradients_of_dense_tensors(height, width, proxy_steps, seed):
    generator = torch.Generator().manual_seed(seed)
    spikes = torch.randint(3, (2, 3, 2, height, width, 4), generator=generator).byte()
    signals = [
        Signal(s, torch.zeros(proxy_steps, *s.shape[1:], requires_grad=True)) for s in spikes
    ]
    differentiable = [
        s.dense() if proxy_steps > 1 else s.dense().mean(0, keepdim=True) for s in signals
    ]

    def max_pool(tensor):
        maps = functional.max_pool2d(to_maps(tensor), 2, ceil_mode=True)
        return maps.permute(0, 2, 3, 1).unflatten(0, (len(tensor), -1))

    cases = [
        (signals[0].max_pool(), max_pool(spikes[0].float()), max_pool(differentiable[0])),
        (
            signals[0].multiply(signals[1]),
            spikes[0] * spikes[1],
            differentiable[0] * differentiable[1],
        ),
    ]
    for actual, values, reference in cases:
        assert torch.equal(actual.values, values.byte())
        assert not actual.grad_proxy.any()
        upstream, inputs = torch.randn(reference.shape, generator=generator), signals[0].grad_proxy
        gradients = [
            torch.autograd.grad(output, inputs, upstream, retain_graph=True)
            for output in (actual.grad_proxy, reference)
        ]
        torch.testing.assert_close(*gradients)

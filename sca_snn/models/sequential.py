"""Backbones without residual connections: VGG-style networks and multilayer perceptrons."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sca_snn.data.input_spec import InputSpec
from sca_snn.models.resnet import Stem
from sca_snn.settings import LayerSettings
from sca_snn.spiking import Signal, SpikingConv, SpikingLinear

# Convolutions per stage. Widths beyond these stages are fully connected layers.
STAGE_DEPTHS: dict[str, tuple[int, ...]] = {
    "mlp": (),
    "linear": (),
    "cnn6": (2, 2),
    "vgg11": (1, 1, 2, 2, 2),
    "vgg19": (2, 2, 4, 4, 4),
}
# Without batch norm, the initialization must bring the membrane potential near the threshold.
# Far below it the surrogate gradient is zero, and a neuron stays silent.
INITIAL_GAINS = {"relu": 1.0, "lif": 2.0}
INITIAL_BIASES = {"relu": 0.0, "lif": 0.5}


class SequentialBackbone(nn.Module):
    """Stages of convolutions with max pooling between them, then fully connected layers."""

    def __init__(
        self,
        architecture: str,
        widths: Sequence[int],
        input_spec: InputSpec,
        stem: Stem,
        settings: LayerSettings,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        stage_depths = STAGE_DEPTHS[architecture]
        self.layers: list[SpikingConv] = []
        self.pooled_depths: set[int] = set()
        """The layers whose input is max-pooled."""
        channels = stem.channels if stage_depths else input_spec.channels
        map_shape = [input_spec.height, input_spec.width]
        kernel_size, stride = stem.kernel_size, stem.stride
        convolution = functools.partial(SpikingConv, settings=settings, generator=generator)
        for layer_count, width in zip(stage_depths, widths, strict=False):
            for _ in range(layer_count):
                self.layers.append(convolution(channels, width, kernel_size, stride))
                map_shape = [math.ceil(size / stride) for size in map_shape]
                channels, kernel_size, stride = width, 3, 1
            self.pooled_depths.add(len(self.layers))
            map_shape = [math.ceil(size / 2) for size in map_shape]

        input_count = channels * math.prod(map_shape)
        options = {"settings": settings, "generator": generator, "norm": bool(stage_depths)}
        for width in widths[len(stage_depths) :]:
            layer = SpikingLinear(input_count, width, linear=architecture == "linear", **options)
            if not stage_depths:
                threshold = settings.threshold if settings.neuron == "lif" else 1.0
                glorot_scale = (2 * input_count / (input_count + width)) ** 0.5
                layer.weight.data *= INITIAL_GAINS[settings.neuron] * glorot_scale * threshold
                layer.norm.bias.data += INITIAL_BIASES[settings.neuron] * threshold
            self.layers.append(layer)
            input_count = width
        for depth, module in enumerate(self.layers):
            self.add_module(f"layer{depth}", module)

    def forward(self, signal: Signal) -> Tensor:
        for depth, layer in enumerate(self.layers):
            signal = layer(signal.max_pool() if depth in self.pooled_depths else signal)
        return signal.rates()

"""Spiking layers: synapses, an optional batch norm and LIF neurons, stateless between calls."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn

from sca_snn.settings import LayerSettings
from sca_snn.spiking.backends import select_backend
from sca_snn.spiking.backends.base import PackedWeight
from sca_snn.spiking.cache import TensorCache
from sca_snn.spiking.functional import spiking_conv2d
from sca_snn.spiking.neuron import LIFParameters
from sca_snn.spiking.norm import Norm
from sca_snn.spiking.signal import Signal


class SpikingConv(nn.Module):
    """A convolution with 'same' padding, a batch norm or a bias, and a layer of LIF neurons.

    `weight` is (outputs, kernel, kernel, inputs). In evaluation mode the norm uses its running
    statistics, an image's spikes do not depend on the rest of its batch, and gradients still flow.
    With `neuron="relu"`, a `linear` layer omits the activation function.
    """

    @torch.inference_mode(False)  # Inference tensors cannot be cached or trained.
    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 3,
        stride: int = 1,
        *,
        norm: bool = True,
        linear: bool = False,
        settings: LayerSettings | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings or LayerSettings()
        self.stride, self.linear = stride, linear
        shape = outputs, kernel, kernel, inputs
        weight = torch.randn(shape, generator=generator, dtype=torch.float32)
        self.weight = nn.Parameter(weight / (inputs * kernel**2) ** 0.5)
        self.norm = Norm(outputs, norm, self.settings.initial_gain)
        decay = torch.full_like(self.norm.bias, self.settings.membrane_decay)
        self.decay = nn.Parameter(decay) if self.settings.learn_decay else None
        self.trainable_rows: Tensor | None = None
        """If set, a back end may skip the weight gradient of all other output channels."""
        self._cache = TensorCache[PackedWeight]()
        # Import the back end now, so that the first timed step does not include the import.
        select_backend(self.settings.backend, weight.device.type, False)

    @property
    def lif_parameters(self) -> LIFParameters:
        """The neurons' parameters. A learnable decay is clamped to [0, 1], as in snnTorch."""
        parameters = LIFParameters.from_settings(self.settings)
        if self.decay is None:
            return parameters
        return parameters._replace(decay=self.decay.clamp(0, 1))

    def forward(self, inputs: Signal, residual: Signal | None = None) -> Signal:
        """Return this layer's spikes plus those of `residual`."""
        return spiking_conv2d(
            inputs,
            self.weight,
            self.norm,
            residual,
            settings=self.settings,
            stride=self.stride,
            parameters=self.lif_parameters,
            linear=self.linear,
            training=self.training,
            cache=self._cache,
            trainable_rows=self.trainable_rows,
        )

    def keep_inputs(self, channels: Tensor) -> None:
        """Prune the weight to the input channels with these indices."""
        self.weight = nn.Parameter(self.weight.detach()[..., channels].contiguous())

    @torch.inference_mode(False)
    def select_neurons(self, indices: Tensor) -> Self:
        """Return a frozen copy that computes only the output channels with these indices."""
        layer = copy.deepcopy(self)
        for tensor in (*layer.parameters(), *layer.buffers()):
            tensor.data = tensor.data[indices]
        return layer.requires_grad_(False).eval()

    def extra_repr(self) -> str:
        outputs, kernel, _, inputs = self.weight.shape
        return f"{inputs}, {outputs}, kernel={kernel}, stride={self.stride}"


class SpikingLinear(SpikingConv):
    """A fully connected layer. It flattens its input, and its output is a 1x1 feature map."""

    def __init__(self, inputs: int, outputs: int, **options: Any) -> None:
        super().__init__(inputs, outputs, kernel=1, **options)

    def forward(self, inputs: Signal, residual: Signal | None = None) -> Signal:
        values, proxy = inputs
        flattened = Signal(_flatten_maps(values), None if proxy is None else _flatten_maps(proxy))
        return super().forward(flattened, residual)


def _flatten_maps(tensor: Tensor) -> Tensor:
    return tensor.flatten(2)[:, :, None, None]

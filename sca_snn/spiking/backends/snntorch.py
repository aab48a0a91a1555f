"""The snnTorch back end: `snntorch.Leaky` with torch's convolution, batch norm and autograd."""

from collections.abc import Callable

import snntorch
import snntorch.surrogate
import torch
from torch import Tensor
from torch.nn import functional

from sca_snn.settings import LayerSettings
from sca_snn.spiking.backends.base import PackedWeight
from sca_snn.spiking.backends.pytorch import PyTorchBackend
from sca_snn.spiking.neuron import SIGMOID_SLOPE, LIFParameters, compute_surrogate_grad
from sca_snn.spiking.norm import EPSILON, Norm
from sca_snn.spiking.signal import Signal, from_maps, to_grad_proxy, to_maps


class SnnTorchBackend(PyTorchBackend):
    """Backpropagates through time with any of snnTorch's surrogate gradients."""

    def run_layer(
        self,
        inputs: Signal,
        weight: Tensor,
        packed: PackedWeight,
        norm: Norm,
        residual: Signal | None,
        settings: LayerSettings,
        parameters: LIFParameters,
    ) -> Signal:
        if packed.scale is not None:
            weight = packed.dequantize(weight.shape[-1], weight.dtype) + to_grad_proxy(weight)
        maps = functional.conv2d(
            to_maps(inputs.dense()), weight.permute(0, 3, 1, 2), None, packed.stride, packed.padding
        )
        statistics = norm.mean, norm.variance
        maps = functional.batch_norm(
            maps, *statistics, norm.weight, norm.bias, norm.uses_batch, norm.momentum, EPSILON
        )
        currents = from_maps(maps, len(inputs.values)).expand(settings.time_steps, -1, -1, -1, -1)
        neuron = create_leaky_neuron(parameters).to(currents.device)
        spikes = torch.stack([neuron(current)[0] for current in currents])
        if residual is not None:
            spikes = spikes + residual.dense()
        grad_proxy = to_grad_proxy(spikes) if spikes.requires_grad else None
        return Signal(spikes.detach().to(torch.uint8), grad_proxy)


def create_leaky_neuron(parameters: LIFParameters) -> snntorch.Leaky:
    """Create the snnTorch neuron that is equivalent to `lif_forward`."""
    neuron = snntorch.Leaky(
        parameters.decay,
        parameters.threshold,
        spike_grad=_create_spike_function(parameters),
        reset_mechanism=parameters.reset,
    )
    # snnTorch keeps a global list of neurons, which would leak this one's state.
    snntorch.SpikingNeuron.instances.remove(neuron)
    return neuron


def _create_spike_function(parameters: LIFParameters) -> Callable[[Tensor], Tensor]:
    match parameters.surrogate:
        case "atan":
            return snntorch.surrogate.atan(2 / parameters.surrogate_width)
        case "fast_sigmoid":
            return snntorch.surrogate.fast_sigmoid(SIGMOID_SLOPE / parameters.surrogate_width)
        case "straight_through_estimator":
            return snntorch.surrogate.straight_through_estimator()
    # snnTorch has no such triangle, and its sigmoid overflows to NaN far below the threshold.
    return snntorch.surrogate.custom_surrogate(
        lambda margin, grad, _spikes: grad * compute_surrogate_grad(margin, parameters)
    )

"""The Triton back end's choice of kernels for a layer."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType

import torch
from torch import Tensor

from sca_snn.settings import LayerSettings
from sca_snn.spiking import functional
from sca_snn.spiking.backends.base import PackedWeight
from sca_snn.spiking.backends.compiled import CompiledBackend
from sca_snn.spiking.backends.triton import convolution, forward, packing
from sca_snn.spiking.backends.triton.autograd import LayerContext, LayerFunction, connect_weight
from sca_snn.spiking.neuron import LIFParameters
from sca_snn.spiking.norm import Norm
from sca_snn.spiking.signal import Signal

_QUANTIZED_WEIGHTS = ContextVar[Mapping[Tensor, packing.QuantizedWeight]](
    "quantized_weights", default=MappingProxyType({})
)


class TritonBackend(CompiledBackend):
    """Convolves int8 weights with spikes or pixels in Triton, and float operands in cuDNN."""

    def supports_bfloat16(self) -> bool:
        return True

    def fuse_function[T](self, function: Callable[..., T]) -> Callable[..., T]:
        return function  # What remains to fuse is not worth starting torch.compile.

    @contextlib.contextmanager
    def quantize_weights(self, weights: Sequence[Tensor]) -> Iterator[None]:
        """Quantize in one launch, for layers that run while these weights do not change."""
        weights = [w for w in weights if w.dtype == torch.float32 and w.is_contiguous()]
        results = packing.quantize_weights(weights) if weights else []
        with _QUANTIZED_WEIGHTS.set(dict(zip(weights, results, strict=True))):
            yield

    def pack_weight(self, weight: Tensor, stride: int, quantize: bool) -> PackedWeight:
        if not quantize:
            return super().pack_weight(weight, stride, quantize)
        with torch.cuda.device_of(weight):  # Triton launches on the current device.
            padded = _QUANTIZED_WEIGHTS.get().get(weight) or packing.quantize_weight(
                weight.detach()
            )
        values = padded.integers[..., : weight.shape[3]]
        return packing.PaddedWeight(values, padded.scale, stride, weight.shape[1] // 2, padded)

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
        is_integer = inputs.values.dtype in (torch.uint8, torch.int16)
        layer = LayerContext(self, packed, parameters, settings.gradient == "bptt", norm.uses_batch)
        shape = settings.time_steps, *convolution.get_output_shape(inputs.values, packed)
        run = _run_int8_layer if is_integer and packed.scale is not None else _run_float_layer
        with torch.cuda.device_of(weight):
            # The kernels do not broadcast, and do not check bounds.
            if residual and (residual.values.shape, residual.values.dtype) != (shape, torch.uint8):
                return run(inputs, weight, norm, None, settings, layer).add(residual)
            residual = residual and residual._replace(values=residual.values.contiguous())
            return run(inputs, weight, norm, residual, settings, layer)


def _run_int8_layer(
    inputs: Signal,
    weight: Tensor,
    norm: Norm,
    residual: Signal | None,
    settings: LayerSettings,
    layer: LayerContext,
) -> Signal:
    values, packed = packing.to_int8_operand(inputs.values), layer.packed
    assert isinstance(packed, packing.PaddedWeight)
    residual_values, residual_proxy = residual or (None, None)
    parameters = layer.parameters
    operands = inputs.grad_proxy, residual_proxy, weight, norm.weight, norm.bias, parameters.decay
    needs_grad = torch.is_grad_enabled() and any(
        isinstance(operand, Tensor) and operand.requires_grad for operand in operands
    )
    if not (needs_grad or norm.uses_batch):
        options = norm.get_running_coefficients(), residual_values, settings.time_steps, parameters
        return Signal(convolution.run_frozen_layer(values, packed, *options))
    currents, partial_sums = convolution.compute_currents(values, packed)
    current_proxy = None
    if needs_grad and weight.requires_grad:
        shape = len(currents) if layer.is_bptt else 1, *currents.shape[1:]
        grad_dtype = layer.backend.select_grad_dtype(settings)
        current_proxy = connect_weight(weight, values, shape, grad_dtype, layer)
    current = Signal(currents, current_proxy)
    return _run_neurons(current, partial_sums, inputs.grad_proxy, norm, residual, settings, layer)


def _run_float_layer(
    inputs: Signal,
    weight: Tensor,
    norm: Norm,
    residual: Signal | None,
    settings: LayerSettings,
    layer: LayerContext,
) -> Signal:
    backend, grad_dtype = layer.backend, layer.backend.select_grad_dtype(settings)
    current = functional.conv2d(
        inputs, weight, layer.packed, backend, not layer.is_bptt, grad_dtype
    )
    rows = current.values.flatten(0, -2)
    sums = torch.stack((rows.sum(0), rows.square().sum(0)))[..., None] if norm.uses_batch else None
    return _run_neurons(current, sums, None, norm, residual, settings, layer)


def _run_neurons(
    current: Signal,
    partial_sums: Tensor | None,
    input_proxy: Tensor | None,
    norm: Norm,
    residual: Signal | None,
    settings: LayerSettings,
    layer: LayerContext,
) -> Signal:
    if norm.uses_batch and partial_sums is not None:
        count = current.values.shape[:-1].numel()
        coefficients = forward.compute_batch_coefficients(partial_sums, count, norm)
    else:
        coefficients = torch.cat((norm.get_running_coefficients(), norm.variance[None]))
    residual_values, residual_proxy = residual or (None, None)
    options = layer.parameters, layer.is_bptt, layer.backend.select_grad_dtype(settings)
    spikes, activations = forward.run_neurons(
        current.values, coefficients, residual_values, settings.time_steps, *options
    )
    proxies = input_proxy, current.grad_proxy, residual_proxy
    leaves = norm.weight, norm.bias, layer.parameters.decay
    grad_proxy = LayerFunction.apply(*proxies, *leaves, coefficients, activations, layer)
    return Signal(spikes, grad_proxy if grad_proxy.requires_grad else None)

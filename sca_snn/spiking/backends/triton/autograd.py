"""The autograd functions that connect a layer's gradient proxy to its inputs and parameters."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sca_snn.spiking.backends.base import PackedWeight
from sca_snn.spiking.backends.pytorch import PyTorchBackend
from sca_snn.spiking.backends.triton.backward import compute_gradients
from sca_snn.spiking.backends.triton.forward import Activations
from sca_snn.spiking.backends.triton.packing import pad_channels
from sca_snn.spiking.neuron import LIFParameters


class LayerContext(NamedTuple):
    """The constants of one call of a layer."""

    backend: PyTorchBackend
    packed: PackedWeight
    parameters: LIFParameters
    is_bptt: bool
    uses_batch: bool


class LayerFunction(torch.autograd.Function):
    """Computes every gradient but the weight's, and passes the current's to `current_proxy`."""

    @staticmethod
    def forward(
        ctx: Any,
        input_proxy: Tensor | None,
        _current_proxy: Tensor | None,
        _residual_proxy: Tensor | None,
        _norm_weight: Tensor,
        _norm_bias: Tensor,
        _decay: Tensor | float,
        coefficients: Tensor,
        activations: Activations,
        layer: LayerContext,
    ) -> Tensor:
        ctx.layer, ctx.input_shape = layer, None if input_proxy is None else input_proxy.shape
        ctx.save_for_backward(coefficients, *activations)
        return _expand_zero(
            activations.response.shape, activations.centered.dtype, coefficients.device
        )

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        grad, (coefficients, *activations) = grads[0].contiguous(), ctx.saved_tensors
        backend, packed, *options = ctx.layer
        current_grad, *parameter_grads = compute_gradients(
            grad, coefficients, Activations(*activations), *options
        )
        input_grad = None
        if ctx.needs_input_grad[0]:
            flat_grad = current_grad.flatten(0, 1)
            inputs = _expand_zero((len(flat_grad), *ctx.input_shape[2:]), grad.dtype, grad.device)
            input_grad, _ = backend.convolve_backward(
                flat_grad, inputs, packed, inputs.shape[-1], False
            )
            input_grad = input_grad.unflatten(0, current_grad.shape[:2])
        results = input_grad, current_grad, grad, *parameter_grads, None, None, None
        pairs = zip(results, ctx.needs_input_grad, strict=True)
        return tuple(result if is_needed else None for result, is_needed in pairs)


class WeightFunction(torch.autograd.Function):
    """Connects a gradient proxy of the current to the weight."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        _weight, inputs, shape, dtype, ctx.layer = arguments
        ctx.save_for_backward(inputs)
        return _expand_zero(shape, dtype, inputs.device)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        grad, (inputs,), packed = grads[0], ctx.saved_tensors, ctx.layer.packed
        if _is_capturing(grad):  # The main stream must not reuse their memory yet.
            for tensor in (grad, inputs):
                tensor.record_stream(torch.cuda.current_stream())
        inputs = pad_channels(inputs, grad.dtype, averages=not ctx.layer.is_bptt)
        padded = PackedWeight(packed.padded.integers, packed.scale, packed.stride, packed.padding)
        _, weight_grad = ctx.layer.backend.convolve_backward(
            grad.flatten(0, 1), inputs.flatten(0, 1), padded, 0, True
        )
        return weight_grad[..., : packed.values.shape[-1]].contiguous(), None, None, None, None


def connect_weight(
    weight: Tensor, inputs: Tensor, shape: tuple[int, ...], dtype: torch.dtype, layer: LayerContext
) -> Tensor:
    """Apply `WeightFunction`. In a CUDA graph, its backward pass overlaps with other layers'.

    Autograd runs a function's backward pass on the stream of its forward pass.
    """
    arguments = weight, inputs, shape, dtype, layer
    if not _is_capturing(weight):
        return WeightFunction.apply(*arguments)
    main_stream, side_stream = torch.cuda.current_stream(), _get_side_stream(weight.device)
    side_stream.wait_stream(main_stream)
    with torch.cuda.stream(side_stream):
        current_proxy = WeightFunction.apply(*arguments)
    main_stream.wait_stream(side_stream)
    return current_proxy


def _is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


@functools.cache
def _get_side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _expand_zero(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Create a gradient proxy without launching a kernel."""
    return _get_zero(device, dtype).detach().expand(shape)


@functools.cache
@torch.inference_mode(False)
def _get_zero(device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.zeros((), dtype=dtype, device=device)

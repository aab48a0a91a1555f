"""The layer with ReLU units in place of spiking neurons, to compare a method with its paper."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_input, conv2d_weight

from sca_snn.spiking.backends import select_backend
from sca_snn.spiking.norm import EPSILON, Norm
from sca_snn.spiking.signal import COUNT_DTYPE, Signal, from_maps, to_maps

# With fewer input channels, torch's backward pass is as fast as the CPU back end's.
MIN_BACKEND_CHANNELS = 32


def run_relu_layer(
    inputs: Signal,
    weight: Tensor,
    norm: Norm,
    residual: Signal | None,
    stride: int,
    linear: bool,
    backend_name: str,
) -> Signal:
    """Process each time step separately. The output is float, and needs no gradient proxy."""
    values, kernel_size = read_relu_input(inputs), weight.shape[1]
    if kernel_size == stride == 1 and not norm.enabled:
        current = functional.linear(values, weight.flatten(1), norm.bias)
    else:
        maps = _convolve(values, weight, stride, backend_name)
        current = from_maps(_normalize(maps, norm), values.shape[0])
    if residual is not None:
        current = current + residual.dense()
    return Signal(current if linear else current.relu())


def read_relu_input(inputs: Signal) -> Tensor:
    """A ReLU network has no state and one time step, so it reads the mean of event frames."""
    values = inputs.dense()
    return values.mean(0, keepdim=True) if inputs.values.dtype == COUNT_DTYPE else values


def _convolve(values: Tensor, weight: Tensor, stride: int, backend_name: str) -> Tensor:
    """Return NCHW feature maps."""
    if weight.shape[1] == stride == 1:
        return to_maps(functional.linear(values, weight.flatten(1)))
    maps, filters = to_maps(values), weight.permute(0, 3, 1, 2)
    is_supported = weight.is_cpu and weight.dtype == torch.float32 and backend_name != "plain"
    if is_supported and torch.is_grad_enabled() and weight.shape[3] >= MIN_BACKEND_CHANNELS:
        return FloatConv2dFunction.apply(maps, filters, stride, backend_name)
    return functional.conv2d(maps, filters, None, stride, weight.shape[1] // 2)


class FloatConv2dFunction(torch.autograd.Function):
    """`conv2d` with 'same' padding and the backward pass of a back end."""

    generate_vmap_rule = True

    @staticmethod
    def forward(maps: Tensor, filters: Tensor, stride: int, backend_name: str) -> Tensor:
        return functional.conv2d(maps, filters, None, stride, filters.shape[-1] // 2)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        maps, filters, ctx.stride, ctx.backend_name = inputs
        ctx.save_for_backward(maps, filters)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        maps, filters = ctx.saved_tensors
        if torch.is_grad_enabled():  # With create_graph, the gradients must be differentiable.
            geometry = grads[0], ctx.stride, filters.shape[-1] // 2
            input_grad = conv2d_input(maps.shape, filters, *geometry)
            return input_grad, conv2d_weight(maps, filters.shape, *geometry), None, None
        grad, inputs, weight = (from_maps(tensor, 1)[0] for tensor in (grads[0], maps, filters))
        backend = select_backend(ctx.backend_name, "cpu", True)
        packed = backend.pack_weight(weight, ctx.stride, quantize=False)
        grad_channels = maps.shape[1] if ctx.needs_input_grad[0] else 0
        results = backend.convolve_backward(
            grad, inputs, packed, grad_channels, ctx.needs_input_grad[1]
        )
        return (
            *(None if result is None else to_maps(result[None]) for result in results),
            None,
            None,
        )


def _normalize(maps: Tensor, norm: Norm) -> Tensor:
    mean, variance = (None, None) if norm.uses_batch else (norm.mean, norm.variance)
    maps, mean, inverse_std = torch.native_batch_norm(
        maps, norm.weight, norm.bias, mean, variance, norm.uses_batch, 0.0, EPSILON
    )
    if norm.uses_batch:
        norm.update_statistics(mean, (inverse_std**-2 - EPSILON).clamp(min=0))
    return maps

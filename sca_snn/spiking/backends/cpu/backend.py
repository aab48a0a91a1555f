"""The CPU back end's choice of kernel for each operation."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from sca_snn.settings import LayerSettings
from sca_snn.spiking.backends.base import PackedWeight
from sca_snn.spiking.backends.cpu import kernels, lif, onednn, winograd
from sca_snn.spiking.backends.cpu.pixel_conv import convolve_pixels
from sca_snn.spiking.backends.cpu.sparse_conv import SparseInt8Conv2d, Sums
from sca_snn.spiking.backends.pytorch import PyTorchBackend
from sca_snn.spiking.functional import create_current_proxy
from sca_snn.spiking.neuron import LIFParameters
from sca_snn.spiking.norm import Norm
from sca_snn.spiking.quantization import INT8_MAX
from sca_snn.spiking.signal import COUNT_DTYPE, Signal
from sca_snn.spiking.stepping import StepState

MIN_WINOGRAD_CHANNELS = 8


class Int8PackedWeight(PackedWeight):
    """A quantized weight, with the layouts that the integer convolutions need."""

    @functools.cached_property
    def convolution(self) -> onednn.Int8Conv2d | SparseInt8Conv2d:
        """Created on first use, since a layer that reads pixels never needs it."""
        assert self.scale is not None
        conv_class = onednn.Int8Conv2d if onednn.has_int8_convolution() else SparseInt8Conv2d
        return conv_class(self.values, self.scale, self.stride)

    @functools.cached_property
    def pixel_filters(self) -> Tensor:
        return self.values.permute(1, 2, 3, 0).contiguous().float()


class CPUBackend(PyTorchBackend):
    """Runs fused kernels. Float weights or inputs use the reference convolution."""

    def supports_bfloat16(self) -> bool:
        return onednn.has_bfloat16()

    def pack_weight(self, weight: Tensor, stride: int, quantize: bool) -> PackedWeight:
        if not quantize:
            return super().pack_weight(weight, stride, quantize)
        return Int8PackedWeight(*kernels.quantize_weight(weight), stride, weight.shape[1] // 2)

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
        gradient = settings.gradient == "rate", self.select_grad_dtype(settings)
        sums = self._compute_sums(inputs.values, packed, with_moments=norm.uses_batch)
        proxy = create_current_proxy(sums.values, inputs, weight, packed, self, *gradient)
        return lif.run_neurons(
            sums, proxy, norm, residual, settings.time_steps, parameters, *gradient
        )

    def run_steps(
        self,
        inputs: Signal,
        packed: PackedWeight,
        norm: Norm,
        residual: Signal | None,
        step_count: int,
        parameters: LIFParameters,
        state: StepState,
    ) -> Signal:
        if state.current is not None:
            sums = Sums(state.current[None])
        else:
            sums = self._compute_sums(inputs.values, packed, with_moments=False)
            if state.has_constant_input:
                state.current = sums.values[0] * (1 if sums.scale is None else sums.scale)
        return lif.run_neurons(
            sums, None, norm, residual, step_count, parameters, True, torch.float32, state
        )

    def _compute_sums(self, values: Tensor, packed: PackedWeight, with_moments: bool) -> Sums:
        if values.dtype == COUNT_DTYPE and not packed.padding and not (values > INT8_MAX).any():
            values = values.to(torch.uint8)  # A fully connected layer treats events as spikes.
        is_pixel_map = values.dtype in (torch.int16, COUNT_DTYPE) and packed.padding > 0
        if not isinstance(packed, Int8PackedWeight) or not (
            is_pixel_map or values.dtype == torch.uint8
        ):
            return Sums(self.convolve(values.detach(), packed))
        if is_pixel_map:
            return Sums(convolve_pixels(values, packed.pixel_filters, packed.stride), packed.scale)
        if isinstance(convolution := packed.convolution, SparseInt8Conv2d):
            return convolution.compute_sums(values, with_moments)
        current = convolution(values.flatten(0, 1))
        return Sums(current.contiguous().unflatten(0, (values.shape[0], -1)))

    def convolve_backward(
        self,
        grad: Tensor,
        saved_input: Tensor,
        packed: PackedWeight,
        grad_channels: int,
        needs_weight_grad: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        arguments = grad, saved_input, packed, grad_channels, needs_weight_grad
        if _should_use_winograd(grad, packed, grad_channels or saved_input.shape[-1]):
            return winograd.compute_gradients(*arguments)
        if packed.values.shape[1] == saved_input.shape[1] == saved_input.shape[2] == 1:
            return _compute_linear_gradients(*arguments)
        return super().convolve_backward(*arguments)

    def average_over_time(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        if values.dtype != torch.uint8:
            return super().average_over_time(values, dtype)
        # bfloat16 holds these means of spike counts exactly, in half the memory.
        return kernels.average_over_time(values, torch.bfloat16 if len(values) in (2, 4) else dtype)

    def gather_channels(self, sources: Sequence[tuple[Tensor, Tensor | None]]) -> Tensor:
        if sources[0][0].dtype != torch.uint8:
            return super().gather_channels(sources)
        return kernels.gather_channels(sources)


def _compute_linear_gradients(
    grad: Tensor, inputs: Tensor, packed: PackedWeight, grad_channels: int, needs_weight_grad: bool
) -> tuple[Tensor | None, Tensor | None]:
    """For a fully connected layer, matrix products are several times as fast as a convolution."""
    input_grad = weight_grad = None
    if grad_channels:
        input_grad = grad @ packed.dequantize(grad_channels, grad.dtype).flatten(1)
    if needs_weight_grad:
        product = grad.flatten(1).T @ inputs.flatten(1).to(grad.dtype)
        weight_grad = product.float().view(packed.values.shape)
    return input_grad, weight_grad


def _should_use_winograd(grad: Tensor, packed: PackedWeight, in_channels: int) -> bool:
    """It is too inexact in bfloat16, and its kernels pad few channels to a whole vector."""
    is_large = min(in_channels, grad.shape[-1]) >= MIN_WINOGRAD_CHANNELS
    is_supported = packed.padding == 1 and packed.stride in winograd.ALGORITHMS
    return is_large and is_supported and grad.dtype == torch.float32

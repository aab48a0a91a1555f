"""The backward pass of the neurons and the norm."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from sca_snn.spiking.backends.triton.forward import VARIANCE_EPSILON, Activations
from sca_snn.spiking.backends.triton.neuron import (
    apply_reset,
    compute_surrogate_grad,
    get_neuron_arguments,
    get_surrogate_arguments,
    index_tile,
    load_channels,
    load_decay,
    mask_if,
)
from sca_snn.spiking.backends.triton.partial_sums import add_partial_sums, store_partial_sum
from sca_snn.spiking.neuron import LIFParameters


@triton.jit(do_not_specialize=["row_count", "time_steps", "current_steps"])
def lif_backward_kernel(
    grad_ptr, centered_ptr, response_ptr, decay_response_ptr, output_ptr, partial_ptr, row_count,
    time_steps, current_steps, channels, decay, decay_ptr, threshold, inverse_width,
    SUBTRACTS: tl.constexpr, SURROGATE: tl.constexpr, IS_BPTT: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    """Write the gradient of the norm's output, and partial sums for the parameters' gradients."""
    _, channel, offset, mask = index_tile(row_count, channels, BLOCK_M, BLOCK_N)
    zeros = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    total, product_total, decay_total = zeros, zeros, zeros
    if IS_BPTT:
        step_stride = row_count.to(tl.int64) * channels
        decays, grad = load_decay(decay, decay_ptr, channel, channels), zeros
        for index in range(time_steps):
            step = time_steps - 1 - index
            step_offset = step * step_stride + offset
            current_offset = tl.minimum(step, current_steps - 1) * step_stride + offset
            potential = tl.load(response_ptr + step_offset, mask, 0.0)
            spike_grad = tl.load(grad_ptr + step_offset, mask, 0.0).to(tl.float32)
            grad = apply_reset(grad, potential, threshold, SUBTRACTS)
            decay_total += grad * potential
            surrogate_grad = compute_surrogate_grad(potential - threshold, inverse_width, SURROGATE)
            grad = decays * grad + spike_grad * surrogate_grad
            total += grad
            product_total += grad * tl.load(centered_ptr + current_offset, mask, 0.0).to(tl.float32)
            # A constant current receives the sum over time.
            result = tl.where(current_steps == 1, total, grad)
            tl.store(output_ptr + current_offset, result, mask_if(mask, step < current_steps))
    else:
        rate_grad = tl.load(grad_ptr + offset, mask, 0.0).to(tl.float32)
        total = rate_grad * tl.load(response_ptr + offset, mask, 0.0).to(tl.float32)
        product_total = total * tl.load(centered_ptr + offset, mask, 0.0).to(tl.float32)
        if decay_response_ptr is not None:
            decay_total = rate_grad * tl.load(decay_response_ptr + offset, mask, 0.0).to(tl.float32)
        tl.store(output_ptr + offset, total, mask)
    store_partial_sum(total, partial_ptr, 0, channel, channels)
    store_partial_sum(product_total, partial_ptr, 1, channel, channels)
    if decay_ptr is not None:
        store_partial_sum(decay_total, partial_ptr, 2, channel, channels)


@triton.jit(do_not_specialize=["tile_count"])
def parameter_grad_kernel(
    partial_ptr, coefficient_ptr, weight_grad_ptr, bias_grad_ptr, decay_grad_ptr, correction_ptr,
    tile_count, inverse_count,
):  # fmt: skip
    """Write one channel's gradients, and the terms that flow through its batch statistics."""
    channel, channels = tl.program_id(0), tl.num_programs(0)
    variance = tl.load(coefficient_ptr + 3 * channels + channel) + VARIANCE_EPSILON
    total = add_partial_sums(partial_ptr, 0, tile_count).to(tl.float32)
    product_total = add_partial_sums(partial_ptr, 1, tile_count).to(tl.float32)
    tl.store(bias_grad_ptr + channel, total)
    tl.store(weight_grad_ptr + channel, product_total / tl.sqrt(variance))
    tl.store(correction_ptr + channel, total * inverse_count)
    tl.store(correction_ptr + channels + channel, product_total / variance * inverse_count)
    if decay_grad_ptr is not None:
        decay_grad = add_partial_sums(partial_ptr, 2, tile_count).to(tl.float32)
        tl.store(decay_grad_ptr + channel, decay_grad)


@triton.jit(do_not_specialize=["row_count"])
def norm_backward_kernel(
    grad_ptr, centered_ptr, coefficient_ptr, correction_ptr, row_count, channels,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    """Replace the gradient of the norm's output by that of its input."""
    _, channel, offset, mask = index_tile(row_count, channels, BLOCK_M, BLOCK_N)
    centered = tl.load(centered_ptr + offset, mask, 0.0).to(tl.float32)
    grad = tl.load(grad_ptr + offset, mask, 0.0).to(tl.float32)
    grad -= load_channels(correction_ptr, channel, channels)
    grad -= load_channels(correction_ptr + channels, channel, channels) * centered
    tl.store(grad_ptr + offset, grad * load_channels(coefficient_ptr, channel, channels), mask)


def compute_gradients(
    grad: Tensor,
    coefficients: Tensor,
    activations: Activations,
    parameters: LIFParameters,
    is_bptt: bool,
    uses_batch: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Return the gradients of the current, the norm's weight and bias, and a learnable decay."""
    centered = activations.centered
    current_grad = torch.empty_like(centered)
    row_count, channels = grad.shape[1:4].numel(), grad.shape[4]
    block_m, block_n = 32 if is_bptt else 64, 32
    grid = triton.cdiv(row_count, block_m), triton.cdiv(channels, block_n)
    partial_sums = coefficients.new_empty(3, channels, grid[0])
    lif_backward_kernel[grid](
        grad, *activations, current_grad, partial_sums, row_count, len(grad), len(centered),
        channels, **get_neuron_arguments(parameters), **get_surrogate_arguments(parameters),
        IS_BPTT=is_bptt, BLOCK_M=block_m, BLOCK_N=block_n, num_warps=8 if is_bptt else 4,
    )  # fmt: skip

    # Separate tensors, which autograd can assign to `.grad` without a copy.
    weight_grad, bias_grad = (coefficients.new_empty(channels) for _ in range(2))
    decay_grad = coefficients.new_empty(channels) if torch.is_tensor(parameters.decay) else None
    corrections, row_count = coefficients.new_empty(2, channels), row_count * len(centered)
    parameter_grad_kernel[channels,](
        partial_sums, coefficients, weight_grad, bias_grad, decay_grad, corrections, grid[0],
        1 / row_count if uses_batch else 0.0, enable_fp_fusion=False,
    )  # fmt: skip
    norm_backward_kernel[triton.cdiv(row_count, block_m), grid[1]](
        current_grad, centered, coefficients, corrections, row_count, channels, block_m, block_n,
        enable_fp_fusion=False,
    )  # fmt: skip
    return current_grad, weight_grad, bias_grad, decay_grad

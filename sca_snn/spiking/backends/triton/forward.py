"""Batch statistics and neurons, for a layer that is not frozen."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from sca_snn.spiking.backends.triton.neuron import (
    apply_reset,
    compute_surrogate_grad,
    get_neuron_arguments,
    get_surrogate_arguments,
    index_tile,
    integrate,
    load_channels,
    load_decay,
    mask_if,
    store_spikes,
)
from sca_snn.spiking.backends.triton.partial_sums import add_partial_sums
from sca_snn.spiking.neuron import LIFParameters
from sca_snn.spiking.norm import EPSILON, Norm

VARIANCE_EPSILON = tl.constexpr(EPSILON)


class Activations(NamedTuple):
    """What the backward pass reads."""

    centered: Tensor
    """The currents minus the norm's mean. The rate gradient averages them over time."""
    response: Tensor
    """The derivative of the firing rate by the input current, or with BPTT the potentials."""
    decay_response: Tensor | None
    """The derivative of the firing rate by a learnable decay."""


@triton.jit(do_not_specialize=["tile_count", "count"])
def statistics_kernel(
    partial_ptr, weight_ptr, bias_ptr, mean_ptr, variance_ptr, coefficient_ptr, tile_count, count,
    momentum,
):  # fmt: skip
    """Write one channel's gain, shift, mean and variance, and update its running statistics."""
    channel, channels = tl.program_id(0), tl.num_programs(0)
    mean = add_partial_sums(partial_ptr, 0, tile_count) / count
    variance = add_partial_sums(partial_ptr, 1, tile_count) / count - mean * mean
    mean, variance = mean.to(tl.float32), tl.maximum(variance.to(tl.float32), 0.0)
    gain = tl.div_rn(tl.load(weight_ptr + channel), tl.sqrt_rn(variance + VARIANCE_EPSILON))
    old_mean, old_variance = tl.load(mean_ptr + channel), tl.load(variance_ptr + channel)
    tl.store(coefficient_ptr + channel, gain)
    tl.store(coefficient_ptr + channels + channel, tl.load(bias_ptr + channel) - mean * gain)
    tl.store(coefficient_ptr + 2 * channels + channel, mean)
    tl.store(coefficient_ptr + 3 * channels + channel, variance)
    tl.store(mean_ptr + channel, old_mean + momentum * (mean - old_mean))
    tl.store(variance_ptr + channel, old_variance + momentum * (variance - old_variance))


def compute_batch_coefficients(partial_sums: Tensor, count: int, norm: Norm) -> Tensor:
    """Return (gain, shift, mean, variance) from sums of `count` currents, and update `norm`."""
    _, channels, tile_count = partial_sums.shape
    coefficients = partial_sums.new_empty(4, channels)
    statistics_kernel[channels,](
        partial_sums, norm.weight.contiguous(), norm.bias.contiguous(), norm.mean, norm.variance,
        coefficients, tile_count, count, float(norm.momentum), enable_fp_fusion=False,
    )  # fmt: skip
    torch.autograd.graph.increment_version((norm.mean, norm.variance))  # Caches depend on it.
    return coefficients


@triton.jit(do_not_specialize=["row_count", "time_steps", "current_steps", "has_residual"])
def lif_forward_kernel(
    current_ptr, coefficient_ptr, spike_ptr, residual_ptr, has_residual, centered_ptr,
    response_ptr, decay_response_ptr, row_count, time_steps, current_steps, channels,
    decay, decay_ptr, threshold, inverse_width, SUBTRACTS: tl.constexpr, SURROGATE: tl.constexpr,
    IS_BPTT: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    """Run the norm and the neurons, add the residual, and write the fields of `Activations`."""
    _, channel, offset, mask = index_tile(row_count, channels, BLOCK_M, BLOCK_N)
    step_stride = row_count.to(tl.int64) * channels
    gain = load_channels(coefficient_ptr, channel, channels)
    shift = load_channels(coefficient_ptr + channels, channel, channels)
    mean = load_channels(coefficient_ptr + 2 * channels, channel, channels)
    decays = load_decay(decay, decay_ptr, channel, channels)
    zeros = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    potential, total, response, decay_response = zeros, zeros, zeros, zeros
    trace, decay_trace = zeros, zeros  # The potential's derivatives by the current and the decay.
    current = tl.load(current_ptr + offset, mask, 0.0)
    for step in range(time_steps):
        step_offset = step * step_stride + offset
        # Load a step ahead, to hide the latency. A constant current has only one step.
        next_offset = tl.minimum(step + 1, current_steps - 1) * step_stride + offset
        next_current = tl.load(current_ptr + next_offset, mask_if(mask, step + 1 < time_steps), 0.0)
        trace = 1.0 + apply_reset(decays * trace, potential, threshold, SUBTRACTS)
        decay_trace = apply_reset(potential + decays * decay_trace, potential, threshold, SUBTRACTS)
        potential = integrate(potential, current * gain + shift, decays, threshold, SUBTRACTS)
        store_spikes(
            potential > threshold, spike_ptr, residual_ptr, has_residual, step_offset, mask
        )
        if IS_BPTT:
            tl.store(response_ptr + step_offset, potential, mask)
            tl.store(
                centered_ptr + step_offset, current - mean, mask_if(mask, step < current_steps)
            )
        else:
            surrogate_grad = compute_surrogate_grad(potential - threshold, inverse_width, SURROGATE)
            response += surrogate_grad * trace
            decay_response += surrogate_grad * decay_trace
            total += current
        current = next_current
    if not IS_BPTT:
        inverse_steps = 1.0 / time_steps
        tl.store(centered_ptr + offset, total * inverse_steps - mean, mask)
        tl.store(response_ptr + offset, response * inverse_steps, mask)
        if decay_response_ptr is not None:
            tl.store(decay_response_ptr + offset, decay_response * inverse_steps, mask)


def run_neurons(
    currents: Tensor,
    coefficients: Tensor,
    residual: Tensor | None,
    time_steps: int,
    parameters: LIFParameters,
    is_bptt: bool,
    grad_dtype: torch.dtype,
) -> tuple[Tensor, Activations]:
    """Return the spikes plus `residual`, and the activations for the backward pass."""

    def allocate(step_count: int, dtype: torch.dtype) -> Tensor:
        return currents.new_empty((step_count, *currents.shape[1:]), dtype=dtype)

    spikes = allocate(time_steps, torch.uint8)
    activations = Activations(
        allocate(len(currents) if is_bptt else 1, grad_dtype),
        allocate(time_steps, torch.float32) if is_bptt else allocate(1, grad_dtype),
        allocate(1, grad_dtype) if torch.is_tensor(parameters.decay) and not is_bptt else None,
    )
    row_count, channels = currents.shape[1:4].numel(), currents.shape[4]
    block_m, block_n = 32, 32  # Four values for each thread give all types the same layout.
    lif_forward_kernel[triton.cdiv(row_count, block_m), triton.cdiv(channels, block_n)](
        currents, coefficients, spikes, *((spikes, 0) if residual is None else (residual, 1)),
        *activations, row_count, time_steps, len(currents), channels,
        **get_neuron_arguments(parameters), **get_surrogate_arguments(parameters),
        IS_BPTT=is_bptt, BLOCK_M=block_m, BLOCK_N=block_n, num_warps=8,
    )  # fmt: skip
    return spikes, activations

"""The rule of `spiking/neuron.py` as Triton device functions, and the indexing of a tile."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from sca_snn.spiking import neuron

PI, SIGMOID_SLOPE = tl.constexpr(math.pi), tl.constexpr(neuron.SIGMOID_SLOPE)


def get_neuron_arguments(parameters: neuron.LIFParameters) -> dict[str, Any]:
    """Return the keyword arguments of a kernel that calls `integrate`."""
    decay = parameters.decay
    return {
        "decay": 0.0 if isinstance(decay, Tensor) else float(decay),
        "decay_ptr": decay.contiguous() if isinstance(decay, Tensor) else None,
        "threshold": float(parameters.threshold),
        "SUBTRACTS": parameters.reset == "subtract",
        # A fused multiply-add rounds once, which could flip a spike relative to the reference.
        "enable_fp_fusion": False,
    }


def get_surrogate_arguments(parameters: neuron.LIFParameters) -> dict[str, Any]:
    """Return the keyword arguments of a kernel that calls `compute_surrogate_grad`."""
    return {"inverse_width": 1 / parameters.surrogate_width, "SURROGATE": parameters.surrogate}


@triton.jit
def index_tile(row_count, channels, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    """Return this program's rows and channels, and their offsets and mask in one time step."""
    row = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    channel = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    offset = row.to(tl.int64)[:, None] * channels + channel[None, :]
    return row, channel, offset, (row < row_count)[:, None] & (channel < channels)[None, :]


@triton.jit
def mask_if(mask, condition):
    """Return `mask & condition`, which the interpreter types as int32 for a scalar condition."""
    return tl.where(condition, mask, False)


@triton.jit
def load_channels(pointer, channel, channels):
    return tl.load(pointer + channel[None, :], channel[None, :] < channels, 0.0)


@triton.jit
def load_decay(decay, decay_ptr, channel, channels):
    if decay_ptr is not None:
        decay = load_channels(decay_ptr, channel, channels)
    return decay


@triton.jit
def apply_reset(value, potential, threshold, SUBTRACTS: tl.constexpr):
    """Return `value` where `potential` carries over to the next time step, and else zero."""
    if not SUBTRACTS:
        value = tl.where(potential > threshold, 0.0, value)
    return value


@triton.jit
def integrate(potential, current, decay, threshold, SUBTRACTS: tl.constexpr):
    """Return the next membrane potential. Both are before the reset."""
    result = decay * apply_reset(potential, potential, threshold, SUBTRACTS) + current
    if SUBTRACTS:
        result = tl.where(potential > threshold, result - threshold, result)
    return result


@triton.jit
def store_spikes(is_spike, spike_ptr, residual_ptr, has_residual, offset, mask):
    residual = tl.load(residual_ptr + offset, mask_if(mask, has_residual != 0), 0)
    tl.store(spike_ptr + offset, is_spike.to(tl.uint8) + residual, mask)


@triton.jit
def compute_surrogate_grad(margin, inverse_width, SURROGATE: tl.constexpr):
    distance = tl.abs(margin) * inverse_width
    if SURROGATE == "triangle":
        result = tl.maximum(1.0 - distance, 0.0) * inverse_width
    elif SURROGATE == "atan":
        result = inverse_width / (1.0 + (distance * PI) * (distance * PI))
    elif SURROGATE == "fast_sigmoid":
        denominator = 1.0 + distance * SIGMOID_SLOPE
        result = 1.0 / (denominator * denominator)
    elif SURROGATE == "sigmoid":
        odds = tl.exp(-distance * SIGMOID_SLOPE)
        result = odds * SIGMOID_SLOPE * inverse_width / ((1.0 + odds) * (1.0 + odds))
    else:
        tl.static_assert(SURROGATE == "straight_through_estimator")
        result = tl.full(margin.shape, 1.0, tl.float32)
    return result

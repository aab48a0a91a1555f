"""Symmetric int8 weight quantization, with one scale for each output channel."""

import torch
from torch import Tensor

INT8_MAX = 127
MIN_MAGNITUDE = 1e-12


def quantize_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return `weight`, (out channels, height, width, in channels), as int8, and its scales."""
    weight = weight.detach()
    scale = weight.abs().amax((1, 2, 3)).clamp(min=MIN_MAGNITUDE) / INT8_MAX
    return (weight / scale[:, None, None, None]).round().to(torch.int8), scale

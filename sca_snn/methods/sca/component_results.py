"""Validation of what a registered function returns."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sca_snn.settings.components import Registry

# A value such as 1 - cos(0) can miss its bound by a rounding error.
BOUND_TOLERANCE = 1e-6


def convert_result(
    registry: Registry,
    name: str,
    result: Any,
    expected: str,
    shapes: Collection[tuple[int, ...]],
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> Tensor:
    """Return `result` as a finite float64 tensor on the CPU, or raise `InputError`."""
    try:
        values = result.detach().cpu() if isinstance(result, Tensor) else _to_tensor(result)
    except RuntimeError, TypeError, ValueError:
        raise registry.create_result_error(name, expected, f"{result!r:.80}") from None
    if values.is_complex():
        raise registry.create_result_error(name, expected, f"the dtype {values.dtype}")
    if values.shape not in shapes:
        raise registry.create_result_error(name, expected, f"the shape {tuple(values.shape)}")
    values = values.double()
    clamped = values.clamp(*bounds)
    if not (is_valid := (values - clamped).abs() <= BOUND_TOLERANCE).all():
        raise registry.create_result_error(name, expected, str(values[~is_valid][0].item()))
    return clamped


def _to_tensor(result: Any) -> Tensor:
    return torch.from_numpy(np.asarray(result).copy())

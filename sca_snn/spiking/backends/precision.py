"""Turning off TF32, which cuDNN's float32 convolutions use by default."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

_CONVOLUTION_FLAGS: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]


def is_tf32_enabled() -> bool:
    return _CONVOLUTION_FLAGS.fp32_precision == "tf32"


@contextlib.contextmanager
def disable_tf32() -> Iterator[None]:
    """The flag is global, so it also applies to autograd's threads. It is restored on exit."""
    if not is_tf32_enabled():
        yield
        return
    _CONVOLUTION_FLAGS.fp32_precision = "ieee"
    try:
        yield
    finally:
        _CONVOLUTION_FLAGS.fp32_precision = "tf32"

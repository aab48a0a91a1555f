"""Isolation from the global torch state of a host program."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def use_default_modes() -> Iterator[None]:
    """Turn off inference mode, autocast and a default device, in the calling thread only.

    Gradients are enabled. Tensors that are created inside can be cached, and trained later.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device().type != "cpu":  # A device context slows every operation.
            stack.enter_context(torch.device("cpu"))
        yield


@contextlib.contextmanager
def use_default_dtype() -> Iterator[None]:
    """Make float32 the default dtype. This affects all threads, so only training uses it."""
    host_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(host_dtype)

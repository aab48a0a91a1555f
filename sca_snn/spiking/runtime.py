"""Process-level concerns of running layers: the thread count, autocast and timing."""

import functools
import os
import time
from collections.abc import Callable

import joblib
import torch

COMPILE_TIMERS: list[Callable[[], float]] = []
"""A back end that compiles kernels appends a function that returns the seconds spent on that."""


def read_clock() -> float:
    """Return a monotonic time in seconds that excludes kernel compilation."""
    return time.perf_counter() - sum(timer() for timer in COMPILE_TIMERS)


@functools.cache
def limit_threads_to_available_cores() -> None:
    """Apply a container's CPU quota, which torch ignores, unless OMP_NUM_THREADS is set."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(min(torch.get_num_threads(), joblib.cpu_count()))


def get_device_type(tensor: torch.Tensor) -> str:
    """Return `tensor.device.type`, which is slow enough to matter for one image on a CPU."""
    return "cpu" if tensor.is_cpu else tensor.device.type


def is_autocast_enabled(device_type: str) -> bool:
    """Extend torch's function to devices without autocast, such as meta, where it raises."""
    return _is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)


_is_autocast_available = functools.cache(torch.amp.is_autocast_available)

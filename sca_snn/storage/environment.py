"""The versions and the hardware that produced a result."""

import functools
import os
import platform
from importlib.metadata import version

import torch

PACKAGES = ("sca-snn", "torch", "llvmlite", "numpy", "snntorch", "pillow")


@functools.cache
def _get_versions() -> dict[str, str]:
    return {name: version(name) for name in PACKAGES}


def get_environment(device: torch.device) -> dict[str, str | int]:
    return _get_versions() | {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "processor": torch.cpu.get_capabilities().get("cpu_name", platform.machine()),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "processes": int(os.environ.get("WORLD_SIZE", 1)),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
    }

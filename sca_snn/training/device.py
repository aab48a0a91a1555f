"""Resolving the setting `device`."""

import torch

from sca_snn.errors import InputError
from sca_snn.settings import format_setting_name


def select_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(
            f"{format_setting_name('device')} is {name!r}, but should be auto, cpu or cuda"
        )
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(
            f"{format_setting_name('device')} is cuda, but no CUDA device is available"
        )
    return torch.device("cuda")

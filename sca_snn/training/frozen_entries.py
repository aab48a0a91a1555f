"""Keeping parts of tensors constant. Under Muon or weight decay, a zero gradient does not."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn

from sca_snn.errors import InputError


class FrozenEntries:
    """A snapshot of the entries of `model` that are True in `masks`."""

    def __init__(self, model: nn.Module, masks: Mapping[str, Tensor]) -> None:
        self.masks = masks
        self.device_masks: dict[str, Tensor] = {}
        """Expanded to each tensor's shape, on its device."""
        self._snapshots: dict[str, tuple[Tensor, Tensor]] = {}
        tensors = model.state_dict() if masks else {}
        for name, mask in masks.items():
            if name not in tensors:
                raise InputError(f"frozen_masks names {name!r}, which is not a tensor of the model")
            tensor = tensors[name]
            self.device_masks[name] = mask.to(tensor.device).expand_as(tensor)
            self._snapshots[name] = tensor, tensor.clone()

    def restore(self, unchanged_names: Collection[str] = ()) -> None:
        for name, (tensor, snapshot) in self._snapshots.items():
            if name not in unchanged_names:
                torch.where(self.device_masks[name], snapshot, tensor, out=tensor)

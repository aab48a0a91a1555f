"""State dicts: the named tensors that hold all of a method's state."""

import hashlib
from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

StateDict = dict[str, Tensor]


def add_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> StateDict:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def extract_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> StateDict:
    start = f"{prefix}."
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}


def copy_to_cpu(tensors: Mapping[str, Tensor]) -> StateDict:
    """Copy each tensor to its own contiguous storage, as safetensors refuses shared storage."""
    return {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }


def deserialize_state_dict(content: bytes) -> StateDict:
    try:
        return safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise ValueError(error) from None


def serialize_state_dict(tensors: Mapping[str, Tensor]) -> bytes:
    """Serialize to the safetensors format, which records no device."""
    return safetensors.torch.save(copy_to_cpu(tensors))


def compute_digest(content: bytes) -> Tensor:
    """Return the SHA-256 as a tensor, so that it can be saved in a state dict."""
    return torch.tensor(list(hashlib.sha256(content).digest()), dtype=torch.uint8)

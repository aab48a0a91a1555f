"""The Triton back end. This module imports no Triton, so that it can fall back without it."""

import warnings

import torch

from sca_snn.spiking.backends.base import Backend
from sca_snn.spiking.backends.compiled import CompiledBackend, can_run_triton

# The first with both int8 and bfloat16 tensor cores.
MIN_COMPUTE_CAPABILITY = 8, 0


def create_backend() -> Backend:
    """Return the Triton back end, or warn and return the fastest one that this machine runs."""
    if (capability := torch.cuda.get_device_capability()) < MIN_COMPUTE_CAPABILITY:
        warnings.warn(
            "backend='triton' requires a GPU of compute capability {}.{} or higher, got {}.{}. "
            "Convolutions run on cuDNN instead".format(*MIN_COMPUTE_CAPABILITY, *capability),
            stacklevel=2,
        )
    elif can_run_triton():
        from sca_snn.spiking.backends.triton.backend import TritonBackend

        return TritonBackend()
    return CompiledBackend()

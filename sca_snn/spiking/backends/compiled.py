"""The CUDA back end: the reference functions, fused by `torch.compile`."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sca_snn.spiking.backends.precision import disable_tf32
from sca_snn.spiking.backends.pytorch import PyTorchBackend
from sca_snn.spiking.neuron import LIFParameters

# Variants: training, relevance, calibration or frozen; either gradient; layers of one neuron.
RECOMPILE_LIMIT = 64


class CompiledBackend(PyTorchBackend):
    """Convolves with cuDNN, and fuses the element-wise operations around it."""

    def supports_bfloat16(self) -> bool:
        return _has_bfloat16()

    def fuse_function[T](self, function: Callable[..., T]) -> Callable[..., T]:
        return _compile_if_supported(function)

    def convolve_backward(self, *arguments: Any, **options: Any) -> Any:
        with disable_tf32():  # The gradients are in bfloat16 unless float32 is requested.
            return super().convolve_backward(*arguments, **options)


@functools.cache
def _has_bfloat16() -> bool:
    return torch.cuda.is_bf16_supported(including_emulation=False)


@functools.cache
def _compile_if_supported[T](function: Callable[..., T]) -> Callable[..., T]:
    return compile_dynamic(function) if can_run_triton() else function


@functools.cache
def can_run_triton() -> bool:
    """Compile and launch one kernel, and warn if that fails."""
    try:
        _launch_trial_kernel()
    except Exception as error:  # Imports, the C compiler and the driver raise many types.
        cause = str(error).strip().partition("\n")[0]
        warnings.warn(
            f"Triton cannot run on this machine ({type(error).__name__}: {cause}). It requires "
            "Linux, a C compiler, Python.h and a supported GPU. Spiking layers run as unfused "
            "PyTorch operations instead, which is slower",
            stacklevel=2,
        )
        return False
    return True


def _launch_trial_kernel() -> None:
    from sca_snn.spiking.backends.triton.packing import pad_channels

    pad_channels(torch.zeros(1, 1, 3, dtype=torch.int16, device="cuda"), torch.int8)


def compile_dynamic[T](function: Callable[..., T], compiler: Any = "inductor") -> Callable[..., T]:
    """Compile with symbolic sizes, so that a new or pruned width causes no recompilation."""
    options: dict[str, Any] = {"dynamic": True, "recompile_limit": RECOMPILE_LIMIT}
    compiled = torch.compile(function, backend=compiler, **options)

    def call_compiled(*arguments: Any) -> T:
        # The compiler would specialize on grad mode even if no argument requires a gradient.
        leaves = (a.decay if isinstance(a, LIFParameters) else a for a in arguments)
        requires_grad = any(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in leaves)
        with torch.set_grad_enabled(requires_grad and torch.is_grad_enabled()):
            return compiled(*map(_standardize_layout, arguments))

    return call_compiled


def _standardize_layout(argument: Any) -> Any:
    """The compiler also specializes on strides, and on the shape of a view's base tensor."""
    if isinstance(argument, LIFParameters):
        return argument._replace(decay=_standardize_layout(argument.decay))
    if not isinstance(argument, Tensor):
        return argument
    if argument.requires_grad:
        return argument.clone(memory_format=torch.contiguous_format)
    return argument.contiguous().detach()

"""oneDNN's int8 convolution, which is not public torch API, and the CPU features it uses."""

import contextlib
import functools
import os

import torch
from torch import Tensor

ISAS_WITHOUT_INT8 = "SSE41", "AVX", "AVX2", "AVX512_CORE"


@functools.cache
def has_bfloat16() -> bool:
    """Return whether bfloat16 runs in hardware. Emulation is several times slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return (
        any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # Only this respects ONEDNN_MAX_CPU_ISA.
    )


class Int8Conv2d:
    """A weight packed for oneDNN's integer convolution, which sums spikes exactly."""

    def __init__(self, weight: Tensor, scale: Tensor, stride: int) -> None:
        self.geometry = [stride] * 2, [weight.shape[1] // 2] * 2, [1, 1], 1
        self.weight, self.scale = weight.permute(0, 3, 1, 2), scale
        self.zero_point = torch.zeros_like(scale, dtype=torch.long)
        self.packed: Tensor | None = None

    def __call__(self, spikes: Tensor) -> Tensor:
        """Return the current for spikes of shape (time steps * batch, height, width, channels)."""
        maps = spikes.permute(0, 3, 1, 2)
        if (packed := self.packed) is None:
            # Packing only changes the layout, but would read every scale with a separate call.
            # Threads that race here produce equivalent results.
            packed = self.packed = torch.ops.onednn.qconv_prepack(
                self.weight, self.scale[:1], 1.0, 0, *self.geometry, list(maps.shape)
            )
        weights = packed, self.scale, self.zero_point, None
        output: tuple[object, ...] = 1.0, 0, torch.float32, "none", [], ""
        current = torch.ops.onednn.qconv_pointwise(maps, 1.0, 0, *weights, *self.geometry, *output)
        return current.permute(0, 2, 3, 1)


@functools.cache
def has_int8_convolution() -> bool:
    """Return whether the CPU has an int8 dot product, and torch a convolution that uses it."""
    capabilities = torch.cpu.get_capabilities()
    is_disabled = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in ISAS_WITHOUT_INT8
    has_instruction = any(map(capabilities.get, ("avx512_vnni", "avx_vnni", "dot")))
    return has_instruction and not is_disabled and can_call_int8_convolution()


def can_call_int8_convolution() -> bool:
    """Make one trial call, since some builds of torch contain only a stub."""
    spikes = torch.ones(1, 1, 1, 4, dtype=torch.uint8, device="cpu")
    scale = spikes.new_ones(1, dtype=torch.float32)
    with contextlib.suppress(AttributeError, RuntimeError):
        return Int8Conv2d(spikes.to(torch.int8), scale, 1)(spikes).item() == 4
    return False

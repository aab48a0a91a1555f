"""The registry of back ends. It names their classes as strings, so that it imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

_PACKAGE = "sca_snn.spiking.backends"
_CPU_CLASS = f"{_PACKAGE}.cpu.backend:CPUBackend"


@dataclass(frozen=True)
class BackendSpec:
    """Where a back end is implemented, and which settings it supports."""

    device_classes: Mapping[str, str] = field(default_factory=dict)
    """The `Backend` class or its factory function for each device type, as "module:name"."""
    default_class: str = f"{_PACKAGE}.pytorch:PyTorchBackend"
    """The class for all other device types."""
    gradients: tuple[Literal["rate", "bptt"], ...] = ("rate", "bptt")
    """Supported values of `gradient`. If there is only one, it is the default."""
    evaluation_backend: str | None = None
    """The back end that runs layers in evaluation mode, if this one only trains."""
    allows_relu: bool = True
    """Whether `neuron="relu"` may be combined with this back end."""


BACKENDS = {
    "native": BackendSpec({"cpu": _CPU_CLASS, "cuda": f"{_PACKAGE}.compiled:CompiledBackend"}),
    "plain": BackendSpec(),
    "snntorch": BackendSpec(
        default_class=f"{_PACKAGE}.snntorch:SnnTorchBackend",
        gradients=("bptt",),
        evaluation_backend="native",
        allows_relu=False,
    ),
    "triton": BackendSpec({"cpu": _CPU_CLASS, "cuda": f"{_PACKAGE}.triton:create_backend"}),
}

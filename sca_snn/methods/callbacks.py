"""Callbacks that observe training after each step, epoch and task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sca_snn.errors import InputError
from sca_snn.records import EpochMetrics, TaskRecord
from sca_snn.storage.results import Results
from sca_snn.training.history import StepLosses
from sca_snn.training.strategy import TrainingStrategy

if TYPE_CHECKING:
    from sca_snn.methods.learner import Learner


@dataclass(frozen=True)
class StepEvent:
    """A finished step. Numbers count from 1. Only `loss` and `losses` wait for the device."""

    task: int
    epoch: int
    step: int
    """Within the task."""
    step_count: int
    strategy: TrainingStrategy = field(repr=False)
    """Its `model` is the module that is being trained."""
    _losses: StepLosses = field(repr=False)

    @cached_property
    def _values(self) -> list[float]:
        return self._losses.values.tolist()

    @property
    def loss(self) -> float:
        """The sum of `losses`, which the step minimized."""
        return self._values[0]

    @property
    def losses(self) -> dict[str, float]:
        """The method's named losses, such as "classification"."""
        return dict(zip(self._losses.names, self._values[1:], strict=True))


@dataclass(frozen=True)
class EpochEvent:
    """A finished epoch. Numbers count from 1."""

    task: int
    epoch: int
    epoch_count: int
    validation_accuracy: float | None
    """Among the task's own classes. None without validation images."""
    strategy: TrainingStrategy = field(repr=False)
    """Its `model` is the module that is being trained."""
    _read_metrics: Callable[[], EpochMetrics] = field(repr=False)

    @property
    def losses(self) -> dict[str, float]:
        """The mean of each named loss over the epoch. Reading it waits for the device."""
        return self._read_metrics().losses


@dataclass(frozen=True)
class TaskEvent:
    """A task that has been learned, and in a run also tested and saved."""

    task: int
    record: TaskRecord
    learner: Learner = field(repr=False)
    results: Results | None = field(default=None, repr=False)
    """The run's results so far. None in `Learner.learn`."""


class Callback:
    """Override any of the methods in a subclass, or pass functions: `Callback(on_epoch=print)`."""

    def __init__(
        self,
        *,
        on_step: Callable[[StepEvent], object] | None = None,
        on_epoch: Callable[[EpochEvent], object] | None = None,
        on_task: Callable[[TaskEvent], object] | None = None,
    ) -> None:
        vars(self).update(check_functions(on_step=on_step, on_epoch=on_epoch, on_task=on_task))

    def on_step(self, event: StepEvent) -> None:
        """Run after each step."""

    def on_epoch(self, event: EpochEvent) -> None:
        """Run after each epoch."""

    def on_task(self, event: TaskEvent) -> None:
        """Run after each task."""


def check_functions(**functions: Any) -> dict[str, Any]:
    """Return the arguments that are not None, which must be callable."""
    for name, function in functions.items():
        if not (function is None or callable(function)):
            raise InputError(f"{name} must be callable, got {function!r:.80}")
    return {name: function for name, function in functions.items() if function is not None}


def check_callbacks(callbacks: Sequence[Callback]) -> list[Callback]:
    if not (isinstance(callbacks, Sequence) and all(isinstance(c, Callback) for c in callbacks)):
        raise InputError(
            "callbacks must be a list of sca_snn.Callback instances, such as "
            f"[Callback(on_step=function)], got {callbacks!r:.80}"
        )
    return list(callbacks)


def wrap_functions(
    on_step: Callable[[int, float], None] | None, on_epoch: Callable[[int, Any], None] | None
) -> Callback:
    """Return a callback for the plain functions that `Learner.learn` accepts."""
    check_functions(on_step=on_step, on_epoch=on_epoch)
    return Callback(
        on_step=None if on_step is None else lambda event: on_step(event.step, event.loss),
        on_epoch=None if on_epoch is None else lambda event: on_epoch(event.epoch, event.strategy),
    )

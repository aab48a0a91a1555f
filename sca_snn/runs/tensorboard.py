"""Logging a run for TensorBoard."""

import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sca_snn.errors import InputError
from sca_snn.methods.callbacks import Callback, EpochEvent, StepEvent, TaskEvent
from sca_snn.training.trainer import LOSS_CHECK_INTERVAL


class TensorBoardLogger(Callback):
    """Logs a task's losses by step, its validation accuracy by epoch, and the metrics by task."""

    def __init__(self, writer: Any) -> None:
        self.writer = writer
        self._pending_steps: list[StepEvent] = []

    def on_step(self, event: StepEvent) -> None:
        self._pending_steps.append(event)
        # At these steps the trainer has already waited for the device.
        if event.step % LOSS_CHECK_INTERVAL == 0 or event.step == event.step_count:
            self.write_pending_steps()

    def write_pending_steps(self) -> None:
        events, self._pending_steps = self._pending_steps, []
        for event in events:
            named_losses = {f"loss {name}": value for name, value in event.losses.items()}
            for tag, value in ({"loss": event.loss} | named_losses).items():
                self.writer.add_scalar(f"{tag}/task {event.task}", value, event.step)

    def on_epoch(self, event: EpochEvent) -> None:
        if (accuracy := event.validation_accuracy) is not None:
            self.writer.add_scalar(f"validation accuracy/task {event.task}", accuracy, event.epoch)

    def on_task(self, event: TaskEvent) -> None:
        record, results = event.record, event.results
        assert results is not None
        scalars = {
            "accuracy/mean": results["final_accuracy"],
            "accuracy/newest task": results["accuracy"][-1][-1],
            "accuracy/backward transfer": results["bwt"],
            "neurons/added": record.growth.added_neurons if record.growth else None,
            "neurons/reused": record.growth.reused_neurons if record.growth else None,
            "seconds": record.train_seconds,
        }
        for tag, value in scalars.items():
            if value is not None:
                self.writer.add_scalar(tag, value, event.task)
        self.writer.flush()


def check_tensorboard_installed() -> None:
    try:
        importlib.import_module("torch.utils.tensorboard")
    except ImportError:
        raise InputError("--tensorboard needs the package: pip install tensorboard") from None


@contextlib.contextmanager
def open_tensorboard_logger(run: Path, is_enabled: bool) -> Iterator[list[Callback]]:
    """Yield the logger as a list of callbacks, which is empty unless `is_enabled`."""
    if not is_enabled:
        yield []
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(run / "tensorboard") as writer:
        logger = TensorBoardLogger(writer)
        try:
            yield [logger]
        finally:
            logger.write_pending_steps()

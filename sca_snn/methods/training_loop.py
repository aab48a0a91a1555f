"""A task's remaining steps, with the progress bar, validation, callbacks and checkpoints."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from sca_snn.methods.callbacks import Callback, EpochEvent, StepEvent
from sca_snn.progress import create_progress_bar
from sca_snn.training.trainer import Trainer


class Checkpoint(Protocol):
    """Saves and restores a task's unfinished training."""

    def resume(self, trainer: Trainer) -> float:
        """Restore the trainer if there is a checkpoint, and return the seconds spent before it."""

    def after_step(self, trainer: Trainer, seconds: float) -> None: ...


def run_training_loop(
    trainer: Trainer,
    callbacks: Sequence[Callback],
    measure_accuracy: Callable[[], float] | None,
    checkpoint: Checkpoint | None,
    start_time: float,
    progress: bool,
) -> None:
    """`start_time` is the `time.perf_counter` from which the task's duration counts."""
    strategy, batches = trainer.strategy, trainer.batches
    task, step_count = batches.number, len(batches)
    with create_progress_bar(
        f"task {task}", step_count, " steps", progress, initial=trainer.step
    ) as bar:
        while trainer.step < step_count:
            epoch = trainer.step // batches.sampler.steps_per_epoch + 1
            trainer.train_step()
            event = StepEvent(task, epoch, trainer.step, step_count, strategy, trainer.last_losses)
            for callback in callbacks:
                callback.on_step(event)
            if trainer.checked_loss is not None:
                bar.set_postfix_str(f"loss {trainer.checked_loss:.3f}", refresh=False)
            bar.update()
            if trainer.step % batches.sampler.steps_per_epoch == 0:
                _finish_epoch(trainer, epoch, callbacks, measure_accuracy)
            if checkpoint:
                checkpoint.after_step(trainer, time.perf_counter() - start_time)
    trainer.check_weights()


def _finish_epoch(
    trainer: Trainer,
    epoch: int,
    callbacks: Sequence[Callback],
    measure_accuracy: Callable[[], float] | None,
) -> None:
    batches, accuracy = trainer.batches, None
    if measure_accuracy:
        accuracy = trainer.distributed.run_on_main_process(measure_accuracy)
        trainer.history.validation_accuracies[epoch - 1] = accuracy
    read_metrics = functools.partial(trainer.read_epoch, epoch - 1)
    event = EpochEvent(
        batches.number, epoch, batches.epochs, accuracy, trainer.strategy, read_metrics
    )
    for callback in callbacks:
        callback.on_epoch(event)

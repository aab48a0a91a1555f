"""The checkpoint of an unfinished task, written periodically and on an interrupt."""

import time

import torch

from sca_snn.errors import InputError, is_out_of_memory
from sca_snn.runs.interrupts import PendingInterrupt
from sca_snn.state_dict import (
    StateDict,
    compute_digest,
    deserialize_state_dict,
    serialize_state_dict,
)
from sca_snn.storage.manifest import Manifest
from sca_snn.storage.run_directory import CHECKPOINT, RunDirectory
from sca_snn.training.trainer import Trainer


def _compute_identity(fingerprint: str, task_number: int, epochs: int) -> torch.Tensor:
    return compute_digest(f"{fingerprint} {task_number} {epochs}".encode())


def delete_stale_checkpoint(directory: RunDirectory, manifest: Manifest) -> None:
    """Delete the checkpoint of the last learned task, which a crash after its commit leaves."""
    if not (directory.has_checkpoint and manifest.tasks and manifest.tasks[-1].fingerprint):
        return
    last = manifest.tasks[-1]
    identity = _compute_identity(str(last.fingerprint), len(manifest.tasks), last.record.epochs)
    try:
        state = deserialize_state_dict((directory.path / CHECKPOINT).read_bytes())
        is_stale = torch.equal(state["identity"], identity)
    except KeyError, ValueError:
        return  # Resuming reports the damage.
    if is_stale:
        directory.delete_file(CHECKPOINT)


class TaskCheckpoint:
    """The checkpoint of one task. That of another task is never overwritten."""

    def __init__(
        self, directory: RunDirectory, fingerprint: str, interrupt: PendingInterrupt
    ) -> None:
        self.directory, self.fingerprint, self.interrupt = directory, fingerprint, interrupt
        self.last_save_time = time.monotonic()

    def _get_identity(self, trainer: Trainer) -> torch.Tensor:
        return _compute_identity(self.fingerprint, trainer.batches.number, trainer.batches.epochs)

    def resume(self, trainer: Trainer) -> float:
        """Restore `trainer` if there is a checkpoint, and return the seconds spent before it."""
        directory, number = self.directory, trainer.batches.number
        content = trainer.distributed.run_on_main_process(
            lambda: (directory.path / CHECKPOINT).read_bytes() if directory.has_checkpoint else None
        )
        if content is None:
            return 0.0
        try:
            state = deserialize_state_dict(content)
            if not torch.equal(state.pop("sha256"), _compute_checksum(state)):
                raise ValueError("checksum mismatch")
            if torch.equal(state["identity"], self._get_identity(trainer)):
                trainer.restore(state)
                return float(state["seconds"])
        except (LookupError, RuntimeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            reason = f"{error}. Delete that file to restart task {number}"
            raise directory.create_damage_error(CHECKPOINT, reason) from None
        raise InputError(
            f"{directory.path} has a checkpoint of an unfinished task {number} with other data or "
            "epochs. Repeat the interrupted command to finish it, or discard it with "
            f"`sca-snn remove-task {directory.path}`"
        )

    def after_step(self, trainer: Trainer, seconds: float) -> None:
        trainer.distributed.run_on_main_process(lambda: self._save_if_due(trainer, seconds))

    def _save_if_due(self, trainer: Trainer, seconds: float) -> None:
        is_due = time.monotonic() - self.last_save_time >= trainer.settings.save_every
        if is_due or self.interrupt.signal_number is not None:
            state = trainer.state()
            state |= {"identity": self._get_identity(trainer), "seconds": torch.tensor(seconds)}
            state["sha256"] = _compute_checksum(state)
            self.directory.write_file(CHECKPOINT, serialize_state_dict(state))
            self.last_save_time = time.monotonic()
            self.interrupt.raise_if_pending()


def _compute_checksum(state: StateDict) -> torch.Tensor:
    return compute_digest(serialize_state_dict(state))

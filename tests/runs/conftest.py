import pytest

from sca_snn.training.trainer import Trainer


class StepLog(list):
    """The steps that were taken. `callbacks[n]` is called after the nth."""

    def __init__(self):
        super().__init__()
        self.callbacks = {}


@pytest.fixture
def steps(monkeypatch):
    train_step, log = Trainer.train_step, StepLog()

    def train_and_log_step(trainer):
        loss = train_step(trainer)
        log.append(trainer.step)
        if callback := log.callbacks.get(len(log)):
            callback()
        return loss

    monkeypatch.setattr(Trainer, "train_step", train_and_log_step)
    return log

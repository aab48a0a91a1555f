"""Training time that does not depend on the speed of a shared machine."""

import time
from statistics import fmean

import torch

import sca_snn
from sca_snn.training.trainer import Trainer

SAMPLE_INTERVAL_SECONDS = 5.0
MAX_SAMPLE_COUNT = 10_000


def create_reference_step(options):
    """Return a function that takes a fine-tuning step on one batch of random images."""
    # The learning rate is negligible, because a step's cost depends on the firing rates.
    learner = sca_snn.FineTune(**options, learning_rate=1e-9, epochs=MAX_SAMPLE_COUNT, flip="never")
    image_count = learner.settings.batch_size
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (image_count, 32, 32, 3), generator=generator, dtype=torch.uint8)
    split = sca_snn.Split(images, torch.arange(image_count) % 2)
    task = sca_snn.Task("reference", ["a", "b"], split, split)
    trainer = Trainer(learner.create_strategy(learner.set_up_task(task)))
    trainer.train_step()  # Compiles the kernels.
    return trainer.train_step


class SpeedMonitor(sca_snn.Callback):
    """Times a reference step at regular intervals between the steps of a run.

    At the reference speed, `run_reference_step` takes `reference_step_seconds`.
    """

    def __init__(self, run_reference_step, reference_step_seconds, clock=time.perf_counter):
        super().__init__()
        self.run_reference_step, self.clock = run_reference_step, clock
        self.reference_step_seconds = reference_step_seconds
        self.loop_seconds = 0.0
        """The time between steps. A record's `step_seconds` omits DualNet's extra rounds."""
        self.sample_seconds = []
        self._sample_speed()
        self._step_time = None

    def _sample_speed(self):
        start_time = self.clock()
        self.run_reference_step()
        self._sample_time = self.clock()
        self.sample_seconds.append(self._sample_time - start_time)

    def on_step(self, event):
        if self._step_time is not None:
            self.loop_seconds += self.clock() - self._step_time
        if self.clock() - self._sample_time >= SAMPLE_INTERVAL_SECONDS:
            self._sample_speed()
        self._step_time = self.clock() if event.step < event.step_count else None

    def convert_time(self, train_seconds):
        """Return the run's time at the reference speed, and the part outside the training loop."""
        # The samples are evenly spaced in time, so speeds are averaged and not durations.
        speed = fmean(self.reference_step_seconds / seconds for seconds in self.sample_seconds)
        # The first sample precedes the run.
        wall_seconds = train_seconds - sum(self.sample_seconds[1:])
        return {
            "wall_seconds": wall_seconds,
            "train_seconds": speed * wall_seconds,
            "fixed_seconds": speed * (wall_seconds - self.loop_seconds),
        }

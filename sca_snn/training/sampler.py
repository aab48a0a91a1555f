"""How many epochs a task gets, and which rows each step trains on."""

import math
from typing import Literal

import numpy as np

from sca_snn.training.seeding import create_rng

MIN_AUTO_EPOCHS, MAX_AUTO_EPOCHS = 2, 40
# task_images="auto" follows a task's size, so that more tasks of the same data take no longer.
AUTO_EPOCHS, MIN_AUTO_IMAGES, MAX_AUTO_IMAGES = 9, 22_500, 50_000

Epochs = int | Literal["auto"]


def count_epochs(
    epochs: Epochs, task_images: int | Literal["auto"], row_count: int, task_number: int
) -> int:
    """Resolve `auto` to the number of epochs that presents about `task_images` images."""
    if epochs != "auto":
        return epochs
    if task_images == "auto":
        task_images = min(max(AUTO_EPOCHS * row_count, MIN_AUTO_IMAGES), MAX_AUTO_IMAGES)
    count = min(max(round(task_images / row_count), MIN_AUTO_EPOCHS), MAX_AUTO_EPOCHS)
    # Later tasks reuse the first task's features, so it trains twice as long.
    return 2 * count if task_number == 1 else count


class EpochSampler:
    """Shuffles the rows in each epoch, and splits them into batches of nearly equal size."""

    def __init__(self, row_count: int, batch_size: int, seed: int, task_number: int) -> None:
        self.row_count, self.seed, self.task_number = row_count, seed, task_number
        self.steps_per_epoch = math.ceil(row_count / batch_size)
        self._cache: tuple[int, list[np.ndarray]] = -1, []

    def shuffle_rows(self, epoch: int, purpose: str = "order") -> np.ndarray:
        return create_rng(self.seed, self.task_number, purpose, epoch).permutation(self.row_count)

    def split_epoch(self, epoch: int, purpose: str = "order") -> list[np.ndarray]:
        return np.array_split(self.shuffle_rows(epoch, purpose), self.steps_per_epoch)

    def get_rows(self, step: int) -> np.ndarray:
        epoch, index = divmod(step, self.steps_per_epoch)
        if self._cache[0] != epoch:
            self._cache = epoch, self.split_epoch(epoch)
        return self._cache[1][index]

    def count_seen_rows(self, step: int) -> int:
        """Return how many rows of the first epoch come before this step."""
        batch_size, larger_count = divmod(self.row_count, self.steps_per_epoch)
        return min(step * batch_size + min(step, larger_count), self.row_count)

"""A task's training batches. Each is a pure function of the seed, the task number and the step."""

import copy
import functools
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sca_snn.data.image_view import transfer_array
from sca_snn.data.task import Split
from sca_snn.data.transforms import (
    Compose,
    HorizontalFlip,
    build_augmentation,
    has_flip_conflict,
    should_flip,
)
from sca_snn.data.trivial_augment import TrivialAugment
from sca_snn.settings import TrainingSettings
from sca_snn.training.batch import Batch
from sca_snn.training.sampler import Epochs, EpochSampler, count_epochs
from sca_snn.training.seeding import create_rng, create_torch_generator

CPU = torch.device("cpu")
# TrivialAugment launches many kernels, so several steps share one call. Results depend on these.
MAX_GROUP_STEPS, MAX_GROUP_VALUES = 16, 2**22


class TaskLoader:
    """Samples, transfers and augments the images of `train`, for task `number`.

    `epochs` and `augmentation` default to what `settings` describe.
    """

    def __init__(
        self,
        train: Split,
        number: int,
        settings: TrainingSettings,
        device: torch.device = CPU,
        *,
        epochs: Epochs | None = None,
        augmentation: Compose | None = None,
    ) -> None:
        self.train, self.number, self.settings, self.device = train, number, settings, device
        self._requested_epochs = epochs or settings.epochs
        self.epochs = count_epochs(self._requested_epochs, settings.task_images, len(train), number)
        self.sampler = EpochSampler(len(train), settings.batch_size, settings.seed, number)
        if augmentation is None:
            flip = settings.uses_basic_augmentation and (
                should_flip(train) if settings.flip == "auto" else settings.flip == "always"
            )
            augmentation = build_augmentation(settings, flip)
        self.augmentation = augmentation
        self._flip_parity = self.rng("mirror").integers(2, size=len(train))
        self._group_steps = 1
        if any(isinstance(t, TrivialAugment) for t in augmentation.transforms):
            batch_values = min(settings.batch_size, len(train)) * train.images.shape[1:].numel()
            self._group_steps = min(max(MAX_GROUP_VALUES // batch_values, 1), MAX_GROUP_STEPS)
        self._group_cache: tuple[int, list[Batch]] = -1, []

    def __len__(self) -> int:
        return self.epochs * self.sampler.steps_per_epoch

    @property
    def horizontal_flip(self) -> bool:
        return any(isinstance(t, HorizontalFlip) for t in self.augmentation.transforms)

    def on(self, train: Split, same_epochs: bool = True) -> TaskLoader:
        """Return this task's loader for other images, such as its own plus replayed ones."""
        augmentation = self.augmentation
        if self.settings.flip == "auto" and self.horizontal_flip and has_flip_conflict(train):
            augmentation = remove_transforms(augmentation, HorizontalFlip)
        epochs = self.epochs if same_epochs else self._requested_epochs
        return TaskLoader(
            train, self.number, self.settings, self.device, epochs=epochs, augmentation=augmentation
        )

    def map_labels(self, new_labels: list[int]) -> Self:
        """Return the same batches with each label `i` replaced by `new_labels[i]`."""
        loader, labels = copy.copy(self), torch.tensor(new_labels)[self.train.labels]
        loader.train = replace(self.train, labels=labels, classes=None)
        vars(loader).pop("_device_train", None)
        loader._group_cache = -1, []
        return loader

    def rng(self, purpose: str, index: int = 0) -> np.random.Generator:
        return create_rng(self.settings.seed, self.number, purpose, index)

    def create_generator(self, purpose: str) -> torch.Generator:
        return create_torch_generator(self.rng(purpose))

    def get_batch(self, step: int) -> Batch:
        group, index = divmod(step, self._group_steps)
        if self._group_steps == 1:
            return self._load_group(group)[0]
        if self._group_cache[0] != group:
            self._group_cache = group, self._load_group(group)
        return self._group_cache[1][index]

    def load_rows(self, rows: np.ndarray, purpose: str, index: int) -> Batch:
        """Return these rows, augmented with random numbers of their own."""
        flip_mask = self.rng(f"mirror {purpose}", index).random(len(rows)) < 0.5
        return self._load(rows, flip_mask, f"augment {purpose}", index)

    def sample_batches(self, purpose: str, count: int, index: int = 0) -> list[Batch]:
        """Return random batches without augmentation, independent of the training order."""
        return [self._select(rows) for rows in self.sampler.split_epoch(index, purpose)[:count]]

    @functools.cached_property
    def _device_train(self) -> Split:
        return Split(self.train.images.to(self.device), self.train.labels.to(self.device))

    def _load_group(self, group: int) -> list[Batch]:
        steps = range(group * self._group_steps, (group + 1) * self._group_steps)
        rows_by_step = [*map(self.sampler.get_rows, steps)]
        rows, sizes = np.concatenate(rows_by_step), [*map(len, rows_by_step)]
        epochs = np.repeat(steps, sizes) // self.sampler.steps_per_epoch
        # Flipping each image in alternate epochs converges faster than flipping at random.
        batch = self._load(rows, (self._flip_parity[rows] + epochs) % 2 == 1, "augment", group)
        return [*map(Batch, batch.images.split(sizes), batch.labels.split(sizes), strict=True)]

    def _select(self, rows: np.ndarray) -> Batch:
        return Batch.from_split(self._device_train.select(transfer_rows(rows, self.device)))

    def _load(self, rows: np.ndarray, flip_mask: np.ndarray, purpose: str, index: int) -> Batch:
        batch = self._select(rows)
        if redraws := self.train.redraws:
            pixels = redraws.draw_batch(rows, self.rng(f"redraw {purpose}", index))
            batch = Batch(transfer_array(pixels, self.device), batch.labels)
        if not self.augmentation:
            return batch
        images = self.augmentation(batch.images, self.rng(purpose, index), flip_mask)
        return Batch(images, batch.labels)


def transfer_rows(rows: np.ndarray, device: torch.device) -> Tensor:
    """Indexing a GPU tensor with a CPU array would wait for the GPU."""
    return transfer_array(rows, device)


def remove_transforms(augmentation: Compose, *types: type) -> Compose:
    return Compose([t for t in augmentation.transforms if not isinstance(t, types)])

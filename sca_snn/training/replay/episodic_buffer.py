"""A replay buffer of images in arrival order: the last of each task, or a reservoir over all.

Each image gets a rank on arrival, and the lowest ranks are retained. The contents at any step
thus follow from the seed alone. With random ranks this is reservoir sampling (Vitter, 1985).
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sca_snn.data.task import Split
from sca_snn.state_dict import StateDict
from sca_snn.training.loader import TaskLoader
from sca_snn.training.replay.buffer import FeatureExtractor, ReplayBuffer


@dataclass(frozen=True, eq=False)
class EpisodicBuffer(ReplayBuffer):
    """Unless it is a reservoir, every task gets an equal part of `capacity`."""

    capacity: int | None
    task_capacity: int | None
    is_reservoir: bool
    entries: StateDict = field(default_factory=dict, repr=False)
    """`images`, `labels`, `tasks` and `ranks`, with one row per image. Empty at first."""

    def __len__(self) -> int:
        return len(self.entries.get("labels", ()))

    @property
    def task_numbers(self) -> Tensor:
        return self.entries["tasks"]

    def split(self) -> Split:
        return Split(self.entries["images"], self.entries["labels"])

    def add_task(self, batches: TaskLoader, extract_features: FeatureExtractor) -> Self:
        candidates = self.append_task(batches)
        return candidates.select(candidates.find_retained_rows())

    def append_task(self, batches: TaskLoader) -> Self:
        """Append a task's images in the order of its first epoch, and evict nothing yet."""
        split, count = batches.train.select(batches.sampler.shuffle_rows(0)), len(batches.train)
        ranks = (
            batches.rng("reservoir").random(count)
            if self.is_reservoir
            else -np.arange(float(count))
        )
        entries = {"tasks": torch.full((count,), batches.number), "ranks": torch.from_numpy(ranks)}
        if self.entries:
            split = Split.concatenate([self.split(), split])
            entries = {name: torch.cat((self.entries[name], new)) for name, new in entries.items()}
        return self.with_state(entries | {"images": split.images, "labels": split.labels})

    def find_retained_rows(self, arrived_count: int | None = None) -> np.ndarray:
        """Return the rows within the limits once `arrived_count` have arrived, by default all."""
        tasks, ranks = (self.entries[name][:arrived_count].numpy() for name in ("tasks", "ranks"))
        rows, quota = np.arange(len(tasks)), self.task_capacity or len(tasks)
        if self.capacity and not self.is_reservoir:
            quota = min(quota, max(1, self.capacity // int(self.task_numbers[-1])))
        if quota < len(rows):
            by_task = np.lexsort((ranks, tasks))
            rows = by_task[rows - np.searchsorted(tasks, tasks) < quota]
        if self.capacity and self.capacity < len(rows):
            rows = rows[np.argpartition(ranks[rows], self.capacity)[: self.capacity]]
        return np.sort(rows)

    def select(self, rows: np.ndarray) -> Self:
        return self.with_state({name: tensor[rows] for name, tensor in self.entries.items()})

    def state_dict(self) -> StateDict:
        return self.entries

    def with_state(self, state: StateDict) -> Self:
        return replace(self, entries=state)

"""Experience replay (Chaudhry et al., 2019): each batch is joined by replay buffer samples."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sca_snn.data.task import Split, rank_within_class
from sca_snn.methods.network_lesson import NetworkLesson
from sca_snn.methods.one_network import OneNetwork
from sca_snn.settings import ERSettings
from sca_snn.state_dict import StateDict, add_prefix, extract_prefix
from sca_snn.training.batch import Batch
from sca_snn.training.losses import Losses
from sca_snn.training.replay.episodic_buffer import EpisodicBuffer


class ReplayStrategy(NetworkLesson):
    """In the task-incremental scenario, the buffer holds the last images of each old task.

    In the class-incremental one it is a reservoir, which images enter when first trained on.
    """

    settings: ERSettings
    recordable = True

    def prepare(self) -> None:
        settings, train = self.settings, self.batches.train
        ranks = rank_within_class(train.labels.numpy(), self.task.rng("labels"))
        labeled_counts = (1 - settings.unlabelled) * train.labels.bincount()[train.labels].numpy()
        is_unlabeled = ranks >= np.maximum(np.rint(labeled_counts), 1)
        self.unlabeled_images = train.images[is_unlabeled]
        self.batches = self.task.on(train.select(~is_unlabeled))
        stored = extract_prefix("memory", self.kept)
        is_reservoir = settings.scenario == "class"
        buffer = EpisodicBuffer(settings.memory, settings.task_memory, is_reservoir, stored)
        self.old_row_count, self.buffer = len(buffer), buffer.append_task(self.batches)
        self.replay_loader = self.task.on(self.buffer.split())

    def get_available_rows(self, step: int) -> np.ndarray:
        """Return the rows of `buffer` that can be replayed at this step."""
        if not self.buffer.is_reservoir:
            return np.arange(self.old_row_count)
        arrived_count = self.old_row_count + self.batches.sampler.count_seen_rows(step)
        return self.buffer.find_retained_rows(arrived_count)

    def batch(self, step: int, update: int) -> Batch:
        index, size = step * self.settings.updates + update, self.settings.replay_batch
        rows = self.task.rng("replay", index).permutation(self.get_available_rows(step))
        rows, batch = rows if size == "all" else rows[:size], self.batches.get_batch(step)
        replay = self.load_replay_batch(rows, index) if len(rows) else None
        return Batch(batch.images, batch.labels, replay=replay)

    def load_replay_batch(self, rows: np.ndarray, index: int) -> Batch:
        return self.replay_loader.load_rows(rows, "replay", index)

    def compute_losses(self, batch: Batch) -> Losses:
        if batch.replay is None:
            return super().compute_losses(batch)
        # One forward pass, so that the batch norms see new and replayed images together.
        logits = self.network(Split.concatenate([batch, batch.replay]).images)
        new_logits, replay_logits = torch.split(logits, [len(batch), len(batch.replay)])
        losses = {"classification": self.cross_entropy(new_logits, batch.labels)}
        return losses | self.compute_replay_losses(replay_logits, batch.replay)

    def compute_replay_losses(self, logits: Tensor, replay: Batch) -> Losses:
        return {"replay": self.cross_entropy(logits, replay.labels)}

    def get_calibration_splits(self) -> Sequence[Split]:
        rows = self.get_available_rows(len(self.batches))
        return [self.batches.train, *([self.buffer.split().select(rows)] if len(rows) else [])]

    def keep(self) -> StateDict:
        retained = self.buffer.select(self.buffer.find_retained_rows())
        return add_prefix("memory", retained.state_dict())


class ER(OneNetwork, method="er"):
    """Trains on each batch together with samples from a replay buffer."""

    lesson = ReplayStrategy

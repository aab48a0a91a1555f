"""The losses and the validation accuracy of each epoch of a task."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from sca_snn.records import EpochMetrics
from sca_snn.state_dict import StateDict, add_prefix, extract_prefix


class StepLosses(NamedTuple):
    """The losses of one step, on the training device."""

    names: tuple[str, ...]
    values: Tensor
    """The total, followed by one value for each name."""


class TrainingHistory:
    """Epochs are indexed from 0. A loss need not occur in every step."""

    def __init__(self, epoch_count: int) -> None:
        self._totals: dict[str, list[list[float]]] = {}
        """For each loss and epoch: the sum and the number of steps."""
        self.validation_accuracies = [math.nan] * epoch_count

    def add_step(self, epoch: int, losses: Mapping[str, float]) -> None:
        for name, value in losses.items():
            if name not in self._totals:
                self._totals[name] = [[0.0, 0.0] for _ in self.validation_accuracies]
            self._totals[name][epoch][0] += value
            self._totals[name][epoch][1] += 1

    def get_epoch(self, epoch: int) -> EpochMetrics:
        totals = {name: epochs[epoch] for name, epochs in sorted(self._totals.items())}
        accuracy = self.validation_accuracies[epoch]
        return EpochMetrics(
            losses={name: total / count for name, (total, count) in totals.items() if count},
            validation_accuracy=None if math.isnan(accuracy) else accuracy,
        )

    def state(self) -> StateDict:
        accuracies = torch.tensor(self.validation_accuracies, dtype=torch.float64)
        totals = {key: torch.tensor(t, dtype=torch.float64) for key, t in self._totals.items()}
        return {"validation": accuracies} | add_prefix("losses", totals)

    def restore(self, state: StateDict) -> None:
        """A checkpoint from before format 5 has no history, so its epochs stay empty."""
        self._totals = {name: t.tolist() for name, t in extract_prefix("losses", state).items()}
        if "validation" in state:
            self.validation_accuracies = state["validation"].tolist()

"""The selection of the old neurons that a new column reuses, in each form of reuse."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

import torch

from sca_snn.methods.sca import inheritance, relevance
from sca_snn.methods.sca.probe import FilterProbe, LateralProbe, Probe
from sca_snn.methods.sca.reuse_coefficients import ReuseCoefficients
from sca_snn.models.column import Column
from sca_snn.records import ReuseReason
from sca_snn.settings import SCASettings
from sca_snn.spiking import SpikingConv
from sca_snn.state_dict import StateDict


class NeuronSelection(ABC):
    """Updates the reuse coefficients of a new column, and applies them to it."""

    interval: ClassVar[tuple[float, float]]
    """The fractions of training at the first and the last update."""
    probe_class: ClassVar[type[Probe]]
    coefficients: dict[int, ReuseCoefficients]
    """By the index of the old column."""
    learning_rate_scale = 1.0

    def __init__(
        self,
        column: Column,
        distances: Mapping[int, float],
        reasons: Sequence[ReuseReason],
        settings: SCASettings,
    ) -> None:
        self.column, self.distances, self.settings = column, distances, settings
        self.reasons = list(reasons)

    def count_updates(self) -> int:
        """Return the number of updates so far."""
        return len(next(iter(self.coefficients.values())).history) - 1

    def update_coefficients(self, scores: relevance.Scores) -> None:
        for source, layers in scores.items():
            self.coefficients[source].record_scores([layer.relevance for layer in layers])
            self._update_source(source, [layer.pruning for layer in layers])

    @abstractmethod
    def _update_source(self, source: int, pruning_scores: Sequence[torch.Tensor]) -> None: ...

    @abstractmethod
    def apply_coefficients(self) -> tuple[StateDict, StateDict]:
        """Return the remaining input channels of shrunk weights, and the frozen rows of weights."""

    def get_record_fields(self) -> dict[str, Any]:
        """Return the fields of the `TaskRecord` that describe growth and reuse."""
        old_indices = range(self.column.index)
        coefficients = [self.coefficients.get(index) for index in old_indices]
        return {
            "distances": [self.distances.get(index) for index in old_indices],
            "pruned": [c.compute_pruned_fraction() if c else None for c in coefficients],
            "reused_neurons": [c.count_reused() if c else 0 for c in coefficients],
            "new_neurons": [self.column.get_width(depth) for depth in self.column.layout.depths],
            "reuse_reasons": self.reasons,
        }


class LateralSelection(NeuronSelection):
    """The column starts fully connected to its candidates, and each update prunes connections."""

    # Late enough for informative gradients, and early enough to recover.
    interval = 0.08, 0.25
    probe_class = LateralProbe

    def __init__(
        self,
        column: Column,
        distances: Mapping[int, float],
        reasons: Sequence[ReuseReason],
        settings: SCASettings,
    ) -> None:
        super().__init__(column, distances, reasons, settings)
        self.coefficients = {
            source: ReuseCoefficients([*map(len, neurons)])
            for source, neurons in column.lateral_inputs.items()
        }

    def _update_source(self, source: int, pruning_scores: Sequence[torch.Tensor]) -> None:
        self.coefficients[source].update(
            pruning_scores, self.distances[source], self.settings.beta, self.column.layout
        )

    def apply_coefficients(self) -> tuple[StateDict, StateDict]:
        masks = {source: c.get_connection_masks() for source, c in self.coefficients.items()}
        return self.column.prune(masks), {}


class FilterSelection(NeuronSelection):
    """All copied filters train until the last update. The reused ones are then reset and frozen."""

    interval = 0.2, 0.25
    probe_class = FilterProbe

    def __init__(
        self,
        column: Column,
        distances: Mapping[int, float],
        reasons: Sequence[ReuseReason],
        settings: SCASettings,
        parent: Column,
        regrown_counts: Sequence[int],
    ) -> None:
        super().__init__(column, distances, reasons, settings)
        self.parent, self.regrown_counts = parent, regrown_counts
        self.coefficients = {
            parent.index: ReuseCoefficients([*map(parent.get_width, parent.layout.depths)])
        }
        self.learning_rate_scale = settings.inherit_learning_rate_scale

    def _update_source(self, source: int, pruning_scores: Sequence[torch.Tensor]) -> None:
        self.coefficients[source].update_to_counts(pruning_scores, self.regrown_counts)

    @torch.no_grad()
    def apply_coefficients(self) -> tuple[StateDict, StateDict]:
        if self.count_updates() < self.settings.relevance_updates:
            return {}, {}
        masks = self.coefficients[self.parent.index].get_connection_masks()
        self.column.origins = inheritance.trace_origins(self.column, self.parent, masks)
        reused_rows = inheritance.get_reused_rows(self.column)
        for name, mask in reused_rows.items():
            self.column.get_parameter(name)[mask] = self.parent.get_parameter(name)[mask]
            layer = cast(SpikingConv, self.column.get_submodule(name.removesuffix(".weight")))
            layer.trainable_rows = (~mask).nonzero()[:, 0]
        return {}, reused_rows

    def get_record_fields(self) -> dict[str, Any]:
        column = self.column
        neuron_counts = torch.cat(column.origins).bincount(minlength=column.index + 1)
        return super().get_record_fields() | {
            "parent": self.parent.index + 1,
            "new_neurons": list(self.regrown_counts),
            "reused_neurons": neuron_counts[:-1].tolist(),
            "reused_weights": sum(
                column.get_parameter(name)[mask].numel()
                for name, mask in inheritance.get_reused_rows(column).items()
            ),
        }

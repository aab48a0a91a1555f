"""Training one new column, while relevance selects the old neurons that it reuses."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from sca_snn.methods.sca.relevance import compute_scores
from sca_snn.methods.sca.reuse_coefficients import ReuseCoefficients
from sca_snn.methods.sca.selection import NeuronSelection
from sca_snn.models.column import Column
from sca_snn.models.spike_counter import LayerKey, NamedLayers
from sca_snn.models.subnetwork import Subnetwork
from sca_snn.settings import SCASettings
from sca_snn.state_dict import StateDict, add_prefix, extract_prefix
from sca_snn.training.batch import Batch
from sca_snn.training.distributed import DistributedContext
from sca_snn.training.loader import TaskLoader
from sca_snn.training.optimizer import ParameterGroup, get_trainable_parameters
from sca_snn.training.strategy import TrainingStrategy


class ColumnStrategy(TrainingStrategy):
    """`columns[-1]` is new, and the others are frozen."""

    recordable = True

    def __init__(
        self,
        columns: Sequence[Column],
        selection: NeuronSelection,
        batches: TaskLoader,
        settings: SCASettings,
        distributed: DistributedContext,
    ) -> None:
        self.columns, self.selection, self.distributed = columns, selection, distributed
        self.task = self.batches = batches
        """`task` holds only the task's images. A subclass may add exemplars to `batches`."""
        self.settings, self.column = settings, columns[-1]
        self.model = self.column
        self.network = self.build_network()
        self.coefficients = selection.coefficients
        uses_relevance = self.coefficients and settings.relevance != "none"
        update_count = settings.relevance_updates if uses_relevance else 0
        self._update_fractions = np.linspace(*selection.interval, update_count)

    def build_network(self) -> Subnetwork:
        """Build the network that a training step runs."""
        return Subnetwork(self.columns)

    def compute_logits(self, images: Tensor) -> Tensor:
        return self.network(images)

    def compute_task_logits(self, images: Tensor) -> Tensor:
        trains_own_head = self.column.head.weight.requires_grad
        return self.network(images) if trains_own_head else self.compute_logits(images)

    def loss(self, batch: Batch) -> Tensor:
        return self.cross_entropy(self.network(batch.images), batch.labels)

    def get_layers(self) -> NamedLayers:
        return self.network.named_layers()

    def get_head_sources(self) -> Collection[LayerKey]:
        return {(source.column, f"layer{source.depth}") for source in self.network.sources}

    def get_parameter_groups(self) -> Sequence[ParameterGroup]:
        parameters = get_trainable_parameters(self.model)
        return [ParameterGroup(parameters, self.selection.learning_rate_scale)]

    def before_step(self, step: int) -> Mapping[str, Tensor]:
        step_count = len(self.batches)
        update_count = sum(int(f * step_count) == step for f in self._update_fractions)
        for _ in range(update_count):
            self.update_coefficients()
        return self._apply_coefficients() if update_count else {}

    def update_coefficients(self) -> None:
        update = self.selection.count_updates() + 1
        batches = self.batches.sample_batches("probe", self.settings.relevance_batches, update)
        probe = self.selection.probe_class(self, batches)
        scores = self.distributed.run_on_main_process(lambda: compute_scores(probe, update))
        self.selection.update_coefficients(scores)

    def record_firing_rates(self) -> None:
        """Measure the candidate neurons on the task's own images, for `neuron_table`."""
        if not self.coefficients:
            return
        batches = self.task.sample_batches("probe", self.settings.relevance_batches, 1)
        for source, layers in self.selection.probe_class(self, batches).firing_rates.items():
            self.coefficients[source].firing_rates = torch.cat(layers, 1).mean(0)

    def _apply_coefficients(self) -> Mapping[str, Tensor]:
        remaining_channels, frozen_rows = self.selection.apply_coefficients()
        if remaining_channels:
            self.network = self.build_network()
        if frozen_rows:
            # `model` may hold the column under a prefix.
            names = {parameter: name for name, parameter in self.model.named_parameters()}
            self.frozen_masks = {
                names[self.column.get_parameter(name)]: mask[:, None, None, None]
                for name, mask in frozen_rows.items()
            }
        return remaining_channels

    def state(self) -> StateDict:
        return join_column_state(self.column.state_dict(), self.coefficients)

    def restore(self, state: StateDict) -> None:
        for source, coefficients in self.coefficients.items():
            coefficients.load_state_dict(state, source)
        self._apply_coefficients()
        self.column.load_state_dict(extract_prefix("column", state))


def join_column_state(
    weights: StateDict, coefficients: Mapping[int, ReuseCoefficients]
) -> StateDict:
    """Return a column's weights, and the coefficients that determine what it reuses."""
    state = add_prefix("column", weights)
    for source, source_coefficients in coefficients.items():
        state |= source_coefficients.state_dict(source)
    return state

"""The argument of a relevance score."""

import numpy as np
import torch
from torch import Tensor

from sca_snn.methods.sca.probe import Probe


class CandidateLayer:
    """The neurons at one depth of an old column, which a new task may reuse.

    Tensors are float32 copies on the CPU, apart from `labels`. Each is measured when it is first
    read, on `relevance_batches` batches of the new task's training images.
    """

    def __init__(self, probe: Probe, source: int, depth: int, update: int) -> None:
        self._probe, self._source = probe, source
        self.settings = probe.strategy.settings
        self.task = source + 1
        """The number of the old task."""
        self.depth = depth
        self.neuron_count = probe.strategy.columns[source].get_width(depth)
        self.distance = probe.strategy.selection.distances[source]
        """S, from the new task to the old one."""
        self.update = update
        """From 1 to `relevance_updates`."""

    @property
    def rng(self) -> np.random.Generator:
        """Seeded by the run and the new task. It repeats its numbers at every update."""
        return self._probe.rng

    @property
    def labels(self) -> Tensor:
        """The class of each image: (images,)."""
        return torch.cat([batch.labels for batch in self._probe.batches]).cpu()

    @property
    def firing_rates(self) -> Tensor:
        """Spikes per pixel and time step in the old column: (images, neurons)."""
        return self._probe.firing_rates[self._source][self.depth].clone()

    @property
    def filters(self) -> Tensor:
        """Each neuron's frozen input weights in the old column: (neurons, inputs)."""
        column = self._probe.strategy.columns[self._source]
        return torch.cat([f.detach().flatten(1) for f in column.get_filters(self.depth)], 1).cpu()

    @property
    def weights(self) -> Tensor:
        """The new column's weights for each neuron: (neurons, weights).

        These are its lateral connections, 0 once it is pruned, or the trained copy of `filters`.
        """
        return self._probe.select_rows(self._probe.weights, self._source, self.depth)

    @property
    def gradients(self) -> Tensor:
        """The classification loss's gradient on `weights`: (batches, neurons, weights)."""
        probe = self._probe
        return torch.stack(
            [probe.select_rows(g, self._source, self.depth) for g in probe.gradients]
        )

    @property
    def saliency(self) -> Tensor:
        """The squared first-order change in loss (Molchanov et al., 2019): (neurons,).

        It is that of removing a neuron's lateral connections, or of resetting its copied filter.
        """
        return self._probe.saliencies[self._source][self.depth].clone()

    @property
    def filter_gradient_norm(self) -> Tensor:
        """The L1 norm of the loss's gradient on each neuron's input weights: (neurons,)."""
        return self._probe.filter_gradient_norms[self._source][self.depth].clone()

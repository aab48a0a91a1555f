"""Measurements of all candidate neurons on a few batches. Each runs only if a score reads it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from sca_snn.models.spike_counter import measure_firing_rates
from sca_snn.models.subnetwork import Subnetwork
from sca_snn.training.batch import Batch

if TYPE_CHECKING:
    from sca_snn.methods.sca.strategy import ColumnStrategy

NeuronValues = dict[int, list[Tensor]]
"""For each candidate column or the parent, by index: a tensor at each depth."""
FilterTensors = Sequence[Sequence[Tensor]]
"""For each depth of the new column: a tensor for each of `Column.get_filters`."""


class Probe(ABC):
    def __init__(self, strategy: ColumnStrategy, batches: Sequence[Batch]) -> None:
        self.strategy, self.batches, self.column = strategy, batches, strategy.column
        self.weights = [*map(self.column.get_filters, self.column.layout.depths)]

    @cached_property
    def rng(self) -> np.random.Generator:
        return self.strategy.batches.rng("relevance")

    @cached_property
    def firing_rates(self) -> NeuronValues:
        """Of shape (images, neurons), in the frozen old columns."""
        columns, coefficients = self.strategy.columns, self.strategy.coefficients
        depths = {index: range(len(c.sizes)) for index, c in coefficients.items()}
        keys = [(index, depth) for index in depths for depth in depths[index]]
        network = Subnetwork(columns, [columns[i].get_feature_source(d) for i, d in keys])
        rates = iter(
            measure_firing_rates(
                [(i, f"layer{d}", columns[i].layers[d]) for i, d in keys],
                lambda: [network.extract_features(batch.images) for batch in self.batches],
            )
        )
        return {index: [next(rates) for _ in depths[index]] for index in depths}

    @cached_property
    def gradients(self) -> list[FilterTensors]:
        """For each batch, the gradient of the classification loss on `weights`."""
        weights = [weight for filters in self.weights for weight in filters]
        per_batch = [iter(self._compute_gradients(batch, weights)) for batch in self.batches]
        return [[[next(g) for _ in filters] for filters in self.weights] for g in per_batch]

    @cached_property
    def saliencies(self) -> NeuronValues:
        return self._compute_saliencies()

    @cached_property
    def filter_gradient_norms(self) -> NeuronValues:
        return self._compute_filter_gradient_norms()

    @abstractmethod
    def select_rows(self, tensors: FilterTensors, source: int, depth: int) -> Tensor:
        """Return a copy of the entries that belong to each old neuron: (neurons, entries)."""

    @abstractmethod
    def _compute_saliencies(self) -> NeuronValues: ...

    @abstractmethod
    def _compute_filter_gradient_norms(self) -> NeuronValues: ...

    @torch.enable_grad()  # A user's score may read a gradient under `torch.no_grad`.
    def _compute_gradients(self, batch: Batch, weights: Sequence[Tensor]) -> Sequence[Tensor]:
        return torch.autograd.grad(self.strategy.loss(batch), weights)

    def _create_zeros(self) -> NeuronValues:
        return {
            source: [*map(torch.zeros, coefficients.sizes)]
            for source, coefficients in self.strategy.coefficients.items()
        }


class LateralProbe(Probe):
    """A neuron at depth d is an input channel of the new column's layer d + 1."""

    def select_rows(self, tensors: FilterTensors, source: int, depth: int) -> Tensor:
        by_input = tensors[depth + 1][0].detach().flatten(0, 2).T.cpu()
        rows = torch.zeros(self.strategy.columns[source].get_width(depth), by_input.shape[1])
        connected = self.column.lateral_inputs[source][depth]
        rows[connected] = self.column.split_by_source(depth, by_input)[source]
        return rows

    def _compute_saliencies(self) -> NeuronValues:
        """Sum over a neuron's connections. No gradient has to enter an old column."""
        column, saliencies = self.column, self._create_zeros()
        for gradients in self.gradients:
            for depth in column.layout.lateral_depths:
                products = self.weights[depth + 1][0].detach() * gradients[depth + 1][0]
                per_channel = products.sum((1, 2)).square().sum(0).cpu()
                for source, values in column.split_by_source(depth, per_channel).items():
                    saliencies[source][depth][column.lateral_inputs[source][depth]] += values
        return saliencies

    def _compute_filter_gradient_norms(self) -> NeuronValues:
        """Backpropagate into the frozen weights, and sum the batches' gradients."""
        norms, levels = self._create_zeros(), self.strategy.network.levels[:-1]
        nodes = [node for level in levels for node in level if node.column in norms]
        if not nodes:
            return norms
        weights = [node.layer.weight.requires_grad_() for node in nodes]
        try:
            gradients = [self._compute_gradients(batch, weights) for batch in self.batches]
        finally:
            for weight in weights:
                weight.requires_grad_(False)
        for node, per_batch in zip(nodes, zip(*gradients, strict=True), strict=True):
            values = torch.stack(per_batch).sum(0).abs().sum((1, 2, 3))
            norms[node.column][node.depth][node.neurons] = values.cpu()
        return norms


class FilterProbe(Probe):
    """A neuron is a row of the new column's weights, which started as the parent's."""

    def select_rows(self, tensors: FilterTensors, source: int, depth: int) -> Tensor:
        return torch.cat([tensor.detach().flatten(1) for tensor in tensors[depth]], 1).cpu()

    def _compute_saliencies(self) -> NeuronValues:
        return self._sum_over_filters(lambda g, change: (g * change).sum((1, 2, 3)).square())

    def _compute_filter_gradient_norms(self) -> NeuronValues:
        return self._sum_over_filters(lambda gradient, _: gradient.abs().sum((1, 2, 3)))

    def _sum_over_filters(self, measure: Callable[[Tensor, Tensor], Tensor]) -> NeuronValues:
        """`measure` takes a weight's gradient and its change from the parent."""
        totals = self._create_zeros()
        ((parent_index, layer_totals),) = totals.items()
        for depth, weights in enumerate(self.weights):
            parent_weights = self.strategy.columns[parent_index].get_filters(depth)
            changes = [*map(torch.sub, map(Tensor.detach, weights), parent_weights, strict=True)]
            for gradients in self.gradients:
                for gradient, change in zip(gradients[depth], changes, strict=True):
                    layer_totals[depth] += measure(gradient, change).cpu()
        return totals

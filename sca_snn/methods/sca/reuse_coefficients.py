"""The reuse coefficients R, which decide the old neurons that a new column reuses."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from sca_snn.settings.resnet_layout import RESNET18, ResNetLayout
from sca_snn.state_dict import StateDict

# For the lateral depths of a ResNet18.
DEPTH_BIAS = (0.2,) * 6 + (0.1,) * 4 + (-0.1,) * 3 + (0.2,) * 3
RETENTION = 0.999
REWARD = 3.0


def compute_tolerance(
    distance: float, depth: int, beta: float, layout: ResNetLayout = RESNET18
) -> float:
    """Return rho: the nearer the old task, the more of its neurons are retained."""
    bias = DEPTH_BIAS[min(layout.convert_depth(depth, RESNET18), len(DEPTH_BIAS) - 1)]
    return min(max(beta - distance + bias, 0.2), 0.9)


def normalize_min_max(scores: Tensor) -> Tensor:
    span = scores.max() - scores.min()
    return (scores - scores.min()) / span if span > 0 else torch.full_like(scores, 0.5)


def update_layer(coefficients: Tensor, pruning_scores: Tensor, rho: float, update: int) -> Tensor:
    """Return one layer's R after this update, given G. A negative R never changes again."""
    delta = rho - 2 * normalize_min_max(pruning_scores)
    delta = torch.where(delta > 0, delta + REWARD, delta)
    updated = RETENTION * coefficients + delta * math.exp(-math.trunc((update - 1) / 2))
    return torch.where(coefficients < 0, coefficients, updated)


def update_layer_to_count(coefficients: Tensor, pruning_scores: Tensor, count: int) -> Tensor:
    """Subtract G, scaled to a mean of 1, and shift R so that exactly `count` are negative."""
    tiny = torch.finfo(coefficients.dtype).tiny
    values, order = (coefficients - pruning_scores / (pruning_scores.mean() + tiny)).sort(
        stable=True
    )
    values = values - values[min(count, len(values) - 1)]
    values[:count].clamp_(max=-tiny)  # Ties with the first reused neuron.
    return values[order.argsort()]


class ReuseCoefficients:
    """R for the neurons of one old column, after every update so far."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = list(sizes)
        self.history = torch.ones(1, sum(sizes))
        """Of shape (updates + 1, neurons), with the neurons ordered by depth."""
        self.scores: Tensor | None = torch.zeros(0, sum(sizes))
        """The relevance at each update, where high is reused: (updates, neurons).

        None if the task was started before format 5.
        """
        self.firing_rates: Tensor | None = None
        """Each neuron's mean on some of the new task's training images. None before format 5."""

    def state_dict(self, source: int) -> StateDict:
        """`source` is the index of the old column."""
        tensors = {"reuse": self.history, "relevance": self.scores, "rates": self.firing_rates}
        return {f"{key}.{source + 1}": t for key, t in tensors.items() if t is not None}

    def load_state_dict(self, state: Mapping[str, Tensor], source: int) -> None:
        self.history = state[f"reuse.{source + 1}"]
        self.scores = state.get(f"relevance.{source + 1}")
        self.firing_rates = state.get(f"rates.{source + 1}")

    def record_scores(self, relevance: Sequence[Tensor]) -> None:
        if self.scores is not None:
            self.scores = torch.cat((self.scores, torch.cat([*relevance])[None]))

    def update(
        self,
        pruning_scores: Sequence[Tensor],
        distance: float,
        beta: float,
        layout: ResNetLayout = RESNET18,
    ) -> None:
        update, layers = len(self.history) - 1, []
        for depth, layer in enumerate(self.history[-1].split(self.sizes)):
            rho = compute_tolerance(distance, depth, beta, layout)
            layers.append(update_layer(layer, pruning_scores[depth], rho, update))
        self.history = torch.cat((self.history, torch.cat(layers)[None]))

    def update_to_counts(self, pruning_scores: Sequence[Tensor], counts: Sequence[int]) -> None:
        """Update R where expansion has set how many neurons are pruned at each depth."""
        previous = self.history[-1].split(self.sizes)
        layers = [*map(update_layer_to_count, previous, pruning_scores, counts, strict=True)]
        self.history = torch.cat((self.history, torch.cat(layers)[None]))

    def get_connection_masks(self) -> Sequence[Tensor]:
        """Return, for each depth, which neurons are reused."""
        return (self.history[-1] >= 0).split(self.sizes)

    def find_cut_updates(self) -> Tensor:
        """Return the update, from 1, since which each neuron's R is negative. 0 if it is reused."""
        trailing_counts = (self.history < 0).flip(0).long().cumprod(0).sum(0)
        return (len(self.history) - trailing_counts) * (trailing_counts > 0)

    def count_reused(self) -> int:
        return int((self.history[-1] >= 0).sum())

    def compute_pruned_fraction(self) -> float:
        return 1 - self.count_reused() / sum(self.sizes)

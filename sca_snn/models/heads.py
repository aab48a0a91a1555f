"""The linear head that turns firing rates into logits."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn


class FeatureSource(NamedTuple):
    """One layer of one column, whose firing rates are `width` consecutive features."""

    column: int
    depth: int
    width: int


class Head(nn.Module):
    """A linear layer whose output for an image does not depend on the rest of the batch.

    On columns, `sources` lists the layers that it reads, in the order of its input features.
    """

    def __init__(self, weight: Tensor, bias: Tensor, sources: Sequence[FeatureSource] = ()) -> None:
        super().__init__()
        self.weight, self.bias = (nn.Parameter(t.detach().clone()) for t in (weight, bias))
        self.sources = tuple(sources)

    def forward(self, features: Tensor) -> Tensor:
        # A matrix product would change its algorithm, and so its last bits, with the batch size.
        return (features[:, None] * self.weight).sum(-1) + self.bias


def create_head(
    inputs: int | Sequence[FeatureSource], class_count: int, generator: torch.Generator | None
) -> Head:
    """Create a randomly initialized head on a number of features, or on layers of columns."""
    sources = () if isinstance(inputs, int) else inputs
    feature_count = inputs if isinstance(inputs, int) else sum(source.width for source in inputs)
    weight = torch.randn(class_count, feature_count, generator=generator, dtype=torch.float32)
    return Head(weight / feature_count, weight.new_zeros(class_count), sources)


def create_frozen_head(weight: Tensor, bias: Tensor, sources: Sequence[FeatureSource] = ()) -> Head:
    return Head(weight, bias, sources).requires_grad_(False)

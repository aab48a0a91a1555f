"""A column: one task's ResNet, with lateral connections from older columns."""

from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor

from sca_snn.models.heads import FeatureSource, create_head
from sca_snn.models.resnet import ResNetLayers, Stem
from sca_snn.settings import LayerSettings
from sca_snn.settings.resnet_layout import RESNET18, ResNetLayout

LateralInputs = dict[int, list[Tensor]]
"""For each older column, by index: the connected neurons at each lateral depth."""


def compute_cost(
    widths: Sequence[int], lateral_counts: Sequence[int] = (), layout: ResNetLayout = RESNET18
) -> float:
    """Return a column's multiplications per pixel of its first stage."""
    cost = 0.0
    for depth, lateral_count in enumerate(lateral_counts or [0] * layout.last_depth):
        input_count, stage = widths[layout.get_stage(depth)], layout.get_stage(depth + 1)
        cost += 9 * (input_count + lateral_count) * widths[stage] / 4**stage
    return cost


class Column(ResNetLayers):
    """The weights of the task at `index`. A `Subnetwork` runs them.

    The input channels of layer d + 1 are the column's own layer d, followed by the connected
    neurons at depth d of each older column in order.
    """

    def __init__(
        self,
        index: int,
        widths: Sequence[int],
        class_count: int,
        lateral_inputs: LateralInputs,
        stem: Stem,
        settings: LayerSettings,
        generator: torch.Generator | None = None,
        layout: ResNetLayout = RESNET18,
    ) -> None:
        self.index, self.lateral_inputs = index, dict(sorted(lateral_inputs.items()))
        self.layout = layout
        super().__init__(widths, stem, settings, generator, layout, self.count_lateral_inputs())
        self.head = create_head(
            [self.get_feature_source(layout.last_depth)], class_count, generator
        )
        self.origins = [torch.full((self.get_width(depth),), index) for depth in layout.depths]
        """For each depth, the index of the task that grew each neuron's filter."""

    def get_feature_source(self, depth: int) -> FeatureSource:
        return FeatureSource(self.index, depth, self.get_width(depth))

    def get_filters(self, depth: int) -> list[Tensor]:
        """Return the weights that have a row for each neuron: the layer's, and any shortcut's."""
        layers = self.layers[depth], self.shortcuts.get(depth)
        return [layer.weight for layer in layers if layer is not None]

    def count_lateral_inputs(self) -> list[int]:
        """Return the number of connected old neurons at each depth."""
        return [
            sum(len(neurons[depth]) for neurons in self.lateral_inputs.values())
            for depth in self.layout.lateral_depths
        ]

    def get_parents(self) -> set[int]:
        """Return the older columns that feed at least one layer or the head."""
        lateral = {
            index for index, neurons in self.lateral_inputs.items() if any(map(len, neurons))
        }
        return lateral | {source.column for source in self.head.sources} - {self.index}

    def list_lateral_neurons(self) -> list[Tensor]:
        """Return the lateral inputs of a newer column that is fully connected to this one."""
        return [torch.arange(self.get_width(depth)) for depth in self.layout.lateral_depths]

    def split_by_source(self, depth: int, values: Tensor) -> dict[int, Tensor]:
        """Split one value per input channel of layer `depth + 1` by the old column it is from."""
        sizes = [len(neurons[depth]) for neurons in self.lateral_inputs.values()]
        parts = values[self.get_width(depth) :].split(sizes)
        return dict(zip(self.lateral_inputs, parts, strict=True))

    def prune(self, connected: Mapping[int, Sequence[Tensor]]) -> dict[str, Tensor]:
        """Remove the lateral connections that are False in `connected[column][depth]`.

        Returns the remaining input channels of each parameter that shrank.
        """
        remaining_channels = {}
        for depth in self.layout.lateral_depths:
            masks = [torch.ones(self.get_width(depth), dtype=torch.bool)]
            for source, neurons in self.lateral_inputs.items():
                masks.append(connected[source][depth][neurons[depth]])
                neurons[depth] = neurons[depth][masks[-1]]
            if not (mask := torch.cat(masks)).all():
                channels = remaining_channels[f"layer{depth + 1}.weight"] = mask.nonzero()[:, 0]
                self.layers[depth + 1].keep_inputs(channels)
        return remaining_channels

    def freeze(self) -> Self:
        self.zero_grad()
        return self.requires_grad_(False).eval()

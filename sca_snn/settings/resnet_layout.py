"""The numbering of a ResNet's layers.

Layers are numbered by depth. The stem is 0, and the 3x3 convolutions count from 1, two per block.
An even depth ends a block, and its output includes the residual.
"""

import itertools
from bisect import bisect_left
from collections.abc import Sequence


class ResNetLayout:
    """A ResNet with `block_counts[s]` basic blocks in stage s."""

    def __init__(self, block_counts: Sequence[int]) -> None:
        self.stage_ends = tuple(itertools.accumulate(2 * count for count in block_counts))
        """The depth of each stage's last layer."""
        self.last_depth = self.stage_ends[-1]
        self.depths = range(self.last_depth + 1)
        self.lateral_depths = range(self.last_depth)
        """The depths that can feed a newer column."""
        self.downsample_depths = tuple(depth + 1 for depth in self.stage_ends[:-1])

    def get_stage(self, depth: int) -> int:
        return bisect_left(self.stage_ends, depth)

    def convert_depth(self, depth: int, target: ResNetLayout) -> int:
        """Return the depth in `target` at the same fraction of the same stage, rounded up."""
        stage = self.get_stage(depth)
        start, end = (0, *self.stage_ends)[stage : stage + 2]
        target_start, target_end = (0, *target.stage_ends)[stage : stage + 2]
        return target_end - (end - depth) * (target_end - target_start) // (end - start)


RESNET_LAYOUTS = {
    "resnet10": ResNetLayout((1, 1, 1, 1)),
    "resnet18": ResNetLayout((2, 2, 2, 2)),
    "resnet34": ResNetLayout((3, 4, 6, 3)),
}
RESNET18 = RESNET_LAYOUTS["resnet18"]

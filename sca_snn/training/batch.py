"""A training batch as named tensors, so that the trainer can shard it and capture it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from torch import Tensor

from sca_snn.data.task import Split
from sca_snn.state_dict import StateDict, add_prefix, extract_prefix


@dataclass(frozen=True, eq=False, repr=False)
class Batch(Split):
    """Everything that a step's loss reads, apart from weights and constants."""

    extras: Mapping[str, Tensor] = field(default_factory=dict)
    """More tensors with one row per image, such as soft labels."""
    replay: Batch | None = None
    """Samples from a replay buffer. Their number is independent of `len(self)`."""
    weight: Tensor | None = None
    """Of a shard: its fraction of the rows of the full batch."""

    @classmethod
    def from_split(cls, split: Split) -> Batch:
        return split if isinstance(split, Batch) else cls(split.images, split.labels)

    def flatten(self) -> StateDict:
        tensors = {"images": self.images, "labels": self.labels} | add_prefix("extras", self.extras)
        if self.weight is not None:
            tensors["weight"] = self.weight
        return tensors | add_prefix("replay", self.replay.flatten() if self.replay else {})

    @classmethod
    def unflatten(cls, tensors: Mapping[str, Tensor]) -> Self:
        replay = extract_prefix("replay", tensors)
        return cls(
            tensors["images"],
            tensors["labels"],
            extract_prefix("extras", tensors),
            cls.unflatten(replay) if replay else None,
            tensors.get("weight"),
        )

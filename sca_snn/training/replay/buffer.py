"""The interface that all replay buffers share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

from torch import Tensor

from sca_snn.data.task import Split
from sca_snn.state_dict import StateDict
from sca_snn.training.loader import TaskLoader

FeatureExtractor = Callable[[Tensor], Tensor]


class ReplayBuffer(ABC):
    """An immutable set of training images, whose labels are indices of a head's outputs.

    Subclasses differ in which images they retain.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def split(self) -> Split:
        """Return all stored images with their labels."""

    @abstractmethod
    def add_task(self, batches: TaskLoader, extract_features: FeatureExtractor) -> Self:
        """Return the buffer that remains after the images of `batches` were offered to it."""

    @abstractmethod
    def state_dict(self) -> StateDict: ...

    @abstractmethod
    def with_state(self, state: StateDict) -> Self:
        """Return a buffer with the same limits, and the contents that `state_dict` returned."""

"""A class-balanced replay buffer, filled by herding."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from sca_snn.data.task import Split
from sca_snn.errors import InputError
from sca_snn.settings import format_setting_name
from sca_snn.state_dict import StateDict
from sca_snn.training.loader import TaskLoader
from sca_snn.training.replay.buffer import FeatureExtractor, ReplayBuffer


class ExemplarBuffer(ReplayBuffer):
    """At most `capacity` exemplars, with an equal quota per class, in herding order."""

    def __init__(self, capacity: int, exemplars: Sequence[Tensor] = ()) -> None:
        self.capacity, self.exemplars = capacity, list(exemplars)

    def __len__(self) -> int:
        return sum(map(len, self.exemplars))

    def __repr__(self) -> str:
        class_count = len(self.exemplars)
        return f"ExemplarBuffer({len(self)} of {self.capacity} images, {class_count} classes)"

    def split(self) -> Split:
        return Split.concatenate([*map(self._get_class, range(len(self.exemplars)))])

    def add_task(self, batches: TaskLoader, extract_features: FeatureExtractor) -> Self:
        """A class in the task is herded from its new images and its exemplars together.

        The other classes drop their last exemplars.
        """
        train, old_class_count = batches.train, len(self.exemplars)
        class_count = max(old_class_count, int(train.labels.max()) + 1)
        quota, exemplars = compute_class_quota(self.capacity, class_count), []
        for label in range(class_count):
            new = train.select(train.labels == label)
            old = [self._get_class(label)] if label < old_class_count else []
            if len(new):
                images = Split.concatenate([*old, new]).images
                exemplars.append(images[select_by_herding(extract_features(images), quota)])
            else:
                exemplars.append(old[0].images[:quota].clone() if old else new.images)
        return type(self)(self.capacity, exemplars)

    def state_dict(self) -> StateDict:
        return {str(label): images for label, images in enumerate(self.exemplars)}

    def with_state(self, state: StateDict) -> Self:
        return type(self)(self.capacity, [state[str(label)] for label in range(len(state))])

    def _get_class(self, label: int) -> Split:
        images = self.exemplars[label]
        return Split(images, images.new_full((len(images),), label, dtype=torch.long))


def compute_class_quota(capacity: int, class_count: int) -> int:
    if capacity < class_count:
        raise InputError(
            f"{format_setting_name('memory')} is {capacity}, but must hold at least one exemplar "
            f"of each of {class_count} classes"
        )
    return capacity // class_count


def select_by_herding(features: Tensor, count: int) -> Tensor:
    """Greedily select the rows whose running mean is nearest to the mean of all rows.

    This is the herding of iCaRL (Rebuffi et al., 2017).
    """
    features = functional.normalize(features.double())
    mean, squared_norms = features.mean(0), features.square().sum(1)
    residual, rows = torch.zeros_like(mean), []
    for _ in range(min(count, len(features))):
        residual += mean
        rows.append(row := int((squared_norms - 2 * features @ residual).argmin()))
        residual -= features[row]
        squared_norms[row] = torch.inf
    return torch.tensor(rows)

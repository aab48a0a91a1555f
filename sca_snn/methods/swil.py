"""Similarity-weighted interleaved learning (Saxena, Shobe and McNaughton, 2022).

New classes are interleaved with a few old images, mostly of the classes that resemble them.
"""

import numpy as np
from torch.nn import functional

from sca_snn.data.task import Split, rank_within_class
from sca_snn.methods.joint import JointStrategy
from sca_snn.methods.one_network import OneNetwork
from sca_snn.settings import SWILSettings
from sca_snn.training.replay.buffer import FeatureExtractor

SIMILARITY_IMAGES_PER_CLASS = 100


def compute_class_similarity(
    train: Split, class_count: int, extract_features: FeatureExtractor, rng: np.random.Generator
) -> np.ndarray:
    """Return the cosine similarity of the classes' mean features, or 0 for an empty class."""
    sample = train.sample(SIMILARITY_IMAGES_PER_CLASS, rng)
    features = extract_features(sample.images).double()
    sums = features.new_zeros(class_count, features.shape[1]).index_add_(0, sample.labels, features)
    directions = functional.normalize(sums)
    return (directions @ directions.T).numpy()


def compute_class_weights(similarity: np.ndarray, sharpness: float) -> np.ndarray:
    """Return exp(sharpness * z), where z is the standardized similarity, scaled to at most 1.

    The cosines of non-negative features are too close together to serve as weights directly.
    """
    scores = (similarity - similarity.max()) / (similarity.std() or 1)
    return np.exp((sharpness * scores).clip(min=-50))


def sample_rows(
    labels: np.ndarray,
    is_task_class: np.ndarray,
    similarity: np.ndarray,
    settings: SWILSettings,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the rows that every epoch trains on.

    `similarity` has one entry for each class that is False in `is_task_class`.
    """
    is_task_row, ranks = is_task_class[labels], rank_within_class(labels, rng)
    weights = np.ones(len(is_task_class))
    if settings.condition == "swil" and len(similarity):
        weights[~is_task_class] = compute_class_weights(similarity, settings.sharpness)

    def sample_weighted(mask: np.ndarray, count: int) -> np.ndarray:
        """Classes get rows in proportion to their weights, until they have none left."""
        rows = rng.permutation(np.flatnonzero(mask))
        return rows[np.argsort((ranks[rows] + 0.5) / weights[labels[rows]], kind="stable")[:count]]

    if settings.condition == "fol":
        return np.flatnonzero(is_task_row)
    if settings.condition == "fil":
        return np.arange(len(labels))
    if settings.condition == "pil" or is_task_class.all():
        return sample_weighted(np.ones_like(is_task_row), settings.budget)
    rows = sample_weighted(is_task_row, max(1, round(settings.new_share * settings.budget)))
    return np.concatenate((rows, sample_weighted(~is_task_row, settings.budget - len(rows))))


class SWILStrategy(JointStrategy):
    settings: SWILSettings
    recordable = True

    def select_training_split(self) -> Split:
        rng, split, class_count = self.task.rng("draw"), self.buffer.split(), self.own.stop
        is_task_class = np.isin(np.arange(class_count), self.task_outputs)
        cosines = np.zeros((class_count, class_count))
        if self.settings.condition == "swil":
            cosines = compute_class_similarity(split, class_count, self.extract_features, rng)
        similarity = cosines[is_task_class].max(0)[~is_task_class]
        labels = split.labels.numpy()
        return split.select(sample_rows(labels, is_task_class, similarity, self.settings, rng))


class SWIL(OneNetwork, method="swil"):
    """The first task trains the network. All images are stored, for later tasks to sample."""

    lesson = SWILStrategy

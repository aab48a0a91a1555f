"""Statistical tests of whether a horizontal flip preserves the classes of a set of images."""

from collections.abc import Callable, Iterator

import numpy as np
from torch import Tensor

from sca_snn.data.pixels import to_numpy

MIN_SAMPLES, MAX_SAMPLES = 20, 500
# A score of 3 at 500 samples. Digits and clothes score 5 to 190, and most photographs under 1.5.
MAX_ASYMMETRY = 2 / 500
# A class mean counts as asymmetric at this multiple of its sampling variance.
MIN_MEAN_SCORE = 6.0
MAX_FLIPPED_DISTANCE_RATIO = 0.9
CHUNK_VALUES = 2**20


def are_classes_symmetric(images: Tensor, labels: Tensor) -> bool:
    """Whether the median class is left-right symmetric in distribution.

    A class's score is the squared norm of its mean edge asymmetry over that mean's sampling
    variance. It is about 1 + n * asymmetry for n images, so the threshold scales with n. A class
    with too few images to tell counts as asymmetric, which is the safer error.
    """
    asymmetries = []
    for samples in _sample_classes(images, labels):
        if len(samples) < MIN_SAMPLES:
            asymmetries.append(np.inf)
        else:
            score = _compute_asymmetry_score(samples, _compute_edges)
            asymmetries.append((score - 1) / len(samples))
    return bool(asymmetries) and bool(np.median(asymmetries) < MAX_ASYMMETRY)


def has_flipped_pair(images: Tensor, labels: Tensor) -> bool:
    """Whether some class's flipped mean image is clearly nearer to another's than to its own."""
    means, scores = [], []
    for samples in _sample_classes(images, labels):
        means.append(samples.mean(0, np.float32))
        scores.append(_compute_asymmetry_score(samples, lambda chunk: chunk))
    flat_means = np.array([mean.ravel() for mean in means])
    for label in np.flatnonzero(np.array(scores) >= MIN_MEAN_SCORE):
        distances = np.linalg.norm(flat_means - means[label][:, ::-1].ravel(), axis=1)
        if distances.min() < MAX_FLIPPED_DISTANCE_RATIO * distances[label]:
            return True
    return False


def _sample_classes(images: Tensor, labels: Tensor) -> Iterator[np.ndarray]:
    pixels, classes = to_numpy(images), to_numpy(labels)
    for label in np.unique(classes):
        yield pixels[np.flatnonzero(classes == label)[:MAX_SAMPLES]]


def _compute_edges(images: np.ndarray) -> np.ndarray:
    """Return the magnitude of the horizontal gradient, summed over channels."""
    return np.einsum("nhwc->nhw", np.abs(np.diff(images, axis=2)))


def _compute_asymmetry_score(
    images: np.ndarray, extract_features: Callable[[np.ndarray], np.ndarray]
) -> float:
    """Return |mean(d)|^2 / var(mean(d)), where d is the features minus their horizontal flip."""
    count = len(images)
    total, square_total = np.float64(0), 0.0
    for chunk in np.array_split(images, min(count, 1 + images.size // CHUNK_VALUES)):
        features = extract_features(chunk.astype(np.float32))
        differences = features - features[:, :, ::-1]
        total += differences.sum(0, np.float64)
        square_total += np.square(differences).sum(dtype=np.float64)
    squared_norm = float(np.square(total).sum()) / count**2
    variance = (square_total / count - squared_norm) / max(1, count - 1)
    if variance <= 0:  # The images are identical.
        return np.inf if squared_norm else 0.0
    return squared_norm / variance

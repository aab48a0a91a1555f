"""Retesting old class-incremental tasks without running a frozen column twice.

If every column ran on every test image after every task, the time would be cubic in the tasks.
"""

import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from sca_snn.state_dict import compute_digest, serialize_state_dict

MAX_CACHE_BYTES = 2**29

# One lock for all caches, because a lock attribute would prevent copying and pickling.
_LOCK = threading.Lock()


class CacheEntry(NamedTuple):
    image_digest: Tensor
    column_count: int
    features: Tensor


class FeatureCache:
    """For each key, the columns' features of the images that it was last used with."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, CacheEntry] = {}

    def get_features(
        self,
        key: Hashable,
        images: Tensor,
        column_count: int,
        extract_features: Callable[[range], Tensor],
    ) -> Tensor:
        """Return the first columns' features. `extract_features` computes the uncached columns."""
        digest = compute_digest(serialize_state_dict({"images": images}))
        with _LOCK:
            entry = self._entries.pop(key, None)
        if entry is None or not entry.image_digest.equal(digest):
            entry = CacheEntry(digest, 0, torch.empty(len(images), 0, dtype=torch.float32))
        features = entry.features
        if missing := range(entry.column_count, column_count):
            features = torch.cat((features, extract_features(missing)), 1)
        with _LOCK:
            used_bytes = sum(other.features.nbytes for other in self._entries.values())
            if used_bytes + features.nbytes <= MAX_CACHE_BYTES:
                self._entries[key] = CacheEntry(digest, column_count, features)
        return features

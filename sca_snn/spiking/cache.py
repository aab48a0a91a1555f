"""Caching a value that is derived from tensors, until one of those tensors changes."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor


class TensorCache[T]:
    """Holds one value. Lookups and stores are atomic, so threads can share a cache.

    A tensor counts as unchanged if its identity, address and version counter are. Writes that
    bypass the counter (`.data`, fused optimizers) are not detected: callers `clear` the cache
    while a tensor is being trained.
    """

    def __init__(self) -> None:
        self._entry: tuple[list[object], T, list[Tensor]] | None = None

    def get(self, sources: Sequence[Tensor], key: object = None) -> T | None:
        """Return the value that was stored for these `sources` and `key`, or None."""
        entry = self._entry
        try:
            return entry[1] if entry and entry[0] == _compute_fingerprint(sources, key) else None
        except RuntimeError:  # Inference tensors have no version counter.
            return None

    def store(self, value: T, sources: Sequence[Tensor], key: object = None) -> None:
        """Store `value`, unless a source is an inference tensor, whose changes are untracked."""
        if not any(source.is_inference() for source in sources):
            # These references keep another tensor from reusing a source's id or address.
            references = [*sources, *(source.detach() for source in sources)]
            self._entry = _compute_fingerprint(sources, key), value, references

    def clear(self) -> None:
        self._entry = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorCache, ()  # A copy starts empty, since packed weights cannot be copied.


def _compute_fingerprint(sources: Sequence[Tensor], key: object) -> list[object]:
    return [key, *[(id(source), source.data_ptr(), source._version) for source in sources]]

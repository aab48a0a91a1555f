"""Seeding the global random generators around a user's transform or dataset."""

import contextlib
import random
import threading
from collections.abc import Iterator

import numpy as np
import torch

_lock = threading.RLock()


@contextlib.contextmanager
def seed_global_generators(rng: np.random.Generator) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's CPU generators from `rng`, and restore them on exit."""
    with _lock, torch.random.fork_rng(devices=[]):
        python_state, numpy_state = random.getstate(), np.random.get_state()
        python_seed, numpy_seed, torch_seed = rng.integers(2**32, size=3).tolist()
        random.seed(python_seed)
        np.random.seed(numpy_seed)
        torch.default_generator.manual_seed(torch_seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def draw_global_values() -> tuple[float, ...]:
    """Draw from each global generator. Under one seed, the values differ if any was used before."""
    return random.random(), np.random.random(), torch.rand((), dtype=torch.float64).item()

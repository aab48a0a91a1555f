"""Random generators as pure functions of (seed, task number, purpose, index).

A resumed run therefore needs no saved random state. The purpose string is hashed into the seed,
so renaming one changes every result that depends on it.
"""

import zlib

import numpy as np
import torch


def create_rng(seed: int, task_number: int, purpose: str, index: int = 0) -> np.random.Generator:
    spawn_key = task_number, zlib.crc32(purpose.encode()), index
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))


def create_torch_generator(rng: np.random.Generator) -> torch.Generator:
    return torch.Generator().manual_seed(int(rng.integers(2**63)))

import pytest
import torch
from torch import set_num_threads  # Bound now, since a test patches it.


@pytest.fixture(autouse=True)
def _use_two_threads():
    """The kernels partition their work among threads, which one thread would not test."""
    original_count = torch.get_num_threads()
    set_num_threads(2)
    yield
    set_num_threads(original_count)

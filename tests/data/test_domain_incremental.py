import numpy as np
import pytest
import torch
from helpers import get_fingerprints, make_patterns
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sca_snn import InputError, load_stream
from sca_snn.data.partition import split_classes

RAMP = np.arange(144, dtype=np.uint8).reshape(12, 12)


def make_ramps():
    """Each pixel holds its own index plus its image's."""
    images, labels = RAMP + np.arange(40, dtype=np.uint8)[:, None, None], np.arange(40) % 2
    return {"x_train": images, "y_train": labels, "x_test": images[:2], "y_test": labels[:2]}


@given(st.integers(0, 2**63 - 1))
def test_a_permuted_task_has_one_permutation_and_its_own_sample(seed):
    options = {"tasks": 5, "stream": "permuted", "train_per_class": 6, "seed": seed}
    stream, orders, samples = load_stream(make_ramps(), **options), set(), set()
    for task in stream:
        order, images = task.test.images[0].flatten(), task.train.images.flatten(1)
        numbers = images.amin(1)
        assert sorted(order.tolist()) == [*range(144)]
        assert torch.equal(images, order + numbers[:, None])
        assert (numbers % 2).tolist() == task.train.labels.tolist() == [0] * 6 + [1] * 6
        orders.add(tuple(order.tolist()))
        samples.add(tuple(numbers.tolist()))
    assert len(orders) == len(samples) == 5
    assert get_fingerprints(
        load_stream(make_ramps(), **options | {"tasks": 2})
    ) == get_fingerprints(stream[:2])


def test_a_rotated_task_takes_one_angle_from_its_band():
    for band, task in enumerate(load_stream(make_ramps(), tasks=20, stream="rotated")):
        angles = np.linspace(9 * band, 9 * band + 9, 200)
        rotated = [np.asarray(Image.fromarray(RAMP).rotate(angle)) for angle in angles]
        assert min((image != task.test.images[0, ..., 0].numpy()).sum() for image in rotated) <= 4
        assert torch.equal(task.train.images[0], task.test.images[0])


def test_a_stream_over_the_memory_limit_is_refused():
    with pytest.raises(InputError, match="limit"):
        load_stream(make_patterns(), tasks=10**9, stream="permuted")


@given(st.integers(2, 12), st.integers(1, 12), st.integers(1, 12))
def test_the_first_task_may_be_larger(classes, tasks, first):
    if first + tasks - 1 > classes or (tasks == 1 and first < classes):
        with pytest.raises(InputError, match="--first-classes"):
            split_classes(range(classes), tasks, first)
        return
    groups = split_classes(range(classes), tasks, first)
    assert (len(groups), len(groups[0])) == (tasks, first)
    assert [label for group in groups for label in group] == [*range(classes)]

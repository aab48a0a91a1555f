import numpy as np
import pytest
import torch
from helpers import to_byte_set
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from sca_snn import InputError, LearnerSettings, Split
from sca_snn.training.loader import TaskLoader
from sca_snn.training.replay.episodic_buffer import EpisodicBuffer
from sca_snn.training.replay.exemplar_buffer import ExemplarBuffer, select_by_herding

SETTINGS = LearnerSettings(flip="never")


def create_loader(labels, task_number, channels=1, settings=SETTINGS):
    generator = torch.Generator().manual_seed(task_number)
    images = torch.randint(256, (len(labels), 2, 2, channels), generator=generator).byte()
    return TaskLoader(Split(images, torch.as_tensor(labels)), task_number, settings)


def extract_features(images):
    return images.flatten(1).float()


@pytest.mark.parametrize(
    "buffer", [ExemplarBuffer(8), EpisodicBuffer(8, None, False), EpisodicBuffer(8, None, True)]
)
def test_every_buffer_has_the_same_interface(buffer):
    loaders = [create_loader([2 * index, 2 * index + 1] * 5, index + 1) for index in range(2)]
    filled = buffer.add_task(loaders[0], extract_features).add_task(loaders[1], extract_features)
    restored = buffer.with_state(filled.state_dict())
    assert (len(buffer), len(filled), len(restored.split())) == (0, 8, 8)
    assert torch.equal(restored.split().images, filled.split().images)
    offered = Split.concatenate([loader.train for loader in loaders])
    for image, label in zip(restored.split().images, restored.split().labels, strict=True):
        assert image.numpy().tobytes() in to_byte_set(offered.images[offered.labels == label])


@given(
    st.integers(1, 60), st.lists(st.lists(st.integers(1, 20), min_size=1, max_size=4), max_size=5)
)
def test_exemplars_stay_within_the_capacity_and_are_evicted_from_the_end(capacity, tasks):
    buffer = ExemplarBuffer(capacity)
    for number, counts in enumerate(tasks, start=1):
        old_exemplars = buffer.exemplars
        labels = len(old_exemplars) + torch.repeat_interleave(torch.tensor(counts))
        loader = create_loader(labels, number, channels=3 if number % 2 else 1)
        if (class_count := len(old_exemplars) + len(counts)) > capacity:
            with pytest.raises(InputError, match="--memory"):
                buffer.add_task(loader, extract_features)
            return
        buffer, quota = buffer.add_task(loader, extract_features), capacity // class_count
        assert len(buffer.split()) == len(buffer) <= capacity
        new_counts = [*map(len, buffer.exemplars[len(old_exemplars) :])]
        assert new_counts == [min(count, quota) for count in counts]
        for old, new in zip(old_exemplars, buffer.exemplars, strict=False):
            assert torch.equal(new, old[:quota])


@given(st.integers(0, 99))
def test_herding_selects_the_row_that_brings_the_mean_nearest(seed):
    features = torch.rand(12, 5, generator=torch.Generator().manual_seed(seed))
    normalized, rows = (
        functional.normalize(features.double()),
        select_by_herding(features, 20).tolist(),
    )
    assert sorted(rows) == [*range(12)]
    for count in range(12):
        errors = {
            row: (normalized[[*rows[:count], row]].mean(0) - normalized.mean(0)).norm()
            for row in rows[count:]
        }
        assert errors[rows[count]] <= min(errors.values()) + 1e-12


@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=6),
    st.integers(1, 40),
    st.none() | st.integers(1, 20),
    st.booleans(),
)
def test_episodes_stay_within_both_capacities(sizes, capacity, task_capacity, is_reservoir):
    buffer = EpisodicBuffer(capacity, task_capacity, is_reservoir)
    for number, size in enumerate(sizes, start=1):
        buffer = buffer.add_task(create_loader([0] * size, number), extract_features)
        counts = buffer.task_numbers.bincount(minlength=number + 1)[1:].tolist()
        max_counts = [min(count, task_capacity or count) for count in sizes[:number]]
        assert sum(counts) <= capacity
        if is_reservoir:
            assert sum(counts) == min(capacity, sum(max_counts))
        elif number <= capacity:
            assert counts == [min(count, capacity // number) for count in max_counts]


def test_a_reservoir_retains_early_and_late_images_equally():
    counts = np.zeros(3)
    for seed in range(100):
        buffer, settings = EpisodicBuffer(20, None, True), SETTINGS.replace(seed=seed)
        for number, size in enumerate((50, 20, 30), start=1):
            loader = create_loader([0] * size, number, settings=settings)
            buffer = buffer.add_task(loader, extract_features)
        counts += np.bincount(buffer.task_numbers, minlength=4)[1:]
    np.testing.assert_allclose(counts / 2000, [0.5, 0.2, 0.3], atol=0.03)

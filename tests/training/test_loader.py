import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sca_snn
from sca_snn import LearnerSettings, Split
from sca_snn.data.transforms import Compose, HorizontalFlip
from sca_snn.training.batch import Batch
from sca_snn.training.distributed import DistributedContext
from sca_snn.training.loader import TaskLoader
from sca_snn.training.losses import sum_losses
from sca_snn.training.sampler import count_epochs


@given(st.integers(2, 200), st.integers(1, 70))
def test_an_epoch_has_each_image_once_in_even_batches(image_count, batch_size):
    train = Split(torch.zeros(image_count, 8, 8, 1, dtype=torch.uint8), torch.arange(image_count))
    loader = TaskLoader(train, 1, LearnerSettings(epochs=2, batch_size=batch_size, flip="never"))
    steps = range(loader.sampler.steps_per_epoch, len(loader))
    second_epoch = [loader.get_batch(step).labels for step in steps]
    assert sorted(torch.cat(second_epoch).tolist()) == list(range(image_count))
    sizes = [len(labels) for labels in second_epoch]
    assert max(sizes) <= min(batch_size, min(sizes) + 1)


def test_mapping_labels_changes_nothing_else(stream):
    loader = TaskLoader(stream[0].train, 1, LearnerSettings(flip="always", batch_size=16))
    expected, actual = loader.get_batch(4), loader.map_labels([7, 3]).get_batch(4)
    assert torch.equal(actual.images, expected.images)
    assert torch.equal(actual.labels, 7 - 4 * expected.labels)


def test_exemplars_turn_automatic_flipping_off_only_if_they_are_a_flipped_class():
    stream = sca_snn.load_stream("fashion-mnist-sample", tasks=5)
    shirts_and_trousers = stream[0].train
    boots = stream[4].train.select(stream[4].train.labels == 1)
    conflicting = Split.concatenate(
        [boots, Split(boots.images[:20].flip(2), boots.labels[:20] + 1)]
    )
    loader = TaskLoader(boots, 2, LearnerSettings(), augmentation=Compose([HorizontalFlip()]))
    assert loader.on(shirts_and_trousers).horizontal_flip
    assert not loader.on(conflicting).horizontal_flip
    assert TaskLoader(boots, 2, LearnerSettings(flip="always")).on(conflicting).horizontal_flip


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 9))
def test_the_losses_of_all_shards_sum_to_the_full_batchs(new_count, replay_count, process_count):
    def create_batch(count, replay=None):
        values = torch.rand(count, generator=torch.Generator().manual_seed(count))
        return Batch(values, torch.arange(count), {"targets": 2 * values}, replay)

    def compute_total(batch):
        replay_loss = (batch.replay.images * batch.replay.extras["targets"]).mean()
        return sum_losses({"classification": batch.images.mean(), "replay": replay_loss}, batch)

    batch = create_batch(new_count, create_batch(replay_count))
    contexts = [DistributedContext(rank, process_count) for rank in range(process_count)]
    shards = [Batch.unflatten(context.shard_batch(batch).flatten()) for context in contexts]
    torch.testing.assert_close(sum(map(compute_total, shards)), compute_total(batch))
    assert max(len(shard.replay) for shard in shards) == -(-replay_count // process_count)


def test_adam_has_its_own_default_learning_rate():
    settings = LearnerSettings(method="er", preset="paper", optimizer="adamw")
    assert (settings.learning_rate, settings.weight_decay) == (0.003, 0.01)
    assert LearnerSettings(optimizer="adam", learning_rate=0.1).learning_rate == 0.1


@pytest.mark.parametrize(
    ("row_count", "expected"), [(100, 40), (1500, 15), (2500, 9), (5000, 9), (10_000, 5)]
)
def test_automatic_task_images_follow_the_size_of_the_task(row_count, expected):
    assert count_epochs("auto", "auto", row_count, task_number=2) == expected

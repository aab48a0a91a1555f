"""Datasets with random transforms."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TINY
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset

import sca_snn
from sca_snn import Split, load_stream, load_task
from sca_snn.data.input_spec import InputSpec
from sca_snn.settings import LearnerSettings
from sca_snn.training.loader import TaskLoader

GENERATORS = {
    "torch": lambda: torch.randint(40, ()).item(),
    "numpy": lambda: np.random.randint(40),
    "python": lambda: random.randrange(40),
}


class NoisyDataset(Dataset):
    """The left half of an image is 50 times its label plus noise, and the right half black."""

    def __init__(self, draw=GENERATORS["torch"]):
        self.draw = draw

    def __len__(self):
        return 40

    def __getitem__(self, index):
        image = np.zeros((8, 8, 3), np.uint8)
        image[:, :4] = 50 * (index % 4) + 2 + self.draw()
        return image, index % 4


def load_epochs(train, seed=0):
    """Return each epoch's images, in the order of `train`."""
    loader = TaskLoader(train, 1, LearnerSettings(augmentation="none", seed=seed))
    orders = (np.argsort(loader.sampler.get_rows(step)) for step in range(2))
    return [loader.get_batch(step).images[order] for step, order in enumerate(orders)]


@pytest.mark.parametrize("draw", GENERATORS.values(), ids=GENERATORS)
def test_training_images_vary_by_epoch_and_everything_else_is_stable(draw):
    state = torch.get_rng_state()
    task = load_task(NoisyDataset(draw), validation=0.25)
    first, second = load_epochs(task.train)
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(first, second)
    assert torch.equal(second[:, 0, 0, 0] // 50, task.train.labels.byte())
    draw()
    again = load_task(DataLoader(NoisyDataset(draw), 7, shuffle=True), validation=0.25)
    assert again.fingerprint() == task.fingerprint()
    assert torch.equal(load_epochs(again.train)[1], second)
    assert not torch.equal(load_epochs(task.train, seed=1)[1], second)
    assert task.test.redraws is None


@pytest.mark.parametrize(
    "convert",
    [Image.fromarray, lambda image: (torch.tensor(image).permute(2, 0, 1) / 255 - 0.5) / 0.5],
)
def test_each_draw_is_converted_and_resized_as_at_loading(convert):
    class ConvertedDataset(NoisyDataset):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return convert(image), label

    options = {"image_size": (10, 16), "resize": "pad", "pixel_range": (-1, 1)}
    expected, actual = (load_task(d(), **options).train for d in (NoisyDataset, ConvertedDataset))
    assert torch.equal(load_epochs(actual)[1], load_epochs(expected)[1])


def test_a_constant_dataset_is_read_once():
    assert load_task(NoisyDataset(lambda: 0)).train.redraws is None


def test_redraws_follow_selection_concatenation_and_resizing():
    train = load_task(NoisyDataset()).train
    stored = Split(train.images[:5].expand(-1, -1, -1, 3), train.labels[:5])
    joined = Split.concatenate([stored, train.select(train.labels == 2)])
    resized = joined.resized(InputSpec(12, 10, 3))
    first, second = load_epochs(resized)
    assert torch.equal(second[:5], resized.images[:5])
    assert not torch.equal(first[5:], second[5:])
    assert (second[5:, 0, 0] // 50 == 2).all()
    assert replace(train, images=train.images // 2).redraws is None


def test_a_permuted_task_permutes_each_draw():
    for task in load_stream(NoisyDataset(), tasks=2, stream="permuted"):
        first, second = load_epochs(task.train)
        assert not torch.equal(first, second)
        assert torch.equal(second > 0, task.train.images > 0)


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path):
    def interrupt():
        if (calls := calls_by_run[-1] + 1) == 400 and len(calls_by_run) == 2:
            raise KeyboardInterrupt
        calls_by_run[-1] = calls
        return GENERATORS["torch"]()

    options = TINY | {"augmentation": "strong", "epochs": 9, "save_every": 1e-9, "progress": False}
    calls_by_run = [0]
    sca_snn.train(NoisyDataset(interrupt), out=tmp_path / "a", **options)
    calls_by_run.append(0)
    with pytest.raises(KeyboardInterrupt):
        sca_snn.train(NoisyDataset(interrupt), out=tmp_path / "b", **options)
    calls_by_run.append(0)
    sca_snn.train(NoisyDataset(interrupt), out=tmp_path / "b", **options)
    assert calls_by_run[2] < calls_by_run[0]
    expected, actual = (sca_snn.load(tmp_path / name).get_task_tensors(0) for name in "ab")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_private_generator_varies_with_a_warning():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="generator of its own"):
        task = load_task(NoisyDataset(lambda: rng.integers(40)), progress=False)
    assert not torch.equal(*load_epochs(task.train))


class RandomItems(NoisyDataset):
    def __getitem__(self, index):
        return super().__getitem__(random.randrange(40))


class NoisyStream(IterableDataset):
    def __iter__(self):
        return map(NoisyDataset().__getitem__, range(40))


@pytest.mark.parametrize(
    ("dataset", "reason"), [(RandomItems(), "labels change"), (NoisyStream(), "cannot be indexed")]
)
def test_a_dataset_whose_rows_cannot_be_read_again_gives_a_warning(dataset, reason):
    with pytest.warns(UserWarning, match=f"read only once.*{reason}"):
        assert load_task(dataset, progress=False).train.redraws is None

"""Float images that were normalized by a mean and a standard deviation."""

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, IterableDataset, Subset, TensorDataset
from torchvision.transforms import v2

from sca_snn import InputError, load_task
from sca_snn.data.inference_inputs import convert_images
from sca_snn.data.input_spec import merge_input_specs
from sca_snn.data.stream import load_evaluation_split

PIXELS = torch.tensor(np.random.default_rng(0).integers(256, size=(24, 8, 8, 3), dtype=np.uint8))
FLOATS, LABELS = PIXELS.permute(0, 3, 1, 2) / 255, torch.arange(24) // 12
NORMALIZE = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
NORMALIZED = NORMALIZE(FLOATS)


class TransformedDataset(Dataset):
    def __init__(self, images, transform):
        self.images, self.transform = images, transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(self.images[index]), LABELS[index]


class IteratedDataset(IterableDataset):
    def __iter__(self):
        return zip(NORMALIZED, LABELS, strict=True)


def create_arrays(train, test=None):
    test = train if test is None else test
    return {"x_train": train, "y_train": LABELS, "x_test": test, "y_test": LABELS}


SOURCES = {
    "tensor": create_arrays(NORMALIZED),
    "list": create_arrays([*NORMALIZED]),
    "TensorDataset": (TensorDataset(NORMALIZED, LABELS),) * 2,
    "IterableDataset": (IteratedDataset(),) * 2,
    "transform": (TransformedDataset(FLOATS, v2.Compose([NORMALIZE])),) * 2,
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_a_normalization_is_inverted_in_training_and_prediction(source):
    task = load_task(source)
    assert torch.equal(task.train.images, PIXELS)
    assert task.input_spec == load_task(SOURCES["tensor"]).input_spec
    for images in (NORMALIZED, PIXELS, 255 * FLOATS):
        assert torch.equal(convert_images(images, task.input_spec), PIXELS)
    assert torch.equal(load_evaluation_split(source, task.input_spec).images, PIXELS)


@pytest.mark.parametrize(
    "images", [2 * FLOATS - 1, (255 * FLOATS - 120.5), NORMALIZED.half(), NORMALIZED.double()]
)
def test_other_normalizations_and_dtypes(images):
    assert torch.equal(load_task(create_arrays(images)).train.images, PIXELS)


def test_a_declared_normalization_needs_neither_black_nor_white_in_the_images():
    dataset = Subset(TransformedDataset(FLOATS.clamp(0.2, 0.6), NORMALIZE), range(24))
    expected = PIXELS.clamp(51, 153)
    assert torch.equal(load_task((dataset, dataset)).train.images, expected)
    ordinary_spec = load_task(create_arrays(PIXELS)).input_spec
    assert torch.equal(load_evaluation_split(dataset, ordinary_spec).images, expected)


@pytest.mark.parametrize("images", [FLOATS, 10 * NORMALIZED, 1.5 * NORMALIZED])
def test_floats_that_were_not_normalized_likewise_are_refused(images):
    with pytest.raises(InputError, match="trained on normalized"):
        convert_images(images, load_task(SOURCES["tensor"]).input_spec)


def test_an_estimated_range_takes_only_normalized_images():
    images = NORMALIZE(FLOATS.clamp(0.2, 0.6))
    task = load_task(create_arrays(images))
    assert task.input_spec.normalization == "estimated"
    assert torch.equal(convert_images(images, task.input_spec), task.train.images)
    assert torch.equal(convert_images(task.test.images, task.input_spec), task.test.images)
    merged = merge_input_specs([load_task(SOURCES["tensor"]).input_spec, task.input_spec])
    for spec in (task.input_spec, merged):
        for ordinary in (PIXELS, FLOATS, 255 * FLOATS):
            with pytest.raises(InputError, match="ambiguous"):
                convert_images(ordinary, spec)


@pytest.mark.parametrize("test", [FLOATS, 2 * FLOATS - 1, 255 * FLOATS])
def test_splits_that_are_not_normalized_alike_are_refused(test):
    datasets = TransformedDataset(FLOATS, NORMALIZE), TensorDataset(test, LABELS)
    for source in (create_arrays(NORMALIZED, test), datasets):
        with pytest.raises(InputError, match="not normalized alike"):
            load_task(source)


def test_a_range_for_each_channel_states_a_normalization():
    spec = load_task(create_arrays(PIXELS)).input_spec
    pixel_range = -2.118, 2.249, -2.036, 2.429, -1.804, 2.64
    assert torch.equal(convert_images(NORMALIZED, spec, pixel_range), PIXELS)
    with pytest.raises(InputError, match="each of 3 channels, but an image has 1"):
        convert_images(NORMALIZED[:, :1], spec, pixel_range)

"""Torch datasets, whose labels are matched by class name through any wrappers."""

import numpy as np
import pytest
import torch
from helpers import make_patterns
from PIL import Image
from torch.nn.functional import one_hot
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset, random_split
from torchvision.datasets import ImageFolder

from sca_snn import InputError, load_task

SHADES = {"ant": 10, "bee": 100, "cat": 200}


@pytest.fixture
def make_dataset(tmp_path):
    """Each class's images have its shade."""

    def make(*names, **options):
        root = tmp_path / "-".join(names or SHADES)
        for name in names or SHADES:
            (root / name).mkdir(parents=True, exist_ok=True)
            for index in range(4):
                Image.new("L", (8, 8), SHADES[name]).save(root / name / f"{index}.png")
        return ImageFolder(root, **options)

    return make


class ListDataset(Dataset):
    def __init__(self, items, **attributes):
        self.items = list(items)
        vars(self).update(attributes)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


class Wrapper(Dataset):
    def __init__(self, dataset, length=None):
        self.dataset, self.length = dataset, length or len(dataset)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.dataset[index]


def make_item(name, label):
    return np.full((8, 8), SHADES[name], np.uint8), label


def get_shades(split):
    pairs = zip(split.images, split.labels, strict=True)
    return {(split.classes[label], int(image.max())) for image, label in pairs}


def assert_named_by_shade(task, test_classes=SHADES):
    assert get_shades(task.train) == set(SHADES.items())
    assert get_shades(task.test) == {(name, SHADES[name]) for name in test_classes}


WRAPPERS = {
    "none": lambda dataset: dataset,
    "subset": lambda dataset: Subset(dataset, range(-1, -len(dataset), -1)),
    "tensor indices": lambda dataset: Subset(dataset, torch.arange(1, len(dataset))),
    "random_split": lambda d: random_split(d, [len(d) - 1, 1], torch.Generator().manual_seed(0))[0],
    "concat": lambda dataset: dataset + dataset,
    "nested": lambda d: Subset(ConcatDataset([Subset(d, [0]), d]), range(1, len(d) + 1)),
    "custom": lambda dataset: Wrapper(Subset(dataset, range(1, len(dataset)))),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_test_dataset_that_lacks_a_class(make_dataset, wrap):
    task = load_task((wrap(make_dataset()), wrap(make_dataset("bee", "cat"))))
    assert_named_by_shade(task, ["bee", "cat"])


def test_concatenated_datasets_with_different_classes(make_dataset):
    task = load_task(make_dataset("bee", "cat") + make_dataset("ant", "cat"))
    assert_named_by_shade(task)


@pytest.mark.parametrize(
    "transform", [lambda y: y + 5, lambda y: 2 - y, lambda y: one_hot(torch.tensor(y), 3)]
)
def test_a_one_to_one_target_transform_keeps_the_names(make_dataset, transform):
    train = make_dataset(target_transform=transform)
    test = make_dataset("bee", "cat", target_transform=transform)
    assert_named_by_shade(load_task((train, test)), ["bee", "cat"])
    items = [make_item(name, transform(index)) for index, name in enumerate(SHADES)] * 2
    assert_named_by_shade(
        load_task(ListDataset(items, classes=[*SHADES], target_transform=transform))
    )


def test_a_target_transform_that_merges_classes(make_dataset):
    numbered = make_dataset(target_transform=lambda y: y // 2)
    assert get_shades(load_task(numbered).train) == {("0", 10), ("0", 100), ("1", 200)}
    named = make_dataset(target_transform=["insect", "insect", "mammal"].__getitem__)
    assert get_shades(load_task(named).train) == {("insect", 10), ("insect", 100), ("mammal", 200)}
    with pytest.raises(InputError, match="different classes"):
        load_task((numbered, make_dataset("bee", "cat", target_transform=lambda y: y // 2)))


def test_untraceable_labels_of_different_class_lists_are_refused(make_dataset):
    with pytest.raises(InputError, match="different classes"):
        load_task((make_dataset(), Wrapper(make_dataset("bee", "cat"), length=6)))


@pytest.mark.parametrize("extra", [{}, {"classes": ["ant", "bee", "cat"]}])
def test_class_to_idx_gives_the_names(extra):
    indices = {"ant": 7, "bee": 0, "cat": 3}
    items = [make_item(name, index) for name, index in indices.items()] * 2
    task = load_task(ListDataset(items, class_to_idx=indices, **extra))
    assert task.classes == ["bee", "cat", "ant"]
    assert_named_by_shade(task)


def test_filtered_samples_take_precedence_over_stale_targets(make_dataset):
    dataset = make_dataset()
    dataset.samples = dataset.samples[::-1]
    assert_named_by_shade(load_task(dataset))


def test_a_test_dataset_without_names_uses_those_of_the_training_dataset(make_dataset):
    assert_named_by_shade(load_task((make_dataset(), ListDataset([make_item("cat", 2)]))), ["cat"])


def test_a_test_class_without_training_images_is_refused(make_dataset):
    with pytest.raises(InputError, match="'ant' has test images but no training images"):
        load_task((make_dataset("bee", "cat"), make_dataset("ant", "cat")))


@pytest.mark.parametrize(
    "convert", [Image.fromarray, lambda x: torch.tensor(x).permute(2, 0, 1) / 255]
)
def test_datasets_give_the_same_task_as_arrays(convert):
    arrays = make_patterns(3, train=4, test=2)
    train, test = (
        ListDataset(zip(map(convert, arrays[f"x_{split}"]), arrays[f"y_{split}"], strict=True))
        for split in ("train", "test")
    )
    assert load_task((train, test)).fingerprint() == load_task(arrays).fingerprint()
    task = load_task(train)
    assert (len(task.train), len(task.test)) == (9, 3)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (ListDataset([]), "train dataset is empty"),
        (TensorDataset(torch.zeros(2, 8, 8)), "pairs"),
        (ListDataset([make_item("ant", 0), make_item("bee", "bee")]), "not a mix"),
        (ListDataset([make_item("ant", None)]), "whole numbers or strings"),
        (Wrapper(ListDataset([make_item("ant", 0)]), length=2), "item 1 .* IndexError"),
        (Dataset(), "TypeError"),
    ],
)
def test_bad_datasets_raise_input_error(dataset, message):
    with pytest.raises(InputError, match=message):
        load_task(dataset)


def test_16_bit_files_are_not_saturated_by_the_default_loader(tmp_path):
    for name, value in (("dim", 1000), ("bright", 4095)):
        (tmp_path / name).mkdir()
        Image.fromarray(np.full((8, 8), value, np.uint16)).save(tmp_path / name / "0.png")
    with pytest.raises(InputError, match="default loader"):
        load_task(Subset(ImageFolder(tmp_path), [0, 1]))
    task = load_task(ImageFolder(tmp_path, loader=Image.open))
    assert get_shades(task.train) == {("dim", 62), ("bright", 255)}

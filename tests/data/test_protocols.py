"""Data loaders, and stand-ins for Hugging Face datasets and Avalanche benchmarks."""

from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from torch.utils import data

from sca_snn import InputError, load_stream, load_task
from sca_snn.data.stream import load_evaluation_split

ROWS = torch.arange(24)
# Each image's shade identifies its row.
IMAGES, LABELS = (10 * ROWS + 10).byte()[:, None, None].repeat(1, 8, 8), ROWS % 4
DATASET = data.TensorDataset(IMAGES, LABELS)
NAMES = ["dog", "cat", "bee", "ant"]


def get_rows(split):
    return sorted((split.images[:, 0, 0, 0] // 10 - 1).tolist())


class BatchStream(data.IterableDataset):
    def __iter__(self):
        return zip(IMAGES.split(5), LABELS.split(5), strict=True)


@pytest.mark.parametrize(
    ("options", "row_count"),
    [
        ({"batch_size": 5, "shuffle": True, "drop_last": True}, 24),
        ({"sampler": data.SubsetRandomSampler(range(10))}, 10),
        ({"sampler": data.WeightedRandomSampler((ROWS < 12).float(), 3)}, 12),
        ({"sampler": data.DistributedSampler(DATASET, 2, 0)}, 24),
        ({"batch_sampler": [[0, 1, 2], [2, 3]]}, 4),
        ({"batch_size": None}, 24),
        ({"dataset": BatchStream(), "batch_size": None}, 24),
        ({"dataset": [{"image": x, "label": y} for x, y in DATASET]}, 24),
        ({"dataset": range(20), "collate_fn": lambda rows: (IMAGES[rows], LABELS[rows])}, 20),
    ],
)
def test_a_loader_gives_each_item_that_it_can_yield_once(options, row_count):
    task = load_task((data.DataLoader(**{"dataset": DATASET} | options), DATASET))
    assert get_rows(task.train) == [*range(row_count)]
    assert torch.equal((task.train.images[:, 0, 0, 0].long() // 10 - 1) % 4, task.train.labels)


class TableDataset:
    """The part of the interface of `datasets.Dataset` that is read."""

    def __init__(self, rows, label_key="label", **columns):
        images = [Image.fromarray(image) for image in IMAGES[rows].numpy()]
        self.columns = {"photo": images, label_key: LABELS[rows].tolist()} | columns
        self.features = dict.fromkeys(self.columns) | {label_key: SimpleNamespace(names=NAMES)}

    def __len__(self):
        return len(self.columns["photo"])

    def __getitem__(self, index):
        return {key: values[index] for key, values in self.columns.items()}


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, data.DataLoader])
def test_a_table_dataset_gives_its_class_names(wrap):
    task = load_task((wrap(TableDataset(ROWS[:16], "kind")), TableDataset(ROWS[22:], "kind")))
    assert task.classes == NAMES
    assert (get_rows(task.test), task.test.labels.tolist()) == ([22, 23], [2, 3])


def test_an_unlabeled_test_split_gives_way_to_the_validation_split(capsys):
    splits = {
        "train": TableDataset(ROWS[:16]),
        "test": TableDataset(ROWS[16:20], label=[-1] * 4),
        "validation": TableDataset(ROWS[20:]),
    }
    assert get_rows(load_task(splits).test) == [20, 21, 22, 23]
    assert "skipped the split test: it has no labels" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (TableDataset(ROWS, "fine", coarse=[0] * 24), "which of .* fine, coarse is the label"),
        (TableDataset(ROWS, mask=IMAGES), "is the image"),
        (TableDataset(ROWS, label=[-1, 0, 1, 2] * 6), "label -1, which names no class"),
        ({"fit": DATASET, "test": DATASET}, "no split named 'train'"),
        ({"train": DATASET, "extra": DATASET}, "which of train, extra is the test split"),
    ],
)
def test_an_ambiguous_source_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        load_task(source)


def create_benchmark(train_rows, test_rows):
    def create_stream(row_groups):
        items = ([(IMAGES[row], LABELS[row], 0) for row in rows] for rows in row_groups)
        return [SimpleNamespace(dataset=dataset, origin_stream=None) for dataset in items]

    return SimpleNamespace(
        train_stream=create_stream(train_rows), test_stream=create_stream(test_rows)
    )


NEW_CLASSES = [[1, 3, 5, 7], [0, 2, 4, 6]]


@pytest.mark.parametrize(
    ("train_rows", "test_rows", "expected_test_rows"),
    [
        (NEW_CLASSES, [[9, 11], [8, 10]], [[9, 11], [8, 10]]),
        (NEW_CLASSES, [[8, 9, 10, 11]], [[9, 11], [8, 10]]),
        ([[0, 1], [4, 5], [8, 9]], [[12], [13], [16]], [[12], [13], [16]]),
        ([[0, 1], [4, 5]], [[8, 9]], [[8, 9], [8, 9]]),
    ],
)
def test_each_experience_of_a_benchmark_is_a_task(train_rows, test_rows, expected_test_rows):
    benchmark = create_benchmark(train_rows, test_rows)
    stream = load_stream(benchmark)
    assert [get_rows(task.train) for task in stream] == train_rows
    assert [get_rows(task.test) for task in stream] == expected_test_rows
    assert stream[0].classes == (
        ["1", "3"] if train_rows is NEW_CLASSES else ["class 0", "class 1"]
    )
    assert get_rows(load_task((benchmark.train_stream[1],) * 2).train) == train_rows[1]
    assert len(load_evaluation_split(benchmark, stream[0].input_spec)) == sum(map(len, test_rows))


def test_a_label_that_recurs_under_another_task_label_is_another_class():
    benchmark = create_benchmark([[0, 1], [4, 5]], [[8, 9]])
    for label, experience in enumerate(benchmark.train_stream):
        experience.task_labels = [label]
    assert load_stream(benchmark)[1].classes == ["0", "1"]


@pytest.mark.parametrize(
    ("test_rows", "options", "message"),
    [
        ([[8]], {"tasks": 1}, "own 2 tasks, so it cannot be loaded as 1"),
        ([[8]], {"class_order": "random"}, "takes no class_order"),
        ([[8], [9]], {}, "task 1 has no training images of .*0"),
        ([[8], [9], [10]], {}, "2 training and 3 test experiences"),
    ],
)
def test_a_benchmark_that_conflicts_with_its_options_is_refused(test_rows, options, message):
    with pytest.raises(InputError, match=message):
        load_stream(create_benchmark(NEW_CLASSES, test_rows), **options)

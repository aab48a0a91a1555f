import numpy as np
import pytest
import torch
from helpers import get_fingerprints, make_patterns, write_image_directory
from hypothesis import given
from hypothesis import strategies as st

from sca_snn import InputError, Task, load_stream, load_task
from sca_snn.data.inference_inputs import convert_images
from sca_snn.data.partition import split_classes
from sca_snn.data.sources.builtin import SAMPLE_DIRECTORY
from sca_snn.data.transforms import should_flip


def make_indexed_arrays(counts):
    """Training arrays in which each image's pixels hold its row."""
    labels = np.repeat(np.arange(len(counts)), counts)
    images = np.arange(len(labels), dtype=np.uint8)[:, None, None].repeat(8, 1).repeat(8, 2)
    return {"x_train": images, "y_train": labels}


def get_row_ids(split):
    return split.images[:, 0, 0, 0].tolist()


@given(
    st.integers(1, 60).flatmap(lambda n: st.tuples(st.permutations(range(n)), st.integers(1, n)))
)
def test_split_classes_partitions_evenly_and_in_order(case):
    order, tasks = case
    groups = split_classes(order, tasks)
    assert len(groups) == tasks
    assert [label for group in groups for label in group] == order
    assert max(map(len, groups)) - min(map(len, groups)) <= 1


@given(st.lists(st.integers(1, 20), min_size=3, max_size=9), st.integers(1, 3), st.integers(0, 9))
def test_each_image_appears_once_with_its_label(counts, tasks, seed):
    arrays = make_indexed_arrays(counts)
    seen = []
    for task in load_stream(arrays, tasks=tasks, seed=seed):
        assert task.train.labels.unique().tolist() == list(range(len(task.classes)))
        for split in (task.train, task.test):
            seen += get_row_ids(split)
            names = [task.classes[label] for label in split.labels]
            assert names == [str(label) for label in arrays["y_train"][get_row_ids(split)]]
    assert sorted(seen) == list(range(sum(counts)))


def test_the_held_out_split_depends_on_the_seed():
    first, again, other = (
        load_task(make_indexed_arrays([50, 50]), seed=seed) for seed in (0, 0, 1)
    )
    assert len(first.test) == 20
    assert get_row_ids(first.test) == get_row_ids(again.test) != get_row_ids(other.test)


def test_validation_scores_on_training_images_that_are_not_trained_on():
    arrays = make_indexed_arrays([40, 40]) | {"x_test": np.full((2, 8, 8), 200), "y_test": [0, 1]}
    task = load_task(arrays, validation=0.25)
    assert len(task.test) == 20
    assert sorted(get_row_ids(task.train) + get_row_ids(task.test)) == list(range(80))


def test_train_per_class_subsamples_only_the_training_split():
    task = load_task(make_patterns(), train_per_class=5)
    assert (task.train.labels.bincount().tolist(), len(task.test)) == ([5, 5], 16)


def test_sources_alternate():
    stream = load_stream("fashion-mnist-sample", "mnist-sample", tasks=5)
    assert [len(task.classes) for task in stream] == [4, 5, 3, 5, 3]
    assert stream[0].classes[0] == "T-shirt/top"
    assert (stream[3].name, stream[3].classes) == ("mnist-sample 2/2", list("56789"))


def test_the_sample_is_small_and_credited():
    assert sum(file.stat().st_size for file in SAMPLE_DIRECTORY.iterdir()) < 5_000_000
    assert "Zalando" in (SAMPLE_DIRECTORY / "CREDITS.md").read_text()


@pytest.mark.parametrize("order", [(2, 0, 3, 1), ("2", "0", "3", "1"), ("c", "a", "d", "b")])
def test_a_class_order(order):
    stream = load_stream(make_patterns(4) | {"classes": list("abcd")}, tasks=2, class_order=order)
    assert [task.classes for task in stream] == [["c", "a"], ["d", "b"]]
    assert torch.equal(stream[0].test.images[0], torch.tensor(make_patterns(4)["x_test"][16]))


@pytest.mark.parametrize("order", [(0, 1), (0, 1, 1), (1, 2, 3)])
def test_a_class_order_must_list_each_class_once(order):
    with pytest.raises(InputError, match="class-order"):
        load_stream(make_patterns(3), class_order=order)


def test_sizes_and_channel_counts_mix():
    gray, color = load_stream(make_indexed_arrays([5, 5]), make_patterns(size=20))
    assert (gray.train.images.shape[1:], color.train.images.shape[1:]) == (
        (20, 20, 1),
        (20, 20, 3),
    )


@pytest.mark.parametrize("splits", [("train", "test"), ("train", "val"), ("Train", "Validation")])
def test_directories_give_the_same_stream_as_arrays(tmp_path, splits):
    arrays, names = make_patterns(4, train=5, test=2), ["a b", "c,d", "crème", "zèbre"]
    write_image_directory(tmp_path, arrays, names, splits)
    options = {"tasks": 2, "train_per_class": 3}
    expected = load_stream(arrays | {"classes": names}, **options)
    assert get_fingerprints(load_stream(tmp_path, **options)) == get_fingerprints(expected)


def test_numbered_directories_sort_by_value(tmp_path):
    write_image_directory(tmp_path, arrays := make_patterns(12, train=1, test=1))
    assert load_task(tmp_path).fingerprint() == load_task(arrays).fingerprint()


def test_fingerprints_of_8_bit_data_are_stable():
    """Saved runs hold them, and resume only if they match."""
    stream = load_stream("mnist-sample", tasks=3, stream="rotated", train_per_class=9)
    assert [task.fingerprint()[:4] for task in stream] == ["e958", "7f54", "e6e8"]


def test_a_task_relabels_its_splits_by_name():
    loaded = load_task(make_patterns() | {"classes": ["ant", "bee"]})
    assert loaded.test.sample(1, np.random.default_rng(0)).classes == ["ant", "bee"]
    reordered = Task("reordered", ["bee", "ant"], loaded.train, loaded.test)
    assert torch.equal(reordered.test.labels, 1 - loaded.test.labels)
    renamed = Task("renamed", ["x", "y"], loaded.train, loaded.test)
    assert renamed.test.classes == ["x", "y"]
    assert torch.equal(renamed.test.labels, loaded.test.labels)


def test_loading_ignores_the_default_device_and_dtype():
    arrays = make_patterns(4) | {"x_train": make_patterns(4)["x_train"] / 255}

    def load_all():
        stream = load_stream(arrays, tasks=2, image_size=9)
        stream += load_stream(arrays, tasks=2, stream="rotated", train_per_class=3)
        converted = convert_images(arrays["x_train"], stream[0].input_spec)
        return get_fingerprints(stream), converted.tolist(), should_flip(stream[0].train)

    expected = load_all()
    torch.set_default_dtype(torch.float16)
    try:
        with torch.device("meta"), torch.inference_mode():
            assert load_all() == expected
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_random_class_order_depends_on_the_seed_and_keeps_each_split():
    def load_classes(**options):
        stream = load_stream(make_patterns(6), tasks=6, validation=0.25, **options)
        return {task.classes[0]: task.fingerprint() for task in stream}

    first, again, second = (load_classes(class_order="random", seed=seed) for seed in (0, 0, 1))
    assert first == load_classes()
    assert list(first) == list(again) not in (list(second), sorted(first))

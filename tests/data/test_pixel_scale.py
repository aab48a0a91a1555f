"""One pixel scale for each source, and prediction inputs on that scale."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from torch.utils.data import IterableDataset, TensorDataset

from sca_snn import InputError, load_stream, load_task
from sca_snn.data.inference_inputs import convert_images, read_image_files
from sca_snn.data.input_spec import InputSpec, merge_input_specs
from sca_snn.data.stream import load_evaluation_split

ENCODINGS = {
    "uint8": lambda x: x,
    "int32 to 255": lambda x: x.astype(np.int32),
    "float to 255": lambda x: x.astype(np.float32),
    "float to 1": lambda x: (x / 255).astype(np.float32),
    **{
        f"{bits} bits": lambda x, bits=bits: np.rint(x * ((2**bits - 1) / 255)).astype(np.uint16)
        for bits in (8, 10, 12, 14, 16)
    },
}
LABELS = np.arange(4)
NOISE = np.random.default_rng(0).integers(256, size=(4, 8, 8), dtype=np.uint8)


@st.composite
def draw_images(draw):
    """Four gray images of any brightness, of which the first reaches white."""
    images = draw(arrays(np.uint8, (4, 8, 8))) >> draw(
        arrays(np.uint8, (4, 1, 1), elements=st.integers(0, 8))
    )
    images[0, 0, :2] = 0, 255
    return images


def write_tiffs(images, root):
    paths = [Path(root, str(label), "image.tif") for label in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True)
        Image.fromarray(image).save(path)
    return paths


def load_images(images, **options):
    return load_task({"x_train": images, "y_train": range(len(images))}, progress=False, **options)


def fill_images(values, dtype):
    return np.array(values, dtype)[:, None, None].repeat(8, 1).repeat(8, 2)


def to_gray(images):
    return images[..., 0].numpy()


@given(draw_images(), st.sampled_from(list(ENCODINGS)), st.sampled_from((8, 11)))
def test_a_source_is_independent_of_bit_depth_and_container(images, encoding, size):
    expected = load_images(images, image_size=size).fingerprint()
    encoded = ENCODINGS[encoding](images)
    dataset = TensorDataset(torch.from_numpy(encoded), torch.arange(4))
    with tempfile.TemporaryDirectory() as root:
        write_tiffs(encoded, root)
        tasks = [load_task(source, image_size=size) for source in (dataset, root)]
    tasks += [load_images(batch, image_size=size) for batch in (encoded, list(encoded))]
    assert {task.fingerprint() for task in tasks} == {expected}
    assert len({task.input_spec for task in tasks}) == 1


@given(draw_images(), st.sampled_from(list(ENCODINGS)), st.sampled_from((8, 11)))
def test_source_images_convert_to_the_task_images_in_any_container(images, encoding, size):
    encoded = ENCODINGS[encoding](images)
    task = load_images(encoded, image_size=size)
    with tempfile.TemporaryDirectory() as root:
        for batch in (
            encoded,
            torch.from_numpy(encoded)[:, None],
            list(encoded),
            [*map(Image.fromarray, encoded)],
            write_tiffs(encoded, root),
            task.train.images,
        ):
            converted = convert_images(batch, task.input_spec)
            assert np.array_equal(to_gray(converted), to_gray(task.train.images))


@given(draw_images(), st.sampled_from(list(ENCODINGS)), st.sampled_from(list(ENCODINGS)))
def test_a_batch_never_changes_the_conversion_of_an_image(images, trained_on, encoding):
    input_spec = load_images(ENCODINGS[trained_on](NOISE)).input_spec
    encoded = ENCODINGS[encoding](images)
    results = [set() for _ in images]
    for rows in ([0, 1, 2, 3], [0], [1], [2], [3], [3, 0], [1, 2]):
        try:
            converted = convert_images(encoded[rows], input_spec)
        except InputError as error:
            assert "--pixel-range" in str(error)  # noqa: PT017
            continue
        for row, image in zip(rows, converted, strict=True):
            results[row].add(image.numpy().tobytes())
    assert max(map(len, results)) <= 1


@pytest.mark.parametrize("trained_on", ENCODINGS)
def test_8_bit_images_work_on_any_task(trained_on):
    input_spec = load_images(ENCODINGS[trained_on](NOISE)).input_spec
    assert np.array_equal(to_gray(convert_images(NOISE, input_spec)), NOISE)


@pytest.mark.parametrize(
    ("trained_on", "encoding"),
    [
        *(("uint8", e) for e in ("int32 to 255", "float to 255", "float to 1", "16 bits")),
        *(("float to 1", e) for e in ("int32 to 255", "float to 255", "16 bits")),
        ("12 bits", "float to 1"),
    ],
)
def test_unambiguous_inputs_work_on_a_task_of_another_scale(trained_on, encoding):
    input_spec = load_images(ENCODINGS[trained_on](NOISE)).input_spec
    assert np.array_equal(to_gray(convert_images(ENCODINGS[encoding](NOISE), input_spec)), NOISE)


@pytest.mark.parametrize(
    ("trained_on", "images", "pixel_range"),
    [
        ("uint8", ENCODINGS["12 bits"](NOISE), (0, 4095)),
        ("uint8", ENCODINGS["8 bits"](NOISE), (0, 255)),
        ("uint8", NOISE / 127.5 - 1, (-1, 1)),
        ("10 bits", ENCODINGS["12 bits"](NOISE), (0, 4095)),
        ("16 bits", NOISE.astype(np.int64), (0, 255)),
        ("float to 255", NOISE / 255, (0, 1)),
    ],
)
def test_an_ambiguous_input_is_refused_until_its_range_is_stated(trained_on, images, pixel_range):
    input_spec = load_images(ENCODINGS[trained_on](NOISE)).input_spec
    with pytest.raises(InputError, match=r"ambiguous.*--pixel-range"):
        convert_images(images, input_spec)
    assert np.array_equal(to_gray(convert_images(images, input_spec, pixel_range)), NOISE)


def test_a_dim_16_bit_image_keeps_the_saved_scale_on_its_own():
    input_spec = load_images(ENCODINGS["12 bits"](NOISE)).input_spec
    assert convert_images(fill_images([200], np.uint16), input_spec).unique().tolist() == [12]


def test_a_batch_that_mixes_scales_is_refused():
    with pytest.raises(InputError, match="mix the scales 0 to 1 and 0 to 255"):
        convert_images(np.concatenate((NOISE / 255, NOISE)), InputSpec(8, 8, 1))


@pytest.mark.parametrize("size", [8, 12])
def test_binary_uint8_keeps_its_contrast(tmp_path, size):
    binary = NOISE >> 7
    write_tiffs(binary, tmp_path)
    expected = load_images(binary * 255, image_size=size)
    for task in (load_images(binary, image_size=size), load_task(tmp_path, image_size=size)):
        assert task.fingerprint() == expected.fingerprint()
        for batch in (binary, binary * 255, binary > 0, task.train.images.clone()):
            assert torch.equal(convert_images(batch, task.input_spec), expected.train.images)
    with pytest.raises(InputError, match="--pixel-range"):
        convert_images(binary, expected.input_spec)


def test_binary_rgba_keeps_its_transparency():
    images = np.zeros((2, 8, 8, 4), np.uint8)
    images[:, :4] = 1, 0, 0, 1
    assert load_images(images).train.images[0, 3:5, 0].tolist() == [[255, 0, 0], [255, 255, 255]]


@pytest.mark.parametrize(
    ("dtype", "pixel_range", "values", "expected"),
    [
        (np.uint8, (0, 15), [1, 15], [17, 255]),
        (np.uint8, (100, 151), [20, 101, 120, 250], [0, 5, 100, 255]),
        (np.float32, (-1, 1), [-1, 0.2], [0, 153]),
        (np.int32, (-1000, 1550), [-3000, 0, 30000, 500], [0, 100, 255, 150]),
    ],
)
def test_a_stated_range_is_saved_with_the_task(tmp_path, dtype, pixel_range, values, expected):
    images = fill_images(values, dtype)
    task = load_images(images, pixel_range=pixel_range)
    assert task.train.images[:, 0, 0, 0].tolist() == expected
    for row, path in enumerate(write_tiffs(images, tmp_path)):
        for batch in (images[[row]], path, task.train.images[row : row + 1]):
            assert convert_images(batch, task.input_spec).unique().tolist() == [expected[row]]


@pytest.mark.parametrize("pixel_range", [(0, 1), (-1, 1), (0, 4095)])
def test_a_range_for_floats_or_16_bits_leaves_8_bit_sources_unchanged(pixel_range):
    assert np.array_equal(to_gray(load_images(NOISE, pixel_range=pixel_range).train.images), NOISE)


@pytest.mark.parametrize("pixel_range", [(5, 5), (9, 1), (0,), (0, float("nan")), "wide", 255])
def test_an_invalid_range_is_refused(pixel_range):
    with pytest.raises(InputError, match="--pixel-range"):
        convert_images(NOISE, InputSpec(8, 8, 1), pixel_range)


def test_the_scale_covers_every_task_and_the_images_that_are_not_sampled(tmp_path):
    write_tiffs(fill_images([200] * 4, np.uint16), tmp_path / "train")
    write_tiffs(fill_images([200, 200, 200, 4000], np.uint16), tmp_path / "test")
    for options in ({}, {"validation": 0.5}):
        for task in load_stream(tmp_path, tasks=2, **options):
            assert task.input_spec.pixel_range == (0, 4095)
            assert task.train.images.unique().tolist() == [12]


def test_8_bit_files_keep_their_scale_beside_16_bit_files(tmp_path):
    write_tiffs([NOISE[0], ENCODINGS["12 bits"](NOISE[1])], tmp_path)
    assert np.array_equal(to_gray(load_task(tmp_path).train.images), NOISE[:2])


def add_hot_pixel(images):
    images = np.tile(images, (5, 1, 1))
    images[0, 0, 0] = 65535
    return images


@pytest.mark.parametrize(
    "images",
    [
        NOISE.astype(np.int16) - 1000,
        NOISE / 255 / 255,
        NOISE + np.uint16(29000),
        add_hot_pixel(NOISE * np.uint16(2)),
    ],
    ids=["negative integers", "divided twice", "narrow band", "hot pixel"],
)
def test_a_source_that_would_lose_its_contrast_is_refused(images):
    with pytest.raises(InputError, match="--pixel-range"):
        load_images(images)


def test_splits_on_different_float_scales_are_refused():
    source = {"x_train": NOISE * 1.0, "y_train": LABELS, "x_test": NOISE / 255, "y_test": LABELS}
    with pytest.raises(InputError, match="test split has values from 0 to 1"):
        load_task(source)


def test_a_single_pass_dataset_may_need_a_stated_range():
    class SinglePass(IterableDataset):
        def __init__(self):
            self.items = iter(
                [(np.full((8, 8), 200, np.uint16), "a"), (np.full((9, 9), 4000, np.uint16), "b")]
            )

        def __iter__(self):
            return self.items

    with pytest.raises(InputError, match="--pixel-range"):
        load_task(SinglePass())
    assert load_task(SinglePass(), pixel_range=(0, 4095)).train.images.unique().tolist() == [
        12,
        249,
    ]


def test_tasks_on_different_scales_accept_only_what_is_unambiguous():
    specs = [load_images(ENCODINGS[e](NOISE)).input_spec for e in ("uint8", "12 bits", "10 bits")]
    images = ENCODINGS["12 bits"](NOISE)
    assert np.array_equal(to_gray(convert_images(images, merge_input_specs(specs[:2]))), NOISE)
    assert np.array_equal(to_gray(convert_images(NOISE, merge_input_specs(specs))), NOISE)
    with pytest.raises(InputError, match="different scales"):
        convert_images(images, merge_input_specs(specs))


def test_evaluation_uses_the_saved_scale_instead_of_inferring_one(tmp_path):
    input_spec = load_images(ENCODINGS["12 bits"](NOISE)).input_spec
    images = fill_images([100, 200], np.uint16)
    write_tiffs(images, tmp_path)
    dataset = TensorDataset(torch.from_numpy(images), torch.arange(2))
    for source in (tmp_path, dataset, {"x_test": images, "y_test": [0, 1]}):
        assert load_evaluation_split(source, input_spec).images.unique().tolist() == [6, 12]


def test_read_image_files_returns_the_readable_files_and_a_reason_for_the_others(tmp_path):
    images = [NOISE[0], ENCODINGS["12 bits"](NOISE[1]), NOISE[2], NOISE[3]]
    paths = [*map(str, write_tiffs(images, tmp_path)), str(tmp_path / "missing.png")]
    Path(paths[2]).write_text("<html>")
    converted, readable_paths, failures = read_image_files(paths, InputSpec(8, 8, 1))
    assert np.array_equal(to_gray(converted), NOISE[[0, 3]])
    assert readable_paths == [paths[0], paths[3]]
    for row, reason in ((1, "--pixel-range"), (2, "damaged"), (4, "No such file")):
        assert reason in failures[paths[row]]


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (NOISE[:3], "one RGB image or three gray"),
        (NOISE[0], "shape"),
        (None, "got NoneType"),
        ({"x": NOISE}, "got dict"),
        ([1, 2], "index 0"),
        (TensorDataset(torch.tensor(NOISE)), "sca_snn.evaluate"),
        (NOISE * np.nan, "NaN"),
        (np.array(["a.png"]), "a.png"),
    ],
)
def test_bad_prediction_inputs_raise_input_error(images, message):
    with pytest.raises(InputError, match=message):
        convert_images(images, InputSpec(8, 8, 1))

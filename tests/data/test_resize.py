"""Images that are not square."""

import numpy as np
import pytest
import torch
from helpers import TINY, make_patterns
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import TensorDataset

import sca_snn
from sca_snn import InputError, load_task
from sca_snn.data.inference_inputs import convert_images
from sca_snn.data.input_spec import InputSpec
from sca_snn.data.pixels import Resize, resize_batch
from sca_snn.data.stream import load_evaluation_split
from sca_snn.settings import StreamSettings

MODES = "stretch", "crop", "pad"
IMAGES = np.random.default_rng(0).integers(1, 256, (4, 10, 30, 3), dtype=np.uint8)
LABELS = np.array([0, 0, 1, 1])
ARRAYS = {"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES, "y_test": LABELS}


def test_crop_keeps_the_center_and_pad_adds_black():
    assert np.array_equal(resize_batch(IMAGES, Resize((10, 10), "crop")), IMAGES[:, :, 10:20])
    padded = np.pad(IMAGES, [(0, 0), (10, 10), (0, 0), (0, 0)])
    assert np.array_equal(resize_batch(IMAGES, Resize((30, 30), "pad")), padded)


@given(st.tuples(*[st.integers(1, 200)] * 4), st.integers(1, 4), st.sampled_from(MODES))
def test_any_aspect_ratio_keeps_some_of_the_image(sides, channels, mode):
    images = np.full((1, *sides[:2], channels), 200, np.uint8)
    resized = resize_batch(images, Resize(sides[2:], mode))
    assert resized.shape == (1, *sides[2:], channels)
    assert {200} <= {*resized.flat} <= ({0, 200} if mode == "pad" else {200})


@pytest.mark.parametrize("mode", MODES)
def test_every_source_and_prediction_input_is_resized_alike(tmp_path, mode):
    paths = [tmp_path / "train" / str(label) / f"{row}.png" for row, label in enumerate(LABELS)]
    for path, image in zip(paths, IMAGES, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    (tmp_path / "test").symlink_to("train")
    dataset = TensorDataset(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255, torch.tensor(LABELS))
    expected = resize_batch(IMAGES, Resize((12, 16), mode))
    for source in (ARRAYS, (dataset, dataset), tmp_path):
        task = load_task(source, image_size=(12, 16), resize=mode)
        assert task.image_size == (12, 16)
        assert np.array_equal(task.train.images, expected)
        assert np.array_equal(load_evaluation_split(source, task.input_spec).images, expected)
    for images in (IMAGES, paths):
        assert np.array_equal(convert_images(images, task.input_spec), expected)


def test_a_task_that_was_padded_to_another_aspect_ratio_is_refused():
    task = load_task(ARRAYS, resize="pad")
    assert task.resize_train_split(InputSpec(15, 15, 3)).images.shape[1:3] == (15, 15)
    with pytest.raises(InputError, match=r"image_size=\(10, 30\)"):
        task.resize_train_split(InputSpec(10, 30, 3))


@pytest.mark.parametrize(
    ("size", "expected"),
    [(["16"], 16), ((16, 16), 16), (["16", "24"], (16, 24)), ("16x24", (16, 24)), (["16x16"], 16)],
)
def test_the_forms_of_image_size(size, expected):
    assert StreamSettings.from_options(image_size=size).image_size == expected


@pytest.mark.parametrize("size", [(16, 513), (4, 16), (8, 8, 3), [], "wide", "16x"])
def test_an_invalid_size_is_refused(size):
    with pytest.raises(InputError, match="--image-size"):
        StreamSettings.from_options(image_size=size)


@pytest.mark.parametrize("scenario", ["task", "class"])
def test_a_run_keeps_its_size_and_resize_mode(tmp_path, scenario):
    options = TINY | {"epochs": 1, "image_size": (8, 14), "resize": "pad", "scenario": scenario}
    for _ in range(2):  # The second call finds the same run.
        results = sca_snn.train(ARRAYS, out=tmp_path, progress=False, **options)
    assert results["config"]["image_size"] == [8, 14]
    later = make_patterns(train=8) | {"classes": ["a", "b"]}
    results = sca_snn.learn(tmp_path, later, progress=False)
    input_spec = sca_snn.load(tmp_path).get_input_spec(2)
    assert (input_spec.image_size, input_spec.resize) == ((8, 14), "pad")
    evaluation = sca_snn.evaluate(tmp_path, later, task=2, progress=False)
    assert evaluation["accuracy"] == results["accuracy"][-1][-1]
    if scenario == "class":
        with pytest.raises(InputError, match="uses the first task's 'pad'"):
            sca_snn.learn(tmp_path, make_patterns(seed=1), resize="crop", progress=False)

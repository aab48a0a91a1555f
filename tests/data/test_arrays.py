import numpy as np
import pytest
import torch
from helpers import make_patterns
from PIL import Image

from sca_snn import InputError, load_task

ARRAYS = make_patterns(3, train=4, test=2)
REFERENCE = load_task(ARRAYS)


def transform_arrays(prefix, transform, arrays=ARRAYS):
    return {key: transform(value) if key[0] == prefix else value for key, value in arrays.items()}


def load_from_npz(arrays, directory):
    np.savez(directory / "data.npz", **arrays)
    return load_task(directory / "data.npz")


PIXEL_ENCODINGS = {
    "channels first": lambda x: x.transpose(0, 3, 1, 2),
    "floats to 1": lambda x: x / 255,
    "half floats": lambda x: (x / 255).astype(np.float16),
    "floats to 255": lambda x: x.astype(np.float32),
    "wide integers": lambda x: x.astype(np.int64),
    "16 bits": lambda x: x.astype(np.uint16) * 257,
    "opaque alpha": lambda x: np.concatenate((x, np.full_like(x[..., :1], 255)), -1),
    "Fortran order": np.asfortranarray,
}


@pytest.mark.parametrize("encode", PIXEL_ENCODINGS)
def test_pixel_encodings_give_the_same_task(encode, tmp_path):
    assert (
        load_from_npz(transform_arrays("x", PIXEL_ENCODINGS[encode]), tmp_path).fingerprint()
        == REFERENCE.fingerprint()
    )


@pytest.mark.parametrize(
    "encode", [lambda x: x, lambda x: x[:, None], lambda x: x[..., None].repeat(3, -1)]
)
def test_gray_layouts_give_one_channel(encode):
    task = load_task(transform_arrays("x", lambda x: encode(x[..., 0])))
    assert torch.equal(task.train.images, REFERENCE.train.images[..., :1])


@pytest.mark.parametrize(
    ("encode", "classes"),
    [
        (lambda y: np.array(["ant", "bee", "cow"])[y], ["ant", "bee", "cow"]),
        (lambda y: np.array([b"ant", b"bee", b"cow"])[y], ["ant", "bee", "cow"]),
        (lambda y: np.array([-1, 2, 10])[y], ["-1", "2", "10"]),
        (lambda y: y[:, None].astype(float), ["0", "1", "2"]),
        (lambda y: np.eye(3)[y], ["0", "1", "2"]),
    ],
)
def test_label_encodings(encode, classes, tmp_path):
    task = load_from_npz(transform_arrays("y", encode), tmp_path)
    assert task.classes == classes
    assert torch.equal(task.test.labels, REFERENCE.test.labels)


def test_class_names_follow_labels_with_gaps():
    arrays = transform_arrays("y", lambda y: 2 * y) | {"classes": list("abcde")}
    assert load_task(arrays).classes == ["a", "c", "e"]


def test_bfloat16_tensors():
    arrays = transform_arrays("x", lambda x: (torch.tensor(x) / 255).bfloat16())
    assert load_task(arrays).fingerprint() == REFERENCE.fingerprint()


def test_a_list_of_images_of_several_sizes(tmp_path):
    Image.new("L", (20, 9), 30).save(tmp_path / "a.png")
    images = [
        tmp_path / "a.png",
        Image.new("RGB", (5, 40), (60, 60, 60)),
        np.full((16, 12, 3), 90, np.uint8),
        torch.full((3, 10, 16), 120 / 255),
    ]
    arrays = {"x_train": images, "y_train": list("abcd")}
    task = load_task(arrays | {"x_test": np.full((1, 8, 8), 90, np.uint8), "y_test": ["c"]})
    assert task.train.images.shape == (4, 20, 20, 1)
    assert [image.unique().item() for image in task.train.images] == [30, 60, 90, 120]
    assert (task.test.images.unique().item(), task.test.labels.item()) == (90, 2)


def test_classes_that_share_a_name_stay_apart():
    task = load_task(ARRAYS | {"classes": ["crane", "owl", "crane"]})
    assert task.classes == ["crane (0)", "owl", "crane (2)"]


def test_test_labels_may_be_names_where_training_labels_are_indices():
    names = np.array(["cow", "ant", "bee"])
    task = load_task(ARRAYS | {"classes": names, "y_test": names[ARRAYS["y_test"]]})
    assert torch.equal(task.test.labels, REFERENCE.test.labels)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_train": ["cat"] * 6 + ["dog"] * 6, "y_test": ["Cat"] * 6}, "did you mean 'cat'"),
        ({"y_train": np.array(["cat", None] * 6, object)}, "whole numbers or strings"),
        ({"y_train": [[0], [1, 2]] * 6}, "cannot convert"),
        ({"x_train": None}, "x_train is missing"),
        ({"classes": {0: "a", 1: "b", 2: "c"}}, "list of names"),
        ({"x_train": np.where(ARRAYS["x_train"] > 128, np.inf, -np.inf)}, "infinite"),
        ({"x_train": [None] * 12}, "an image must be"),
        ({"x_train": ARRAYS["x_train"] * 1j}, "must be numbers"),
        ({"x_train": torch.empty(12, 8, 8, device="meta")}, "cannot convert"),
    ],
)
def test_bad_arrays_raise_input_error(changes, message):
    with pytest.raises(InputError, match=message):
        load_task(ARRAYS | changes)

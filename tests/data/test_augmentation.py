import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from sca_snn import InputError, Split
from sca_snn.data.image_view import ImageView
from sca_snn.data.transforms import Compose, build_augmentation
from sca_snn.data.trivial_augment import Cutout, TrivialAugment, apply_operations
from sca_snn.settings import LearnerSettings
from sca_snn.settings.augmentations import AUGMENTATION_POLICIES, register_augmentation
from sca_snn.training.loader import TaskLoader

IMAGES = torch.tensor(np.random.default_rng(0).integers(30, 220, (40, 12, 20, 3), dtype=np.uint8))
TRAIN = Split(IMAGES, torch.arange(40))
BILINEAR = v2.InterpolationMode.BILINEAR


def create_loader(augmentation, **options):
    settings = LearnerSettings(augmentation=augmentation, epochs=8, batch_size=16, **options)
    return TaskLoader(TRAIN, 1, settings)


@pytest.mark.parametrize(
    ("name", "magnitude", "reference"),
    [
        ("identity", 1, lambda x: x),
        ("brightness", 0.5, lambda x: functional.adjust_brightness(x, 1.45)),
        ("contrast", -0.5, lambda x: 0.55 * x + 0.45 * x.float().mean()),
        ("saturation", -0.5, lambda x: 0.55 * x + 0.45 * x.float().mean(0)),
        ("autocontrast", 0.1, functional.autocontrast),
        ("posterize", -0.7, lambda x: functional.posterize(x, 5)),
        ("solarize", 0.5, lambda x: functional.solarize(x, 128)),
        ("rotate", 0.5, lambda x: functional.rotate(x, 15, BILINEAR)),
        ("translate_x", 0.5, lambda x: functional.affine(x, 0, [-3, 0], 1, [0, 0])),
        ("translate_y", -5 / 9, lambda x: functional.affine(x, 0, [0, 2], 1, [0, 0])),
        ("shear_x", 1, lambda x: functional.affine(x, 0, [0, 0], 1, [16.699, 0], BILINEAR)),
        ("shear_y", 1, lambda x: functional.affine(x, 0, [0, 0], 1, [0, 16.699], BILINEAR)),
    ],
)
def test_an_operation_equals_its_reference_and_leaves_other_images(name, magnitude, reference):
    view = ImageView.from_images(IMAGES[:2])
    actual = apply_operations(view, {name: np.array([0, magnitude])}, "constant")
    expected = reference(IMAGES[1].permute(2, 0, 1)).permute(1, 2, 0)
    assert torch.equal(actual[0], IMAGES[0])
    assert (actual[1].float() - expected).abs().max() <= 1


def test_sharpness_changes_the_differences_between_neighbors():
    view = ImageView.from_images(IMAGES[:1].repeat(3, 1, 1, 1))
    images = apply_operations(view, {"sharpness": np.array([-1, 0, 1])})
    blurred, original, sharpened = images.float().diff(dim=2).abs().mean((1, 2, 3))
    assert blurred < original < sharpened


def test_cutout_fills_one_rectangle():
    images = Compose([Cutout(0.5)])(torch.zeros_like(IMAGES), np.random.default_rng(0))
    mask = (images == 128).all(3)
    assert torch.equal(mask, mask.any(2)[:, :, None] & mask.any(1)[:, None])
    assert mask.sum((1, 2)).min() >= 15
    assert mask.sum((1, 2)).max() == 60


@given(st.tuples(*[st.integers(1, 5)] * 4), st.integers(0, 99))
def test_the_strong_policy_keeps_the_shape_and_does_not_modify_its_input(shape, seed):
    pixels = np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)
    images, settings = torch.tensor(pixels), LearnerSettings(augmentation="strong", shift=0)
    actual = build_augmentation(settings, False)(images, np.random.default_rng(seed))
    assert (actual.shape, actual.dtype) == (shape, torch.uint8)
    assert np.array_equal(images, pixels)


def test_the_strong_policy_reads_no_value_from_the_device():
    augmentation = build_augmentation(LearnerSettings(augmentation="strong"), True)
    assert augmentation(IMAGES.repeat(4, 1, 1, 1).to("meta"), np.random.default_rng(0)).is_meta


def test_without_geometric_operations_a_policy_commutes_with_a_permutation():
    def augment(images):
        return Compose([TrivialAugment(geometric=False)])(images, np.random.default_rng(0))

    columns = torch.tensor(np.random.default_rng(0).permutation(20))
    difference = augment(IMAGES[:, :, columns]).int() - augment(IMAGES)[:, :, columns]
    assert difference.abs().max() <= 1


@pytest.mark.parametrize("flip", ["never", "always"])
def test_the_strong_policy_follows_the_flip_setting(flip):
    ramps = (5 * torch.arange(20)).byte()[:, None].expand(64, 20, 20, 1)
    loader = TaskLoader(
        Split(ramps, torch.zeros(64).long()), 1, LearnerSettings(augmentation="strong", flip=flip)
    )
    images = torch.cat([loader.get_batch(step).images for step in range(4)]).float()
    is_increasing = images.diff(dim=2).sign().sum((1, 2, 3)) > 0
    assert is_increasing.float().mean() == pytest.approx(1 if flip == "never" else 0.5, abs=0.1)


def add_noise(image):
    return image.add_(random.randrange(3) + np.random.randint(3) + torch.randint(3, ()).item())


@pytest.mark.parametrize("name", [*AUGMENTATION_POLICIES, "noise"])
def test_a_batch_depends_only_on_the_seed_and_the_step(name):
    register_augmentation("noise", add_noise)
    loader, global_state = create_loader(name), torch.get_rng_state()
    batches = [loader.get_batch(step) for step in range(len(loader))]
    assert torch.equal(torch.get_rng_state(), global_state)
    for step in (23, 16, 1):
        batch = create_loader(name).get_batch(step)
        assert torch.equal(batch.images, batches[step].images)
        assert batch.labels.tolist() == loader.sampler.get_rows(step).tolist()
        assert torch.equal(batch.images, IMAGES[batch.labels]) == (name == "none")
    assert loader.map_labels([7] * 40).get_batch(23).labels.unique().tolist() == [7]


@pytest.mark.parametrize(
    "convert", [v2.Identity(), v2.ToPILImage(), v2.ToDtype(torch.float32, scale=True)]
)
def test_a_registered_transform_replaces_the_policy(convert):
    register_augmentation("invert", v2.Compose([v2.RandomInvert(1), convert]))
    loader = create_loader("invert", flip="always")
    batch = loader.get_batch(0)
    assert torch.equal(batch.images, 255 - IMAGES[batch.labels])
    assert not loader.horizontal_flip


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (v2.CenterCrop(8), r"must keep the shape .* got \(3, 8, 8\)"),
        (lambda image: image / 127.5 - 1, "Remove Normalize"),
        (lambda image: image * torch.nan, "from nan to nan"),
        (lambda image: None, "must return a tensor, got NoneType"),
        (lambda image: image.convert("L"), "failed on a uint8 tensor"),
    ],
)
def test_an_invalid_transform_is_refused(transform, message):
    register_augmentation("invalid", transform)
    with pytest.raises(InputError, match=message):
        create_loader("invalid").get_batch(0)


def test_an_invalid_name_is_refused():
    with pytest.raises(InputError, match="is 'storng', but should be one of none, basic"):
        create_loader("storng")
    with pytest.raises(InputError, match="register_augmentation"):
        LearnerSettings.from_options(augmentation=v2.Identity())
    with pytest.raises(InputError, match="cannot replace the built-in"):
        register_augmentation("basic", v2.Identity())

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sca_snn import Split, load_stream
from sca_snn.data.transforms import (
    Compose,
    HorizontalFlip,
    RandomBrightness,
    RandomTranslation,
    has_flip_conflict,
    should_flip,
)

TRANSFORMS = st.one_of(
    st.just(HorizontalFlip()),
    st.builds(RandomTranslation, st.integers(0, 11), st.sampled_from(("reflect", "constant"))),
    st.builds(RandomBrightness, st.floats(0, 1)),
)


def apply_reference(transform, images, flip_mask, rng):
    count, height, width, _ = images.shape
    match transform:
        case HorizontalFlip():
            return np.where(flip_mask[:, None, None, None], images[:, :, ::-1], images)
        case RandomTranslation(shift, padding):
            padded = np.pad(images, [(0, 0), (shift, shift), (shift, shift), (0, 0)], padding)
            offsets = zip(padded, *rng.integers(2 * shift + 1, size=(2, count)), strict=True)
            return np.stack(
                [x[top : top + height, left : left + width] for x, top, left in offsets]
            )
        case RandomBrightness(strength):
            factors = 1 + strength * rng.uniform(-1, 1, (count, 1, 1, 1))
            return np.rint(images * factors).clip(0, 255).astype(np.uint8)


@given(st.lists(TRANSFORMS, max_size=4), st.tuples(*[st.integers(1, 6)] * 4), st.integers(0, 99))
def test_composed_transforms_equal_their_references_applied_in_turn(transforms, shape, seed):
    expected = images = np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)
    flip_mask, batch = np.arange(len(images)) % 2 == seed % 2, torch.tensor(images)
    actual = Compose(transforms)(batch, np.random.default_rng(seed), flip_mask)
    rng = np.random.default_rng(seed)
    for transform in transforms:
        expected = apply_reference(transform, expected, flip_mask, rng)
    assert np.array_equal(actual, expected)
    assert np.array_equal(batch, images)


def test_a_flip_without_a_mask_flips_about_half():
    images = torch.tensor([0, 1], dtype=torch.uint8).repeat(200, 1, 1)[..., None]
    flipped = Compose([HorizontalFlip()])(images, np.random.default_rng(0))
    assert 70 < flipped[:, 0, 0].sum() < 130


@pytest.fixture(scope="module")
def sample_tasks():
    return load_stream("mnist-sample", "fashion-mnist-sample", tasks=10)


def flip_randomly(split):
    """Return classes that are symmetric in distribution, as those of photographs are."""
    return Split(Compose([HorizontalFlip()])(split.images, np.random.default_rng(0)), split.labels)


@pytest.mark.parametrize("per_class", [2, 19, 50, 500])
def test_digits_and_clothes_are_not_flipped(sample_tasks, per_class):
    rng = np.random.default_rng(0)
    assert not any(should_flip(task.train.sample(per_class, rng)) for task in sample_tasks)


def test_symmetric_classes_are_flipped_unless_they_have_too_few_images(sample_tasks):
    for task in sample_tasks:
        train = flip_randomly(task.train)
        assert should_flip(train)
        assert not should_flip(train.sample(19, np.random.default_rng(0)))


def test_one_flipped_pair_prevents_flipping(sample_tasks):
    symmetric = [flip_randomly(task.train) for task in sample_tasks[:3]]
    parts = [Split(split.images, split.labels + 2 * i) for i, split in enumerate(symmetric)]
    boots = sample_tasks[-1].train.images[-20:]
    assert should_flip(Split.concatenate(parts))
    for label, images in ((6, boots), (7, boots.flip(2))):
        parts.append(Split(images, torch.full((20,), label)))
    assert not should_flip(Split.concatenate(parts))


def test_a_mean_that_is_asymmetric_by_chance_is_no_flip_conflict():
    noise = torch.randint(256, (220, 8, 8, 1), generator=torch.Generator().manual_seed(0)).byte()
    assert not has_flip_conflict(Split(noise, (torch.arange(220) < 20).long()))

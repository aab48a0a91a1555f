"""Recovering the pixel range of float images that were normalized by a mean and a deviation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sca_snn.data.input_spec import UINT8_RANGE, PixelRange, get_bounds
from sca_snn.data.pixel_values import FLOAT, UINT8, PixelStats
from sca_snn.data.pixels import RGBA_CHANNELS
from sca_snn.data.source_scale import (
    PixelScale,
    RangeOrError,
    build_scale_error,
    find_float_range,
)

MIN_SAMPLE_COUNT, SAMPLE_COUNT, MAX_SAMPLE_VALUES = 16, 512, 2**21
# An estimated range ignores this percentage of the images' extremes, which may be outliers.
OUTLIER_PERCENT = 1
# In gray levels. float16 rounds a normalized value by up to a tenth of one.
LEVEL_TOLERANCE = 0.2
# Splits that were each normalized by their own statistics differ by less than this fraction.
MAX_SPLIT_DIFFERENCE = 0.1

Sample = list[np.ndarray]
"""Float images (H, W, C) of one split."""


@dataclass(frozen=True)
class Normalization:
    """The `ScalePolicy` of a normalized source."""

    pixel_range: PixelRange
    is_exact: bool
    """Whether the range is known to be black and white, and not just the values that occur."""

    def __call__(self, stats: Sequence[PixelStats]) -> list[RangeOrError]:
        return [*map(self._select_range, stats)]

    def _select_range(self, stats: PixelStats) -> RangeOrError:
        if stats.dtype == UINT8 and self.is_exact:
            return UINT8_RANGE
        if stats.dtype == FLOAT and (stats.is_near(self.pixel_range) or not self.is_exact):
            return self.pixel_range
        return build_scale_error(
            "the images are normalized to values from {:g} to {:g}, but one has {} values from "
            "{:g} to {:g}".format(*get_bounds(self.pixel_range), *stats[:3])
        )

    def annotate_scale(self, scale: PixelScale) -> PixelScale:
        return scale._replace(normalization="exact" if self.is_exact else "estimated")


def select_sample_rows(count: int) -> list[int]:
    """Return distinct rows in an order in which every prefix is spread over all of them."""
    return np.random.default_rng(0).choice(count, min(count, SAMPLE_COUNT), replace=False).tolist()


def collect_sample(images: Iterable[object]) -> Sample:
    """Copy decoded images up to a limit, or none if one is not a float array without alpha."""
    sample, value_count = [], 0
    for image in images:
        if not (isinstance(image, np.ndarray) and image.dtype.kind == "f"):
            return []
        if image.shape[-1] == RGBA_CHANNELS or not np.isfinite(image).all():
            return []
        sample.append(image.astype(np.float32))
        value_count += image.size
        if value_count >= MAX_SAMPLE_VALUES and len(sample) >= MIN_SAMPLE_COUNT:
            break
    return sample


def build_exact_range(blacks: Iterable[float], whites: Iterable[float]) -> PixelRange:
    """Round each channel's bounds, so that every route to one normalization gives one range."""
    pairs = [
        (float(f"{low:.5g}"), float(f"{high:.5g}"))
        for low, high in zip(blacks, whites, strict=True)
    ]
    return pairs[0] if len(set(pairs)) == 1 else tuple(bound for pair in pairs for bound in pair)


def infer_normalization(samples: Sequence[Sample]) -> Normalization | None:
    """Return None unless a split is normalized. `samples` has an entry for each split."""
    samples = [sample for sample in samples if sample]
    if not any(map(_is_normalized, samples)):
        return None
    images = [image for sample in samples for image in sample]
    if pixel_range := _find_8_bit_range(images):
        return Normalization(pixel_range, is_exact=True)
    if len(samples) > 1:
        _check_splits_agree(*samples)
    lows, highs = ([*map(extreme, images)] for extreme in (np.min, np.max))
    low = np.percentile(lows, OUTLIER_PERCENT, method="lower")
    high = np.percentile(highs, 100 - OUTLIER_PERCENT, method="higher")
    return Normalization((float(low), float(high)), is_exact=False) if low < high else None


def _measure_bounds(sample: Sample) -> tuple[float, float]:
    return min(float(image.min()) for image in sample), max(float(image.max()) for image in sample)


def _is_normalized(sample: Sample) -> bool:
    """Whether the values are fractional, and too negative for an ordinary scale."""
    low, high = _measure_bounds(sample)
    return low < 0 and not find_float_range(low, high) and any((x % 1).any() for x in sample)


def _find_8_bit_range(images: Sample) -> PixelRange | None:
    """If a channel's values lie on 256 evenly spaced levels, its extremes are black and white."""
    if len({image.shape[-1] for image in images}) > 1:
        return None
    blacks, whites = [], []
    for channel in range(images[0].shape[-1]):
        values = np.unique(np.concatenate([image[..., channel].ravel() for image in images]))
        if len(values) < 3:
            return None
        levels = 255 * (values - values[0]) / (values[-1] - values[0])
        rounded = np.rint(levels)
        if np.abs(levels - rounded).max() > LEVEL_TOLERANCE or 1 not in np.diff(rounded):
            return None
        blacks.append(values[0])
        whites.append(values[-1])
    return build_exact_range(blacks, whites)


def _check_splits_agree(train: Sample, test: Sample) -> None:
    bounds = _measure_bounds(train), _measure_bounds(test)
    ranges = [_find_8_bit_range(sample) for sample in (train, test)]
    differ = _is_normalized(train) != _is_normalized(test)
    if all(ranges):
        differ |= np.abs(np.subtract(*bounds)).max() > MAX_SPLIT_DIFFERENCE * np.ptp(bounds[0])
    if differ:
        raise build_scale_error(
            "the splits are not normalized alike: training values range from {:g} to {:g}, and "
            "test values from {:g} to {:g}".format(*bounds[0], *bounds[1])
        )

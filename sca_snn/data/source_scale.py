"""Inference of one pixel scale for a training source."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sca_snn.data.input_spec import (
    UINT8_RANGE,
    UINT16_RANGE,
    UNIT_RANGE,
    NormalizationKind,
    PixelRange,
    get_bounds,
)
from sca_snn.data.pixel_values import BIT_DEPTH_MAXIMA, FLOAT, UINT8, PixelStats
from sca_snn.errors import InputError
from sca_snn.settings import format_setting_name

# Fractional values that peak below this are more likely standardized than dark.
MIN_FRACTIONAL_PEAK = 16
MIN_GRAY_LEVELS = 4
# The percentile of the images' maxima that stands for the source, so hot pixels do not.
PEAK_PERCENTILE = 90

RangeOrError = PixelRange | InputError
ScalePolicy = Callable[[Sequence[PixelStats]], Sequence[RangeOrError]]
"""Returns each image's pixel range, or the reason that it has none."""


class PixelScale(NamedTuple):
    """The fields of `InputSpec` that describe a source's values."""

    pixel_range: PixelRange = UINT8_RANGE
    source_dtype: str = UINT8
    clipped: bool = False
    normalization: NormalizationKind = "none"


def infer_source_ranges(
    stats: Sequence[PixelStats], pixel_range: PixelRange | None = None
) -> list[RangeOrError]:
    """Choose one range for the uint8 images and one for all others."""
    wide = [entry for entry in stats if entry.dtype != UINT8]
    uint8_peak = max((entry.high for entry in stats if entry.dtype == UINT8), default=0)
    wide_range = pixel_range or (_infer_wide_range(wide) if wide else UNIT_RANGE)
    if pixel_range and not wide:
        uint8_range = select_uint8_range(uint8_peak, pixel_range)
    else:
        uint8_range = UNIT_RANGE if uint8_peak == 1 and wide_range == UNIT_RANGE else UINT8_RANGE
    return [uint8_range if entry.dtype == UINT8 else wide_range for entry in stats]


def select_uint8_range(peak: float, stated: PixelRange) -> PixelRange:
    """A stated range that describes floats or 16 bits does not apply to ordinary 8-bit images."""
    low, high = get_bounds(stated)
    return stated if low >= 0 and high <= 255 and (high > 1 or peak <= 1) else UINT8_RANGE


def summarize_scale(stats: Sequence[PixelStats], ranges: Sequence[RangeOrError]) -> PixelScale:
    """Return the scale to save with a task. That of any non-uint8 images takes precedence."""
    wide = (index for index, entry in enumerate(stats) if entry.dtype != UINT8)
    index = next(wide, 0)
    if not stats or isinstance(pixel_range := ranges[index], InputError):
        return PixelScale()
    if (stats[index].dtype, pixel_range) == (UINT8, UINT8_RANGE):
        return PixelScale()
    pairs = zip(stats, ranges, strict=True)
    clipped = any(used == pixel_range and not entry.fits(pixel_range) for entry, used in pairs)
    return PixelScale(pixel_range, stats[index].dtype, clipped)


def build_scale_error(cause: str) -> InputError:
    return InputError(
        f"{cause}. To set the scale, state the values of black and white with "
        f"{format_setting_name('pixel_range')} as LOW,HIGH"
    )


def find_float_range(low: float, high: float, is_integral: bool = False) -> PixelRange | None:
    """Return the ordinary range, 0 to 1 or 0 to 255, that a source with these extremes has."""
    stats = PixelStats(FLOAT, low, high, is_integral)
    if stats.fits(UNIT_RANGE):
        return UNIT_RANGE
    is_8_bit = stats.fits(UINT8_RANGE) and high >= max(MIN_FRACTIONAL_PEAK, -10 * low)
    return UINT8_RANGE if is_8_bit else None


def _infer_wide_range(stats: Sequence[PixelStats]) -> RangeOrError:
    total = PixelStats(
        FLOAT,
        min(entry.low for entry in stats),
        max(entry.high for entry in stats),
        all(entry.is_integral for entry in stats),
        all(entry.is_widened or not entry.high for entry in stats),
    )
    values = f"pixel values range from {total.low:g} to {total.high:g}"
    if total.is_integral and total.fits(UINT16_RANGE):
        if total.is_widened and total.high:
            return UINT16_RANGE
        high = float(next(maximum for maximum in BIT_DEPTH_MAXIMA if total.high <= maximum))
    elif pixel_range := find_float_range(total.low, total.high, total.is_integral):
        high = pixel_range[1]
    else:
        return build_scale_error(
            f"{values}, which is none of 0 to 1, 0 to 255 and integers of up to 16 bits"
        )
    if len(stats) > 1 and _loses_contrast(stats, total, high):
        return build_scale_error(
            f"{values}, and most images would have fewer than {MIN_GRAY_LEVELS} gray levels "
            f"on a scale of 0 to {high:g}"
        )
    return 0.0, high


def _loses_contrast(stats: Sequence[PixelStats], total: PixelStats, high: float) -> bool:
    """Whether the values lie in a narrow band, as with thermal images or a few hot pixels."""
    peak = np.percentile([entry.high for entry in stats], PEAK_PERCENTILE, method="higher")
    span = peak - total.low
    if high == 1:  # Dark 8-bit images divided by 255 span at least one level.
        return bool(0 < span < 0.99 / 255 or (total.high < 1.01 / 255 and not total.is_integral))
    return bool(span >= MIN_FRACTIONAL_PEAK and 255 * span / high < MIN_GRAY_LEVELS)

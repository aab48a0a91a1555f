"""Measuring the pixel values of a batch (N, H, W, C), and mapping them to uint8."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sca_snn.data.input_spec import UINT8_RANGE, UINT16_RANGE, UNIT_RANGE, PixelRange, get_bounds
from sca_snn.data.pixels import RGBA_CHANNELS, composite_on_white, copy_pixels
from sca_snn.errors import InputError

FLOAT, UINT8 = "float", "uint8"
BIT_DEPTH_MAXIMA = tuple(2**bits - 1 for bits in (1, 8, 10, 12, 14, 16))
MAX_14_BIT = 2**14 - 1
UINT8_TO_UINT16 = 257
# Interpolation overshoots a float image's range by up to this fraction.
OVERSHOOT = 0.1
CHUNK_VALUES = 2**17


class PixelStats(NamedTuple):
    """What decides the scale of one image. Fully transparent pixels count as 0."""

    dtype: str
    """An integer dtype's name, or "float"."""
    low: float
    high: float
    is_integral: bool = True
    is_widened: bool = False
    """Whether every value is a multiple of 257, as in an 8-bit image converted to 16 bits."""

    def fits(self, pixel_range: PixelRange) -> bool:
        low, high = get_bounds(pixel_range)
        margin = 0 if self.is_integral else OVERSHOOT * (high - low)
        return low - margin <= self.low and self.high <= high + margin

    def is_near(self, pixel_range: PixelRange) -> bool:
        """Whether it exceeds the range by no more than noise or random erasing would."""
        low, high = get_bounds(pixel_range)
        return 2 * low - high <= self.low and self.high <= 2 * high - low


def get_dtype_name(images: np.ndarray) -> str:
    return FLOAT if images.dtype.kind == "f" else images.dtype.name


def measure_images(images: np.ndarray, has_alpha: bool) -> list[PixelStats]:
    dtype = get_dtype_name(images)
    stats: list[PixelStats] = []
    for rows in _iterate_chunks(images):
        chunk = images[rows]
        if has_alpha:
            check_finite(chunk)
            chunk = np.where(chunk[..., 3:] > 0, chunk[..., :3], 0)
        axes = 1, 2, 3
        lows, highs = chunk.min(axes).astype(float), chunk.max(axes).astype(float)
        check_finite(np.concatenate((lows, highs)))
        is_integral = highs % 1 == 0
        # One row of pixels rules out most images that are not integral.
        for part in (chunk[:, chunk.shape[1] // 2, None], chunk) if dtype == FLOAT else ():
            if is_integral.any():
                candidates = part[is_integral]
                is_integral[is_integral] = (np.rint(candidates) == candidates).all(axes)
        is_widened = (highs % UINT8_TO_UINT16 == 0) & (highs > 0)
        if is_widened.any():
            is_widened &= (chunk % UINT8_TO_UINT16 == 0).all(axes)
        columns = (column.tolist() for column in (lows, highs, is_integral, is_widened))
        stats += map(PixelStats, [dtype] * len(chunk), *columns, strict=True)
    return stats


def scale_images(images: np.ndarray, pixel_range: PixelRange, has_alpha: bool) -> np.ndarray:
    """Map `pixel_range` to 0..255, clipping. An alpha channel is composited on white."""
    if not has_alpha:
        return _scale_values(images, pixel_range)
    scaled = np.empty((*images.shape[:3], 3), np.uint8)
    for index, image in enumerate(images):
        color, alpha = np.split(image, [RGBA_CHANNELS - 1], -1)
        alpha = _scale_values(alpha, _infer_alpha_range(alpha, pixel_range))
        scaled[index] = composite_on_white(np.dstack((_scale_values(color, pixel_range), alpha)))
    return scaled


def _scale_values(values: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    if values.dtype == np.uint8 and pixel_range == UINT8_RANGE:
        return values
    low, high = np.array(pixel_range, np.float64).reshape(-1, 2).T
    if len(low) not in (1, values.shape[-1]):
        raise InputError(
            f"the pixel range has a pair of values for each of {len(low)} channels, "
            f"but an image has {values.shape[-1]}"
        )
    # A scalar factor multiplies faster than an array of one value.
    factor = (255 / (high - low)).astype(np.float32).squeeze()
    scaled = np.empty(values.shape, np.uint8)
    for rows in _iterate_chunks(values):
        chunk = (values[rows] - low if low.any() else values[rows]) * factor
        copy_pixels(np.rint(chunk, out=chunk).clip(0, 255, out=chunk), scaled[rows])
    return scaled


def _infer_alpha_range(alpha: np.ndarray, color_range: PixelRange) -> PixelRange:
    """Alpha may use the full range of its type where the color channels do not."""
    peak = float(alpha.max())
    if alpha.dtype == np.uint8:
        return UNIT_RANGE if peak <= 1 and color_range == UNIT_RANGE else UINT8_RANGE
    if peak <= 1 + OVERSHOOT:
        return UNIT_RANGE
    if peak in BIT_DEPTH_MAXIMA:
        return 0.0, peak
    return next((r for r in ((0.0, max(color_range)), UINT8_RANGE) if peak <= r[1]), UINT16_RANGE)


def _iterate_chunks(values: np.ndarray) -> Iterator[slice]:
    """Slices of the first axis, small enough that a float copy of one stays in the cache."""
    step = max(1, CHUNK_VALUES * len(values) // max(1, values.size))
    return (slice(start, start + step) for start in range(0, len(values), step))


def check_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise InputError("some pixels are NaN or infinite")

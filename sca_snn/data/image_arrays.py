"""Images in arrays, converted a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sca_snn.data.conversion import ConvertedImage, ProgressCallback, ReadResult
from sca_snn.data.input_spec import UINT8_RANGE
from sca_snn.data.pixel_values import UINT8, PixelStats, measure_images, scale_images
from sca_snn.data.pixels import RGBA_CHANNELS, Resize, Size, resize_batch
from sca_snn.data.source_scale import PixelScale, RangeOrError, ScalePolicy, summarize_scale
from sca_snn.errors import InputError


@dataclass(frozen=True)
class ImageArrays:
    """Batches (N, H, W, C) whose rows are numbered consecutively. A group lies within one."""

    arrays: Sequence[np.ndarray]
    native_size: Size | None = None
    scale: PixelScale | None = None
    """Set if the arrays have already been scaled."""

    @property
    def channels(self) -> int:
        channels = max(array.shape[-1] for array in self.arrays)
        return channels if self.native_size else min(channels, 3)

    def get_typical_side(self, rows: np.ndarray) -> int:
        return max(self._locate(rows)[0].shape[1:3])

    def iterate_arrays(self, rows: np.ndarray) -> Iterator[np.ndarray | None]:
        array, start = self._locate(rows)
        return (None if self.scale else array[row - start] for row in rows)

    def read(
        self,
        row_groups: Sequence[np.ndarray],
        resize: Resize,
        policy: ScalePolicy,
        on_progress: ProgressCallback,
    ) -> ReadResult:
        scale, ranges = self.scale, None
        if scale is None and not self._is_ordinary(policy):
            stats = [s for a in self.arrays for s in measure_images(a, self._has_alpha(a))]
            ranges = policy(stats)
            scale = summarize_scale(stats, ranges)
        scaled: dict[int, np.ndarray] = {}
        batches = []
        for rows in row_groups:
            array, start = self._locate(rows)
            if ranges is not None and id(array) not in scaled:
                own_ranges = ranges[start : start + len(array)]
                scaled[id(array)] = _scale_batch(array, own_ranges, self._has_alpha(array))
            batches.append(resize_batch(scaled.get(id(array), array)[rows - start], resize))
            on_progress(len(rows))
        return ReadResult(batches, scale or PixelScale())

    def _is_ordinary(self, policy: ScalePolicy) -> bool:
        """Whether these are opaque 8-bit images that need neither measuring nor scaling."""
        if any(array.dtype != np.uint8 or self._has_alpha(array) for array in self.arrays):
            return False
        peak = max(float(array.max(initial=0)) for array in self.arrays)
        extremes = [PixelStats(UINT8, 0.0, high) for high in (min(peak, 1.0), peak)]
        return all(pixel_range == UINT8_RANGE for pixel_range in policy(extremes))

    def _has_alpha(self, array: np.ndarray) -> bool:
        return array.shape[-1] == RGBA_CHANNELS and not self.native_size

    def _locate(self, rows: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the array that holds `rows`, and the number of its first row."""
        start = 0
        for array in self.arrays[:-1]:
            if len(rows) and rows[0] < start + len(array):
                return array, start
            start += len(array)
        return self.arrays[-1], start


def convert_batch(batch: np.ndarray, resize: Resize, policy: ScalePolicy) -> list[ConvertedImage]:
    """Measure, scale and resize a batch. No image has pixels if `policy` gives any an error."""
    has_alpha = batch.shape[-1] == RGBA_CHANNELS
    stats = measure_images(batch, has_alpha)
    ranges = policy(stats)
    if error := next((r for r in ranges if isinstance(r, InputError)), None):
        return [ConvertedImage(entry, error, None) for entry in stats]
    pixels = resize_batch(_scale_batch(batch, ranges, has_alpha), resize)
    return [*map(ConvertedImage, stats, ranges, pixels, strict=True)]


def _scale_batch(batch: np.ndarray, ranges: Sequence[RangeOrError], has_alpha: bool) -> np.ndarray:
    scaled = np.empty((*batch.shape[:3], batch.shape[3] - has_alpha), np.uint8)
    for pixel_range in (distinct := dict.fromkeys(ranges)):
        if isinstance(pixel_range, InputError):
            raise pixel_range
        if len(distinct) == 1:
            return scale_images(batch, pixel_range, has_alpha)
        mask = np.array([used == pixel_range for used in ranges])
        scaled[mask] = scale_images(batch[mask], pixel_range, has_alpha)
    return scaled

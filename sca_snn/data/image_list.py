"""Images in files or separate objects, converted one at a time."""

import contextlib
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from sca_snn.data.conversion import ProgressCallback, ReadResult, build_range_guesser, convert_image
from sca_snn.data.decoding import (
    decode_image,
    get_longer_side,
    suppress_pillow_warnings,
)
from sca_snn.data.pixel_values import UINT8, PixelStats
from sca_snn.data.pixels import Resize
from sca_snn.data.source_scale import RangeOrError, ScalePolicy, summarize_scale
from sca_snn.errors import InputError

SIDE_SAMPLE_COUNT = 64
IMAGES_PER_JOB = 32


@dataclass(frozen=True)
class ImageList:
    """Paths, Pillow images or arrays, of any sizes. They are decoded in parallel."""

    images: Sequence[Any]
    failures: dict[int, str] | None = field(default=None, kw_only=True)
    """If given, collects the reason for each row that fails, instead of raising InputError."""

    native_size = None
    channels = 3

    def get_typical_side(self, rows: np.ndarray) -> int:
        sides = []
        with suppress_pillow_warnings():
            for row in rows[:: max(1, len(rows) // SIDE_SAMPLE_COUNT)]:
                try:
                    sides.append(get_longer_side(self.images[row]))
                except InputError as error:
                    self._fail(row, error)
        return statistics.median_high(sides)

    def iterate_arrays(self, rows: np.ndarray) -> Iterator[np.ndarray | None]:
        for row in rows:
            image, array = self.images[row], None
            if isinstance(image, np.ndarray | torch.Tensor):
                with contextlib.suppress(InputError):  # `read` reports it.
                    array = np.asarray(decode_image(image, None))
            yield array

    def read(
        self,
        row_groups: Sequence[np.ndarray],
        resize: Resize,
        policy: ScalePolicy,
        on_progress: ProgressCallback,
    ) -> ReadResult:
        size = resize.size
        batches = [np.zeros((len(rows), *size, self.channels), np.uint8) for rows in row_groups]
        outputs = {
            row: output
            for rows, batch in zip(row_groups, batches, strict=True)
            for row, output in zip(rows.tolist(), batch, strict=True)
        }
        stats: dict[int, PixelStats] = {}
        used_ranges: dict[int, RangeOrError] = {}
        guess_range = build_range_guesser(policy)

        def convert(row: int, pixel_range: RangeOrError | None = None) -> None:
            choose_range = guess_range if pixel_range is None else lambda _: pixel_range
            try:
                image = decode_image(self.images[row], size)
                stats[row], used_ranges[row], pixels = convert_image(image, resize, choose_range)
            except InputError as error:
                self._fail(row, error)
            else:
                if pixels is not None and row in outputs:
                    outputs[row][:] = pixels

        self._map_rows(convert, list(outputs), on_progress)
        # Unless these are ordinary 8-bit images, the scale depends on the unselected rows too.
        if any(entry.dtype != UINT8 for entry in stats.values()) or all(
            entry.high <= 1 for entry in stats.values()
        ):
            self._map_rows(convert, [row for row in range(len(self.images)) if row not in outputs])
        rows = sorted(stats)
        ordered_stats = [stats[row] for row in rows]
        ranges = dict(zip(rows, policy(ordered_stats), strict=True))
        stale_rows = []
        for row in filter(outputs.__contains__, rows):
            if isinstance(pixel_range := ranges[row], InputError):
                self._fail(row, pixel_range)
            elif pixel_range != used_ranges[row]:
                stale_rows.append(row)
        self._map_rows(lambda row: convert(row, ranges[row]), stale_rows)
        return ReadResult(batches, summarize_scale(ordered_stats, list(ranges.values())))

    def _fail(self, row: int, error: InputError) -> None:
        if self.failures is None:
            image = self.images[row]
            name = image if isinstance(image, str | os.PathLike) else f"at index {row}"
            raise InputError(f"cannot read the image {name}: {error}") from None
        self.failures[row] = str(error)

    @staticmethod
    def _map_rows(
        function: Callable[[int], None], rows: list[int], on_progress: ProgressCallback = int
    ) -> None:
        def run_job(start: int) -> int:
            job_rows = rows[start : start + IMAGES_PER_JOB]
            for row in job_rows:
                function(row)
            return len(job_rows)

        with suppress_pillow_warnings(), ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for count in pool.map(run_job, range(0, len(rows), IMAGES_PER_JOB)):
                on_progress(count)

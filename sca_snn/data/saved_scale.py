"""The pixel range of prediction and evaluation inputs, given a task's saved scale.

Each image's range follows from its own values and the task. The rest of the batch can confirm a
doubtful range or cause a refusal, but never changes a range, so it never changes a result.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sca_snn.data.input_spec import (
    MIXED_DTYPE,
    UINT8_RANGE,
    UINT16_RANGE,
    UNIT_RANGE,
    InputSpec,
    PixelRange,
    get_bounds,
)
from sca_snn.data.pixel_values import FLOAT, MAX_14_BIT, UINT8, PixelStats
from sca_snn.data.source_scale import (
    MIN_FRACTIONAL_PEAK,
    RangeOrError,
    ScalePolicy,
    build_scale_error,
    select_uint8_range,
)
from sca_snn.errors import InputError
from sca_snn.settings import StreamSettings


class Candidate(NamedTuple):
    pixel_range: PixelRange | None
    is_certain: bool = True


def build_input_policy(input_spec: InputSpec, pixel_range: PixelRange | None) -> ScalePolicy:
    """Return the policy for inputs of a trained task. `pixel_range` is validated here."""
    if pixel_range is not None:
        pixel_range = StreamSettings.from_options(pixel_range=pixel_range).pixel_range
    return functools.partial(_resolve_input_ranges, input_spec=input_spec, pixel_range=pixel_range)


def _resolve_input_ranges(
    stats: Sequence[PixelStats], input_spec: InputSpec, pixel_range: PixelRange | None = None
) -> list[RangeOrError]:
    """Return each image's range, or an error if it is ambiguous. `pixel_range` overrides."""
    if pixel_range:
        return [
            select_uint8_range(entry.high, pixel_range) if entry.dtype == UINT8 else pixel_range
            for entry in stats
        ]
    candidates = {entry: _find_candidate(entry, input_spec) for entry in set(stats)}
    confirmed = defaultdict[str, set[PixelRange]](set)
    for entry, (candidate, is_certain) in candidates.items():
        if candidate and is_certain and entry.high:
            confirmed[entry.dtype].add(candidate)

    def resolve(entry: PixelStats) -> RangeOrError:
        candidate, is_certain = candidates[entry]
        ranges = confirmed[entry.dtype]
        if len(ranges) > 1 and entry.dtype != UINT8:
            scales = " and ".join("{:g} to {:g}".format(*get_bounds(r)) for r in sorted(ranges))
            return build_scale_error(f"the {entry.dtype} images mix the scales {scales}")
        if candidate and (is_certain or candidate in ranges):
            return candidate
        cause = (
            f"the scale of {entry.dtype} pixel values from {entry.low:g} to {entry.high:g} is "
            f"ambiguous: {_describe_training_scale(input_spec)}"
        )
        if input_spec.normalization == "estimated" and entry.dtype == UINT8:
            return InputError(
                f"{cause}. Only a copy of a task's own images takes pixel_range=(0, 255)"
            )
        return build_scale_error(cause)

    resolved = {entry: resolve(entry) for entry in candidates}
    return [resolved[entry] for entry in stats]


def _find_candidate(stats: PixelStats, input_spec: InputSpec) -> Candidate:
    saved, source_dtype = input_spec.pixel_range, input_spec.source_dtype
    if input_spec.normalization != "none" and (candidate := _find_normalized(stats, input_spec)):
        return candidate
    has_source_dtype = stats.dtype == source_dtype
    has_own_scale = source_dtype != MIXED_DTYPE and (source_dtype, saved) != (UINT8, UINT8_RANGE)
    fits = has_own_scale and (stats.fits(saved) or (input_spec.clipped and has_source_dtype))
    if stats.dtype == UINT8:
        if has_own_scale and has_source_dtype and (input_spec.clipped or stats.high <= max(saved)):
            return Candidate(saved)
        # A maximum of 1 may be a binary mask or a nearly black image.
        return Candidate(UINT8_RANGE, stats.high != 1)
    if has_source_dtype and source_dtype != FLOAT:
        return Candidate(saved if fits else None)
    if stats.low == stats.high == 0:
        return Candidate(saved if fits else UINT8_RANGE)
    if not fits:
        if source_dtype == MIXED_DTYPE and not stats.fits(UNIT_RANGE):
            return Candidate(None)
        return _find_conventional_range(stats)
    if stats.fits(UNIT_RANGE) and max(saved) >= MIN_FRACTIONAL_PEAK:
        is_fraction = stats.dtype == FLOAT and not has_source_dtype
        return Candidate(UNIT_RANGE) if is_fraction else Candidate(saved, False)
    may_be_8_bit = stats.fits(UINT8_RANGE) and max(saved) > 255 and not has_source_dtype
    return Candidate(saved, not may_be_8_bit)


def _find_normalized(stats: PixelStats, input_spec: InputSpec) -> Candidate | None:
    """Return None for an input that is not normalized, if the task can take such inputs."""
    saved = input_spec.pixel_range
    if stats.dtype == FLOAT:
        # Without a negative value, it may also be an image that was not normalized.
        is_known = input_spec.source_dtype == FLOAT
        if is_known and stats.is_near(saved):
            return Candidate(saved, stats.low < 0 and (input_spec.clipped or stats.fits(saved)))
        if not is_known or stats.low < 0:
            return Candidate(None)
    if input_spec.normalization == "estimated":
        return Candidate(None)
    return None if stats.dtype == UINT8 else _find_conventional_range(stats)


def _find_conventional_range(stats: PixelStats) -> Candidate:
    """For an input that the task's own scale does not cover."""
    if stats.dtype == FLOAT and stats.fits(UNIT_RANGE):
        return Candidate(UNIT_RANGE)
    if stats.fits(UINT8_RANGE) and stats.dtype != "uint16" and stats.high >= -10 * stats.low:
        return Candidate(
            UINT8_RANGE, stats.high >= (2 if stats.is_integral else MIN_FRACTIONAL_PEAK)
        )
    if stats.is_integral and stats.fits(UINT16_RANGE):
        # Otherwise it may be a dark 16-bit image, or a bright one of 8 to 14 bits.
        return Candidate(UINT16_RANGE, stats.is_widened or stats.high > MAX_14_BIT)
    return Candidate(None)


def _describe_training_scale(input_spec: InputSpec) -> str:
    if input_spec.source_dtype == MIXED_DTYPE:
        return "the tasks were trained on different scales"
    low, high = get_bounds(input_spec.pixel_range)
    trained_on = f"{input_spec.source_dtype} values from {low:g} to {high:g}"
    if input_spec.normalization == "none":
        return f"the task was trained on {trained_on}"
    return f"the task was trained on normalized {trained_on}, so normalize the images likewise"

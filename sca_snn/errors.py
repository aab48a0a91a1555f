"""Errors and warnings that the command reports without a traceback."""

import contextlib
import re
from collections.abc import Iterator

# torch's CPU allocator, C++, CUDA and cuBLAS all report this as a RuntimeError.
OUT_OF_MEMORY_PATTERN = re.compile(
    "can't allocate memory|not enough memory|out of memory|bad_alloc|ALLOC_FAILED"
)
TRAINING_MEMORY_ADVICE = (
    "The activations grow with batch_size (--batch-size), image_size (--image-size), time_steps "
    "(--time-steps) and the widths (--first-widths, --growth-widths, --widths), and shrink with "
    "stem_stride (--stem-stride). The data grows with image_size and train_per_class "
    "(--train-per-class), and the replay buffer with memory (--memory)"
)
INFERENCE_MEMORY_ADVICE = (
    "Memory use grows with the number of images in one call, and with the run's image_size, "
    "time_steps and widths. Pass fewer images, or select another device (--device)"
)


class InputError(ValueError):
    """A setting, a data source or a saved run cannot be used. The message names the cause."""


class TrainingError(RuntimeError):
    """Training cannot continue. The last checkpoint is intact."""


class OutOfMemoryError(TrainingError):
    """An allocation failed. The message names the settings that determine memory use."""


class Terminated(KeyboardInterrupt):
    """Training received SIGTERM, and stopped after it saved its state."""


class UnusedSettingWarning(UserWarning):
    """A stated setting is ignored, because the selected method does not use it."""


class IncompleteSweepWarning(UserWarning):
    """Failed or unfinished runs of a sweep are excluded from its means."""


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError) and not isinstance(error, TrainingError):
        return OUT_OF_MEMORY_PATTERN.search(str(error)) is not None
    return isinstance(error, MemoryError)


@contextlib.contextmanager
def explain_out_of_memory(advice: str) -> Iterator[None]:
    """Replace a failed allocation, on any device, by an `OutOfMemoryError` with `advice`."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        detail = str(error).partition("\n")[0] or type(error).__name__
        raise OutOfMemoryError(f"out of memory: {detail}\n{advice}.") from error

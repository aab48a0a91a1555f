"""The demo: ten tasks from the samples that ship in the package."""

import tempfile
from typing import Any

from sca_snn.runs.train import train
from sca_snn.settings import drop_unused_settings
from sca_snn.storage.atomic_write import PathLike
from sca_snn.storage.results import Results

DEMO: dict[str, Any] = {
    "data": ("fashion-mnist-sample", "mnist-sample"),
    "tasks": 10,
    "epochs": 2,
    "batch_size": 32,
    "stem_stride": 2,
    "first_widths": (16, 32, 64, 128),
}


def demo(out: PathLike | None = None, **options: Any) -> Results:
    """Learn clothes and digits alternately, on small columns. Without `out`, the run is deleted.

    `options` are those of `train`.
    """
    defaults = drop_unused_settings(DEMO | {"method": options.get("method", "sca")})
    with tempfile.TemporaryDirectory() as temporary_directory:
        return train(out=out or temporary_directory, **defaults | options)

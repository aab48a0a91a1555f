"""Sources that are Avalanche benchmarks. Each experience becomes a task."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset

from sca_snn.data.class_names import is_numbered
from sca_snn.data.source import ALL_TASKS, ReadOptions, Source
from sca_snn.data.sources.datasets import read_datasets
from sca_snn.errors import InputError


def is_benchmark(source: Any) -> bool:
    return hasattr(source, "train_stream") and hasattr(source, "test_stream")


def read_benchmark(benchmark: Any, options: ReadOptions) -> Source:
    """Read all experiences as one source, so that they share one pixel scale."""
    train, test = (
        [experience.dataset for experience in stream]
        for stream in (benchmark.train_stream, benchmark.test_stream)
    )
    if not train or len(test) not in (1, len(train)):
        raise InputError(
            f"the benchmark has {len(train)} training and {len(test)} test experiences; expected "
            "a test experience for each training experience, or one for all"
        )
    source = read_datasets(ConcatDataset(train), ConcatDataset(test), options)
    indices = [*range(len(train)), *(range(len(test)) if len(test) == len(train) else [ALL_TASKS])]
    task_indices = np.repeat(indices, [*map(len, train + test)])
    return replace(
        source,
        name=type(benchmark).__name__,
        classes=_name_classes(benchmark, source, task_indices),
        test_origin="the test stream",
        task_indices=task_indices,
    )


def _name_classes(benchmark: Any, source: Source, task_indices: np.ndarray) -> list[str]:
    """Under one task label, a label that recurs is one class. Bare numbers would stay separate."""
    task_labels = {label for e in benchmark.train_stream for label in getattr(e, "task_labels", ())}
    occurrences = {*zip(task_indices[source.train.rows], source.train.labels, strict=True)}
    if len(task_labels) > 1 or len(occurrences) <= len(source.classes):
        return source.classes
    return [f"class {name}" if is_numbered(name) else name for name in source.classes]

"""Grouping runs that differ only in their seed, so that tables and plots can average them."""

import functools
import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Union

from sca_snn.analysis.inspection import SWEEP_INDEX, Inspection, RunLike, inspect_run
from sca_snn.analysis.metrics import collect_metrics
from sca_snn.analysis.sweep_index import read_sweep
from sca_snn.errors import IncompleteSweepWarning, InputError
from sca_snn.formatting import Rows
from sca_snn.settings.resolution import INTERNAL_PATH_PREFIXES
from sca_snn.storage.run_directory import MANIFEST, parse_path

MAX_LISTED_RUNS = 10

Labels = Union[Sequence[str], Mapping[str, str], None]  # noqa: UP007
"""A name for each item in order, or replacements by default name."""


@dataclass
class RunGroup:
    name: str
    sources: Sequence[RunLike]
    is_aggregate: bool = True
    """False for a run or a learner that was passed by itself."""
    excluded: dict[str, str] = field(default_factory=dict)
    """The reason why each planned run that is not in `sources` is excluded, by directory."""
    saved_metrics: Rows | None = None

    @functools.cached_property
    def runs(self) -> list[Inspection]:
        return [*map(inspect_run, self.sources)]

    @functools.cached_property
    def metrics(self) -> Rows:
        return self.saved_metrics or [*map(collect_metrics, self.runs)]

    def format_run_count(self) -> str:
        count = len(self.sources)
        return f"{count} of {count + len(self.excluded)}" if self.excluded else str(count)


GroupLike = Union[RunLike, Sequence[RunLike], RunGroup]  # noqa: UP007
"""A run, a learner, a list of them, a sweep's directory, or that of one of its settings."""


def load_groups(*sources: GroupLike) -> list[RunGroup]:
    """Return a group for each source, or for each setting of a sweep. Warns of excluded runs."""
    if not sources:
        raise InputError("expected at least one run directory, sweep directory or learner")
    entries = [(source, group) for source in sources for group in _load_source(source)]
    groups = [group for _, group in entries]
    loaded = [(source, group) for source, group in entries if source is not group]
    _disambiguate_names(loaded)
    reasons = [f"{key} ({why})" for _, group in loaded for key, why in group.excluded.items()]
    listed = "; ".join(reasons[:MAX_LISTED_RUNS]) + ("; ..." if reasons[MAX_LISTED_RUNS:] else "")
    if not any(group.sources for group in groups):
        raise InputError(f"the sweep has no finished run: {listed}")
    if reasons:
        message = f"the means exclude {len(reasons)} of the sweep's runs: {listed}"
        warnings.warn(message, IncompleteSweepWarning, skip_file_prefixes=INTERNAL_PATH_PREFIXES)
    return groups


def _load_source(source: GroupLike) -> list[RunGroup]:
    if isinstance(source, RunGroup):
        return [source]
    if isinstance(source, str | os.PathLike):
        if groups := _load_sweep(parse_path(source, "the directory")):
            return groups
    elif isinstance(source, Sequence):
        return [_load_list(source)]
    run = inspect_run(source)
    return [RunGroup(run.name, [run], is_aggregate=False)]


def _load_sweep(path: Path) -> list[RunGroup]:
    """Return no group if `path` is neither a sweep's directory nor that of one of its settings."""
    if os.path.exists(path / MANIFEST):
        return []
    for root, subdirectory in ((path, ""), (path.resolve().parent, path.resolve().name)):
        if os.path.exists(root / SWEEP_INDEX):
            return [
                RunGroup(setting, [row["folder"] for row in rows], True, excluded, rows)
                for setting, (rows, excluded) in read_sweep(root, subdirectory).items()
            ]
    if any(path.glob(f"*/seed-*/{MANIFEST}")):
        raise InputError(f"{path} has runs but no {SWEEP_INDEX}; repeat the sweep to write it")
    return []


def _load_list(sources: Sequence[RunLike]) -> RunGroup:
    runs = [*map(inspect_run, sources)]
    if not runs:
        raise InputError("a list of runs must not be empty")
    if len({len(run.tasks) for run in runs}) > 1:
        counts = ", ".join(f"{run.name} has {len(run.tasks)}" for run in runs)
        raise InputError(f"runs with different numbers of tasks cannot be averaged: {counts}")
    return RunGroup(runs[0].settings.method, runs)


def _disambiguate_names(entries: Sequence[tuple[GroupLike, RunGroup]]) -> None:
    """Prefix a repeated name with its directory's, and if it is still repeated with a number."""
    counts = Counter(group.name for _, group in entries)
    for source, group in entries:
        if counts[group.name] > 1 and isinstance(source, str | os.PathLike):
            path = parse_path(source, "the directory").resolve()
            is_sweep = os.path.exists(path / SWEEP_INDEX)
            prefix = (path if is_sweep else path.parent).name.encode(errors="replace").decode()
            group.name = f"{prefix}/{group.name}"
    counts = Counter(group.name for _, group in entries)
    for number, (_, group) in enumerate(entries, start=1):
        if counts[group.name] > 1:
            group.name = f"{number}: {group.name}"


def match_labels(names: Sequence[str], labels: Labels) -> list[str | None]:
    """Return the label that replaces each of `names`, or None where the name stays."""
    if labels is None:
        return [None] * len(names)
    if isinstance(labels, Mapping):
        replacements = {str(name): str(label) for name, label in labels.items()}
        if unknown := replacements.keys() - set(names):
            raise InputError(f"labels has the key {min(unknown)!r}; expected keys in {[*names]}")
        return [*map(replacements.get, names)]
    is_single = isinstance(labels, str) or not hasattr(labels, "__iter__")
    replaced: list[str | None] = [*map(str, [labels] if is_single else labels)]
    if len(replaced) != len(names):
        raise InputError(f"labels has {len(replaced)} entries; expected one for each of {[*names]}")
    return replaced

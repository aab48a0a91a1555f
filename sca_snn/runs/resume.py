"""Whether a directory contains the requested run, and whether that run is finished."""

import os
from typing import Any

from sca_snn.data.sources.builtin import DATASET_NAMES
from sca_snn.data.stream import SourceLike
from sca_snn.errors import InputError
from sca_snn.settings import RunSettings, drop_unused_settings, format_setting_name
from sca_snn.settings.components import get_source_digests
from sca_snn.storage.manifest import Manifest
from sca_snn.storage.results import build_config
from sca_snn.storage.run_directory import RunDirectory

# These do not affect what is learned. Data is compared by content, not by path.
CHANGEABLE_SETTINGS = {"data", "data_dir", "device", "cuda_graphs", "save_every"}


def describe_source(source: SourceLike) -> str:
    """Return the source's entry in `config.toml`, which is valid from any working directory."""
    if not isinstance(source, str | os.PathLike):
        return f"<{type(source).__name__}>"
    if source in DATASET_NAMES:
        return str(source)
    return os.path.abspath(os.path.expanduser(source)).encode(errors="replace").decode()


def select_manifest(directory: RunDirectory, requested: Manifest) -> Manifest:
    """Return the manifest to continue from. A run with other settings or data is refused."""
    existing = directory.find_manifest()
    if existing is None or not (existing.tasks or directory.has_checkpoint):
        return requested
    requested = _apply_saved_defaults(requested, existing)
    if differences := _find_differences(existing, requested):
        raise InputError(
            f"{directory.path} contains a different run, which is left unchanged: "
            f"{'; '.join(differences)}. Choose another directory, or add a task with `learn`"
        )
    assert requested.stream is not None
    if len(existing.stream_task_numbers) == len(requested.stream.fingerprints):
        return existing
    return existing.model_copy(update={"settings": requested.settings, "stream": requested.stream})


def is_finished(directory: RunDirectory, options: dict[str, Any], stop_after: int | None) -> bool:
    """Whether `train` would have nothing to do, as far as is known without reading the data."""
    try:
        existing = directory.read_manifest()
    except InputError:
        return False
    if existing.stream is None:
        return False
    settings, saved = RunSettings.resolve(**drop_unused_settings(options)), build_config(existing)
    if _find_changed_functions(existing):
        return False
    stream = settings.stream.replace(data=[*map(describe_source, settings.stream.data)])
    requested = stream.model_dump(mode="json") | settings.learner.model_dump(mode="json")
    # Unless they are stated, the data or the saved run determines these.
    undetermined = {"tasks", "image_size", *existing.stream.defaulted} - options.keys()
    compared = requested.keys() - undetermined - CHANGEABLE_SETTINGS | {"data", "method"}
    task_count = len(existing.stream.fingerprints)
    return len(existing.stream_task_numbers) >= min(stop_after or task_count, task_count) and all(
        saved.get(name) == requested[name] for name in compared
    )


def _apply_saved_defaults(requested: Manifest, existing: Manifest) -> Manifest:
    """A run keeps the defaults that it started with, even if this version's differ."""
    if not (existing.stream and requested.stream):
        return requested
    if existing.settings.method != requested.settings.method:
        return requested
    names = {*existing.stream.defaulted} & {*requested.stream.defaulted} - CHANGEABLE_SETTINGS
    saved_defaults = {name: value for name, value in existing.settings if name in names}
    settings = requested.settings.model_copy(update=saved_defaults)
    return requested.model_copy(update={"settings": settings})


def _find_changed_functions(existing: Manifest) -> list[str]:
    """A function that was edited in a notebook must not get the results of its former code."""
    settings, descriptions = existing.settings, dict[str, str]()
    for number in existing.stream_task_numbers.values():
        current = get_source_digests(settings, number)
        for setting, digest in existing.tasks[number - 1].source_digests.items():
            if current.get(setting, digest) != digest:
                name = f"{setting}={getattr(settings, setting)!r}"
                descriptions.setdefault(setting, f"the code of {name} changed after task {number}")
    return [*descriptions.values()]


def _find_differences(existing: Manifest, requested: Manifest) -> list[str]:
    if existing.stream is None or requested.stream is None:
        return ["it is a model that was saved without a stream"]
    old, new = build_config(existing), build_config(requested)
    for config in (old, new):
        if isinstance(config["class_order"], list):
            config["class_order"] = [*map(str, config["class_order"])] or None
    names = ["method"] if old["method"] != new["method"] else new
    differences = [
        f"{format_setting_name(name)} was {old[name]!r} and is now {new[name]!r}"
        for name in names
        if name not in CHANGEABLE_SETTINGS and old[name] != new[name]
    ]
    differences += _find_changed_functions(existing)
    pairs = zip(existing.stream.fingerprints, requested.stream.fingerprints, strict=False)
    changed_positions = [position for position, (a, b) in enumerate(pairs, start=1) if a != b]
    if changed_positions and (not differences or old["data"] != new["data"]):
        differences.append(
            f"the data of task {changed_positions[0]} differs from what was read from "
            + ", ".join(old["data"])
        )
    return differences

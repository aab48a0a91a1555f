"""Reading settings from a TOML file."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sca_snn.errors import InputError

# Every version writes all of these to a run's config.toml.
SAVED_CONFIG_KEYS = frozenset(
    {"method", "scenario", "preset", "seed", "device", "save_every", "stem_stride", "first_widths"}
    | {"neuron", "time_steps", "gradient", "weights", "precision", "backend", "surrogate"}
    | {"epochs", "task_images", "batch_size", "optimizer", "learning_rate", "schedule", "warmup"}
)


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings in a TOML file. Keys may be written with dashes, like the options."""
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"cannot read the config file {path}: {error}") from None
    return normalize_config(table, str(path))


def normalize_config(table: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """`table` with underscores in its keys and `data` as a list. Errors name `origin`."""
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise InputError(f"{origin} gives one setting twice, with dashes and with underscores")
    if isinstance(values.get("data"), str):
        values["data"] = [values["data"]]
    return values


def is_saved_config(values: Mapping[str, Any]) -> bool:
    """Whether `values` list every setting, as a run's config.toml does."""
    return values.keys() >= SAVED_CONFIG_KEYS

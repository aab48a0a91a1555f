"""The base class of all settings, and the error messages that name an invalid one."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from sca_snn.errors import InputError


class SettingsGroup(BaseModel):
    """Immutable settings that are validated on construction."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_booleans(cls, values: Any) -> Any:
        """Pydantic would convert a boolean to 0 or 1 for a numeric setting."""
        for name, value in values.items() if isinstance(values, dict) else ():
            if not isinstance(value, bool) or name not in cls.model_fields:
                continue
            annotation = cls.model_fields[name].annotation
            if bool not in (annotation, *get_args(annotation)):
                raise ValueError(f"{format_setting_name(name)} cannot be {value}")
        return values

    @classmethod
    def from_options(cls, /, **options: Any) -> Self:
        """Construct the settings, or raise an `InputError` that names the invalid one."""
        try:
            return cls(**options)
        except ValidationError as error:
            raise InputError(cls._format_error(error)) from None

    @classmethod
    def _format_error(cls, error: ValidationError) -> str:
        first = error.errors()[0]
        if not first["loc"]:
            return first["msg"].removeprefix("Value error, ")
        name = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            return describe_unknown_setting(name, cls.model_fields)
        if first["type"] == "missing" and len(first["loc"]) == 1:
            return f"{format_setting_name(name)} is required"
        if first["type"] == "string_type" and callable(first["input"]):
            return (
                f"{format_setting_name(name)} takes a name, as a saved run holds no code. Register "
                f"{first['input']!r:.80} under one first, as docs/extending.md shows"
            )
        reasons = dict.fromkeys(
            detail["msg"].removeprefix("Input ").removeprefix("Value error, ")
            for detail in error.errors()
            if detail["loc"][0] == name
        )
        is_entry = isinstance(first["loc"][-1], int) and first["type"] != "missing"
        verb = "has the entry" if is_entry else "is"
        return f"{format_setting_name(name)} {verb} {first['input']!r}, but {', or '.join(reasons)}"

    @classmethod
    def select_options(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """The entries of `options` that are fields of this class."""
        return {name: value for name, value in options.items() if name in cls.model_fields}

    def replace(self, **changes: Any) -> Self:
        """A validated copy with `changes`. Every other setting keeps its resolved value."""
        return self.from_options(**dict(self) | changes)


def format_option(name: str) -> str:
    return "--" + name.replace("_", "-")


def format_setting_name(name: str) -> str:
    """A setting's name as a keyword and as a command option."""
    return f"{name} ({format_option(name)})"


def describe_unknown_setting(name: str, known_names: Iterable[str]) -> str:
    if name in ("decay", "tau", "tau_mem", "learn_beta"):
        return (
            f"unknown setting {name!r}; the membrane's decay per time step is "
            f"{format_setting_name('membrane_decay')}, which equals 1 - 1 / tau, and learn_decay "
            "trains it. snnTorch calls it beta, but here beta is a setting of pruning"
        )
    if name in ("on_step", "on_epoch", "callback"):
        return f"unknown setting {name!r}; pass callbacks=[sca_snn.Callback(...)] to train"
    if name in ("transform", "transforms"):
        return (
            f"unknown setting {name!r}; call sca_snn.register_augmentation(name, transform), "
            "and pass augmentation=name"
        )
    matches = difflib.get_close_matches(name, list(known_names), n=1)
    return f"unknown setting {name!r}" + "".join(f"; did you mean {match!r}?" for match in matches)

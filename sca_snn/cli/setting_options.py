"""Command options that are generated from the settings classes."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from sca_snn.errors import InputError
from sca_snn.settings import (
    PAPER,
    RECIPES,
    BackboneSettings,
    LayerSettings,
    LearnerSettings,
    SettingsGroup,
    StreamSettings,
    TrainingSettings,
    format_option,
    get_recipe,
    get_settings_class,
    load_plugin,
    read_config,
)
from sca_snn.settings.backends import BACKENDS
from sca_snn.settings.components import REGISTRIES

COMMON_GROUPS = StreamSettings, LearnerSettings, BackboneSettings, TrainingSettings, LayerSettings
METAVARS = {
    "data_dir": "DIR",
    "method": "NAME",
    "pixel_range": "LOW,HIGH",
    "augmentation": "POLICY",
    "image_size": "N|H,W",
    "sensor_size": "H,W",
}


def load_plugins(arguments: Sequence[str] | None) -> None:
    """Run each `--plugin` file and import the selected method, so that its options exist."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--method")
    parser.add_argument("--config")
    parser.add_argument("--plugin", action="append", default=[])
    # The command reports the suppressed errors once it has parsed all options.
    try:
        options, _ = parser.parse_known_args(arguments)
    except argparse.ArgumentError:
        return
    for path in options.plugin:
        load_plugin(path)
    with contextlib.suppress(InputError):
        if method := options.method or (
            options.config and read_config(options.config).get("method")
        ):
            get_recipe(method)


def add_all_settings(parser: argparse.ArgumentParser) -> None:
    """Add every setting, in the option group of the first class that declares it."""
    added: set[str] = set()
    for group in COMMON_GROUPS:
        inherited = {name for base in group.__bases__ for name in getattr(base, "model_fields", ())}
        names = [name for name in group.model_fields if name not in added | inherited]
        add_settings(parser.add_argument_group(group.__doc__), group, *names)
        added.update(names)
    for settings_class in sorted(
        dict.fromkeys(map(get_settings_class, RECIPES)), key=lambda cls: len(cls.__mro__)
    ):
        if names := [name for name in settings_class.model_fields if name not in added]:
            title = (settings_class.__doc__ or settings_class.__name__).splitlines()[0]
            option_group = parser.add_argument_group(title)
            for name in names:
                _add_option(
                    option_group, name, settings_class.model_fields[name], _describe_uses(name)
                )
            added.update(names)


def add_settings(parser: Any, group: type[SettingsGroup], *names: str) -> None:
    for name in names:
        field = group.model_fields[name]
        _add_option(parser, name, field, _describe_field(name, field, field.default))


def _add_option(parser: Any, name: str, field: FieldInfo, help_text: str) -> None:
    """Values stay strings here. The settings class converts and validates them."""
    types = list(_iterate_types(field.annotation))
    options: dict[str, Any] = {"metavar": "N"}
    if name == "data":
        options = {"metavar": "SOURCE", "nargs": "+", "action": "extend"}
    elif any((get_origin(type_) or type_) in (tuple, list) for type_ in types):
        keywords = [word for type_ in types for word in _get_choices(type_)]
        options = {
            "metavar": "A,B,...",
            "type": lambda text: text if text in keywords else split_commas(text),
        }
    elif name == "backend":
        options = {"metavar": "|".join(BACKENDS)}
    elif name in REGISTRIES:
        options = {"metavar": "NAME"}
    elif all(map(_get_choices, types)):
        options = {"metavar": "|".join(word for type_ in types for word in _get_choices(type_))}
        if types == [bool]:
            options |= {"nargs": "?", "const": "true"}
    elif types == [str]:
        options = {"metavar": "TEXT"}
    options["metavar"] = METAVARS.get(name, options["metavar"])
    parser.add_argument(format_option(name), help=help_text.replace("%", "%%"), **options)


def _iterate_types(annotation: Any) -> Iterator[Any]:
    """The members of a union other than None, without their constraints."""
    if isinstance(annotation, TypeAliasType):
        yield from _iterate_types(annotation.__value__)
    elif get_origin(annotation) is Annotated:
        yield from _iterate_types(get_args(annotation)[0])
    elif get_origin(annotation) is Union:
        for member in get_args(annotation):
            yield from _iterate_types(member)
    elif annotation is not type(None):
        yield annotation


def _get_choices(type_: Any) -> list[str]:
    if type_ is bool:
        return ["true", "false"]
    return [*map(str, get_args(type_))] if get_origin(type_) is Literal else []


def _describe_uses(name: str) -> str:
    """The help text of a method's setting, for each method that has it."""
    methods_by_text: dict[str, list[str]] = {}
    for method, recipe in RECIPES.items():
        if recipe.settings and (field := recipe.settings.model_fields.get(name)):
            text = _describe_field(name, field, recipe.get_defaults().get(name, field.default))
            methods_by_text.setdefault(text, []).append(method)
    if len(methods_by_text) == 1:
        return next(iter(methods_by_text))
    return " ".join(f"{', '.join(methods)}: {text}" for text, methods in methods_by_text.items())


def _describe_field(name: str, field: FieldInfo, default: Any) -> str:
    has_default = (
        not field.is_required() and not field.default_factory and default not in (None, ())
    )
    values = [f"default: {_format_value(default)}"] if has_default else []
    values += [f"SCA's paper: {_format_value(PAPER[name])}"] if name in PAPER else []
    return f"{field.description or ''} ({'; '.join(values)})" if values else field.description or ""


def split_commas(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",") if entry.strip()]


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_format_value, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)

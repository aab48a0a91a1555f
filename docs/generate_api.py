"""Generate `api.md` from the signatures and docstrings of the public names.

python docs/generate_api.py
"""

import ast
import inspect
import itertools
from pathlib import Path
from typing import Literal, get_args, get_origin

import sca_snn
from sca_snn import plots, settings

OUTPUT_PATH = Path(__file__).with_name("api.md")
EXPORTS = {name: getattr(sca_snn, name) for name in sca_snn.__all__}
PAGE = """# API reference

Generated from the source by `python docs/generate_api.py`. [Python](python.md) is the introduction.

[Functions](#functions) · [Classes](#classes) · [Plots](#plots) · [Settings](#settings)

## Functions

{functions}

## Classes

{classes}

## Plots

{plots}

## Settings

A setting is a keyword in Python, a key in a config file, and an option with dashes on the command
line. A [method or a preset](methods.md#presets) can override the defaults below.

{settings}
"""


def parse_definition(value):
    return ast.parse(inspect.getsource(value)).body[0]


def join_lines(text):
    return " ".join(text.split()).replace("|", r"\|")


def format_signature(node):
    parameters = ast.unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    parameters = parameters.replace("=", " = ")
    is_property = any("property" in ast.unparse(decorator) for decorator in node.decorator_list)
    returns = ast.unparse(node.returns)
    return f"{node.name}: {returns}" if is_property else f"{node.name}({parameters}) -> {returns}"


def format_function(function):
    signature = format_signature(parse_definition(function))
    docstring = inspect.getdoc(function) or ""
    return f"### `{function.__name__}`\n\n```python\n{signature}\n```\n\n{docstring}".strip()


def iterate_members(cls):
    """Yield the name, declaration and docstring of each attribute and method that `cls` defines."""
    for node, following in itertools.pairwise([*parse_definition(cls).body, None]):
        match node, following:
            case ast.FunctionDef(name=name), _:
                yield name, format_signature(node), ast.get_docstring(node) or ""
            case ast.AnnAssign(target=target, annotation=annotation), _:
                docstring = following.value.value if isinstance(following, ast.Expr) else ""
                yield target.id, f"{target.id}: {ast.unparse(annotation)}", docstring


def format_class(cls):
    """List the members of `cls` and of its private bases, except those of an exported base."""
    base = next((base for base in cls.__mro__[1:] if base in EXPORTS.values()), None)
    members = {}
    for owner in cls.__mro__:
        if owner is base or not owner.__module__.startswith("sca_snn"):
            break
        for name, declaration, docstring in iterate_members(owner):
            is_public = name == "__init__" or not name.startswith("_")
            if is_public and not (base and hasattr(base, name)):
                members.setdefault(name, f"- `{declaration}` {' '.join(docstring.split())}".strip())
    inheritance = f"Subclass of [`{base.__name__}`](#{base.__name__.lower()})." if base else ""
    docstring = ast.get_docstring(parse_definition(cls))
    parts = f"### `{cls.__name__}`", docstring, inheritance, "\n".join(members.values())
    return "\n\n".join(filter(None, parts))


def format_settings(group, methods):
    users = [name for name, cls in methods.items() if issubclass(cls, group)]
    scope = f" Methods: {', '.join(users)}." if 0 < len(users) < len(methods) else ""
    lines = [f"### `{group.__name__}`", "", f"{group.__doc__}.{scope}", ""]
    lines += ["| Setting | Default | Meaning |", "|---|---|---|"]
    for name in group.__annotations__:
        field = group.model_fields[name]
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        suffix = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        lines.append(
            f"| `{name}` | `{field.default!r}` | {join_lines(field.description)}{suffix} |"
        )
    return "\n".join(lines)


def generate_page():
    values = [EXPORTS[name] for name in sorted(EXPORTS)]
    built_in = {vars(cls).get("method") for cls in filter(inspect.isclass, values)}
    methods = {
        name: settings.get_settings_class(name) for name in settings.RECIPES if name in built_in
    }
    leaves = settings.StreamSettings, *methods.values(), settings.EnergySettings
    groups = dict.fromkeys(group for leaf in leaves for group in reversed(leaf.__mro__))
    groups = [g for g in groups if issubclass(g, settings.SettingsGroup) and g.__annotations__]
    classes = [
        c for c in filter(inspect.isclass, values) if not issubclass(c, settings.SettingsGroup)
    ]
    sections = {
        "functions": map(format_function, filter(inspect.isfunction, values)),
        "classes": map(format_class, classes),
        "plots": (format_function(getattr(plots, name)) for name in plots.__all__),
        "settings": (format_settings(group, methods) for group in groups),
    }
    return PAGE.format_map({name: "\n\n".join(entries) for name, entries in sections.items()})


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_page(), encoding="utf-8")

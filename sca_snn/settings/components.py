"""Functions that a setting selects by name, so that a saved run holds no code."""

import ast
import hashlib
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any

from sca_snn.errors import InputError
from sca_snn.settings.checked import format_setting_name

ENTRY_POINT_GROUP = "sca_snn.components"
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"

Component = Callable[..., Any]

REGISTRIES: dict[str, Registry] = {}
"""By the name of the setting."""


class Registry:
    """The values of one setting.

    `builtins` gives each built-in function as "module:name", so that torch is imported only when
    one is used, or None for a value that its caller handles.
    """

    def __init__(
        self,
        setting: str,
        builtins: Mapping[str, str | None],
        parameters: tuple[str, ...] = (),
        first_task: int = 1,
    ) -> None:
        self.setting, self.builtins = setting, builtins
        self.parameters = parameters
        """The names of the arguments that a function receives, if they are to be checked."""
        self.first_task = first_task
        """The number of the first task that calls the function."""
        self.user_functions: dict[str, Component] = {}
        self.source_digests: dict[str, str | None] = {}
        REGISTRIES[setting] = self

    def get_names(self) -> list[str]:
        return [*self.builtins, *self.user_functions]

    def register[F: Component](self, name: str) -> Callable[[F], F]:
        """Return a decorator. It replaces an earlier function of this name, but no built-in one."""
        call = f"register_{self.setting}"
        if not (isinstance(name, str) and re.fullmatch(NAME_PATTERN, name)):
            raise InputError(
                f'{call} takes a name of up to 64 letters, digits and "_.-", as in '
                f'@{call}("my-name"), got {name!r:.80}'
            )
        if name in self.builtins:
            raise InputError(f"{call} cannot replace the built-in {name!r}; choose another name")

        def add_function(function: F) -> F:
            if not callable(function):
                raise InputError(f"{call}({name!r}) takes a callable, got {function!r:.80}")
            if self.parameters and not _accepts_arguments(function, self.parameters):
                raise InputError(
                    f"{call}({name!r}) takes a function of ({', '.join(self.parameters)}), "
                    f"got one of {inspect.signature(function)}"
                )
            self.user_functions[name] = function
            self.source_digests[name] = _compute_source_digest(function)
            return function

        return add_function

    def check_name(self, name: str) -> None:
        """Raise `InputError` unless `name` is registered, or an installed package provides it."""
        if name not in self.get_names():
            for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=name):
                entry_point.load()
        if name not in self.get_names():
            raise InputError(
                f"{format_setting_name(self.setting)} is {name!r}, but should be one of "
                f"{', '.join(self.get_names())}. Register your own first with "
                f"sca_snn.register_{self.setting}, or pass the file that does so as --plugin"
            )

    def get_function(self, name: str) -> Component:
        self.check_name(name)
        if name in self.user_functions:
            return self.user_functions[name]
        return pkgutil.resolve_name(str(self.builtins[name]))

    def create_result_error(self, name: str, expected: str, actual: str) -> InputError:
        return InputError(f"{self.setting}={name!r} must return {expected}, got {actual}")


def check_component_names(settings: Any) -> None:
    """Settings accept any name, so that a saved run opens where its functions are not defined."""
    for setting, registry in REGISTRIES.items():
        if (name := getattr(settings, setting, None)) is not None:
            registry.check_name(name)


def get_source_digests(settings: Any, task: int) -> dict[str, str]:
    """Return a hash of each user function that this task number calls, by setting."""
    return {
        setting: digest
        for setting, registry in REGISTRIES.items()
        if task >= registry.first_task
        and (digest := registry.source_digests.get(getattr(settings, setting, "")))
    }


def _accepts_arguments(function: Component, arguments: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*arguments)
    except TypeError:
        return False
    except ValueError:
        pass  # A function that is written in C may have no signature.
    return True


def _compute_source_digest(function: Component) -> str | None:
    """Ignore comments, formatting and decorators. None if the source is not available."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except OSError, SyntaxError, TypeError:
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            node.decorator_list = []
        if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda):
            return hashlib.sha256(ast.unparse(node).encode()).hexdigest()
    return None

"""Loading a user's registrations from a file, and passing them to another process."""

import importlib.util
import os
import pickle
import sys
from pathlib import Path
from typing import NamedTuple

from sca_snn.errors import InputError
from sca_snn.settings.components import REGISTRIES

_plugin_paths: list[Path] = []


class UserComponents(NamedTuple):
    """Everything that this process has registered."""

    search_path: list[str]
    plugin_paths: list[Path]
    pickled_functions: bytes
    """Unpickled last, because they may refer to modules that the other fields provide."""


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Run a Python file that registers components or methods, unless it has already run."""
    file = Path(path).expanduser().resolve()
    if file in _plugin_paths:
        return
    if not (file.is_file() and file.suffix == ".py"):
        raise InputError(f"the plug-in {path} is not a .py file")
    name = f"sca_snn_plugin_{len(_plugin_paths)}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))  # As a script does, it may import the files beside it.
    spec.loader.exec_module(sys.modules[name])
    _plugin_paths.append(file)


def get_user_components() -> UserComponents:
    """Functions that a notebook or a script defines are pickled by value."""
    import cloudpickle

    functions = {setting: (r.user_functions, r.source_digests) for setting, r in REGISTRIES.items()}
    try:
        content = cloudpickle.dumps(functions)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"a registered function cannot be sent to another process: {error}. "
            "Define it in a file, and pass that to sca_snn.load_plugin"
        ) from None
    return UserComponents([*map(os.path.abspath, sys.path)], list(_plugin_paths), content)


def restore_user_components(components: UserComponents) -> None:
    """Register what `get_user_components` returned in the parent process."""
    sys.path.extend(entry for entry in components.search_path if entry not in sys.path)
    for path in components.plugin_paths:
        load_plugin(path)
    for setting, (functions, digests) in pickle.loads(components.pickled_functions).items():
        REGISTRIES[setting].user_functions.update(functions)
        REGISTRIES[setting].source_digests.update(digests)

"""What is known of each method before torch is imported: its settings class and its defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, Literal

from sca_snn.errors import InputError
from sca_snn.settings.checked import format_setting_name
from sca_snn.settings.presets import Values, create_single_epoch_preset

if TYPE_CHECKING:
    from sca_snn.settings.learner import LearnerSettings

BufferKind = Literal["exemplars", "episodes", "everything"] | None

WITHOUT_SPIKES: Values = {"time_steps": 1, "weights": "float", "gradient": "bptt"}


@dataclass(frozen=True)
class Recipe:
    """A method's settings class, defaults and requirements."""

    defaults: Values = field(default_factory=dict)
    """Values that override the defaults of the settings class."""
    paper: Callable[[Values], Values] = field(default=create_single_epoch_preset())
    """Returns the values of `--preset paper`, given the options so far and the `stream`."""
    needs: Mapping[str, tuple[Any, str]] = field(default_factory=dict)
    """For each setting that must have one value: that value, also its default, and the reason."""
    memory: BufferKind = None
    """The replay buffer: exemplars of each class, episodes of each task, or all images."""
    freezes: bool = False
    """Whether a learned task's parameters are frozen in the task-incremental scenario."""
    settings: type[LearnerSettings] | None = None
    """The settings class. With None, the method can read those of the built-in methods."""
    networks: tuple[str, ...] = ()
    """The values of `network` that the method supports, if it does not support all."""
    runs_all_columns: bool = False
    """Whether a task-incremental prediction also runs the layers that later tasks added."""
    class_defaults: Values = field(default_factory=dict)
    """Values that override `defaults` in the class-incremental scenario."""

    def get_defaults(self, scenario: Any = None) -> Values:
        """Return the defaults in `scenario`, or in the method's default scenario if it is None."""
        required = {name: value for name, (value, _) in self.needs.items()}
        is_class = (scenario or (self.defaults | required).get("scenario")) == "class"
        return self.defaults | (self.class_defaults if is_class else {}) | required

    def get_buffer_kind(self, scenario: Any) -> BufferKind:
        return None if self.freezes and scenario != "class" else self.memory


RECIPES: dict[str, Recipe] = {}
"""By method name. `settings.methods` enters the built-in methods."""


def get_recipe(method: Any) -> Recipe:
    """The recipe of a registered method, or of one that an installed package provides."""
    if isinstance(method, str):
        if method not in RECIPES:
            for entry_point in entry_points(group="sca_snn.methods", name=method):
                entry_point.load()
        if method in RECIPES:
            return RECIPES[method]
    raise InputError(
        f"{format_setting_name('method')} is {method!r}, but should be one of "
        f"{', '.join(RECIPES)}. A method of your own must be imported first"
    )

"""The settings that every method has, and the order in which their defaults apply."""

from typing import Any, Literal, Self

from pydantic import model_validator

from sca_snn.errors import InputError
from sca_snn.settings.backbone import BackboneSettings
from sca_snn.settings.checked import format_setting_name
from sca_snn.settings.field_types import Count, Fraction
from sca_snn.settings.layers import LayerSettings
from sca_snn.settings.presets import ACCURATE, NO_AUGMENTATION, Values
from sca_snn.settings.recipes import RECIPES, WITHOUT_SPIKES, Recipe, get_recipe
from sca_snn.settings.training import OPTIMIZER_DEFAULTS, TrainingSettings

DEFAULT_METHOD = "sca"
DEFAULT_BUFFER_SIZE = 2000


class LearnerSettings(BackboneSettings, TrainingSettings, LayerSettings):
    """Method"""

    method: str = DEFAULT_METHOD
    """sca, gem, swil, dualnet, or a baseline: finetune, joint, independent, multimodal, ewc, mas,
    er, icarl, der, hat, dsd-snn, hnet or lstm-net."""
    scenario: Literal["task", "class"] = "task"
    """Task-incremental (prediction takes the task) or class-incremental (it selects among the
    classes of all tasks)."""
    head: Literal["own", "shared"] = "own"
    """One output head per task, or one for all tasks, as in domain-incremental streams."""
    memory: Count | None = None
    """Capacity of the replay buffer in images, which are saved with the run. 2,000 by default
    if the method needs a buffer."""
    task_memory: Count | None = None
    """Capacity of the replay buffer per task, for gem, er and dualnet."""
    preset: Literal["fast", "accurate", "paper"] = "fast"
    """This library's hyperparameters, a wider, longer and strongly augmented variant of them, or
    the published ones. Any other setting overrides them."""
    early_exit: bool = False
    """Prepare for predictions that stop once the answer is clear: train on fewer time steps too,
    and select each task's exit rule on validation images."""
    early_exit_tolerance: Fraction = 0.01
    """Largest estimated loss of accuracy that the exit rule may cause."""

    def __new__(cls, /, **options: Any) -> Self:
        """`LearnerSettings(method=...)` gives that method's subclass, as `pathlib.Path` does."""
        if cls is not LearnerSettings:
            return super().__new__(cls)
        subclass: Any = get_settings_class(options.get("method", DEFAULT_METHOD))
        return super().__new__(subclass)

    @property
    def recipe(self) -> Recipe:
        return get_recipe(self.method)

    @property
    def forgets(self) -> bool:
        """Whether learning a task can change the accuracy on an earlier one."""
        return self.scenario == "class" or not self.recipe.freezes

    def find_inactive_settings(self) -> dict[str, str]:
        inactive = {} if self.early_exit else {"early_exit_tolerance": "early_exit=False"}
        return super().find_inactive_settings() | inactive

    def check_early_exit(self) -> None:
        """Raise `InputError` if a prediction has no time step to skip."""
        if self.time_steps == 1:
            raise InputError(
                f"{format_setting_name('early_exit')} requires at least 2 time steps, "
                f"got time_steps=1 with neuron={self.neuron!r}"
            )

    def adapt_to_frames(self, frame_count: int) -> Self:
        """Return the settings for inputs of `frame_count` frames.

        A spiking network runs one time step for each frame. A ReLU network reads their mean.
        """
        if self.neuron == "relu":
            return self
        if "time_steps" in self.model_fields_set and self.time_steps != frame_count:
            raise InputError(
                f"{format_setting_name('time_steps')} is {self.time_steps}, but the inputs have "
                f"{frame_count} frames, and each time step takes one frame"
            )
        return self.replace(time_steps=frame_count)

    @classmethod
    def infer_settings(cls, stated: Values) -> Values:
        """Hook for values that stated settings imply. All runs of a sweep share them."""
        return {}

    @classmethod
    def derive_defaults(cls, defaults: Values, stated: Values) -> Values:
        """Hook for defaults that depend on other settings, which are not yet validated."""
        return {}

    @classmethod
    def apply_defaults(cls, stated: Values, stream: str = "split") -> Values:
        """`stated` overrides the preset, which overrides the method's and the stream's defaults."""
        own_methods = (name for name, recipe in RECIPES.items() if recipe.settings is cls)
        defaults: Values = {"method": stated.get("method", next(own_methods, DEFAULT_METHOD))}
        recipe = get_recipe(defaults["method"])
        if stream != "split":
            head = "own" if stated.get("scenario") == "class" else "shared"
            defaults |= {"network": "mlp", "head": head}
        defaults |= recipe.get_defaults(stated.get("scenario"))
        if stated.get("preset") == "accurate":
            defaults |= ACCURATE
        elif stated.get("preset") == "paper":
            defaults |= cls.select_options(recipe.paper(defaults | stated | {"stream": stream}))
        if stated.get("optimizer") != defaults.get("optimizer"):
            defaults |= OPTIMIZER_DEFAULTS.get(str(stated.get("optimizer")), {})
        if stream != "split":
            defaults |= NO_AUGMENTATION  # It would undo a task's permutation or rotation.
        if stated.get("neuron") == "relu":
            defaults |= WITHOUT_SPIKES

        buffer_kind = recipe.get_buffer_kind((defaults | stated).get("scenario"))
        if stated.get("memory") or stated.get("task_memory"):
            defaults |= {"memory": None, "task_memory": None}
        elif buffer_kind in ("exemplars", "episodes") and not defaults.get("task_memory"):
            defaults.setdefault("memory", DEFAULT_BUFFER_SIZE)
        return defaults | stated | cls.derive_defaults(defaults, stated)

    @model_validator(mode="before")
    @classmethod
    def _complete_options(cls, options: Any) -> Any:
        if not isinstance(options, dict) or options.keys() >= cls.model_fields.keys():
            return options
        return cls.apply_defaults(options)

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        for name, (expected, reason) in self.recipe.needs.items():
            if (actual := getattr(self, name)) != expected:
                raise ValueError(
                    f"method={self.method!r} requires {format_setting_name(name)} to be "
                    f"{expected!r}, got {actual!r}: {reason}"
                )
        if self.recipe.networks and self.network not in self.recipe.networks:
            raise ValueError(
                f"method={self.method!r} requires {format_setting_name('network')} to be one of "
                f"{', '.join(self.recipe.networks)}, got {self.network!r}"
            )
        if self.head == "shared" and self.scenario == "class":
            raise ValueError(
                f"{format_setting_name('head')} cannot be shared with scenario='class', "
                "which has one output for each class"
            )
        if self.early_exit:
            self.check_early_exit()
        return self

    @model_validator(mode="after")
    def _check_replay_buffer(self) -> Self:
        buffer_kind = self.recipe.get_buffer_kind(self.scenario)
        method, memory = f"method={self.method!r}", format_setting_name("memory")
        if self.memory and buffer_kind is None:
            condition = " unless scenario='class'" if self.recipe.memory else ""
            raise ValueError(f"{method} takes no {memory}: it has no replay buffer{condition}")
        if self.task_memory and buffer_kind != "episodes":
            raise ValueError(f"{method} takes no {format_setting_name('task_memory')}")
        if buffer_kind in ("exemplars", "episodes") and not (self.memory or self.task_memory):
            raise ValueError(f"{method} requires {memory} with scenario={self.scenario!r}")
        return self


def get_settings_class(method: Any) -> type[LearnerSettings]:
    from sca_snn.settings.methods import GenericSettings  # It subclasses LearnerSettings.

    return get_recipe(method).settings or GenericSettings

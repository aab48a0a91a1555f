"""Settings and presets of gradient episodic memory."""

from typing import Literal

from sca_snn.settings.field_types import Count, NonNegative
from sca_snn.settings.methods.network import NetworkSettings
from sca_snn.settings.presets import create_single_epoch_preset
from sca_snn.settings.recipes import Recipe


class GEMSettings(NetworkSettings):
    """GEM"""

    replay_batch: Count | Literal["all"] = 32
    """Images of each old task from the replay buffer in each step."""
    margin: NonNegative = 0.25
    """Minimum coefficient of each old task's gradient in a projection. The class-incremental
    default is 0.5."""
    ridge: NonNegative = 0.0
    """Constant added to the diagonal of the dual quadratic program."""


GEM_RECIPE = Recipe(
    settings=GEMSettings,
    defaults={"learning_rate": 0.3},
    # Old classes also compete with new ones, and a lower margin forgets them.
    class_defaults={"margin": 0.5},
    paper=create_single_epoch_preset(task_memory=256, replay_batch="all", margin=0.5, ridge=1e-3),
    needs={
        name: (value, "only plain SGD applies the projected gradient unchanged")
        for name, value in (("optimizer", "sgd"), ("momentum", 0.0), ("weight_decay", 0.0))
    },
    memory="episodes",
)

"""Settings and presets of EWC and MAS."""

from typing import Literal

from sca_snn.settings.field_types import Count, NonNegative
from sca_snn.settings.methods.network import NetworkSettings
from sca_snn.settings.presets import MUON_TRAINING, ByStream, Values, create_single_epoch_preset
from sca_snn.settings.recipes import Recipe


class ImportanceSettings(NetworkSettings):
    """EWC and MAS"""

    strength: NonNegative = 1.0
    """Weight of the quadratic penalty on changes to important parameters."""
    importance_images: Count = 256
    """Training images on which each parameter's importance is estimated."""
    penalty_anchor: Literal["merged", "last"] = "merged"
    """Center of the penalty: each old task's own weights, merged into one quadratic, or the
    weights after the last task."""


PAPER: Values = {"learning_rate": ByStream(0.1, 0.1, 0.01), "importance_images": 1000}

EWC_RECIPE = Recipe(
    settings=ImportanceSettings,
    defaults=MUON_TRAINING | {"learning_rate": 0.04, "strength": 1000.0},
    paper=create_single_epoch_preset(**PAPER, strength=ByStream(1.0, 1.0, 30.0)),
)
MAS_RECIPE = Recipe(
    settings=ImportanceSettings,
    defaults=MUON_TRAINING | {"learning_rate": 0.16, "penalty_anchor": "last"},
    paper=create_single_epoch_preset(**PAPER, strength=ByStream(0.003, 0.003, 0.1)),
)

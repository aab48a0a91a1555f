"""Settings and presets of hard attention to the task."""

from sca_snn.settings.backbone import DEFAULT_WIDTHS
from sca_snn.settings.field_types import NonNegative, Positive
from sca_snn.settings.methods.network import NetworkSettings
from sca_snn.settings.presets import MUON_TRAINING, create_single_epoch_preset
from sca_snn.settings.recipes import Recipe


class HATSettings(NetworkSettings):
    """HAT"""

    strength: NonNegative = 0.25
    """Weight of the penalty on the fraction of the free units that a task uses."""
    gate_learning_rate: Positive = 0.05
    """Peak learning rate of the gate embeddings, which SGD trains under every optimizer."""


HAT_RECIPE = Recipe(
    settings=HATSettings,
    defaults=MUON_TRAINING | {"learning_rate": 0.035},
    paper=create_single_epoch_preset(
        {}, epochs=200, batch_size=64, learning_rate=0.05, gate_learning_rate=0.05, strength=0.75
    ),
    needs={"head": ("own", "each task has its own head")},
    freezes=True,
    networks=tuple(DEFAULT_WIDTHS),
)

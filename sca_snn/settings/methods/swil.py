"""Settings and presets of similarity-weighted interleaved learning."""

from typing import Annotated, Literal

from pydantic import Field

from sca_snn.settings.field_types import Count
from sca_snn.settings.methods.network import NetworkSettings
from sca_snn.settings.presets import SINGLE_EPOCH_PROTOCOL
from sca_snn.settings.recipes import Recipe


class SWILSettings(NetworkSettings):
    """SWIL"""

    condition: Literal["swil", "fol", "fil", "pil", "eqwil"] = "swil"
    """Interleaving condition, which selects the images of each epoch."""
    budget: Count = 2000
    """Images per epoch under the conditions swil, pil and eqwil."""
    new_share: Annotated[float, Field(gt=0, lt=1)] = 0.133
    """Fraction of the budget for the new classes."""
    sharpness: Annotated[float, Field(ge=0, le=100)] = 0.5
    """Inverse temperature of the similarity-weighted sampling of old classes."""


# The network and the budget are those of the paper's CIFAR-10 experiment.
PAPER = SINGLE_EPOCH_PROTOCOL | {
    "epochs": 10,
    "batch_size": 32,
    "momentum": 0.9,
    "learning_rate": 0.003,
    "network": "cnn6",
    "budget": 2400,
    "new_share": 0.2,
}

SWIL_RECIPE = Recipe(
    settings=SWILSettings,
    defaults={"learning_rate": 0.035},
    paper=lambda _: PAPER,
    needs={
        "head": ("own", "each class has its own output"),
        "scenario": ("class", "it adds classes to one classifier"),
    },
    memory="everything",
)

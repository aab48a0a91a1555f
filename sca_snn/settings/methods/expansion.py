"""Settings and presets of DSD-SNN and DER, which expand their network for each task."""

from typing import Annotated

from pydantic import Field

from sca_snn.settings.backbone import DEFAULT_WIDTHS
from sca_snn.settings.field_types import Count, NonNegative
from sca_snn.settings.methods.network import CROP_AND_FLIP, NetworkSettings
from sca_snn.settings.presets import MUON_TRAINING, create_single_epoch_preset
from sca_snn.settings.recipes import Recipe
from sca_snn.settings.resnet_layout import RESNET_LAYOUTS

# The paper gives the first task 30% of a pool of units, and each later task 12.5%.
PAPER_GROWTH_FRACTION = 0.125 / 0.3


class DSDSettings(NetworkSettings):
    """DSD-SNN"""

    growth_fraction: Annotated[float, Field(gt=0, le=4)] = 0.4
    """Units that each task after the first adds before pruning, as a fraction of widths."""


class DERSettings(NetworkSettings):
    """DER (dynamically expandable representation)"""

    strength: NonNegative = 0.333
    """Weight of the auxiliary loss on the newest feature extractor."""
    classifier_epochs: Count = 30
    """Epochs of the second stage, which trains the classifier on a class-balanced subset."""


DSD_RECIPE = Recipe(
    settings=DSDSettings,
    defaults=MUON_TRAINING | {"learning_rate": 0.14},
    paper=create_single_epoch_preset(
        dict.fromkeys(RESNET_LAYOUTS, (154, 154, 307, 614)),
        epochs=30,
        batch_size=50,
        optimizer="adamw",
        learning_rate=1e-4,
        weight_decay=0.01,
        growth_fraction=PAPER_GROWTH_FRACTION,
    ),
    needs={"head": ("own", "each task has its own head")},
    freezes=True,
    networks=tuple(DEFAULT_WIDTHS),
)
DER_RECIPE = Recipe(
    settings=DERSettings,
    defaults=MUON_TRAINING | {"scenario": "class"},
    paper=create_single_epoch_preset(
        dict.fromkeys(RESNET_LAYOUTS, (64, 128, 256, 512)),
        epochs=170,
        batch_size=128,
        momentum=0.9,
        weight_decay=5e-4,
        schedule="steps",
        warmup=10 / 170,
        brightness=63 / 255,
        strength=1.0,
        **CROP_AND_FLIP,
    ),
    needs={"head": ("own", "each class has its own output")},
    memory="exemplars",
    runs_all_columns=True,
)

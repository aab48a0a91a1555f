"""Settings and presets of fine-tuning, joint training, separate networks and iCaRL."""

from typing import Literal

from sca_snn.settings.field_types import Count
from sca_snn.settings.methods.network import CROP_AND_FLIP, NetworkSettings
from sca_snn.settings.presets import MUON_TRAINING, ByStream, create_single_epoch_preset
from sca_snn.settings.recipes import Recipe
from sca_snn.settings.resnet_layout import RESNET_LAYOUTS


class IndependentSettings(NetworkSettings):
    """Independent networks"""

    start: Literal["fresh", "last"] = "fresh"
    """Initialize each task's network randomly, or from the previous task's network."""


class ICaRLSettings(NetworkSettings):
    """iCaRL"""

    loss_outputs: Count | None = None
    """Divisor of each image's summed sigmoid losses. By default the number of classes so far."""


FINETUNE_RECIPE = Recipe(
    settings=NetworkSettings,
    defaults={"learning_rate": 0.01, "adam_learning_rate_scale": 0.9},
    paper=create_single_epoch_preset(learning_rate=ByStream(1.0, 0.03, 0.003)),
)
JOINT_RECIPE = Recipe(
    settings=NetworkSettings,
    defaults=MUON_TRAINING | {"learning_rate": 0.035, "adam_learning_rate_scale": 0.1},
    memory="everything",
)
INDEPENDENT_RECIPE = Recipe(
    settings=IndependentSettings,
    defaults=MUON_TRAINING,
    paper=create_single_epoch_preset(
        # A twentieth of the width, for 20 tasks.
        dict.fromkeys(RESNET_LAYOUTS, (1, 2, 4, 8)) | {"mlp": (5, 5)},
        learning_rate=ByStream(0.3, 0.03, 0.1),
        start="last",
    ),
    needs={"scenario": ("task", "the task selects the network")},
    freezes=True,
)
MULTIMODAL_RECIPE = Recipe(
    settings=NetworkSettings,
    defaults={"learning_rate": 0.01, "adam_learning_rate_scale": 0.9},
    needs={"scenario": ("task", "the task selects the input layer")},
)
ICARL_RECIPE = Recipe(
    settings=ICaRLSettings,
    defaults=MUON_TRAINING | {"scenario": "class", "learning_rate": 0.035},
    # Rebuffi et al.'s CIFAR-100 recipe, whose network has all 100 outputs from the start.
    paper=create_single_epoch_preset(
        epochs=70,
        batch_size=128,
        learning_rate=2.0,
        momentum=0.9,
        weight_decay=1e-5,
        schedule="steps",
        milestones=(49 / 70, 63 / 70),
        milestone_factor=0.2,
        loss_outputs=100,
        memory=2000,
        **CROP_AND_FLIP,
    ),
    needs={"head": ("own", "each class has its own output")},
    memory="exemplars",
)

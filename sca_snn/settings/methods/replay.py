"""Settings and presets of experience replay and of DualNet, which extends it."""

from typing import Annotated, Literal

from pydantic import Field

from sca_snn.settings.field_types import Count, Fraction, NonNegative, Positive
from sca_snn.settings.methods.network import NetworkSettings
from sca_snn.settings.presets import MUON_TRAINING, Values, create_single_epoch_preset
from sca_snn.settings.recipes import Recipe
from sca_snn.settings.resnet_layout import RESNET_LAYOUTS

PAPER_STRENGTH = 10.0


class ERSettings(NetworkSettings):
    """Experience replay"""

    replay_batch: Count | Literal["all"] = 64
    """Images from the replay buffer in each step. Class-incremental er has 128 by default."""
    unlabelled: Fraction = 0.0
    """Fraction of the training images whose labels are hidden."""


class DualNetSettings(ERSettings):
    """DualNet"""

    strength: NonNegative = PAPER_STRENGTH
    """Weight of the soft-label distillation loss. The class-incremental default is 0.1."""
    task_free_reduction: Literal["sum", "mean"] = "sum"
    """In the class-incremental scenario, sum the soft-label loss over the replayed images as the
    reference does, or average it as in the task-incremental one."""
    self_supervision: Literal["barlow-twins", "simclr"] = "barlow-twins"
    """Self-supervised loss of the slow learner."""
    rounds: Annotated[int, Field(ge=0, le=1000)] = 1
    """Self-supervised look-ahead rounds per batch."""
    slow_rate: Positive = 3e-4
    """Learning rate of the self-supervised rounds."""


def get_paper_values(options: Values) -> Values:
    """The class-incremental reservoir holds 100 images for each class of CIFAR-100."""
    buffer = {"memory": 10_000} if options.get("scenario") == "class" else {"task_memory": 50}
    preset = create_single_epoch_preset(learning_rate=0.03, replay_batch=10, updates=2)
    return preset(options) | buffer


ER_RECIPE = Recipe(
    settings=ERSettings,
    defaults=MUON_TRAINING | {"learning_rate": 0.035},
    class_defaults={"learning_rate": 0.14, "replay_batch": 128},
    paper=get_paper_values,
    memory="episodes",
)
DUALNET_RECIPE = Recipe(
    settings=DualNetSettings,
    paper=lambda options: get_paper_values(options) | {"strength": PAPER_STRENGTH},
    defaults=MUON_TRAINING | {"network": "resnet18"},
    class_defaults={"learning_rate": 0.14, "strength": 0.1},
    networks=tuple(RESNET_LAYOUTS),
    memory="episodes",
)

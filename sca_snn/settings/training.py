"""Settings of the training loop, the optimizer and the data augmentation."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from sca_snn.settings.augmentations import AUGMENTATION_POLICIES
from sca_snn.settings.checked import SettingsGroup
from sca_snn.settings.field_types import (
    MAX_IMAGE_SIZE,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Seed,
)

# They override a method's or a preset's values, which are for Muon or SGD.
OPTIMIZER_DEFAULTS: dict[str, dict[str, float]] = {
    "adam": {"learning_rate": 0.003},
    "adamw": {"learning_rate": 0.003, "weight_decay": 0.01},
}


class TrainingSettings(SettingsGroup):
    """Training"""

    epochs: Count | Literal["auto"] = "auto"
    """Epochs per task. auto trains on about task_images images, in 2 to 40 epochs, and on twice
    as many in the first task."""
    task_images: Count | Literal["auto"] = "auto"
    """Training images per task, counting repeats, if epochs is auto. auto is 9 times the size of
    the training split, within 22,500 to 50,000."""
    batch_size: Count = 64
    """Maximum batch size. All batches of an epoch have the same size."""
    updates: Annotated[int, Field(ge=1, le=1000)] = 1
    """Optimizer steps on each batch."""
    optimizer: Literal["muon", "sgd", "adam", "adamw"] = "muon"
    """Muon for convolution weights and Adam for the other parameters, or SGD, Adam or AdamW for
    all."""
    momentum: Fraction = 0.9
    """Momentum of the SGD optimizer."""
    learning_rate: Positive = 0.07
    """Peak learning rate. The default for adam and adamw is 0.003."""
    adam_learning_rate_scale: Positive = 0.1
    """With muon, the learning rate of Adam as a multiple of learning_rate."""
    weight_decay: NonNegative = 5e-4
    """Weight decay of SGD, or of AdamW, whose default is 0.01. Muon keeps each weight's norm
    constant instead, and Adam has none."""
    schedule: Literal["linear", "steps", "constant"] = "linear"
    """Learning rate schedule after the warm-up: linear decay to 0, tenfold decay at 110/170 and
    130/170 of training, or constant."""
    warmup: Fraction = 0.05
    """Fraction of the steps over which the learning rate rises to its peak."""
    decay_start: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Fraction of the steps at which the linear schedule starts to decay, if later than warmup."""
    label_smoothing: Fraction = 0.1
    """Label smoothing of the cross-entropy loss."""
    augmentation: str = "basic"
    """Augmentation policy. basic applies flip, shift and brightness. cutout adds Cutout to it,
    trivial-augment adds one random color or geometric operation, and strong adds both. none applies
    nothing. Any other name selects a transform from register_augmentation."""
    shift: Annotated[int, Field(ge=0, le=MAX_IMAGE_SIZE)] = 2
    """Maximum random translation of a training image, in pixels."""
    padding: Literal["reflect", "constant"] = "reflect"
    """Padding mode of the random translation. constant pads with black."""
    flip: Literal["auto", "always", "never"] = "auto"
    """Random horizontal flip of training images. auto decides for each task from its training
    images, and the run records the decision."""
    brightness: Fraction = 0.0
    """Maximum random change of a training image's brightness."""
    seed: Seed = 0
    """Seed of all random number generators."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Compute device. auto selects a GPU if one is available."""
    cuda_graphs: Literal["off", "on"] = "on"
    """On a GPU, capture the training step as a CUDA graph and replay it."""
    save_every: Positive = 120.0
    """Seconds between checkpoints within a task."""

    @property
    def uses_basic_augmentation(self) -> bool:
        """Whether `flip`, `shift` and `brightness` apply."""
        return self.augmentation != "none" and self.augmentation in AUGMENTATION_POLICIES

    def find_inactive_settings(self) -> dict[str, str]:
        """Hook for settings that another one disables, each with that one as `name=value`."""
        names = () if self.uses_basic_augmentation else ("flip", "shift", "padding", "brightness")
        return dict.fromkeys(names, f"augmentation={self.augmentation!r}")

    @field_validator("augmentation", mode="before")
    @classmethod
    def _reject_callable(cls, value: Any) -> Any:
        if callable(value):
            raise ValueError(
                "should be a name, as a saved run holds no code. Call "
                "sca_snn.register_augmentation(name, transform), and pass that name"
            )
        return value

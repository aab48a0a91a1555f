"""Preset values that several methods share."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sca_snn.settings.resnet_layout import RESNET_LAYOUTS

Values = dict[str, Any]

NO_AUGMENTATION: Values = {"augmentation": "basic", "shift": 0, "flip": "never"}
# Tuned for a spiking ResNet18 that Muon trains for a few hundred steps per task.
MUON_TRAINING: Values = {
    "initial_gain": 0.6,
    "adam_learning_rate_scale": 0.3,
    "decay_start": 0.35,
}
ACCURATE: Values = {
    "first_widths": (48, 96, 192, 384),
    "task_images": 100_000,
    "augmentation": "strong",
}
# The protocol of GEM's paper, which DualNet's paper and the baselines follow.
SINGLE_EPOCH_PROTOCOL: Values = NO_AUGMENTATION | {
    "precision": "float32",
    "initial_gain": 1.0,
    "stem_stride": 1,
    "epochs": 1,
    "batch_size": 10,
    "optimizer": "sgd",
    "learning_rate": 0.1,
    "momentum": 0.0,
    "weight_decay": 0.0,
    "schedule": "constant",
    "decay_start": 0.0,
    "adam_learning_rate_scale": 0.1,
    "warmup": 0.0,
    "label_smoothing": 0.0,
}
REDUCED_RESNET_WIDTHS: Values = dict.fromkeys(RESNET_LAYOUTS, (20, 40, 80, 160))


class ByStream(NamedTuple):
    """A preset value for each kind of stream."""

    split: Any
    permuted: Any
    rotated: Any


def create_single_epoch_preset(
    widths_by_network: Values = REDUCED_RESNET_WIDTHS, **overrides: Any
) -> Callable[[Values], Values]:
    """A `Recipe.paper` function that gives `SINGLE_EPOCH_PROTOCOL` with `overrides`."""

    def get_values(options: Values) -> Values:
        values = {
            name: getattr(value, options["stream"]) if isinstance(value, ByStream) else value
            for name, value in overrides.items()
        }
        widths = widths_by_network.get(str(options.get("network", "resnet18")))
        return SINGLE_EPOCH_PROTOCOL | values | {"widths": widths}

    return get_values

"""Settings and presets of SCA-SNN."""

import contextlib
from typing import Annotated, Final, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from sca_snn.settings.backbone import FIRST_WIDTHS
from sca_snn.settings.checked import format_setting_name
from sca_snn.settings.field_types import (
    Count,
    Depth,
    Fraction,
    NonNegative,
    Positive,
    Width,
    Widths,
)
from sca_snn.settings.learner import LearnerSettings
from sca_snn.settings.presets import MUON_TRAINING, Values
from sca_snn.settings.recipes import Recipe
from sca_snn.settings.resnet_layout import RESNET18, RESNET_LAYOUTS

DEFAULT_REUSE: Final = "inherit"
# The early stages hold few weights and are regrown. The last holds three quarters, and is reused.
GROWTH_WIDTHS = 32, 64, 128, 48
ANCHOR_DEPTHS = 0, 2, 4, 16
DEFAULTS_BY_REUSE: dict[str, Values] = {
    "inherit": {"growth_widths": GROWTH_WIDTHS, "estimator": "calibrated"},
    "lateral": {"growth_widths": (16, 48, 96, 160), "estimator": "symmetric"},
}
INHERIT_SETTINGS = "parent", "inherit_learning_rate_scale", "inherit_norm_reset"
LATERAL_SETTINGS = (
    *("width_multiple", "shortlist", "beta"),
    *("reuse_budget", "reuse_columns", "least_column_cost", "twin_distance"),
)


class SCASettings(LearnerSettings):
    """SCA: growth and reuse"""

    reuse: Literal["lateral", "inherit"] = DEFAULT_REUSE
    """A new column receives old neurons' spikes, as in the paper, or starts as a copy of a parent
    column and shares its filters. The default is lateral if a setting that only it has is given."""
    parent: Literal["similar", "previous", "first"] = "similar"
    """Rule that selects the column to inherit from."""
    inherit_learning_rate_scale: Positive = 0.43
    """Learning rate of a task that inherits, as a multiple of learning_rate."""
    inherit_norm_reset: Fraction = 0.5
    """Fraction of the way that inherited batch norm gains and biases return to their initial
    values. Higher values lower the firing rates and the energy."""
    growth_widths: Widths = GROWTH_WIDTHS
    """Maximum neurons M that a later task adds per layer, in each stage. The default scales with
    first_widths, and is 16,48,96,160 with reuse=lateral."""
    width_multiple: Width = 16
    """Round a later column's widths to multiples of this, for which the kernels are fastest."""
    estimator: str = "calibrated"
    """Divergence between tasks: calibrated, symmetric, gaussian, published, jeffreys,
    jensen-shannon, cross-entropy, euclidean or a registered name. With reuse=lateral the default
    is symmetric."""
    anchor_depths: Annotated[tuple[Depth, ...], Field(min_length=1)] = ANCHOR_DEPTHS
    """Layers whose firing rates are compared between tasks, from 0 (the stem) to the last: 8, 16
    or 32 in a ResNet10, 18 or 34. The default scales with the network."""
    gamma: Positive = 0.9
    """Scale of the within-class distance in the published estimator."""
    shortlist: Count | Literal["all"] = 8
    """Number of old tasks whose distance to a new task is measured."""
    similarity_images: Count | Literal["all"] = 256
    """Training images on which a distance is measured. Anchors use four times as many."""
    expansion: str = "exponential"
    """Rule that converts the distance to a fraction of growth_widths: exponential, constant or a
    registered name."""
    alpha: Positive = 5.0
    """Rate at which a new column's widths approach growth_widths as the distance rises."""
    beta: float = 1.0
    """Bias of the reuse coefficients. Higher values prune fewer old neurons. Not snnTorch's
    beta, which is membrane_decay."""
    relevance: str = "saliency"
    """Score by which old neurons are disconnected or replaced: saliency, input-gradient, random,
    none or a registered name."""
    relevance_updates: Annotated[int, Field(ge=1, le=1000)] = 7
    """Updates of the reuse coefficients, early in each task."""
    relevance_batches: Count = 2
    """Batches per update of the reuse coefficients."""
    reuse_budget: NonNegative | Literal["unlimited"] = 3.0
    """Maximum compute of a task's subnetwork, in multiples of the first column's. 0 disables
    reuse."""
    reuse_columns: Count | Literal["all"] = 1
    """Maximum number of old columns with lateral connections to a new one."""
    least_column_cost: Fraction = 0.7
    """Minimum cost of a column in reuse_budget. It limits chains of repeated tasks."""
    twin_distance: Fraction = 0.1
    """Distance below which a task counts as a repeat of an old one, whose column is then
    preferred to the first."""
    classifier: Literal["refitted", "joint"] = "refitted"
    """Fit the class-incremental head over all columns after each column, or jointly with it."""

    @classmethod
    def infer_settings(cls, stated: Values) -> Values:
        """A setting that only lateral reuse has selects that form."""
        is_lateral = stated.get("relevance") == "none" or stated.keys() & LATERAL_SETTINGS
        return {"reuse": "lateral"} if is_lateral else {}

    @classmethod
    def derive_defaults(cls, defaults: Values, stated: Values) -> Values:
        """Apply the defaults of `reuse`, and scale the others with the widths and the depth."""
        preset_reuse, derived = defaults.get("reuse", DEFAULT_REUSE), cls.infer_settings(stated)
        if (reuse := (derived | stated).get("reuse", preset_reuse)) != preset_reuse:
            derived |= DEFAULTS_BY_REUSE.get(str(reuse), {})
        values = defaults | derived | stated
        with contextlib.suppress(KeyError, ValidationError):  # The field reports an invalid value.
            stages = zip(
                (defaults | derived).get("growth_widths", GROWTH_WIDTHS),
                TypeAdapter(Widths).validate_python(values["first_widths"]),
                FIRST_WIDTHS,
                strict=True,
            )
            derived["growth_widths"] = [
                max(1, limit * first // base) for limit, first, base in stages
            ]
        if layout := RESNET_LAYOUTS.get(str(values.get("network"))):
            depths = defaults.get("anchor_depths", ANCHOR_DEPTHS)
            derived["anchor_depths"] = sorted({RESNET18.convert_depth(d, layout) for d in depths})
        return {name: value for name, value in derived.items() if name not in stated}

    def find_inactive_settings(self) -> dict[str, str]:
        names = LATERAL_SETTINGS if self.reuse == "inherit" else INHERIT_SETTINGS
        return super().find_inactive_settings() | dict.fromkeys(names, f"reuse={self.reuse!r}")

    @model_validator(mode="after")
    def _check_anchor_depths(self) -> Self:
        if max(self.anchor_depths) > (last_depth := self.resnet_layout.last_depth):
            raise ValueError(
                f"{format_setting_name('anchor_depths')} has the entry {max(self.anchor_depths)}, "
                f"but the last depth of network={self.network!r} is {last_depth}"
            )
        return self

    @model_validator(mode="after")
    def _check_relevance(self) -> Self:
        if self.reuse == "inherit" and self.relevance == "none":
            raise ValueError(
                f"{format_setting_name('relevance')} 'none' requires reuse='lateral': "
                "reuse='inherit' needs a score to select the neurons that it regrows"
            )
        return self


# Where the published hyperparameters differ from the defaults, which are the `fast` preset.
PAPER: Values = {
    "reuse": "lateral",
    "initial_gain": 1.0,
    "gradient": "bptt",
    "weights": "float",
    "precision": "float32",
    "stem_stride": 1,
    "epochs": 170,
    "batch_size": 50,
    "optimizer": "sgd",
    "learning_rate": 0.1,
    "schedule": "steps",
    "warmup": 10 / 170,
    "label_smoothing": 0.0,
    "shift": 4,
    "padding": "constant",
    "flip": "always",
    "brightness": 0.25,
    "estimator": "published",
    "anchor_depths": (16,),
    "shortlist": "all",
    "similarity_images": "all",
    "growth_widths": (32, 64, 96, 128),
    "width_multiple": 1,
    "relevance": "input-gradient",
    "reuse_budget": "unlimited",
    "reuse_columns": "all",
    "classifier": "joint",
}

SCA_RECIPE = Recipe(
    settings=SCASettings,
    paper=lambda _: PAPER,
    defaults=MUON_TRAINING | {"network": "resnet18"},
    needs={"head": ("own", "each column has a head")},
    networks=tuple(RESNET_LAYOUTS),
    memory="exemplars",
    freezes=True,
)

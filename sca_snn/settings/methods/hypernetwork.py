"""Settings and presets of HNET and LSTM_NET, whose classifier's weights are generated."""

from typing import Annotated, Literal

from pydantic import Field

from sca_snn.settings.field_types import Count, NonNegative, Width
from sca_snn.settings.methods.network import CROP_AND_FLIP, NetworkSettings
from sca_snn.settings.presets import Values, create_single_epoch_preset
from sca_snn.settings.recipes import Recipe


class HypernetworkSettings(NetworkSettings):
    """HNET and LSTM_NET"""

    strength: NonNegative = 0.05
    """Weight of the penalty on changes to the weights that are generated for old tasks."""
    chunk_size: Annotated[int, Field(ge=16, le=2**22)] | Literal["auto"] = "auto"
    """Weights generated at a time. auto splits the backbone into 32 chunks."""
    embedding_size: Width = 32
    """Size of each task embedding and chunk embedding."""
    penalized_tasks: Count | Literal["all"] = "all"
    """Old tasks in each step's penalty, sampled at random."""
    lookahead: bool = False
    """Evaluate the penalty after the step that the classification loss alone would give."""


class HNETSettings(HypernetworkSettings):
    """HNET"""

    generator_widths: Annotated[tuple[Width, ...], Field(max_length=16)] = (64,)
    """Widths of the hypernetwork's hidden layers. With none it is linear."""


class LSTMNetSettings(HypernetworkSettings):
    """LSTM_NET"""

    lstm_width: Width = 64
    """Hidden units of the LSTM."""
    lstm_variant: Literal["grow", "plain", "fisher"] = "grow"
    """grow keeps each task's input and output weights, and has no penalty. plain has HNET's
    penalty, and fisher weights it by the Fisher information."""
    importance_images: Count = 256
    """Training images on which each parameter's importance is estimated."""

    def find_inactive_settings(self) -> dict[str, str]:
        names = {
            "grow": ("strength", "penalized_tasks", "lookahead", "importance_images"),
            "plain": ("importance_images",),
        }.get(self.lstm_variant, ())
        inactive = dict.fromkeys(names, f"lstm_variant={self.lstm_variant!r}")
        return super().find_inactive_settings() | inactive


PAPER: Values = CROP_AND_FLIP | {
    "epochs": 200,
    "batch_size": 32,
    "optimizer": "adam",
    "learning_rate": 1e-3,
    "strength": 0.05,
    "penalized_tasks": "all",
    "lookahead": True,
}
NEEDS = {"head": ("own", "each task has its own head")}

HNET_RECIPE = Recipe(
    settings=HNETSettings,
    defaults={"optimizer": "adam", "learning_rate": 0.0015},
    paper=create_single_epoch_preset(
        **PAPER, chunk_size=7000, generator_widths=(), schedule="steps", milestones=(0.4, 0.6, 0.8)
    ),
    needs=NEEDS,
)
LSTM_NET_RECIPE = Recipe(
    settings=LSTMNetSettings,
    defaults={"optimizer": "adam", "learning_rate": 0.00075},
    paper=create_single_epoch_preset(**PAPER, chunk_size=9000, embedding_size=96, lstm_width=96),
    needs=NEEDS,
)

"""Settings of the energy model."""

from sca_snn.settings.checked import SettingsGroup
from sca_snn.settings.field_types import Positive


class EnergySettings(SettingsGroup):
    """Energy per operation"""

    accumulate_pj: Positive = 0.9
    """Picojoules per accumulate operation."""
    multiply_accumulate_pj: Positive = 4.6
    """Picojoules per multiply-accumulate operation."""

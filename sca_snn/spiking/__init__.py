"""Spiking layers, the signals between them, and the back ends that compute them."""

from sca_snn.spiking.encoding import encode_input
from sca_snn.spiking.functional import concat_channels
from sca_snn.spiking.layers import SpikingConv, SpikingLinear
from sca_snn.spiking.neuron import LIFParameters
from sca_snn.spiking.signal import Signal

__all__ = [
    "LIFParameters",
    "Signal",
    "SpikingConv",
    "SpikingLinear",
    "concat_channels",
    "encode_input",
]

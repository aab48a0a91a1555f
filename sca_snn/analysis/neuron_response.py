"""The response of one neuron to images."""

from typing import Any

import numpy as np
from torch import Tensor

from sca_snn.data.inference_inputs import convert_images
from sca_snn.data.input_spec import UINT8_RANGE
from sca_snn.data.task import Split
from sca_snn.errors import InputError
from sca_snn.methods.sca.learner import SCA
from sca_snn.models.spike_counter import observe_layers
from sca_snn.models.subnetwork import Subnetwork
from sca_snn.models.torch_state import use_default_modes
from sca_snn.spiking import Signal


@use_default_modes()
def measure_response(
    learner: SCA, images: Any, task: int, column: int, depth: int, channel: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `images` as the uint8 inputs of `task`, and the neuron's firing rate on each.

    The rate excludes the residual. Only the layers up to the neuron's run.
    """
    # A split is already scaled to 8 bits.
    inputs, pixel_range = (
        (images.images, UINT8_RANGE) if isinstance(images, Split) else (images, None)
    )
    pixels = convert_images(inputs, learner.get_input_spec(task), pixel_range)
    if not len(pixels):
        raise InputError("images must not be empty")
    columns, rates = learner.columns[:column], []
    network = Subnetwork(columns, [columns[-1].get_feature_source(depth)])
    key = column - 1, f"layer{depth}"
    layers = [entry for entry in network.named_layers() if entry[:2] == key]

    def record(_index: int, _inputs: Signal, residual: Signal | None, output: Signal) -> None:
        spikes: Tensor = output.values[..., channel].float()
        if residual is not None:
            spikes = spikes - residual.values[..., channel]
        rates.append(spikes.mean((0, 2, 3)).cpu().numpy())

    with observe_layers(layers, record):
        learner.run_in_batches(network.extract_features, pixels)
    return pixels.numpy(), np.concatenate(rates)

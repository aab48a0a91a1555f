"""The accuracy of a model that is still training, measured without changing its training."""

import contextlib
from collections.abc import Iterator

from torch import nn

from sca_snn.data.task import Split
from sca_snn.models.inference import calibrate_norms, run_in_batches
from sca_snn.spiking.norm import Norm
from sca_snn.training.frozen_entries import FrozenEntries
from sca_snn.training.strategy import TrainingStrategy

CALIBRATION_BATCH_COUNT = 4


def measure_validation_accuracy(
    strategy: TrainingStrategy, split: Split, task_outputs: list[int]
) -> float:
    """Return the accuracy among the task's own classes, which the labels of `split` index.

    The running batch norm statistics lag behind the weights, so they are recomputed first.
    """
    model, loader = strategy.model, strategy.batches
    calibration = loader.sample_batches("calibration", CALIBRATION_BATCH_COUNT)
    with _restore_modes_and_buffers(model):
        frozen_entries = FrozenEntries(model, strategy.frozen_masks)
        calibrate_norms(model, [b.images for b in calibration], strategy.compute_task_logits)
        frozen_entries.restore()
        model.eval()
        logits = run_in_batches(strategy.compute_task_logits, split.images, loader.device)
    if logits.shape[1] > len(task_outputs):
        logits = logits[:, task_outputs]
    return int((logits.argmax(1) == split.labels).sum()) / len(split)


@contextlib.contextmanager
def _restore_modes_and_buffers(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    momenta = {module: module.momentum for module in modes if isinstance(module, Norm)}
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        yield
    finally:
        for module, is_training in modes.items():
            module.training = is_training
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        for buffer, snapshot in buffers:
            buffer.copy_(snapshot)  # In place, because a CUDA graph holds its address.

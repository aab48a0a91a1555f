"""The training strategy for a whole network. By itself, this is fine-tuning."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sca_snn.data.task import Split
from sca_snn.models.inference import CALIBRATION_BATCH_COUNT, calibrate_norms, run_in_batches
from sca_snn.models.network import Network
from sca_snn.models.output_layout import OutputLayout
from sca_snn.models.spike_counter import NamedLayers
from sca_snn.settings import NetworkSettings
from sca_snn.state_dict import StateDict
from sca_snn.training.batch import Batch
from sca_snn.training.frozen_entries import FrozenEntries
from sca_snn.training.loader import TaskLoader
from sca_snn.training.losses import compute_masked_cross_entropy
from sca_snn.training.strategy import TrainingStrategy

CALIBRATION_BATCH_SIZE = 64


class NetworkLesson(TrainingStrategy):
    """Trains `network` on the last task of `layout`. The labels of `batches` index its outputs."""

    recordable = True

    def __init__(
        self,
        network: Network,
        task: TaskLoader,
        layout: OutputLayout,
        settings: NetworkSettings,
        kept: StateDict,
    ) -> None:
        self.model = self.network = network
        self.task, self.settings = task, settings
        self.kept = kept
        """What `keep` returned at the end of the previous task."""
        task_index = len(layout.task_outputs) - 1
        self.task_outputs = layout.get_outputs(task_index)
        """The output of each of this task's classes."""
        self.own = layout.get_added_outputs(task_index)
        """The outputs for the classes that this task adds. Old classes come before them."""
        self.batches = task.map_labels(self.task_outputs)
        is_multi_head = layout.kind == "task"
        self.active_outputs = self.own if is_multi_head else slice(0, layout.output_count)
        """The outputs that a prediction for this task chooses among."""
        output_tasks = torch.tensor([number for number, _ in layout.classes], device=task.device)
        self._output_tasks = output_tasks if is_multi_head else None
        self.has_factorized_gradients = settings.neuron == "relu" and network.is_dense
        """Whether one backward pass can give per-sample gradients."""
        self.prepare()

    def prepare(self) -> None:
        """Set up the method's state. The network is still as the previous task left it."""

    def keep(self) -> StateDict:
        """Return the tensors, besides the network, that are saved and become the next `kept`."""
        return {}

    def compute_logits(self, images: Tensor) -> Tensor:
        return self.network(images)[:, self.active_outputs]

    def compute_task_logits(self, images: Tensor) -> Tensor:
        return self.network(images)[:, self.task_outputs]

    def loss(self, batch: Batch) -> Tensor:
        return self.cross_entropy(self.network(batch.images), batch.labels)

    def get_output_mask(self, labels: Tensor) -> Tensor:
        """Return, for each label, which outputs compete with it in the softmax."""
        if self._output_tasks is None:
            return torch.ones(len(labels), self.own.stop, dtype=torch.bool, device=self.task.device)
        return self._output_tasks[labels.to(self.task.device), None] == self._output_tasks

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """In the task-incremental scenario, each softmax spans only the label's own task."""
        if self._output_tasks is None:
            return super().cross_entropy(logits, labels)
        labels = labels.to(logits.device)
        mask = self.get_output_mask(labels)
        return compute_masked_cross_entropy(logits, labels, mask, self.settings.label_smoothing)

    def extract_features(self, images: Tensor) -> Tensor:
        """Return the features in evaluation mode, without gradients."""
        was_training, network = self.network.training, self.network.eval()
        features = run_in_batches(
            network.extract_features, images, self.task.device, network.is_dense
        )
        network.train(was_training)
        return features

    def get_calibration_splits(self) -> Sequence[Split]:
        """Return the splits, weighted equally, whose statistics the batch norms should have."""
        return [self.batches.train]

    def calibrate_batch_norm(self) -> None:
        """Recompute the batch norm statistics, and switch the network to evaluation mode."""
        rng, splits = self.task.rng("calibration"), self.get_calibration_splits()
        count = CALIBRATION_BATCH_COUNT * CALIBRATION_BATCH_SIZE // len(splits)
        count = min(count, max(map(len, splits)))
        samples = [
            split.select(rng.permutation(max(count, len(split)))[:count] % len(split))
            for split in splits
        ]
        images = Split.concatenate(samples).images
        shuffled = images[rng.permutation(len(images))]
        batches = shuffled.tensor_split(max(1, len(images) // CALIBRATION_BATCH_SIZE))
        frozen_entries = FrozenEntries(self.network, self.frozen_masks)
        calibrate_norms(self.network.train(), batches)
        frozen_entries.restore()
        self.network.eval()

    def get_layers(self) -> NamedLayers:
        return self.network.named_layers()

    def state(self) -> StateDict:
        return self.model.state_dict()

    def restore(self, state: StateDict) -> None:
        self.model.load_state_dict(state)

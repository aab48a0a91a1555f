"""The base classes of the methods that train fixed-size networks.

A single-network method is a `NetworkLesson` that changes the loss, the batches or the gradients,
and returns the tensors that the next task needs.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sca_snn.data.input_spec import InputSpec
from sca_snn.data.task import Split
from sca_snn.methods.labels import compute_accuracy
from sca_snn.methods.learner import Learner, TaskResult, TaskSetup
from sca_snn.methods.network_lesson import NetworkLesson
from sca_snn.models.network import Network, create_backbone
from sca_snn.models.spike_counter import NamedLayers
from sca_snn.models.torch_state import use_default_modes
from sca_snn.records import TaskRecord
from sca_snn.settings import NetworkSettings
from sca_snn.settings.backbone import NETWORKS
from sca_snn.state_dict import (
    StateDict,
    add_prefix,
    compute_digest,
    extract_prefix,
    serialize_state_dict,
)
from sca_snn.training.seeding import create_rng, create_torch_generator


class NetworkLearner(Learner[NetworkLesson]):
    """A learner whose networks follow the settings `network` and `widths`."""

    settings: NetworkSettings

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        NETWORKS.check_name(self.settings.network)  # Even a prediction runs the user's code.

    def create_backbone(self, input_spec: InputSpec, generator: torch.Generator) -> nn.Module:
        return create_backbone(self.settings, input_spec, generator)

    def create_network(self, input_spec: InputSpec, class_count: int, task_number: int) -> Network:
        """Create a network with the random initialization of this task."""
        generator = create_torch_generator(create_rng(self.settings.seed, task_number, "weights"))
        backbone = self.create_backbone(input_spec, generator)
        return Network(backbone, input_spec, class_count, generator).to(self.device)

    def load_network(self, class_count: int, state: StateDict) -> Network:
        """Create a frozen network with these weights."""
        assert self.input_spec is not None
        network = self.create_network(self.input_spec, class_count, 1)
        network.load_state_dict(state)
        return network.requires_grad_(False).eval()


class OneNetwork(NetworkLearner):
    """Each task trains a copy of the current network, with outputs added for its new classes."""

    lesson: ClassVar[type[NetworkLesson]] = NetworkLesson
    """The strategy class."""
    network: Network

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._task_tensors: list[StateDict] = []
        self._shared_tensors: StateDict = {}

    @property
    def kept(self) -> StateDict:
        """What the last task's `keep` returned."""
        return extract_prefix("kept", self._shared_tensors)

    def create_strategy(self, setup: TaskSetup) -> NetworkLesson:
        batches, layout = setup.batches, setup.output_layout
        network = self.create_network(setup.input_spec, layout.output_count, batches.number)
        network.load_partial_state(self.get_initial_state())
        return self.lesson(network, batches, layout, self.settings, self.kept)

    def get_initial_state(self) -> StateDict:
        """Return the weights that a new task starts from."""
        return extract_prefix("network", self._shared_tensors)

    def finalize_task(self, strategy: NetworkLesson) -> TaskResult:
        strategy.calibrate_batch_norm()
        weights = strategy.network.state_dict()
        # A task has no weights of its own. The digest distinguishes its file from other learners'.
        task_tensors = {"sha256": compute_digest(serialize_state_dict(weights))}
        shared_tensors = add_prefix("network", weights) | add_prefix("kept", strategy.keep())
        return TaskResult(task_tensors, {}, shared_tensors)

    def restore_task(self, record: TaskRecord, tensors: StateDict) -> None:
        self._task_tensors.append(tensors)

    def get_task_tensors(self, task_index: int) -> StateDict:
        return self._task_tensors[task_index]

    def restore_shared(self, tensors: StateDict) -> None:
        state = extract_prefix("network", tensors)
        self.network = self.load_network(self.output_layout.output_count, state)
        self._shared_tensors = tensors

    def get_shared_tensors(self) -> StateDict:
        return self._shared_tensors

    def forward(self, images: Tensor, task_index: int | None) -> Tensor:
        return self.select_logits(self.network(images), task_index)

    def select_logits(self, logits: Tensor, task_index: int | None) -> Tensor:
        """Return a task's columns of `logits`, in the order of its classes."""
        return logits[:, self.output_layout.get_outputs(task_index)]

    def get_layers(self, task_index: int | None) -> NamedLayers:
        return self.network.named_layers()

    @use_default_modes()
    def measure_forward_transfer(self, test: Split) -> tuple[float, float] | None:
        if self.settings.head != "shared" or self.input_spec is None or not len(test):
            return None
        layout, images, labels = self.output_layout, self._resize_split(test), test.labels
        if test.classes:
            labels = torch.tensor(layout.add_task(test.classes).task_outputs[-1])[labels]
        untrained = self.create_network(self.input_spec, layout.output_count, 1).eval()
        untrained_accuracy, current_accuracy = (
            compute_accuracy(self.run_in_batches(network, images).argmax(1), labels)
            for network in (untrained, self.network)
        )
        return untrained_accuracy, current_accuracy

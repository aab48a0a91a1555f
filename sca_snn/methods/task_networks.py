"""The base classes of the methods that derive a network for each task from shared tensors."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sca_snn.errors import InputError
from sca_snn.methods.learner import TaskResult, TaskSetup
from sca_snn.methods.network_lesson import NetworkLesson
from sca_snn.methods.one_network import NetworkLearner
from sca_snn.models.network import Network
from sca_snn.models.output_layout import OutputLayout
from sca_snn.models.spike_counter import LayerKey, NamedLayers, find_last_layers
from sca_snn.records import TaskRecord
from sca_snn.settings import NetworkSettings
from sca_snn.state_dict import StateDict, add_prefix, extract_prefix
from sca_snn.training.batch import Batch
from sca_snn.training.losses import MASKED_LOGIT

# Beyond this, task-incremental networks are derived again when needed.
MAX_CACHED_WEIGHTS = 2**27


def select_by_entropy(task_logits: Sequence[Tensor], layout: OutputLayout) -> Tensor:
    """Return logits over all classes: those of the task with the lowest entropy for each image.

    An entropy is relative to its maximum, so that a task with fewer classes is not favored.
    """
    shape = len(task_logits[0]), layout.output_count
    combined = task_logits[0].new_full(shape, MASKED_LOGIT)
    entropies = [
        torch.special.entr(logits.softmax(1)).sum(1) / math.log(logits.shape[1])
        for logits in task_logits
    ]
    selected = torch.stack(entropies).argmin(0)[:, None]
    for index, logits in enumerate(task_logits):
        outputs = layout.get_outputs(index)
        combined[:, outputs] = torch.where(selected == index, logits, combined[:, outputs])
    return combined


class TaskNetworkStrategy(NetworkLesson):
    """Trains `model`, which computes the weights of `network`, on one task's classes."""

    def __init__(self, network: Network, setup: TaskSetup, settings: NetworkSettings) -> None:
        layout = OutputLayout("task").add_task(setup.classes)
        super().__init__(network, setup.batches, layout, settings, {})
        self.setup = setup
        self.final_networks: dict[int, Network] = {}
        """After training, the networks that a prediction runs, by task index."""

    def loss(self, batch: Batch) -> Tensor:
        return self.cross_entropy(self.model(batch.images), batch.labels)

    def compute_task_logits(self, images: Tensor) -> Tensor:
        return self.model(images)

    def compute_logits(self, images: Tensor) -> Tensor:
        logits = [network(images) for network in self.final_networks.values()]
        if len(logits) > 1:
            return select_by_entropy(logits, self.setup.output_layout)
        return logits[0] if logits else self.model(images)

    def get_layers(self) -> NamedLayers:
        networks = self.final_networks or {self.task.number - 1: self.network}
        return [layer for index, n in networks.items() for layer in n.named_layers(index)]

    def get_head_sources(self) -> list[LayerKey]:
        return find_last_layers(self.get_layers())

    @abstractmethod
    def get_trained_tensors(self) -> tuple[StateDict, StateDict]:
        """Return the task's own tensors, apart from its norm statistics, and the shared ones."""


class TaskNetworks(NetworkLearner):
    """Each task has its own head and batch norm statistics.

    A class-incremental prediction runs every task's network.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._task_tensors: list[StateDict] = []
        self._shared_tensors: StateDict = {}
        self._networks: dict[int, Network] = {}

    @abstractmethod
    def derive_weights(self, network: Network, tensors: StateDict, shared: StateDict) -> None:
        """Give a new `network` the weights of the task with these `tensors`."""

    @abstractmethod
    def count_weights(self, task_tensors: Sequence[StateDict], shared: StateDict) -> int:
        """Return the number of weights of a learner with these tensors."""

    def create_task_network(self, setup: TaskSetup) -> Network:
        """Create a network for a new task. Its initialization is the same for every task."""
        if len(setup.classes) < 2:
            raise InputError(
                f"method={self.method!r} trains a separate head for each task, so task "
                f"{setup.batches.number} needs at least 2 classes, got {setup.classes}"
            )
        return self.create_network(setup.input_spec, len(setup.classes), 1)

    def finalize_task(self, strategy: NetworkLesson) -> TaskResult:
        assert isinstance(strategy, TaskNetworkStrategy)
        setup, (tensors, shared) = strategy.setup, strategy.get_trained_tensors()
        network = self.create_task_network(setup)
        self.derive_weights(network, tensors, shared)
        NetworkLesson(
            network, strategy.task, OutputLayout("task").add_task(setup.classes), self.settings, {}
        ).calibrate_batch_norm()
        tensors |= add_prefix("statistics", dict(network.named_buffers()))
        old_indices = range(len(self.tasks) if self.settings.scenario == "class" else 0)
        strategy.final_networks = {i: self._derive_network(i, shared) for i in old_indices}
        strategy.final_networks[len(self.tasks)] = network.requires_grad_(False)
        weight_count = self.count_weights([*self._task_tensors, tensors], shared)
        return TaskResult(tensors, {"learner_weights": weight_count}, shared)

    def get_network(self, task_index: int) -> Network:
        """Return the frozen network of the task at this index."""
        networks = self._networks
        if (network := networks.get(task_index)) is None:
            cached_count = sum(p.numel() for n in [*networks.values()] for p in n.parameters())
            if cached_count > MAX_CACHED_WEIGHTS and self.settings.scenario == "task":
                networks = self._networks = {}
            network = self._derive_network(task_index, self._shared_tensors)
            network = networks.setdefault(task_index, network)  # Another thread may be first.
        return network

    @torch.inference_mode(False)
    def _derive_network(self, task_index: int, shared: StateDict) -> Network:
        assert self.input_spec is not None
        tensors = self._task_tensors[task_index]
        network = self.create_network(self.input_spec, len(self.tasks[task_index].classes), 1)
        self.derive_weights(network, tensors, shared)
        network.load_partial_state(extract_prefix("statistics", tensors))
        return network.requires_grad_(False).eval()

    def restore_task(self, record: TaskRecord, tensors: StateDict) -> None:
        self._task_tensors.append(tensors)

    def get_task_tensors(self, task_index: int) -> StateDict:
        return self._task_tensors[task_index]

    def restore_shared(self, tensors: StateDict) -> None:
        self._shared_tensors, self._networks = tensors, {}
        self.get_network(len(self.tasks) - 1)  # Mismatched tensors must fail on loading.

    def get_shared_tensors(self) -> StateDict:
        return self._shared_tensors

    def forward(self, images: Tensor, task_index: int | None) -> Tensor:
        if task_index is not None:
            return self.get_network(task_index)(images)
        logits = [self.get_network(index)(images) for index in range(len(self.tasks))]
        return select_by_entropy(logits, self.output_layout) if len(logits) > 1 else logits[0]

    def get_layers(self, task_index: int | None) -> NamedLayers:
        indices = range(len(self.tasks)) if task_index is None else [task_index]
        return [layer for i in indices for layer in self.get_network(i).named_layers(i)]

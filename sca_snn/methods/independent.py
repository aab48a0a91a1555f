"""Independent networks: no weight is shared between tasks."""

from typing import Any

from torch import Tensor

from sca_snn.methods.learner import TaskResult, TaskSetup
from sca_snn.methods.network_lesson import NetworkLesson
from sca_snn.methods.one_network import NetworkLearner
from sca_snn.models.network import Network
from sca_snn.models.output_layout import OutputLayout
from sca_snn.models.spike_counter import NamedLayers
from sca_snn.records import TaskRecord
from sca_snn.settings import IndependentSettings
from sca_snn.state_dict import StateDict


class IndependentStrategy(NetworkLesson):
    recordable = True

    def get_layers(self) -> NamedLayers:
        return self.network.named_layers(self.task.number - 1)


class Independent(NetworkLearner, method="independent"):
    """One network for each task."""

    settings: IndependentSettings

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.networks: list[Network] = []

    def create_strategy(self, setup: TaskSetup) -> NetworkLesson:
        network = self.create_network(setup.input_spec, len(setup.classes), setup.batches.number)
        if self.networks and self.settings.start == "last":
            network.body.load_state_dict(self.networks[-1].body.state_dict())
            if self.settings.head == "shared":
                network.head.load_state_dict(self.networks[-1].head.state_dict())
        layout = OutputLayout("task").add_task(setup.classes)
        return IndependentStrategy(network, setup.batches, layout, self.settings, {})

    def finalize_task(self, strategy: NetworkLesson) -> TaskResult:
        strategy.calibrate_batch_norm()
        return TaskResult(strategy.network.state_dict(), {}, {})

    def restore_task(self, record: TaskRecord, tensors: StateDict) -> None:
        self.networks.append(self.load_network(len(record.classes), tensors))

    def get_task_tensors(self, task_index: int) -> StateDict:
        return self.networks[task_index].state_dict()

    def forward(self, images: Tensor, task_index: int | None) -> Tensor:
        assert task_index is not None
        return self.networks[task_index](images)

    def get_layers(self, task_index: int | None) -> NamedLayers:
        assert task_index is not None
        return self.networks[task_index].named_layers(task_index)

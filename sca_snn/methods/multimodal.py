"""The multimodal baseline of GEM's paper: one network with an input layer for each task."""

import copy

from torch import Tensor

from sca_snn.data.task import Split
from sca_snn.methods.learner import TaskResult
from sca_snn.methods.network_lesson import NetworkLesson
from sca_snn.methods.one_network import OneNetwork
from sca_snn.models.network import Network
from sca_snn.models.spike_counter import NamedLayers
from sca_snn.state_dict import StateDict


class MultimodalStrategy(NetworkLesson):
    recordable = True

    def get_layers(self) -> NamedLayers:
        return _get_task_layers(self.network, self.task.number - 1)


class Multimodal(OneNetwork, method="multimodal"):
    """One network, with an input layer for each task."""

    lesson = MultimodalStrategy

    def get_initial_state(self) -> StateDict:
        state = super().get_initial_state()
        excluded = _get_input_layer_state(self.network) if state else {}
        return {key: tensor for key, tensor in state.items() if key not in excluded}

    def finalize_task(self, strategy: NetworkLesson) -> TaskResult:
        return (
            super()
            .finalize_task(strategy)
            ._replace(tensors=_get_input_layer_state(strategy.network))
        )

    def restore_shared(self, tensors: StateDict) -> None:
        super().restore_shared(tensors)
        self.task_networks = [*map(self._create_task_network, range(len(self.tasks)))]

    def _create_task_network(self, task_index: int) -> Network:
        """Return a network with this task's input layer, which shares all other modules."""
        shared = [self.network.head, *(layer for _, _, layer in self.network.named_layers()[1:])]
        network = copy.deepcopy(self.network, {id(module): module for module in shared})
        network.load_partial_state(self.get_task_tensors(task_index))
        return network

    def forward(self, images: Tensor, task_index: int | None) -> Tensor:
        assert task_index is not None
        return self.select_logits(self.task_networks[task_index](images), task_index)

    def get_layers(self, task_index: int | None) -> NamedLayers:
        assert task_index is not None
        return _get_task_layers(self.task_networks[task_index], task_index)

    def measure_forward_transfer(self, test: Split) -> None:
        """A task has no input layer before it is learned."""


def _get_input_layer_state(network: Network) -> StateDict:
    _, _, input_layer = network.named_layers()[0]
    path = next(path for path, module in network.named_modules() if module is input_layer)
    return input_layer.state_dict(prefix=f"{path}.")


def _get_task_layers(network: Network, task_index: int) -> NamedLayers:
    return [network.named_layers(task_index)[0], *network.named_layers()[1:]]

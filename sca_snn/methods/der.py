"""Dynamically expandable representation (Yan, Xie and He, 2021), without its channel pruning.

This is not Dark Experience Replay (Buzzega et al., 2020), which has the same abbreviation.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sca_snn.data.input_spec import InputSpec
from sca_snn.data.task import Split
from sca_snn.methods.learner import TaskResult, TaskSetup
from sca_snn.methods.network_lesson import NetworkLesson
from sca_snn.methods.one_network import NetworkLearner
from sca_snn.models.expanded_network import ExpandedNetwork, create_classifier, fit_classifier
from sca_snn.models.heads import Head
from sca_snn.models.network import Network
from sca_snn.models.spike_counter import LayerKey, NamedLayers, find_last_layers
from sca_snn.records import TaskRecord
from sca_snn.settings import DERSettings
from sca_snn.state_dict import StateDict, add_prefix, extract_prefix
from sca_snn.training.batch import Batch
from sca_snn.training.losses import Losses
from sca_snn.training.replay.exemplar_buffer import ExemplarBuffer
from sca_snn.training.seeding import create_rng, create_torch_generator


class DERStrategy(NetworkLesson):
    """The first stage: the new extractor trains on the task's images and all exemplars."""

    settings: DERSettings
    network: ExpandedNetwork
    recordable = True

    def prepare(self) -> None:
        assert self.settings.memory is not None
        self.buffer = ExemplarBuffer(self.settings.memory).with_state(self.kept)
        self.model = nn.ModuleDict({"network": self.network})
        if not self.network.frozen:
            return
        self.batches = self.task.on(Split.concatenate([self.batches.train, self.buffer.split()]))
        self.auxiliary_labels = torch.zeros(self.own.stop, dtype=torch.long)
        """By output: 0 for an old class, and from 1 for the task's classes."""
        self.auxiliary_labels[self.task_outputs] = torch.arange(len(self.task_outputs)) + 1
        self.auxiliary_labels = self.auxiliary_labels.to(self.task.device)
        self.auxiliary_head = create_classifier(
            self.network.head.weight.shape[1] // self.task.number,
            len(self.task_outputs) + 1,
            self.task.create_generator("auxiliary head"),
        ).to(self.task.device)
        self.model.add_module("auxiliary_head", self.auxiliary_head)

    def before_step(self, step: int) -> Mapping[str, Tensor]:
        """Initialize the heads again at the end of the warm-up."""
        if step and step == math.ceil(self.settings.warmup * len(self.batches) - 0.5):
            generator = self.task.create_generator("heads")
            for head in (module for module in self.model.modules() if isinstance(module, Head)):
                class_count, feature_count = head.weight.shape
                initial = create_classifier(feature_count, class_count, generator)
                head.load_state_dict(initial.state_dict())
        return {}

    def compute_losses(self, batch: Batch) -> Losses:
        features = self.network.extract_features(batch.images)
        logits = functional.linear(features, self.network.head.weight)
        losses = {"classification": self.cross_entropy(logits, batch.labels)}
        if self.network.frozen:
            weight = self.auxiliary_head.weight
            logits = functional.linear(features[:, -weight.shape[1] :], weight)
            loss = functional.cross_entropy(logits, self.auxiliary_labels[batch.labels])
            losses["auxiliary"] = self.settings.strength * loss
        return losses

    def retrain_classifier(self) -> None:
        """The second stage: train a new head on equally many images of each class."""
        rng, train = self.task.rng("balanced subset"), self.batches.train
        count, labels = max(map(len, self.buffer.exemplars)), train.labels.numpy()
        class_rows = [np.flatnonzero(labels == label) for label in range(self.own.stop)]
        subset = train.select(
            np.concatenate([np.resize(rng.permutation(rows), count) for rows in class_rows])
        )
        features = self.extract_features(subset.images)
        generator, epochs = (
            self.task.create_generator("classifier"),
            self.settings.classifier_epochs,
        )
        weight = fit_classifier(features, subset.labels, epochs, generator)
        self.network.head.weight.detach().copy_(weight)

    def get_layers(self) -> NamedLayers:
        return self.network.get_all_layers()

    def get_head_sources(self) -> list[LayerKey]:
        return find_last_layers(self.get_layers())


class DER(NetworkLearner, method="der"):
    """Yan et al.'s method: a feature extractor for each task, and one classifier on all of them."""

    settings: DERSettings
    network: ExpandedNetwork

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.extractors: list[Network] = []
        self._shared_tensors: StateDict = {}

    def _create_expanded_network(
        self, input_spec: InputSpec, class_count: int, frozen: Sequence[Network]
    ) -> ExpandedNetwork:
        """The new extractor starts as a copy of the last one."""
        generator = create_torch_generator(
            create_rng(self.settings.seed, len(frozen) + 1, "weights")
        )
        backbone = self.create_backbone(input_spec, generator)
        if self.extractors:
            backbone.load_state_dict(self.extractors[-1].body.state_dict())
        network = ExpandedNetwork(backbone, input_spec, class_count, generator)
        feature_count = network.head.weight.shape[1] * (len(frozen) + 1)
        network.frozen = tuple(frozen)
        network.head = create_classifier(feature_count, class_count, generator)
        return network.to(self.device)

    def create_strategy(self, setup: TaskSetup) -> DERStrategy:
        layout, exemplars = setup.output_layout, extract_prefix("memory", self._shared_tensors)
        network = self._create_expanded_network(
            setup.input_spec, layout.output_count, self.extractors
        )
        return DERStrategy(network, setup.batches, layout, self.settings, exemplars)

    def finalize_task(self, strategy: NetworkLesson) -> TaskResult:
        assert isinstance(strategy, DERStrategy)
        strategy.calibrate_batch_norm()
        # A softmax within one task has no imbalance between old and new classes to correct.
        if self.tasks and self.settings.scenario == "class":
            strategy.retrain_classifier()
        task = strategy.task.map_labels(strategy.task_outputs)
        buffer = strategy.buffer.add_task(task, strategy.extract_features)
        shared = add_prefix("head", strategy.network.head.state_dict())
        shared |= add_prefix("memory", buffer.state_dict())
        return TaskResult(strategy.network.body.state_dict(), {}, shared)

    def restore_task(self, record: TaskRecord, tensors: StateDict) -> None:
        assert self.input_spec is not None
        network = self.create_network(self.input_spec, 1, 1)
        network.body.load_state_dict(tensors)
        self.extractors.append(network.requires_grad_(False).eval())

    def get_task_tensors(self, task_index: int) -> StateDict:
        return self.extractors[task_index].body.state_dict()

    def restore_shared(self, tensors: StateDict) -> None:
        assert self.input_spec is not None
        class_count, frozen = self.output_layout.output_count, self.extractors[:-1]
        network = self._create_expanded_network(self.input_spec, class_count, frozen)
        network.body = self.extractors[-1].body
        network.head.load_state_dict(extract_prefix("head", tensors))
        self.network, self._shared_tensors = network.requires_grad_(False).eval(), tensors

    def get_shared_tensors(self) -> StateDict:
        return self._shared_tensors

    def forward(self, images: Tensor, task_index: int | None) -> Tensor:
        return self.network(images)[:, self.output_layout.get_outputs(task_index)]

    def get_layers(self, task_index: int | None) -> NamedLayers:
        return self.network.get_all_layers()

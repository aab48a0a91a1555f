"""The prediction side of a learner: logits, spikes and class names."""

import numbers
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sca_snn.data.inference_inputs import convert_images
from sca_snn.data.input_spec import InputSpec, PixelRange, merge_input_specs
from sca_snn.errors import InputError
from sca_snn.models.early_exit import (
    EarlyExitResult,
    create_default_rule,
    run_until_exit,
    select_stepwise_batch_size,
)
from sca_snn.models.inference import run_in_batches
from sca_snn.models.output_layout import OutputLayout
from sca_snn.models.spike_counter import NamedLayers, record_spikes
from sca_snn.models.torch_state import use_default_modes
from sca_snn.records import ExitRule, TaskRecord
from sca_snn.settings import LearnerSettings, format_setting_name
from sca_snn.settings.resolution import INTERNAL_PATH_PREFIXES


class Predictor(ABC):
    """Tasks count from 1. All methods are thread-safe, and ignore torch's global modes.

    In the class-incremental scenario `task=None` selects the classes of all tasks. Otherwise it
    is allowed only while there is one task.
    """

    settings: LearnerSettings
    device: torch.device
    tasks: list[TaskRecord]
    output_layout: OutputLayout

    @abstractmethod
    def forward(self, images: Tensor, task_index: int | None) -> Tensor:
        """Return the logits of one task, or of all for None, for a batch of uint8 images."""

    @abstractmethod
    def get_layers(self, task_index: int | None) -> NamedLayers:
        """Return the spiking layers that `forward` runs."""

    @property
    def classes(self) -> list[tuple[int, str]]:
        """The task number and the name of every class, in order.

        A class that several class-incremental tasks share is listed once, under the first.
        """
        if self.settings.scenario == "class":
            return list(self.output_layout.classes)
        return [(n, name) for n, task in enumerate(self.tasks, start=1) for name in task.classes]

    def get_class_names(self, task: int | None = None) -> list[str]:
        """Return the names that the results of `predict` index."""
        index = self._resolve_task_index(task)
        return [name for _, name in self.classes] if index is None else [*self.tasks[index].classes]

    def get_input_spec(self, task: int | None = None) -> InputSpec:
        """Return the spec that the inputs of `predict` are converted with."""
        index = self._resolve_task_index(task)
        records = self.tasks if index is None else [self.tasks[index]]
        return merge_input_specs([record.input_spec for record in records])

    @use_default_modes()
    def logits(
        self,
        images: Any,
        task: int | None = None,
        *,
        pixel_range: PixelRange | None = None,
        early_exit: bool = False,
    ) -> Tensor:
        """Return scores of shape (images, classes), in the order of `get_class_names(task)`.

        `images` is a batch as an array or a tensor, or a list of Pillow images, arrays or paths.
        `pixel_range` gives the values of black and white, where they differ from the task's.
        With `early_exit`, each image stops at the time step that `get_exit_rule(task)` selects.
        """
        if early_exit:
            return self.run_early_exit(images, task, pixel_range=pixel_range).logits
        index = self._resolve_task_index(task)
        pixels = convert_images(images, self.get_input_spec(task), pixel_range)
        if not len(pixels):
            return torch.empty(0, len(self.get_class_names(task)), dtype=torch.float32)
        return self.run_in_batches(lambda batch: self.forward(batch, index), pixels)

    def probabilities(
        self,
        images: Any,
        task: int | None = None,
        *,
        pixel_range: PixelRange | None = None,
        early_exit: bool = False,
    ) -> Tensor:
        """Return the softmax of `logits`."""
        return self.logits(images, task, pixel_range=pixel_range, early_exit=early_exit).softmax(1)

    def predict(
        self,
        images: Any,
        task: int | None = None,
        *,
        pixel_range: PixelRange | None = None,
        early_exit: bool = False,
    ) -> Tensor:
        """Return each image's class, as an index into `get_class_names(task)`."""
        return self.logits(images, task, pixel_range=pixel_range, early_exit=early_exit).argmax(1)

    @use_default_modes()
    def run_early_exit(
        self,
        images: Any,
        task: int | None = None,
        *,
        pixel_range: PixelRange | None = None,
        rule: ExitRule | None = None,
    ) -> EarlyExitResult:
        """Return the logits with early exit, and each image's number of time steps.

        `rule` replaces `get_exit_rule(task)`.
        """
        self.settings.check_early_exit()
        index, rule = self._resolve_task_index(task), rule or self.get_exit_rule(task)
        pixels = convert_images(images, self.get_input_spec(task), pixel_range)
        if not len(pixels):
            logits = torch.empty(0, len(self.get_class_names(task)), dtype=torch.float32)
            return EarlyExitResult(logits, torch.empty(0, dtype=torch.long))
        batch_size = select_stepwise_batch_size(self.device, not self.settings.is_convolutional)
        return run_until_exit(
            lambda batch: self.forward(batch, index),
            pixels,
            self.settings.time_steps,
            rule,
            batch_size,
        )

    def get_exit_rule(self, task: int | None = None) -> ExitRule:
        """Return the rule that validation selected. A method that forgets uses the last task's."""
        index = self._resolve_task_index(task)
        record = self.tasks[-1 if index is None or self.settings.forgets else index]
        if record.early_exit is not None:
            return record.early_exit.rule
        rule = create_default_rule(self.settings.time_steps)
        warnings.warn(
            f"{record.name} has no validated exit rule, so the default ({rule}) applies. Train "
            f"with {format_setting_name('early_exit')} for fewer time steps and a bounded loss",
            skip_file_prefixes=INTERNAL_PATH_PREFIXES,
        )
        return rule

    @use_default_modes()
    def spikes(
        self, images: Any, task: int | None = None, *, pixel_range: PixelRange | None = None
    ) -> dict[tuple[int, str], Tensor]:
        """Return the spikes of every layer that the task runs, by column number and layer name.

        Each is uint8, of shape (time steps, images, height, width, neurons).
        """
        if self.settings.neuron == "relu":
            raise InputError("a network of ReLU neurons has no spikes")
        run, layers = self._get_forward_pass(self._resolve_task_index(task))
        pixels = convert_images(images, self.get_input_spec(task), pixel_range)
        if not len(pixels):
            return {}
        return record_spikes(layers, lambda: self.run_in_batches(run, pixels))

    def _get_forward_pass(
        self, task_index: int | None
    ) -> tuple[Callable[[Tensor], Tensor], NamedLayers]:
        """Return a function of a batch, and the layer instances that it runs."""
        return lambda batch: self.forward(batch, task_index), self.get_layers(task_index)

    def run_in_batches(self, function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        return run_in_batches(
            function, images, self.device, is_dense=not self.settings.is_convolutional
        )

    def resolve_task_number(self, task: int | None) -> int:
        """Return `task`, validated. It may be None if only one task is learned."""
        task_count, setting = len(self.tasks), format_setting_name("task")
        if not task_count:
            raise InputError("no task has been learned yet")
        if task is None:
            if task_count > 1:
                raise InputError(f"{setting} is needed: {task_count} tasks were learned")
            return 1
        is_integer = isinstance(task, numbers.Integral) and not isinstance(task, bool)
        if not (is_integer and 1 <= task <= task_count):
            raise InputError(f"{setting} is {task!r}, but should be from 1 to {task_count}")
        return int(task)

    def _resolve_task_index(self, task: int | None) -> int | None:
        if task is None and self.tasks and self.settings.scenario == "class":
            return None
        return self.resolve_task_number(task) - 1

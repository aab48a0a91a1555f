"""The base class of every method: training a task, and saving the result."""

import functools
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from sca_snn.data.input_spec import InputSpec
from sca_snn.data.task import Split, Task
from sca_snn.data.transforms import build_augmentation
from sca_snn.errors import InputError
from sca_snn.formatting import build_task_rows, format_table
from sca_snn.methods.callbacks import Callback, TaskEvent, check_callbacks, wrap_functions
from sca_snn.methods.evaluator import Evaluator
from sca_snn.methods.exit_calibration import add_exit_rule, split_exit_validation
from sca_snn.methods.training_loop import Checkpoint, run_training_loop
from sca_snn.methods.validation import check_tasks, convert_validation_split
from sca_snn.models.output_layout import OutputLayout
from sca_snn.models.spike_counter import count_activity
from sca_snn.models.torch_state import use_default_dtype, use_default_modes
from sca_snn.records import TaskRecord
from sca_snn.settings import (
    LearnerSettings,
    Recipe,
    register_recipe,
    resolve_learner_settings,
)
from sca_snn.spiking.runtime import limit_threads_to_available_cores
from sca_snn.state_dict import StateDict, copy_to_cpu
from sca_snn.storage.atomic_write import PathLike
from sca_snn.storage.model import save_model
from sca_snn.training.device import select_device
from sca_snn.training.distributed import DistributedContext
from sca_snn.training.loader import TaskLoader
from sca_snn.training.strategy import TrainingStrategy
from sca_snn.training.trainer import Trainer
from sca_snn.training.validation_accuracy import measure_validation_accuracy

ACTIVITY_IMAGE_COUNT = 256

METHODS: dict[str, type[Learner]] = {}


class TaskSetup(NamedTuple):
    """A new task, as `Learner.create_strategy` receives it."""

    batches: TaskLoader
    """Their labels index `classes`."""
    classes: list[str]
    output_layout: OutputLayout
    """Of all tasks, with the new one last."""
    input_spec: InputSpec
    """Of the first task, which determines the shape of every network."""


class TaskResult(NamedTuple):
    """What `Learner.finalize_task` returns."""

    tensors: StateDict
    """The task's own tensors, which never change."""
    record_fields: dict[str, Any]
    """Method-specific fields of the `TaskRecord`. A plug-in puts its values under `extras`."""
    shared_tensors: StateDict
    """Replaces the tensors that all tasks share."""


class Learner[StrategyT: TrainingStrategy](Evaluator):
    """Learns tasks in sequence. It takes the method's settings as keywords or as one object.

    The keyword `stream` may name the kind of stream, to get the defaults that `train` uses for it.
    """

    method: ClassVar[str] = ""

    def __init_subclass__(cls, method: str | None = None, recipe: Recipe | None = None) -> None:
        """Register a subclass under `method`, the name that selects, saves and loads it."""
        super().__init_subclass__()
        if method:
            register_recipe(method, recipe, parent=cls.method)
            cls.method, METHODS[method] = method, cls

    def __init__(self, settings: LearnerSettings | None = None, **options: Any) -> None:
        if settings is None:
            settings = resolve_learner_settings(**{"method": self.method} | options)
        elif not isinstance(settings, LearnerSettings) or options:
            raise InputError("pass either one LearnerSettings object or settings as keywords")
        self.settings = settings
        if self.settings.method != self.method:
            raise InputError(
                f"{type(self).__name__} implements method={self.method!r}, "
                f"got {self.settings.method!r}"
            )
        self.device = select_device(self.settings.device)
        limit_threads_to_available_cores()
        self.distributed = DistributedContext()
        self.tasks: list[TaskRecord] = []
        self.output_layout = OutputLayout.from_records(self.settings)
        self.input_spec: InputSpec | None = None
        """Of the first task. Later images are resized to it."""

    @property
    def forgets(self) -> bool:
        """Whether learning a task can change the accuracy on an earlier one."""
        return self.settings.forgets

    @use_default_modes()
    @use_default_dtype()
    def learn(
        self,
        task: Task,
        *,
        epochs: int | None = None,
        validation: Split | None = None,
        progress: bool = True,
        callbacks: Sequence[Callback] = (),
        on_step: Callable[[int, float], None] | None = None,
        on_epoch: Callable[[int, StrategyT], None] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> TaskRecord:
        """Learn a task from its training split. If this is interrupted, the learner is unchanged.

        The accuracy on `validation` is recorded after each epoch, and does not affect training.
        With `early_exit`, it also selects the exit rule, or else held-out training images do.
        That comes last, and if it is interrupted, the task is learned but has no rule.
        `on_step` is a callback that receives the step number and the loss, which makes each step
        wait for the device. `on_epoch` is one that receives the epoch number and the strategy.
        """
        callbacks = [*check_callbacks(callbacks), wrap_functions(on_step, on_epoch)]
        start_time = time.perf_counter()
        task, exit_split = split_exit_validation(self, task, self.input_spec, validation)
        setup = self.set_up_task(task, epochs)
        head_outputs = setup.output_layout.get_outputs(len(self.tasks))
        validation = convert_validation_split(validation, task, setup.input_spec)
        strategy = self.create_strategy(setup)
        trainer, batches = Trainer(strategy, self.distributed), strategy.batches
        start_time -= checkpoint.resume(trainer) if checkpoint else 0.0
        measure_accuracy = None
        if validation is not None:
            measure_accuracy = functools.partial(
                measure_validation_accuracy, strategy, validation, head_outputs
            )
        run_training_loop(trainer, callbacks, measure_accuracy, checkpoint, start_time, progress)

        result = self.distributed.run_on_main_process(lambda: self._build_result(strategy, setup))
        height, width, channels = setup.batches.train.images.shape[-3:]
        record = TaskRecord(
            name=task.name,
            classes=task.classes,
            head_outputs=head_outputs,
            grey=channels == 1 and not task.train.has_frames,
            input_spec=replace(task.input_spec, height=height, width=width),
            horizontal_flip=batches.horizontal_flip,
            epochs=batches.epochs,
            train_images=batches.epochs * len(batches.train),
            stored_images=sum(len(t) for t in result.shared_tensors.values() if _is_image_batch(t)),
            train_seconds=time.perf_counter() - start_time,
            step_seconds=trainer.step_seconds,
            history=[*map(trainer.read_epoch, range(batches.epochs))],
            **result.record_fields,
        )
        self.add_task(record, result.tensors)
        if result.shared_tensors:
            self.restore_shared(result.shared_tensors)
        if exit_split:
            record = self.tasks[-1] = add_exit_rule(self, exit_split.images, self.distributed)
        for callback in callbacks:
            callback.on_task(TaskEvent(len(self.tasks), record, self))
        return record

    def set_up_task(self, task: Task, epochs: int | None = None) -> TaskSetup:
        """Validate the next task and create its loader.

        The learner is unchanged, except that a first task of frames determines `time_steps`.
        """
        check_tasks(self.settings, [*self.tasks, task])
        if task.train.has_frames and not self.tasks:
            self.settings = self.settings.adapt_to_frames(task.input_spec.frame_count)
        settings = self.settings
        input_spec, augmentation = self.input_spec or task.input_spec, None
        if task.shuffled:
            # Geometric transforms are meaningless on permuted pixels.
            augmentation = build_augmentation(settings, False, geometric=False)
        batches = TaskLoader(
            task.resize_train_split(input_spec),
            len(self.tasks) + 1,
            settings,
            self.device,
            epochs=None if epochs is None else settings.replace(epochs=epochs).epochs,
            augmentation=augmentation,
        )
        layout = self.output_layout.add_task(task.classes)
        return TaskSetup(batches, list(task.classes), layout, input_spec)

    def _build_result(self, strategy: StrategyT, setup: TaskSetup) -> TaskResult:
        tensors, record_fields, shared_tensors = self.finalize_task(strategy)
        train = setup.batches.train
        rows = setup.batches.rng("activity").permutation(len(train))[:ACTIVITY_IMAGE_COUNT]
        activity = count_activity(
            strategy.get_layers(),
            strategy.get_head_sources(),
            lambda: self.run_in_batches(strategy.compute_logits, train.images[rows]),
        )
        return TaskResult(
            copy_to_cpu(tensors),
            record_fields | {"activity": activity},
            copy_to_cpu(shared_tensors),
        )

    def add_task(self, record: TaskRecord, tensors: StateDict) -> None:
        """Append a task, whether it was just trained or read from a file."""
        self.input_spec = self.input_spec or record.input_spec
        self.restore_task(record, tensors)
        self.tasks.append(record)
        self.output_layout = self.output_layout.add_record(record)

    def measure_forward_transfer(self, test: Split) -> tuple[float, float] | None:
        """Return the accuracy on the next task of an untrained network, and of the current one.

        None if that task has no head yet.
        """
        return None

    @use_default_modes()
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a directory that `load` opens. Replacing a different model needs `overwrite`."""
        tasks = [(record, self.get_task_tensors(index)) for index, record in enumerate(self.tasks)]
        shared = self.get_shared_tensors()
        save_model(path, self.settings, self.input_spec, self.device, tasks, shared, overwrite)

    def __repr__(self) -> str:
        return f"{self._format_title()}\n{format_table(build_task_rows(self.tasks))}".strip()

    def _repr_html_(self) -> str:
        table = format_table(build_task_rows(self.tasks), "html")
        return f"<p><b>{self._format_title()}</b></p>{table}"

    def _format_title(self) -> str:
        settings, task_count = self.settings, len(self.tasks)
        neurons = "ReLU" if settings.neuron == "relu" else f"{settings.time_steps} time steps"
        return (
            f"{type(self).__name__} with {task_count} task{'' if task_count == 1 else 's'}: "
            f"{settings.preset} preset, {neurons}, {settings.weights} weights, on {self.device}"
        )

    @abstractmethod
    def create_strategy(self, setup: TaskSetup) -> StrategyT:
        """Create the strategy for a new task, without changing the learner."""

    @abstractmethod
    def finalize_task(self, strategy: StrategyT) -> TaskResult:
        """Return what the trained strategy produced, without changing the learner."""

    @abstractmethod
    def restore_task(self, record: TaskRecord, tensors: StateDict) -> None:
        """Load the next task's tensors. `record` is not in `tasks` yet."""

    @abstractmethod
    def get_task_tensors(self, task_index: int) -> StateDict:
        """Return what `restore_task` received for this task."""

    def restore_shared(self, tensors: StateDict) -> None:
        """Load the tensors that all tasks share, after the tasks themselves."""
        raise ValueError(f"method={self.method!r} has no shared tensors")

    def get_shared_tensors(self) -> StateDict:
        """Return what `restore_shared` last received, if anything."""
        return {}


def _is_image_batch(tensor: Tensor) -> bool:
    return tensor.dtype == torch.uint8 and tensor.ndim in (4, 5)

"""Which outputs of a head belong to each task. This module does not import torch."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from sca_snn.data.class_names import is_numbered
from sca_snn.records import TaskRecord
from sca_snn.settings import LearnerSettings


@dataclass(frozen=True)
class OutputLayout:
    """The assignment of every task's classes to the outputs of one head.

    `kind` is `task` (each task has its own outputs), `shared` (all tasks use the first task's) or
    `class` (one output per class, where classes with the same text name are one class).
    """

    kind: Literal["task", "shared", "class"]
    task_outputs: tuple[tuple[int, ...], ...] = ()
    """For each task, the output index of each of its classes."""
    classes: tuple[tuple[int, str], ...] = ()
    """For each output, the number of the task that added it, and its class name."""

    @classmethod
    def from_records(cls, settings: LearnerSettings, records: Iterable[TaskRecord] = ()) -> Self:
        layout = cls("shared" if settings.head == "shared" else settings.scenario)
        return functools.reduce(cls.add_record, records, layout)

    @property
    def output_count(self) -> int:
        return len(self.classes)

    def add_task(self, class_names: Sequence[str]) -> Self:
        """Return the layout that also holds a new task with these classes."""
        return self._append_task(class_names, self._assign_by_name(class_names))

    def add_record(self, record: TaskRecord) -> Self:
        """Return the layout that also holds a learned task, with the outputs it was trained on."""
        outputs = record.head_outputs or self._assign_by_position(len(record.classes))
        return self._append_task(record.classes, outputs)

    def get_outputs(self, task_index: int | None) -> list[int]:
        """Return the output index of each class of a task, or all outputs for None."""
        return [
            *(range(self.output_count) if task_index is None else self.task_outputs[task_index])
        ]

    def get_added_outputs(self, task_index: int) -> slice:
        """Return the outputs that a task added, or all outputs of a shared head."""
        if self.kind == "shared":
            return slice(0, self.output_count)
        start = sum(number <= task_index for number, _ in self.classes)
        return slice(start, sum(number <= task_index + 1 for number, _ in self.classes))

    def _assign_by_position(self, class_count: int) -> Sequence[int]:
        start = 0 if self.kind == "shared" else self.output_count
        return range(start, start + class_count)

    def _assign_by_name(self, class_names: Sequence[str]) -> Sequence[int]:
        known = {name: output for output, (_, name) in reversed([*enumerate(self.classes)])}
        if self.kind == "shared" and known.keys() == set(class_names):
            return [known[name] for name in class_names]
        if self.kind == "class":
            new_outputs = itertools.count(self.output_count)
            return [
                known[name] if name in known and not is_numbered(name) else next(new_outputs)
                for name in class_names
            ]
        return self._assign_by_position(len(class_names))

    def _append_task(self, class_names: Sequence[str], outputs: Sequence[int]) -> Self:
        number = len(self.task_outputs) + 1
        added_classes = [
            (number, name)
            for name, output in zip(class_names, outputs, strict=True)
            if output >= self.output_count
        ]
        return replace(
            self,
            task_outputs=(*self.task_outputs, tuple(outputs)),
            classes=(*self.classes, *added_classes),
        )

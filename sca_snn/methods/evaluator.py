"""The evaluation side of a learner: a split's labels, matched by class name, and its accuracy."""

from collections.abc import Sequence

from torch import Tensor

from sca_snn.data.task import Split
from sca_snn.errors import InputError
from sca_snn.methods.labels import compute_accuracy, match_class_names
from sca_snn.methods.predictor import Predictor
from sca_snn.methods.validation import check_channels, check_split
from sca_snn.models.torch_state import use_default_modes


class Evaluator(Predictor):
    @use_default_modes()
    def accuracy(self, split: Split, task: int | None = None) -> float | None:
        """Return the fraction of correct predictions, or None if `split` is empty.

        Labels are matched by class name. In the class-incremental scenario the network chooses
        among all classes, and `task` only tells which task's labels these are.
        """
        if self.settings.scenario == "class":
            labels, index = self.match_outputs(split, task), None
        else:
            labels, index = self.match_labels(split, task), self._resolve_task_index(task)
        if not len(split):
            return None
        images = self._resize_split(split, task)
        if index is None:
            logits = self._compute_test_logits(images, task)
        else:
            logits = self.run_in_batches(lambda batch: self.forward(batch, index), images)
        return compute_accuracy(logits.argmax(1), labels)

    def match_labels(self, split: Split, task: int | None = None) -> Tensor:
        """Return the labels of `split` as indices into `get_class_names(task)`, by class name."""
        if self._resolve_task_index(task) is None:
            return self.match_outputs(split)
        names = self.get_class_names(task)
        return self._match_names(split, task, names, range(len(names)))

    def match_outputs(self, split: Split, task: int | None = None) -> Tensor:
        """Return the labels of `split` as indices into a class-incremental learner's `classes`.

        A name that several classes have, as numbered ones may, refers to the class of `task`.
        """
        index = self._resolve_task_index(task)
        preferred = () if index is None else self.output_layout.get_outputs(index)
        return self._match_names(split, task, self.get_class_names(), preferred)

    @use_default_modes()
    def _match_names(
        self, split: Split, task: int | None, names: Sequence[str], preferred: Sequence[int]
    ) -> Tensor:
        if not isinstance(split, Split):
            raise InputError(f"expected a Split, such as task.test, got {type(split).__name__}")
        split_names = split.classes or self.tasks[self.resolve_task_number(task) - 1].classes
        check_split(split, len(split_names), "the split")
        return match_class_names(split.labels, split_names, names, preferred)

    def _resize_split(self, split: Split, task: int | None = 1) -> Tensor:
        """A split's pixels are already scaled to 8 bits."""
        check_channels(split, self.tasks[0].input_spec, "the split")
        return split.resized(self.get_input_spec(task)).images

    def _compute_test_logits(self, images: Tensor, task: int | None) -> Tensor:
        """Return the logits of all classes. A subclass may cache work for this task's next test."""
        return self.run_in_batches(lambda batch: self.forward(batch, None), images)

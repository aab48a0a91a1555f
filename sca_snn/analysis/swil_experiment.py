"""SWIL's experiment: the same classes are added under each condition, and evaluated every epoch."""

import copy
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from torch.nn import functional

from sca_snn.data.task import Split, Task
from sca_snn.errors import InputError
from sca_snn.formatting import Rows
from sca_snn.methods.network_lesson import NetworkLesson
from sca_snn.methods.swil import SWIL, compute_class_similarity
from sca_snn.models.output_layout import OutputLayout
from sca_snn.progress import create_progress_bar

CONDITIONS = "fol", "fil", "pil", "eqwil", "swil"
MEASURES = "new_recall", "similar_recall", "other_recall", "accuracy", "loss"
CONVERGENCE_TOLERANCE = 0.02
MAX_EMBEDDED_IMAGES = 1000


@dataclass
class Study:
    """The result of `study_interleaving`."""

    classes: list[str]
    similarity: np.ndarray
    """Cosine similarity between all classes' mean features, before any class was added."""
    rows: Rows = field(default_factory=list)
    """One for each added task, condition, repeat and epoch, with recall, accuracy and test loss."""
    similar: dict[int, list[int]] = field(default_factory=dict)
    """For each added task: the old classes in its cluster of the dendrogram."""
    confusion: dict[str, np.ndarray] = field(default_factory=dict)
    """For each condition, summed over the repeats: final counts by true and predicted class."""
    features: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """For each condition, at the end of its last repeat: some test images' features and labels."""

    @functools.cached_property
    def linkage(self) -> np.ndarray:
        distances = squareform(1 - self.similarity, checks=False).clip(min=0)
        return hierarchy.linkage(distances, "average")

    def curves(self, task: int, condition: str, measure: str) -> np.ndarray:
        """Of shape (repeats, epochs). Recall over an empty set of classes is NaN."""
        rows = [row for row in self.rows if (row["task"], row["condition"]) == (task, condition)]
        return np.array([row[measure] for row in rows], float).reshape(rows[-1]["repeat"], -1)

    def summary(self) -> Rows:
        """The last epoch's means and standard errors, with memory ratio and speed-up over FIL."""
        rows = []
        for task, condition in itertools.product(self.similar, self.confusion):
            row: dict[str, Any] = {"task": task, "condition": condition}
            row["images"], row["shown"] = self._count_images(task, condition)
            fil_counts = self._count_images(task, "fil") if "fil" in self.confusion else None
            row["memory_ratio"] = fil_counts and fil_counts[0] / row["images"]
            learned = self.curves(task, condition, "new_recall")[:, -1].any()
            row["speed_up"] = fil_counts[1] / row["shown"] if fil_counts and learned else None
            for measure in MEASURES:
                means, errors = compute_mean_and_sem(self.curves(task, condition, measure))
                row[measure] = _nan_to_none(means[-1])
                row[f"{measure}_error"] = _nan_to_none(errors[-1])
            rows.append(row)
        return rows

    def _count_images(self, task: int, condition: str) -> tuple[int, int]:
        """Images per epoch, and images seen until the new classes' recall converges."""
        recall = self.curves(task, condition, "new_recall").mean(0)
        shown = self.curves(task, condition, "shown")[0]
        converged_epoch = np.argmax(abs(recall - recall[-1]) <= CONVERGENCE_TOLERANCE * recall[-1])
        return int(shown[0]), int(shown[converged_epoch])

    def p_value(self, task: int, measure: str, *conditions: str) -> float | None:
        """The Kruskal-Wallis p-value of the last epoch's `measure` over `conditions`, or all."""
        final_values = [
            self.curves(task, name, measure)[:, -1] for name in conditions or self.confusion
        ]
        differ = len(final_values) > 1 and np.ptp(final_values) > 0
        return float(stats.kruskal(*final_values).pvalue) if differ else None


def compute_mean_and_sem(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and standard error over the repeats. The error of a single repeat is NaN."""
    errors = stats.sem(curves) if len(curves) > 1 else np.full(curves.shape[1], np.nan)
    return curves.mean(0), errors


def study_interleaving(
    learner: SWIL,
    stream: Sequence[Task],
    *,
    conditions: Sequence[str] = CONDITIONS,
    repeats: int = 10,
    branches: int = 2,
    progress: bool = True,
    **settings: Any,
) -> Study:
    """Add the rest of `stream` to copies of a learner that has learned its first tasks.

    `settings` override the learner's. The dendrogram is cut into `branches` clusters.
    """
    if repeats < 1 or branches < 1:
        raise InputError(f"repeats={repeats} and branches={branches} must be at least 1")
    _validate_stream(learner, stream)
    variants = {name: learner.settings.replace(**settings, condition=name) for name in conditions}
    class_offsets = np.cumsum([0, *(len(task.classes) for task in stream)])
    train, test = (
        _concatenate_splits(stream, name, class_offsets, learner) for name in ("train", "test")
    )
    features = functools.partial(learner.run_in_batches, learner.network.extract_features)
    rng = np.random.default_rng(learner.settings.seed)
    names = [name for task in stream for name in task.classes]
    study = Study(names, compute_class_similarity(train, class_offsets[-1], features, rng))
    clusters = hierarchy.fcluster(study.linkage, branches, "maxclust")
    for number in range(len(learner.tasks) + 1, len(stream) + 1):
        old, new = np.split(clusters[: class_offsets[number]], [class_offsets[number - 1]])
        study.similar[number] = np.flatnonzero(np.isin(old, new)).tolist()

    embedded = test.sample(max(1, MAX_EMBEDDED_IMAGES // len(names)), rng)
    with create_progress_bar("study", len(variants) * repeats, " runs", progress) as bar:
        for (name, variant), repeat in itertools.product(variants.items(), range(1, repeats + 1)):
            learner_copy = copy.deepcopy(learner)
            learner_copy.settings = variant.replace(seed=(variant.seed + repeat) % 2**63)
            for number in study.similar:
                seen_test = test.select(test.labels < class_offsets[number])
                evaluator = EpochEvaluator(study, learner_copy, seen_test, name, repeat)
                learner_copy.learn(stream[number - 1], progress=False, on_epoch=evaluator)
            study.confusion[name] = study.confusion.get(name, 0) + evaluator.confusion
            if repeat == repeats:
                extract_features = learner_copy.network.extract_features
                values = learner_copy.run_in_batches(extract_features, embedded.images)
                study.features[name] = values.numpy(), embedded.labels.numpy()
            bar.update()
    return study


def _validate_stream(learner: SWIL, stream: Sequence[Task]) -> None:
    learned, classes = [task.classes for task in learner.tasks], [task.classes for task in stream]
    is_proper_prefix = 0 < len(learned) < len(classes) and learned == classes[: len(learned)]
    if not (isinstance(learner, SWIL) and is_proper_prefix):
        raise InputError("learner must be a SWIL that has learned a proper prefix of stream")
    if not all(len(task.test) for task in stream):
        raise InputError("every task in stream must have test images")
    layout = functools.reduce(OutputLayout.add_task, classes[len(learned) :], learner.output_layout)
    if layout.output_count < sum(map(len, classes)):
        raise InputError("a study adds new classes, but a class name occurs in two tasks of stream")


@dataclass
class EpochEvaluator:
    """Adds a row to the study after each epoch. It does not affect training."""

    study: Study
    learner: SWIL
    test: Split
    condition: str
    repeat: int

    def __call__(self, epoch: int, strategy: NetworkLesson) -> None:
        strategy.calibrate_batch_norm()
        logits = self.learner.run_in_batches(strategy.network, self.test.images)
        strategy.network.train()
        classes, task = logits.shape[1], strategy.task.number
        pairs = self.test.labels * classes + logits.argmax(1)
        self.confusion = pairs.bincount(minlength=classes**2).view(classes, classes).numpy()
        similar = self.study.similar[task]
        self.study.rows.append(
            {
                "task": task,
                "condition": self.condition,
                "repeat": self.repeat,
                "epoch": epoch,
                "shown": epoch * len(strategy.batches.train),
                "new_recall": self._compute_recall(range(strategy.own.start, classes)),
                "similar_recall": self._compute_recall(similar),
                "other_recall": self._compute_recall([*{*range(strategy.own.start)} - {*similar}]),
                "accuracy": self._compute_recall(range(classes)),
                "loss": functional.cross_entropy(logits, self.test.labels).item(),
            }
        )

    def _compute_recall(self, classes: Sequence[int]) -> float | None:
        sample_count = self.confusion[list(classes)].sum()
        correct_count = self.confusion.diagonal()[list(classes)].sum()
        return float(correct_count / sample_count) if sample_count else None


def _concatenate_splits(
    stream: Sequence[Task], name: str, starts: np.ndarray, learner: SWIL
) -> Split:
    splits = (getattr(task, name).resized(learner.input_spec) for task in stream)
    pairs = zip(splits, starts, strict=False)
    return Split.concatenate([Split(split.images, split.labels + start) for split, start in pairs])


def _nan_to_none(value: float) -> float | None:
    return None if np.isnan(value) else float(value)

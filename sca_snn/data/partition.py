"""Partitioning a source: its images into training and test splits, its classes into tasks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sca_snn.data.class_names import format_names, is_numbered, suggest_class
from sca_snn.data.source import Source, SplitIndex
from sca_snn.data.summary import truncate_notes
from sca_snn.data.task import rank_within_class
from sca_snn.errors import InputError
from sca_snn.settings import StreamSettings, format_setting_name

CLASS_ORDER_SPAWN_KEY = 0, 0  # Domain-incremental tasks have keys of length 1, and loaders 3.


def check_trainable(source: Source, one_class: bool) -> None:
    """Every class needs training images, and there must be two unless `one_class` is set."""
    counts = np.bincount(source.train.labels, minlength=len(source.classes))
    trained = [name for name, count in zip(source.classes, counts, strict=True) if count]
    if not trained:
        message = "there are no training images"
    elif len(trained) < len(source.classes):
        name = source.classes[counts.argmin()]
        message = (
            f"the class {name if is_numbered(name) else repr(name)} has test images but no "
            f"training images{'' if is_numbered(name) else suggest_class(name, trained)}"
        )
    elif len(trained) < 2 and not one_class:
        message = f"training images of at least two classes are required, found {trained}"
    else:
        return
    raise InputError("; ".join([message, *truncate_notes(source.warnings)]))


def select_images(source: Source, settings: StreamSettings) -> Source:
    """Hold out test or validation images and subsample the rest, before any is decoded."""
    train, test, origin = source.train, source.test, source.test_origin
    rng = np.random.default_rng(settings.seed)
    if not len(test):
        train, test = _hold_out(train, settings.test_share, rng)
        origin = f"{100 * settings.test_share:g}% of each class, held out (no labeled test split)"
    if settings.validation:
        train, test = _hold_out(train, settings.validation, rng)
        origin = f"{100 * settings.validation:g}% of the training images, held out for validation"
    if settings.train_per_class and settings.stream == "split":
        train = train.select(rank_within_class(train.labels, rng) < settings.train_per_class)
    return replace(source, train=train, test=test, test_origin=origin)


def _hold_out(
    split: SplitIndex, fraction: float, rng: np.random.Generator
) -> tuple[SplitIndex, SplitIndex]:
    """Hold out `fraction` of each class: at least one image, but never all of them."""
    counts = np.bincount(split.labels)
    quotas = np.minimum(np.maximum(np.rint(fraction * counts), 1), counts - 1)
    is_held_out = rank_within_class(split.labels, rng) < quotas[split.labels]
    return split.select(~is_held_out), split.select(is_held_out)


def resolve_class_order(classes: list[str], settings: StreamSettings) -> list[int]:
    """Return the class indices in the order of `settings.class_order`."""
    if (order := settings.class_order) == "random":
        # Its own generator, so that the order does not change which images are held out.
        seeds = np.random.SeedSequence(settings.seed, spawn_key=CLASS_ORDER_SPAWN_KEY)
        return np.random.default_rng(seeds).permutation(len(classes)).tolist()
    indices = [str(index) for index in range(len(classes))]
    entries = [str(entry) for entry in order or indices]
    for keys in (indices, classes):
        if sorted(entries) == sorted(keys):
            index_by_key = {key: index for index, key in enumerate(keys)}
            return [index_by_key[entry] for entry in entries]
    unknown = [entry for entry in entries if entry not in classes and not is_numbered(entry)]
    raise InputError(
        f"{format_setting_name('class_order')} must list each of the {len(classes)} classes once, "
        f"by name or by index from 0 to {len(classes) - 1}, or be 'random'"
        + "".join(f"; {name!r} is not one{suggest_class(name, classes)}" for name in unknown[:1])
    )


def split_classes(
    order: Sequence[int], task_count: int, first_classes: int | None = None
) -> list[list[int]]:
    """Return consecutive groups. If the classes do not divide evenly, the first have one more."""
    if first_classes and (task_count, first_classes) != (1, len(order)):
        remaining_count = len(order) - first_classes
        if not 0 < task_count - 1 <= remaining_count:
            raise InputError(
                f"{format_setting_name('first_classes')} is {first_classes}, which leaves "
                f"{max(remaining_count, 0)} of {len(order)} classes for {task_count - 1} more tasks"
            )
        return [list(order[:first_classes]), *split_classes(order[first_classes:], task_count - 1)]
    if task_count > len(order):
        raise InputError(
            f"{format_setting_name('tasks')} asks for {task_count} tasks from {len(order)} classes"
        )
    return [group.tolist() for group in np.array_split(np.asarray(order), task_count)]


def list_own_tasks(source: Source, settings: StreamSettings, source_count: int) -> list[list[int]]:
    """Return the classes of each task of a source that defines its tasks."""
    assert source.task_indices is not None
    task_count = int(source.task_indices.max()) + 1
    prefix = f"the source defines its own {task_count} tasks, so"
    if source_count > 1:
        raise InputError(f"{prefix} it must be the only source")
    if settings.tasks not in (None, task_count):
        raise InputError(
            f"{prefix} it cannot be loaded as {settings.tasks}; pass one experience for one task"
        )
    for name in ("class_order", "first_classes", "stream"):
        if getattr(settings, name) != StreamSettings.model_fields[name].default:
            raise InputError(f"{prefix} it takes no {format_setting_name(name)}")
    groups = []
    for index in range(task_count):
        train, test = (
            {*split.labels[source.task_indices[split.rows] == index].tolist()}
            for split in (source.train, source.test)
        )
        if not train or test - train:
            missing = format_names([source.classes[label] for label in sorted(test - train)])
            raise InputError(f"task {index + 1} has no training images of {missing or 'any class'}")
        groups.append(sorted(train))
    return groups

"""The class names of a torch dataset's items, traced through its wrappers."""

import bisect
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

from torch.utils.data import ChainDataset, ConcatDataset, Dataset, Subset

from sca_snn.data.class_names import format_names, normalize_name
from sca_snn.data.pixels import to_numpy
from sca_snn.data.sources.item_fields import find_class_column, is_iterable_only
from sca_snn.data.sources.labels import Label, disambiguate_names, parse_labels, parse_names
from sca_snn.errors import InputError

ClassNames = dict[int, str]
UNLABELED = -1


class LabelOrigin(NamedTuple):
    """What the innermost dataset knows about one item."""

    dataset_id: int
    class_names: ClassNames | None
    name: str | None
    """The item's class, whatever label the wrappers and `target_transform` made of it."""
    is_opaque: bool = False
    """Whether a wrapper hides which item it is, and may have changed its label."""


Tracer = Callable[[int, Label], LabelOrigin]
"""Takes an item's index and the label that the outermost dataset returned."""


def flatten_chains(dataset: Any) -> Iterator[Any]:
    if isinstance(dataset, ChainDataset):
        for part in dataset.datasets:
            yield from flatten_chains(part)
    else:
        yield dataset


def build_tracer(dataset: Any) -> Tracer:
    class_names = _get_class_names(dataset)
    if class_names is not None:
        return _build_leaf_tracer(dataset, class_names)
    if isinstance(dataset, Subset):
        parent: Any = dataset.dataset
        trace_parent = build_tracer(parent)
        return lambda index, label: trace_parent(int(dataset.indices[index]) % len(parent), label)
    if isinstance(dataset, ConcatDataset):
        tracers, starts = [*map(build_tracer, dataset.datasets)], [0, *dataset.cumulative_sizes]

        def trace_part(index: int, label: Label) -> LabelOrigin:
            part = bisect.bisect_right(starts, index) - 1
            return tracers[part](index - starts[part], label)

        return trace_part
    attributes = getattr(dataset, "__dict__", {}).values()
    wrapped = [value for value in attributes if isinstance(value, Dataset)]
    if len(wrapped) != 1 or not isinstance(wrapped[0], Sized) or not len(wrapped[0]):
        return lambda index, label: LabelOrigin(id(dataset), None, None)
    trace_wrapped = build_tracer(wrapped[0])
    if not is_iterable_only(dataset) and len(dataset) == len(wrapped[0]):
        return trace_wrapped
    return lambda index, label: trace_wrapped(0, label)._replace(name=None, is_opaque=True)


def resolve_labels(
    labels: Sequence[Label], origins: Sequence[LabelOrigin]
) -> tuple[Sequence[Label], list[str] | None]:
    """Return labels that mean the same in every dataset, and the class names in order."""
    distinct = {origin.dataset_id: origin.class_names for origin in origins}.values()
    class_lists = list(dict.fromkeys(tuple(names.values()) for names in distinct if names))
    class_order = list(dict.fromkeys(name for names in class_lists for name in names))
    if not class_lists:
        return labels, None
    if isinstance(labels[0], str):
        return labels, class_order if set(labels) <= set(class_order) else None

    pairs = zip(origins, labels, strict=True)
    if any(label == UNLABELED and origin.name is None for origin, label in pairs):
        raise InputError(f"some items have the label {UNLABELED}, which names no class; drop them")
    triples = {(o.dataset_id, o.name, label) for o, label in zip(origins, labels, strict=True)}
    names = [origin.name for origin in origins if origin.name is not None]
    is_named = len(names) == len(labels)
    is_one_to_one = all(len({(t[0], t[i]) for t in triples}) == len(triples) for i in (1, 2))
    if is_named and is_one_to_one:
        return names, class_order
    is_relabeled = any(
        origin.is_opaque or origin.name not in (None, (origin.class_names or {}).get(int(label)))
        for origin, label in zip(origins, labels, strict=True)
    )
    if len(class_lists) == 1:
        # Classes that a transform merged have no name, so they keep their numbers.
        return labels, None if is_relabeled else class_order
    if is_named and len({triple[1:] for triple in triples}) == len(set(names)):
        return labels, None
    raise InputError(
        f"the datasets have different classes ({format_names(class_lists[0])} and "
        f"{format_names(class_lists[1])}), and their labels cannot be traced to those names; "
        "return class names as labels"
    )


def _get_class_names(dataset: Any) -> ClassNames | None:
    classes, indices = getattr(dataset, "classes", None), getattr(dataset, "class_to_idx", None)
    if column := find_class_column(dataset):
        classes = dataset.features[column].names
    names = None
    if isinstance(classes, dict):
        # Either direction: a name for each index, or an index for each name.
        indices = {v: k for k, v in classes.items()} if 0 in classes or 1 in classes else classes
    elif isinstance(classes, Sized):
        # ImageNet gives each class a tuple of synonyms.
        names = parse_names([n[0] if isinstance(n, tuple) else n for n in classes])  # type: ignore[attr-defined]
    if isinstance(indices, dict) and (names is None or set(names) == set(indices)):
        synonyms: dict[int, list[str]] = {}
        for name, index in indices.items():
            synonyms.setdefault(int(index), []).append(str(name))
        by_index = {index: " + ".join(synonyms[index]) for index in sorted(synonyms)}
    else:
        by_index = dict(enumerate(names or ()))
    return disambiguate_names({i: normalize_name(name) for i, name in by_index.items()}) or None


def _build_leaf_tracer(dataset: Any, class_names: ClassNames) -> Tracer:
    if (targets := _get_targets(dataset)) is not None:
        return lambda index, _: LabelOrigin(
            id(dataset), class_names, class_names.get(targets[index])
        )
    name_by_label: dict[Any, str] = class_names
    if transform := getattr(dataset, "target_transform", None):
        try:
            labels = parse_item_labels([transform(index) for index in class_names])
        except Exception:  # It is the user's function, and may not accept every index.
            labels = []
        if len(set(labels)) < len(class_names):
            return lambda index, label: LabelOrigin(id(dataset), class_names, None, is_opaque=True)
        name_by_label = dict(zip(labels, class_names.values(), strict=True))
    return lambda _, label: LabelOrigin(id(dataset), class_names, name_by_label.get(label))


def _get_targets(dataset: Any) -> Sequence[Any] | None:
    """Return each item's class index before `target_transform`, where torchvision keeps it."""
    if is_iterable_only(dataset):
        return None
    try:
        if column := find_class_column(dataset):
            targets = parse_labels(
                dataset.with_format(None).select_columns(column)[:][column], column
            )
        elif hasattr(dataset, "class_to_idx") and hasattr(dataset, "samples"):
            # DatasetFolder reads `samples`, so its `targets` are stale once they are filtered.
            targets = parse_labels([sample[1] for sample in dataset.samples], "samples")
        else:
            targets = parse_labels(dataset.targets, "targets")
    except AttributeError, TypeError, LookupError, InputError:
        return None
    return targets if len(targets) == len(dataset) and isinstance(targets[0], int) else None


def parse_item_labels(labels: Sequence[Any]) -> list[Label]:
    """Parse labels one at a time, as one-hot rows of different datasets may differ in length."""
    parsed = [*map(parse_item_label, labels)]
    if len({type(label) for label in parsed}) > 1:
        raise InputError("the labels must be whole numbers or strings, not a mix")
    return parsed


def parse_item_label(label: Any) -> Label:
    if isinstance(label, int | str):
        return int(label) if isinstance(label, int) else str(label)
    array = to_numpy(label)
    if array.ndim == 0 and array.dtype.kind in "iu":
        return int(array)
    return parse_labels(array[None], "the labels")[0]

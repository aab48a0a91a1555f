"""Data loaders, and datasets of other libraries, as datasets of single items.

They are recognized by their attributes, so none of those libraries is imported.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    WeightedRandomSampler,
    default_collate,
)

from sca_snn.data.sources.dataset_items import translate_item_errors, use_fixed_seed
from sca_snn.data.sources.item_fields import is_iterable_only, split_item


def is_dataset(source: Any) -> bool:
    """Whether `convert_to_dataset` accepts it."""
    if isinstance(source, Dataset | DataLoader) or _is_experience(source):
        return True
    if isinstance(source, Sequence | Mapping | type) or hasattr(source, "__array__"):
        return False
    is_indexable = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    return is_indexable or (hasattr(source, "features") and isinstance(source, Iterable))


def _is_experience(source: Any) -> bool:
    """Whether it is one of an Avalanche benchmark's."""
    return hasattr(source, "origin_stream") and hasattr(source, "dataset")


def convert_to_dataset(source: Any, split: str) -> Any:
    if _is_experience(source):
        return source.dataset
    if isinstance(source, DataLoader):
        with translate_item_errors(split), use_fixed_seed(0):
            return _convert_loader(source)
    return source


def _convert_loader(loader: DataLoader[Any]) -> Any:
    """The items that the loader yields, once each, whatever its batch size and order."""
    dataset: Any = loader.dataset
    if loader.batch_sampler is None:
        return _UnbatchedItems(loader)
    collate = None if loader.collate_fn is default_collate else loader.collate_fn
    if is_iterable_only(dataset):
        return _CollatedItems(dataset, collate) if collate else dataset
    subset = Subset(dataset, _list_sampled_rows(loader.batch_sampler, len(dataset)))
    return _CollatedDataset(subset, collate) if collate else subset


def _list_sampled_rows(batch_sampler: Any, row_count: int) -> Sequence[int]:
    """A sampler may select a subset, such as the training part of a dataset."""
    if type(batch_sampler) is not BatchSampler:
        return sorted({int(row) for batch in batch_sampler for row in batch})
    sampler: Any = batch_sampler.sampler
    if type(sampler) in (SequentialSampler, RandomSampler):
        return range(len(sampler.data_source))
    if type(sampler) is DistributedSampler:
        return range(row_count)
    if type(sampler) is WeightedRandomSampler:
        return sampler.weights.nonzero()[:, 0].tolist()
    return sorted({*map(int, sampler)})


def _collate_item(collate: Callable[[list[Any]], Any], item: Any) -> tuple[Any, Any]:
    images, labels = split_item(collate([item]))
    return images[0], labels[0]


class _CollatedDataset(Dataset[Any]):
    """A user's `collate_fn` may decode or transform the items."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self.dataset, self.collate = dataset, collate

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return _collate_item(self.collate, self.dataset[index])


class _CollatedItems(IterableDataset[Any]):
    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self.items, self.collate = dataset, collate

    def __iter__(self) -> Iterator[Any]:
        return map(functools.partial(_collate_item, self.collate), self.items)


class _UnbatchedItems(IterableDataset[Any]):
    """With `batch_size=None`, the dataset yields either batches or single items."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.loader = loader

    def __iter__(self) -> Iterator[Any]:
        for images, labels in map(split_item, self.loader):
            is_batch = getattr(labels, "ndim", 0) > 0 and len(labels) == len(images)
            yield from zip(images, labels, strict=True) if is_batch else [(images, labels)]

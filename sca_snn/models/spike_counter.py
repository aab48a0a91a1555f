"""Counting spikes and synaptic operations while a network runs."""

import contextlib
import functools
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from sca_snn.records import LayerActivity
from sca_snn.spiking import Signal, SpikingConv
from sca_snn.spiking.signal import COUNT_DTYPE

LayerKey = tuple[int, str]
"""The index of a layer's column, and the layer's name."""
NamedLayers = Sequence[tuple[int, str, SpikingConv]]
Observer = Callable[[int, Signal, Signal | None, Signal], None]

COUNTED_FIELDS = "spikes", "residual_spikes", "accumulates"


@contextlib.contextmanager
def observe_layers(layers: NamedLayers, observer: Observer) -> Iterator[None]:
    """Call `observer(index, inputs, residual, output)` when this thread runs `layers[index]`."""
    thread_id = threading.get_ident()

    def hook(index: int, _layer: Any, arguments: tuple[Any, ...], output: Signal) -> None:
        if threading.get_ident() == thread_id:
            inputs, residual, *_ = *arguments, None
            observer(index, inputs, residual, output)

    with contextlib.ExitStack() as hooks:
        for index, (_, _, layer) in enumerate(layers):
            hooks.enter_context(layer.register_forward_hook(functools.partial(hook, index)))
        yield


def record_spikes(layers: NamedLayers, run: Callable[[], object]) -> dict[tuple[int, str], Tensor]:
    """Return each layer's spikes, without the residual, for all images that `run` processes."""
    batches = defaultdict[tuple[int, str], list[Tensor]](list)

    def record(index: int, _inputs: Signal, residual: Signal | None, output: Signal) -> None:
        column, name, _ = layers[index]
        spikes = output.values if residual is None else output.values - residual.values
        batches[column + 1, name].append(spikes.cpu())

    with observe_layers(layers, record):
        run()
    return {key: torch.cat(spikes, 1) for key, spikes in batches.items()}


@torch.no_grad()
def measure_firing_rates(layers: NamedLayers, run: Callable[[], object]) -> list[Tensor]:
    """Return each layer's spikes per pixel and time step, without the residual: (images, neurons).

    A layer of ReLU units gives its mean output.
    """
    batches: list[list[Tensor]] = [[] for _ in layers]

    def record(index: int, _inputs: Signal, residual: Signal | None, output: Signal) -> None:
        values = output.values
        if residual is not None and not values.is_floating_point():
            values = values - residual.values
        batches[index].append(Signal(values).rates())

    with observe_layers(layers, record):
        run()
    return [torch.cat(rates).cpu() for rates in batches]


def count_activity(
    layers: NamedLayers,
    head_sources: Collection[LayerKey],
    run: Callable[[], object],
    image_count: int | None = None,
) -> list[LayerActivity]:
    """Return each layer's mean activity per image, over all images that `run` processes.

    `image_count` is required if `run` calls the layers once for each time step.
    """
    totals = [Counter[str]() for _ in layers]
    fields: dict[int, dict[str, Any]] = {}

    def count(index: int, inputs: Signal, residual: Signal | None, output: Signal) -> None:
        _, batch_size, height, width, _ = output.values.shape
        is_relu = output.values.is_floating_point()
        is_spiking = inputs.values.dtype in (torch.uint8, COUNT_DTYPE) and not is_relu
        fields[index] = {"positions": height * width, "spiking_input": is_spiking}
        totals[index].update(images=batch_size)
        if is_relu:
            return
        residual_count = 0 if residual is None else int(_sum_per_pixel(residual.values).sum())
        totals[index].update(
            spikes=int(_sum_per_pixel(output.values).sum()) - residual_count,
            residual_spikes=residual_count,
            accumulates=_count_accumulates(inputs.values, layers[index][2]) if is_spiking else 0,
        )

    with observe_layers(layers, count):
        run()
    for index, total in enumerate(totals):
        divisor = image_count or total["images"]
        fields[index] |= {key: total[key] / divisor for key in COUNTED_FIELDS}
    return [
        LayerActivity(
            column=column + 1,
            layer=name,
            neurons=layer.weight.shape[0],
            kernel=layer.weight.shape[1],
            inputs=layer.weight.shape[3],
            is_head_source=(column, name) in head_sources,
            **fields[index],
        )
        for index, (column, name, layer) in enumerate(layers)
    ]


def _sum_per_pixel(spikes: Tensor) -> Tensor:
    return spikes.flatten(0, 1).sum(0, dtype=torch.int32).sum(-1)


def _count_accumulates(spikes: Tensor, layer: SpikingConv) -> int:
    """A spike near the border, or between strides, reaches fewer neurons."""
    neuron_count, kernel_size, _, _ = layer.weight.shape
    per_pixel = _sum_per_pixel(spikes).cpu().double()[None, None]
    window = per_pixel.new_ones(1, 1, kernel_size, kernel_size)
    per_neuron = torch.conv2d(per_pixel, window, None, layer.stride, kernel_size // 2).sum()
    return neuron_count * int(per_neuron)


def find_last_layers(layers: NamedLayers) -> list[LayerKey]:
    """Return the key of each column's last layer."""
    return [*{column: name for column, name, _ in layers}.items()]

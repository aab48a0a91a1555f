"""The NIR nodes and edges of spiking layers, in the forms that the importers accept."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import nir
import numpy as np

from sca_snn.export.graph import INPUT, Conv, Shape

TIME_STEP_SECONDS = 1e-4  # snnTorch's importer hard-codes this value.
# A decay of 1 has no finite time constant, and SpikingJelly's importer rejects one of 0.
DECAY_BOUNDS = 2**-20, 1 - 2**-24


class Term(NamedTuple):
    """Channel c is `gains[c]` times channel `channels[c]` of the NIR node `source`."""

    source: str
    channels: np.ndarray
    gains: np.ndarray


class NIRBuilder:
    def __init__(self, input_shape: Shape) -> None:
        self.nodes = {INPUT: nir.Input(np.array(input_shape))}
        self.edges: list[tuple[str, str]] = []
        self.shapes: dict[str, tuple[int, ...]] = {INPUT: input_shape}
        """Of the NIR nodes that a term can name. A flat one has a single dimension."""

    def build_graph(self, metadata: Mapping[str, Any]) -> nir.NIRGraph:
        return nir.NIRGraph(self.nodes, self.edges, {**metadata, "dt": TIME_STEP_SECONDS})

    def create_term(self, source: str) -> Term:
        channel_count = self.shapes[source][0]
        return Term(source, np.arange(channel_count), np.ones(channel_count))

    def flatten_term(self, term: Term) -> Term:
        """NIR flattens in the order (channels, height, width), and the graph with channels last."""
        if len(shape := self.shapes[term.source]) == 1:
            return term
        if (name := f"{term.source}_flat") not in self.nodes:
            self.add_node(name, nir.Flatten({"input": np.array(shape)}, -3), [term.source])
            self.shapes[name] = (math.prod(shape),)
        area = math.prod(shape[1:])
        channels = term.channels * area + np.arange(area)[:, None]
        return Term(name, channels.ravel(), np.tile(term.gains, area))

    def add_layer(
        self, name: str, terms: list[Term], conv: Conv, decay: np.ndarray, threshold: float
    ) -> Term:
        """Add neurons whose Euler steps of tau v' = r I - v give v = decay v + conv(terms)."""
        is_flat = any(len(self.shapes[term.source]) == 1 for term in terms)
        shape = self.shapes[name] = conv.shape[:1] if is_flat else conv.shape
        tau_steps = 1 / (1 - decay.astype(float).clip(*DECAY_BOUNDS))
        # snnTorch's importer silently applies one channel's r dt / tau to all, so it must be equal.
        r, gain = (tau_steps, 1.0) if tau_steps.ndim else (1.0, float(tau_steps))
        values = {"tau": tau_steps * TIME_STEP_SECONDS, "r": r, "v_threshold": threshold}
        values |= {"v_leak": 0, "v_reset": 0}
        arrays = {key: np.full(conv.shape, value, np.float32) for key, value in values.items()}
        neurons = nir.LIF(**{key: array.reshape(shape) for key, array in arrays.items()})
        weight, bias = conv.weight * gain, conv.bias * gain
        if is_flat:
            center = weight.shape[-1] // 2
            weight, terms = weight[:, :, center, center], [*map(self.flatten_term, terms)]
        inputs = [(term, weight) for term in terms]
        self.add_node(name, neurons, self.add_synapses(name, inputs, bias, conv.stride))
        return self.create_term(name)

    def add_synapses(
        self, target: str, inputs: list[tuple[Term, np.ndarray]], bias: np.ndarray, stride: int = 1
    ) -> list[str]:
        """Return the names of new nodes that weight the terms. Equal weights share one node.

        An edge carries all of a node's channels, so the unused ones get zero weights.
        """
        weights: dict[str, np.ndarray] = {}
        for (source, channels, gains), weight in inputs:
            shape = len(weight), self.shapes[source][0], *weight.shape[2:]
            total = weights.setdefault(source, np.zeros(shape, np.float32))
            scaled = (weight.T * gains[:, None]).astype(np.float32)
            np.add.at(total.swapaxes(0, 1), channels, scaled.T.swapaxes(0, 1))
        names, sources_by_weight = [], defaultdict(list)
        for source, weight in weights.items():
            sources_by_weight[self.shapes[source], weight.tobytes()].append(source)
        for index, sources in enumerate(sources_by_weight.values()):
            weight, own_bias = weights[sources[0]], (bias * (index == 0)).astype(np.float32)
            if weight.ndim == 2:
                name, node = f"{target}_affine{index}", nir.Affine(weight, own_bias)
            else:
                size, padding = self.shapes[sources[0]][1:], weight.shape[-1] // 2
                name = f"{target}_conv{index}"
                node = nir.Conv2d(size, weight, stride, padding, 1, 1, own_bias)
            self.add_node(name, node, sources)
            names.append(name)
        return names

    def add_node(self, name: str, node: nir.NIRNode, sources: list[str]) -> None:
        self.nodes[name] = node
        self.edges += [(source, name) for source in sources]

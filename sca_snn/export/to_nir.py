"""A graph in NIR (Pedersen et al., 2024), with only the nodes that every importer has.

NIR sums the edges into a node, and has no node that adds, selects or concatenates channels. So the
output of such an operation is stored as a sum of `Term`s, and folded into its consumers' weights.
"""

import io
import itertools

import nir
import numpy as np

from sca_snn.errors import InputError
from sca_snn.export import graph as nodes
from sca_snn.export.graph import INPUT, Graph, Shape
from sca_snn.export.nir_builder import NIRBuilder, Term


def serialize_nir(graph: Graph) -> bytes:
    nir.write(file := io.BytesIO(), NIRConverter(graph).convert_graph())
    return file.getvalue()


class NIRConverter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.builder = NIRBuilder(graph.nodes[INPUT].shape)
        self.terms: dict[str, list[Term]] = {}

    def convert_graph(self) -> nir.NIRGraph:
        for name, node in self.graph.nodes.items():
            if not isinstance(node, nodes.Conv):  # It is added with its neurons.
                self.terms[name] = self._convert_node(name, node)
        self._add_head()
        return self.builder.build_graph(self.graph.description)

    def _convert_node(self, name: str, node: nodes.Node) -> list[Term]:
        operands = [self.terms.get(source, []) for source in node.inputs]
        match node:
            case nodes.Input():
                return [self.builder.create_term(INPUT)]
            case nodes.LIF(reset="subtract"):
                raise InputError(
                    "NIR's neurons reset to a fixed potential, so it cannot express "
                    "reset='subtract'; export with --to snntorch or --to onnx"
                )
            case nodes.LIF(inputs=(source,), decay=decay, threshold=threshold):
                conv = self.graph.nodes[source]
                assert isinstance(conv, nodes.Conv)
                terms = self.terms[conv.inputs[0]]
                return [self.builder.add_layer(name, terms, conv, decay, threshold)]
            case nodes.Add():
                return [*itertools.chain(*operands)]
            case nodes.Select(channels=rows):
                return [Term(t.source, t.channels[rows], t.gains[rows]) for t in operands[0]]
            case nodes.Scale(gain=gain):
                return [term._replace(gains=term.gains * gain.ravel()) for term in operands[0]]
            case nodes.Concat():
                ends = np.cumsum([self.graph.nodes[source].shape[0] for source in node.inputs])
                return [
                    Term(source, *(_pad_channels(a, end, ends[-1]) for a in arrays))
                    for terms, end in zip(operands, ends, strict=True)
                    for source, *arrays in terms
                ]
            case nodes.Flatten():
                return [*map(self.builder.flatten_term, operands[0])]
            case nodes.Multiply():
                pairs = enumerate(itertools.product(*operands))
                return [self._add_gate(f"{name}_{i}", node, [*pair]) for i, pair in pairs]
            case nodes.MaxPool() if len(operands[0]) == 1 and (operands[0][0].gains >= 0).all():
                return [self._add_gate(name, node, operands[0])]
        raise _create_operation_error(node)

    def _add_gate(self, name: str, node: nodes.Node, terms: list[Term]) -> Term:
        """Add neurons without memory that compute the AND of two terms, or the OR of a window."""
        if any(term.source in (INPUT, f"{INPUT}_flat") for term in terms):
            raise _create_operation_error(node)
        is_pooling, channel_count = isinstance(node, nodes.MaxPool), node.shape[0]
        # With a padding of 1, these taps cover a 2x2 window, also in an odd last row or column.
        window = np.pad(np.ones((2, 2)), (1, 0)) if is_pooling else np.ones((1, 1))
        weight = np.eye(channel_count)[:, :, None, None] * window
        conv = nodes.Conv((), node.shape, weight, np.zeros(channel_count), 2 if is_pooling else 1)
        spikes = [term._replace(gains=np.ones(channel_count)) for term in terms]
        output = self.builder.add_layer(name, spikes, conv, np.array(0.0), len(terms) - 0.5)
        return output._replace(gains=np.prod([term.gains for term in terms], 0))

    def _add_head(self) -> None:
        """The spatial mean is folded into the weight, as Norse's importer has no pooling node."""
        sources, weight, bias, normalizes = self.graph.readout
        if normalizes and bias.any():  # Without a bias, the norm only scales an input's logits.
            raise InputError("NIR cannot normalize firing rates; export to onnx or snntorch")
        shapes: list[Shape] = [self.graph.nodes[source].shape for source in sources]
        parts = np.split(weight, np.cumsum([shape[0] for shape in shapes[:-1]], dtype=int), 1)
        inputs = [
            (self.builder.flatten_term(term), np.tile(part, height * width) / (height * width))
            for source, part, (_, height, width) in zip(sources, parts, shapes, strict=True)
            for term in self.terms[source]
        ]
        names = self.builder.add_synapses("head", inputs, bias)
        if len(names) > 1:  # nirtorch does not sum the edges into the output node.
            identity = nir.Affine(np.eye(len(bias), dtype=np.float32), np.zeros_like(bias))
            self.builder.add_node("head", identity, names)
            names = ["head"]
        self.builder.add_node("output", nir.Output(np.array(bias.shape)), names)


def _pad_channels(values: np.ndarray, end: int, channel_count: int) -> np.ndarray:
    return np.pad(values, (end - len(values), channel_count - end))


def _create_operation_error(node: nodes.Node) -> InputError:
    return InputError(
        f"NIR can express {type(node).__name__} only on binary spikes, which the output of "
        f"{' or '.join(node.inputs)} is not; export with --to snntorch or --to onnx"
    )

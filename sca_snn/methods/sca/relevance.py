"""The relevance scores, and their conversion to the pruning score G."""

from typing import NamedTuple

import torch
from torch import Tensor

from sca_snn.methods.sca.candidate_layer import CandidateLayer
from sca_snn.methods.sca.component_results import convert_result
from sca_snn.methods.sca.probe import Probe
from sca_snn.settings.methods.sca_components import RELEVANCE_SCORES


class PruningScore(NamedTuple):
    """A relevance score may return this to set G itself, where otherwise only ranks matter."""

    values: Tensor
    """At least 0 for each neuron. The highest are pruned, and the saved score is the negative."""


class LayerScores(NamedTuple):
    relevance: Tensor
    """High is reused."""
    pruning: Tensor
    """G. High is pruned."""


Scores = dict[int, list[LayerScores]]
"""For each candidate column or the parent, by index: the scores at each depth."""


def score_by_saliency(layer: CandidateLayer) -> Tensor | PruningScore:
    """Keep the lateral connections that matter most, or regrow the filters whose change does."""
    return layer.saliency if layer.settings.reuse == "lateral" else PruningScore(layer.saliency)


def score_by_input_gradient(layer: CandidateLayer) -> PruningScore:
    """As published: a large gradient marks a neuron that would have to change to be useful."""
    return PruningScore(layer.filter_gradient_norm)


def score_randomly(layer: CandidateLayer) -> Tensor:
    """The control: random ranks, the same at every update."""
    return -torch.from_numpy(layer.rng.permutation(layer.neuron_count))


def compute_scores(probe: Probe, update: int) -> Scores:
    """Apply the score that the setting `relevance` selects to every candidate layer."""
    return {
        source: [
            _score_layer(CandidateLayer(probe, source, depth, update))
            for depth in range(len(coefficients.sizes))
        ]
        for source, coefficients in probe.strategy.coefficients.items()
    }


def _score_layer(layer: CandidateLayer) -> LayerScores:
    name, shapes = layer.settings.relevance, [(layer.neuron_count,)]
    result = RELEVANCE_SCORES.get_function(name)(layer)
    expected = (
        f"a finite number for each of the {layer.neuron_count} neurons "
        f"at depth {layer.depth} of task {layer.task}"
    )
    limit = torch.finfo(torch.float32).max
    if isinstance(result, PruningScore):
        values = convert_result(
            RELEVANCE_SCORES, name, result.values, f"{expected}, at least 0", shapes, (0, limit)
        )
        return LayerScores(-values.float(), values.float())
    values = convert_result(RELEVANCE_SCORES, name, result, expected, shapes, (-limit, limit))
    higher_counts = len(values) - torch.searchsorted(values.sort().values, values, right=True)
    return LayerScores(values.float(), higher_counts.float())

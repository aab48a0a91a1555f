"""Captions that say which correlations in a pruning plot follow from the rule itself."""

from collections.abc import Iterable, Mapping

from sca_snn.analysis.inspection import Inspection

PREFIX = "Built in"

DISTANCE = {
    "lateral": "the pruning threshold is a function of S, so a trend here is no evidence that "
    "distant tasks' neurons are less useful.",
    "inherit": "the expansion rule sets the number of regrown neurons from S, so the points lie "
    "on its curve.",
}
DEPTH = {
    "lateral": "the pruning threshold has a fixed offset for each depth and falls with S, which "
    "causes differences between depths and between columns.",
    "inherit": "the expansion rule sets each layer's rate from S and growth_widths. Relevance "
    "decides only which neurons are regrown.",
}
COEFFICIENT = {
    "lateral": "R is computed from the score's position within the layer, and stays fixed once "
    "it is negative.",
    "inherit": "R is computed from the scores, and shifted so that a fixed number in each layer "
    "is negative.",
}
SURROGATE = (
    "a small gradient counts as relevant, and the surrogate gradient is small for a neuron that "
    "stays far from its firing threshold."
)
# By `reuse` and `relevance`.
FIRING_RATE = {
    ("lateral", "saliency"): "saliency is weight times gradient on a neuron's outgoing "
    "connections, which scales with its spikes, so a silent neuron ranks last.",
    ("lateral", "input-gradient"): SURROGATE,
    ("inherit", "input-gradient"): SURROGATE,
    ("inherit", "saliency"): SURROGATE,
}
LAYERS = "Layers differ in firing rate, and the rule prunes them at different rates."
NEURON_HISTORY = (
    "The percentile is among the layer's remaining candidates. The images are selected by firing "
    "rate, which can follow contrast alone, so they do not show that the neuron is useful."
)
OMITTED_LAYERS = "Layers that are entirely reused or entirely pruned are omitted."


def describe_built_in(sentences: Mapping[str, str], runs: Iterable[Inspection]) -> str:
    """Return the sentence for each form of reuse among `runs` that prunes."""
    forms = dict.fromkeys(
        run.sca_settings.reuse for run in runs if run.sca_settings.relevance != "none"
    )
    return " ".join(f"{PREFIX} with {form} reuse: {sentences[form]}" for form in forms)


def describe_firing_rate(run: Inspection) -> str:
    settings = run.sca_settings
    sentence = FIRING_RATE.get((settings.reuse, settings.relevance))
    return f"{PREFIX}: {sentence} {LAYERS}" if sentence else LAYERS

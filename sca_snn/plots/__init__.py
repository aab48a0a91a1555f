"""Plots of runs, sweeps, learners and studies. Each returns a matplotlib figure.

Each draws into `ax` if it is given, takes its style from `rcParams`, and has `labels` for the
names that it shows.
"""

from sca_snn.plots.accuracy import accuracy_curve, accuracy_matrix, metric_by_setting
from sca_snn.plots.columns import column_usage
from sca_snn.plots.confusion import confusion_matrix
from sca_snn.plots.energy import energy_by_layer, energy_by_task, firing_rates, raster
from sca_snn.plots.growth import distance_matrix, neurons_by_layer, neurons_by_task
from sca_snn.plots.interleaving import class_similarity, feature_map, recall_curves
from sca_snn.plots.neurons import neuron_history, relevance_and_firing_rate
from sca_snn.plots.pruning import distance_and_pruning, pruning_by_layer
from sca_snn.plots.reuse import overlap, reading_map
from sca_snn.plots.reuse_coefficients import coefficients
from sca_snn.plots.validation import validation_curve

__all__ = [
    "accuracy_curve",
    "accuracy_matrix",
    "class_similarity",
    "coefficients",
    "column_usage",
    "confusion_matrix",
    "distance_and_pruning",
    "distance_matrix",
    "energy_by_layer",
    "energy_by_task",
    "feature_map",
    "firing_rates",
    "metric_by_setting",
    "neuron_history",
    "neurons_by_layer",
    "neurons_by_task",
    "overlap",
    "pruning_by_layer",
    "raster",
    "reading_map",
    "recall_curves",
    "relevance_and_firing_rate",
    "validation_curve",
]

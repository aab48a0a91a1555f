"""The cost of each neuron option, relative to the default neuron."""

from statistics import median

from benchmarks.first_column import BATCH, create_first_column
from benchmarks.timing import create_training_step, load_images, time_interleaved
from sca_snn.models.subnetwork import Subnetwork

OPTIONS = [
    {},
    {"membrane_decay": 0.9},
    {"threshold": 0.5},
    {"reset": "subtract"},
    {"learn_decay": True},
    {"surrogate_width": 2},
    {"surrogate": "atan"},
    {"surrogate": "sigmoid"},
    {"surrogate": "fast_sigmoid"},
    {"surrogate": "straight_through_estimator"},
]


def measure(source):
    """The time of a training step on the first column, as a multiple of the default's."""
    batch = load_images(source, BATCH)
    rows = [{"option": ", ".join(f"`{k}={v}`" for k, v in options.items())} for options in OPTIONS]
    for gradient in ("rate", "bptt"):
        jobs = {}
        for index, options in enumerate(OPTIONS):
            network = Subnetwork([create_first_column(batch.images, gradient=gradient, **options)])
            jobs[index] = create_training_step(network, network.parameters(), batch)
        seconds = time_interleaved(jobs, rounds=5, warmup_calls=1)
        for index, row in enumerate(rows):
            row[f"`{gradient}`"] = round(median(seconds[index]) / median(seconds[0]), 2)
    return rows[1:]

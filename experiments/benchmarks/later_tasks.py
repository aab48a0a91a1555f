"""Training steps of later tasks, against task 10 of the published shape in plain snnTorch."""

import copy

import sca_snn
from benchmarks.peers import PublishedShape
from benchmarks.timing import create_training_step, load_images, summarize_samples, time_interleaved
from sca_snn.methods.sca.inheritance import get_reused_rows
from sca_snn.models.subnetwork import Subnetwork

TASKS = 1, 2, 5, 10
BATCH, PEER_BATCH = 32, 8


def unfreeze_column(learner, task, gradient):
    """The task's subnetwork after neuron selection, with a trainable copy of its column."""
    column = copy.deepcopy(learner.columns[task - 1]).train().requires_grad_()
    for name, mask in get_reused_rows(column).items():
        column.get_submodule(name.removesuffix(".weight")).trainable_rows = (~mask).nonzero()[:, 0]
    for layer in (*column.layers, *column.shortcuts.values()):
        layer.settings = layer.settings.replace(gradient=gradient)
    return Subnetwork([*learner.columns[: task - 1], column]), column.parameters()


def measure(source):
    """Images per second. The columns have the default settings, but are trained only briefly."""
    learner = sca_snn.SCA(epochs=2, device="cpu")
    for task in sca_snn.load_stream(source, tasks=10, train_per_class=26, image_size=32):
        learner.learn(task)
    batch, jobs = load_images(source, BATCH), {}
    for gradient in ("rate", "bptt"):
        for task in TASKS:
            step = create_training_step(*unfreeze_column(learner, task, gradient), batch)
            jobs["sca-snn, fast", gradient, task, BATCH] = step
    peer = PublishedShape(10)
    step = create_training_step(
        peer, peer.columns[-1].parameters(), batch.select(slice(PEER_BATCH))
    )
    jobs["snnTorch, published shape", "bptt", 10, PEER_BATCH] = step
    return [
        {"network": network, "gradient": gradient, "task": task}
        | {"training": summarize_samples([images / s for s in seconds])}
        for (network, gradient, task, images), seconds in time_interleaved(jobs, rounds=3).items()
    ]

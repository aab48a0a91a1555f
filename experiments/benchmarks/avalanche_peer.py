"""GEM and EWC against Avalanche's: the same ReLU network on the same permuted MNIST."""

import functools
import time
from statistics import fmean

import torch
from torch import nn

import sca_snn
from benchmarks.timing import summarize_samples

TASKS, ROUNDS, STRENGTH = 20, 3, 1.0
COMMON_SETTINGS = {"preset": "paper", "neuron": "relu", "stream": "permuted"}


def time_sca_snn(method, stream, **settings):
    learner = sca_snn.make_learner(method, **COMMON_SETTINGS, **settings)
    started = time.perf_counter()
    for task in stream:
        learner.learn(task, progress=False)
    return time.perf_counter() - started, learner.network


def time_avalanche(name, stream, **settings):
    """Without loggers or metrics, on preloaded tensors. Only training is timed."""
    from avalanche import benchmarks, training
    from avalanche.benchmarks.utils import as_taskaware_classification_dataset
    from avalanche.training.plugins import EvaluationPlugin

    def create_dataset(split):
        data = torch.utils.data.TensorDataset(split.images.flatten(1) / 255, split.labels)
        data.targets = split.labels.tolist()
        return as_taskaware_classification_dataset(data)

    torch.manual_seed(0)
    sizes = (784, 100), (100, 100), (100, 10)
    first, second, last = layers = [nn.Linear(*size) for size in sizes]
    for layer in layers:
        nn.init.xavier_uniform_(layer.weight)
    model = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)
    strategy = getattr(training, name)(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.1, fused=True),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=10,
        train_epochs=1,
        evaluator=EvaluationPlugin(loggers=[]),
        **settings,
    )
    benchmark = benchmarks.benchmark_from_datasets(
        train=[create_dataset(task.train) for task in stream]
    )
    started = time.perf_counter()
    for experience in benchmark.train_stream:
        strategy.train(experience)
    return time.perf_counter() - started, lambda images: model(images.flatten(1) / 255)


def measure(data_dir):
    options = {"tasks": TASKS, "stream": "permuted", "train_per_class": 100, "data_dir": data_dir}
    torch.manual_seed(0)
    stream = [
        # Avalanche keeps the first images that it is given, so they must not be sorted by class.
        sca_snn.Task(t.name, t.classes, t.train.select(torch.randperm(len(t.train))), t.test)
        for t in sca_snn.load_stream("mnist", **options)
    ]
    gem = {"patterns_per_exp": 256, "memory_strength": 0.5}
    # Its importance is a square of a mean over ten images, and its penalty has no factor of 1/2.
    ewc = functools.partial(time_avalanche, "EWC", stream, ewc_lambda=STRENGTH * 10 / 2)
    jobs = {
        ("GEM", "sca-snn"): lambda: time_sca_snn("gem", stream),
        ("GEM", "Avalanche"): lambda: time_avalanche("GEM", stream, **gem),
        ("EWC", "sca-snn"): lambda: time_sca_snn("ewc", stream, strength=STRENGTH),
        ("EWC", "Avalanche, separate"): ewc,
        ("EWC", "Avalanche, online"): lambda: ewc(mode="online", decay_factor=1.0),
    }
    runs = [{key: job() for key, job in jobs.items()} for _ in range(ROUNDS)]

    @torch.no_grad()
    def compute_accuracy(network):
        return fmean(
            (network(t.test.images).argmax(1) == t.test.labels).float().mean() for t in stream
        )

    return [
        {"method": method, "library": library}
        | {"seconds": summarize_samples([run[method, library][0] for run in runs])}
        | {"accuracy": round(compute_accuracy(runs[-1][method, library][1]), 3)}
        for method, library in jobs
    ]

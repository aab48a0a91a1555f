"""Jobs that time the extension points of docs/extending.md, for `interfaces.py`."""

import functools

import torch

import sca_snn
from sca_snn.training.trainer import Trainer
from sca_snn.training.validation_accuracy import measure_validation_accuracy

SCORES = {
    "firing rates": lambda layer: layer.firing_rates.mean(0),
    "gradients": lambda layer: (layer.weights * layer.gradients).abs().sum((0, 2)),
}


def create_network(input_spec, settings):
    return torch.nn.Sequential(
        sca_snn.SpikingConv(input_spec.encoded_channels, 32, stride=2, settings=settings),
        sca_snn.SpikingConv(32, 64, stride=2, settings=settings),
    )


def create_extension_jobs(first_task, second_task, **options):
    """Return a function for each label. `options` are settings of SCA."""
    sca_snn.register_estimator("means")(lambda new, old: torch.cdist(new.means, old.means).min())
    sca_snn.register_network("two-layers")(create_network)
    for name, score in SCORES.items():
        sca_snn.register_relevance(name.replace(" ", "-"))(score)
    trained = sca_snn.SCA(**{"epochs": 1, "device": "cpu"} | options)
    trained.learn(first_task, progress=False)

    def create_strategy(**changes):
        learner = sca_snn.SCA(trained.settings.replace(**changes))
        learner.add_task(trained.tasks[0], trained.get_task_tensors(0))
        return learner, learner.create_strategy(learner.set_up_task(second_task))

    learner, strategy = create_strategy(estimator="means")
    trainer = Trainer(create_strategy(epochs=1000)[1])
    network_learner = sca_snn.FineTune(network="two-layers", device="cpu")
    jobs = {
        "A training step": trainer.train_step,
        "Distance, own estimator": functools.partial(
            learner.anchor_store.measure_divergences, learner.columns, strategy.batches
        ),
        "Relevance update, `saliency`": create_strategy()[1].update_coefficients,
        "Firing rates for `neuron_table`": strategy.record_firing_rates,
        "Validation after an epoch": functools.partial(
            measure_validation_accuracy,
            strategy,
            second_task.test,
            [*range(len(second_task.classes))],
        ),
        "Creating and checking an own network": functools.partial(
            network_learner.create_network, first_task.input_spec, 2, 1
        ),
    }
    for name in SCORES:
        _, own_strategy = create_strategy(relevance=name.replace(" ", "-"))
        jobs[f"Relevance update, own score of {name}"] = own_strategy.update_coefficients
    return jobs

"""Run one of SWIL's experiments in `interleaving.toml`, and save it in `results/swil-NAME.json`.

python experiments/interleaving.py NAME [--data SOURCE ...] [--data-dir DIR] [--validation FRACTION]
"""

import argparse
import tomllib
from pathlib import Path

import torch
from records import save_result
from tabulate import tabulate

import sca_snn
from sca_snn import Split, Task
from sca_snn.storage.environment import get_environment

EXPERIMENTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def create_task(names, sources):
    """A task with these classes, from whichever source has each."""

    def gather_split(split_name):
        parts = []
        for label, name in enumerate(names):
            (source,) = (source for source in sources if name in source.classes)
            source_split = getattr(source, split_name)
            images = source_split.images[source_split.labels == source.classes.index(name)]
            parts.append(Split(images, torch.full((len(images),), label)))
        return Split.concatenate(parts)

    return Task(", ".join(names), names, gather_split("train"), gather_split("test"))


def load_first_task(experiment, **load_options):
    """Return the task of the old classes, and a task for each source."""
    sources = [sca_snn.load_task(source, **load_options) for source in experiment["data"]]
    classes = [name for source in sources for name in source.classes]
    old_classes = [name for name in classes if name not in experiment["excluded_classes"]]
    return create_task(old_classes, sources), sources


def train_first_task(experiment, first):
    learner = sca_snn.SWIL(preset="paper", neuron="relu", **experiment["settings"])
    learner.learn(first)
    return learner


def run_experiment(experiment, **load_options):
    first, sources = load_first_task(experiment, **load_options)
    learner = train_first_task(experiment, first)
    options = {key: experiment[key] for key in ("repeats", "branches") if key in experiment}
    for plan in experiment["studies"]:
        stream = [first, *(create_task([name], sources) for name in plan["add"])]
        options |= experiment["incremental_settings"] | {"budget": plan["budget"]}
        study, last = sca_snn.study_interleaving(learner, stream, **options), len(stream)
        description = {
            "study": plan["name"],
            "paper": plan.get("paper"),
            "accuracy_before": learner.accuracy(first.test, 1),
            "similar": [study.classes[label] for label in study.similar[last]],
        }
        for row in study.summary()[-len(study.confusion) :]:
            p_value = study.p_value(last, "accuracy", *{row["condition"], "swil"})
            yield description | row | {"p_beside_swil": p_value}


def parse_arguments(parser):
    """Add the shared options to `parser`. Return them, and the experiment that they select."""
    parser.add_argument("name", choices=EXPERIMENTS)
    parser.add_argument("--data", nargs="+", help="Sources that replace the experiment's.")
    parser.add_argument("--data-dir")
    parser.add_argument("--validation", default=0, help="Evaluate on this fraction; save nothing.")
    options = parser.parse_args()
    experiment = EXPERIMENTS[options.name]
    experiment = EXPERIMENTS.get(experiment.get("extends"), {}) | experiment
    experiment["data"] = options.data or experiment["data"]
    return options, experiment


def main():
    options, experiment = parse_arguments(argparse.ArgumentParser(description=__doc__))
    rows = list(
        run_experiment(experiment, data_dir=options.data_dir, validation=options.validation)
    )
    print(tabulate(rows, "keys", floatfmt=".4g"))
    if not options.validation:
        content = {"environment": get_environment(torch.device("cpu")), "rows": rows}
        save_result(f"swil-{options.name}", content)


if __name__ == "__main__":
    main()

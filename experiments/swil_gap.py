"""Remove one cause of SWIL's gap to full replay at a time, and save `results/swil-gap-NAME.json`.

python experiments/swil_gap.py NAME --out DIRECTORY [--repeats COUNT] [--data SOURCE ...]
    [--validation FRACTION]

NAME is an experiment of `interleaving.toml`, whose first study is used. Repeating the command
resumes it.
"""

import argparse
import copy
import json
from pathlib import Path
from statistics import fmean

import torch
from interleaving import create_task, load_first_task, parse_arguments, train_first_task
from records import load_result, save_result
from tabulate import tabulate

import sca_snn
from sca_snn.storage.environment import get_environment

STEP_FACTOR = 8


def list_variants(budget, epochs, batch_size):
    """One epoch on `epochs` times the budget has as many steps, and shows no image twice."""
    unrepeated = {"budget": budget * epochs, "epochs": 1}
    return {
        "FIL": {"condition": "fil"},
        "FIL, limited to SWIL's steps": unrepeated | {"condition": "pil"},
        "EqWIL, no image repeated": unrepeated | {"condition": "eqwil"},
        "SWIL": {},
        "SWIL, no image repeated": unrepeated,
        f"SWIL, {STEP_FACTOR} times the epochs": {"epochs": STEP_FACTOR * epochs},
        f"SWIL, batches {STEP_FACTOR} times smaller": {"batch_size": batch_size // STEP_FACTOR},
        f"SWIL, {STEP_FACTOR} times the budget": {"budget": STEP_FACTOR * budget},
    }


def measure_variant(base_learner, first, new, settings):
    learner = copy.deepcopy(base_learner)
    learner.settings = learner.settings.replace(**settings)
    learner.learn(new, progress=False)
    old_recall, new_recall = learner.accuracy(first.test, 1), learner.accuracy(new.test, 2)
    is_correct = learner.predict(first.test.images, 1) == first.test.labels
    return {
        "accuracy": fmean([old_recall, new_recall], [len(first.test), len(new.test)]),
        "new_recall": new_recall,
        "old_accuracy": is_correct.double().mean().item(),
    }


def run_experiment(experiment, directory, **load_options):
    first, sources = load_first_task(experiment, **load_options)
    if not (directory / "model").exists():
        train_first_task(experiment, first).save(directory / "model")
    learner = sca_snn.load(directory / "model")
    study = experiment["studies"][0]
    new = create_task(study["add"][:1], sources)
    settings = experiment["incremental_settings"] | {"budget": study["budget"]}
    yield {"variant": "Before", "runs": 1, "old_accuracy": learner.accuracy(first.test, 1)}
    variants = list_variants(study["budget"], settings["epochs"], learner.settings.batch_size)
    for name, variant in variants.items():
        # Full replay samples nothing, and takes far longer.
        repeats = 1 if variant.get("condition") == "fil" else experiment["repeats"]
        runs = []
        for seed in range(1, repeats + 1):
            file = directory / f"{name}, seed {seed}.json"
            if not file.exists():
                run = measure_variant(learner, first, new, settings | variant | {"seed": seed})
                file.write_text(json.dumps(run))
            runs.append(json.loads(file.read_text()))
        means = {key: fmean(run[key] for run in runs) for key in runs[0]}
        yield {"variant": name, "runs": repeats} | means


def build_table_rows(name):
    headings = {"accuracy": "All", "new_recall": "New", "old_accuracy": "Among the old classes"}
    for row in load_result(name)["rows"]:
        yield {"Variant": row["variant"], "Runs": row["runs"]} | {
            heading: f"{row[key]:.1%}" if key in row else "" for key, heading in headings.items()
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="Directory of the partial results.")
    parser.add_argument("--repeats", type=int, default=5, help="Seeds of each variant.")
    options, experiment = parse_arguments(parser)
    experiment["repeats"] = options.repeats
    directory = options.out / options.name / f"validation-{options.validation}"
    load_options = {"data_dir": options.data_dir, "validation": options.validation}
    rows = [*run_experiment(experiment, directory, **load_options)]
    print(tabulate(rows, "keys", floatfmt=".4g"))
    if not options.validation:
        content = {"environment": get_environment(torch.device("cpu")), "rows": rows}
        save_result(f"swil-gap-{options.name}", content)


if __name__ == "__main__":
    main()

"""Save the metrics of a run or of a sweep directory in `results/NAME.json`.

python experiments/summarize.py DIRECTORY NAME
"""

import json
import sys
from pathlib import Path
from statistics import fmean

from records import save_result

import sca_snn
from sca_snn.analysis.energy_tables import compute_resnet18_energy_ratio
from sca_snn.analysis.run_groups import load_groups

COPIED_KEYS = ("environment", "final_accuracy", "average_incremental_accuracy", "bwt")


def summarize_run(run):
    results = json.loads(Path(run, "results.json").read_text())
    energy, pruning = sca_snn.energy(run), sca_snn.pruning_table(run)

    def compute_ratio(numerator, denominator):
        return sum(row[numerator] for row in pruning) / sum(row[denominator] for row in pruning)

    metrics = {
        "accuracy": results["accuracy"][-1],
        "train_seconds": [round(task["train_seconds"]) for task in results["tasks"]],
        "epochs": [task["epochs"] for task in results["tasks"]],
        "mean_connections": fmean(task.connections for task in energy),
        "mean_neurons": fmean(task.neurons for task in energy),
        "mean_joules": fmean(task.joules for task in energy),
        "mean_ann_joules": fmean(task.ann_joules for task in energy),
        "resnet18_joules": fmean(task.resnet18_joules for task in energy),
        "share_of_resnet18": compute_resnet18_energy_ratio(energy),
        "largest_share_of_resnet18": max(compute_resnet18_energy_ratio([task]) for task in energy),
        "pruned_neurons": compute_ratio("pruned", "candidates"),
        "pruned_weights": compute_ratio("pruned_weights", "candidate_weights"),
        "distance_and_pruned": [
            [round(distance, 4), round(fraction, 4)]
            for task in results["tasks"]
            for distance, fraction in zip(task["distances"], task["pruned"], strict=True)
            if fraction is not None
        ],
    }
    config = results["config"] | {"data_dir": None}
    config["data"] = [Path(source).name for source in config["data"]]
    return {key: results[key] for key in COPIED_KEYS} | metrics | {"config": config}


def summarize_sweep(directory):
    groups = load_groups(directory)
    if any(group.excluded for group in groups):
        sys.exit(f"the sweep in {directory} is incomplete")
    runs = [run for group in groups for run in group.metrics]
    results = json.loads(Path(runs[0]["folder"], "results.json").read_text())
    rows = [{key: value for key, value in run.items() if key != "folder"} for run in runs]
    return {"environment": results["environment"], "rows": rows}


if __name__ == "__main__":
    directory, name = sys.argv[1:]
    save_result(
        name,
        summarize_sweep(directory)
        if Path(directory, "sweep.json").exists()
        else summarize_run(directory),
    )

"""Rebuild the tables in the docs from `results/`.

    python experiments/tables.py

A table in a page is delimited by `<!-- table NAME -->` and `<!-- end -->`.
"""

import re
from itertools import groupby
from pathlib import Path
from statistics import correlation, median

import comparison_report
import swil_gap
import tuning
from comparison_protocol import read_protocol
from records import load_result

from sca_snn.plots.interleaving import CONDITION_LABELS
from sca_snn.sweeps.sweep import SweepResult

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
TABLE_PATTERN = re.compile(r"(<!-- table (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
# For each result: its row heading, and the paper's accuracy.
STREAMS = {
    "cifar100": ("CIFAR-100, 10 tasks, task-incremental", "85.61%"),
    "cifar100-short": ("CIFAR-100, 10 tasks, task-incremental, four epochs", "85.61%"),
    "cifar100-20": ("CIFAR-100, 20 tasks, task-incremental", "86.45%"),
    "cifar100-class": ("CIFAR-100, 10 tasks, class-incremental", "57.06%"),
    "tiny-imagenet": ("Tiny-ImageNet, 10 tasks, task-incremental", "71.9%"),
    "fmnist-mnist": ("Fashion-MNIST and MNIST, 10 tasks", ""),
    "demo": ("Demo", ""),
    "cifar100-lateral": ("Lateral: CIFAR-100, 10 tasks, task-incremental", "85.61%"),
    "cifar100-class-lateral": ("Lateral: CIFAR-100, 10 tasks, class-incremental", "57.06%"),
    "cifar100-20-class": ("Lateral: CIFAR-100, 20 tasks, class-incremental, half width", "50.19%"),
    "mnist-fmnist": ("Lateral: MNIST and Fashion-MNIST, 10 tasks, one epoch", ""),
}
STUDIES = {
    "fashion": "Fashion-MNIST",
    "digits": "Fashion-MNIST and MNIST",
    "cifar10": "CIFAR-10",
    "cifar10-short": "CIFAR-10, shortened",
    "cifar100-cnn6": "CIFAR-100, 6 layers",
    "cifar100-cnn6-short": "CIFAR-100, 6 layers, shortened",
    "cifar100-vgg11": "CIFAR-100, VGG11",
    "cifar100-vgg19": "CIFAR-100, VGG19",
}


def build_accuracy_rows():
    for name, (stream, paper) in STREAMS.items():
        row = {"Stream": stream, "Paper": paper, "Final": "not measured"}
        row |= {"Average incremental": "", "Training": "", "Processor": ""}
        if run := load_result(name):
            row["Final"] = f"{run['final_accuracy']:.2%}"
            row["Average incremental"] = f"{run['average_incremental_accuracy']:.2%}"
            row["Training"] = f"{sum(run['train_seconds']) / 60:.1f} min"
            row["Processor"] = run["environment"]["instructions"]
        yield row


def build_energy_rows():
    run = load_result("cifar100")
    weights, neurons = run["pruned_weights"], run["pruned_neurons"]
    pruned = f"{weights:.1%} of the parent's weights; {neurons:.1%} of its neurons"
    ratio, max_ratio = run["share_of_resnet18"], run["largest_share_of_resnet18"]
    rows = [
        ("Connections", f"{run['mean_connections'] / 1e6:.1f} million", "8.4 million"),
        ("Neurons", f"{run['mean_neurons']:,.0f}", "3,111"),
        ("Pruned", pruned, "42.08% of parameters"),
        ("Energy per image", f"{run['mean_joules'] * 1e6:,.0f} µJ", ""),
        ("The same networks without spikes", f"{run['mean_ann_joules'] * 1e6:,.0f} µJ", ""),
        ("Relative to those", f"{run['mean_joules'] / run['mean_ann_joules']:.1%}", ""),
        ("A standard ResNet18", f"{run['resnet18_joules'] * 1e6:,.0f} µJ", ""),
        ("Relative to that", f"{ratio:.1%}; at most {max_ratio:.1%} for one task", ""),
    ]
    return [dict(zip(("", "Ours", "Paper"), row, strict=True)) for row in rows]


def build_pruning_rows():
    for name, (stream, _) in STREAMS.items():
        if run := load_result(name):
            distances, pruning_rates = zip(*run["distance_and_pruned"], strict=True)
            yield {
                "Stream": stream,
                "Pairs": len(pruning_rates),
                "S": f"{min(distances):.2f} to {max(distances):.2f}",
                "Pruned": f"{min(pruning_rates):.0%} to {max(pruning_rates):.0%}",
                "Pearson's r": f"{correlation(distances, pruning_rates):.2f}",
            }


def build_long_stream_rows():
    rows = load_result("speed-long-stream")["rows"]
    for first, last in ((3, 3), (20, 20), (100, 100), (11, 30), (81, 100)):
        seconds = [row["seconds"] for row in rows[first - 1 : last]]
        median_and_range = [median(seconds), min(seconds), max(seconds)]
        yield {
            "Tasks": first if first == last else f"{first} to {last}",
            "Seconds per task": seconds[0] if first == last else median_and_range,
            "Memory, GB": max(row["gigabytes"] for row in rows[first - 1 : last]),
        }


def build_interleaving_rows():
    def format_percent(row, measure):
        mean, error = row[measure], row[f"{measure}_error"]
        return "" if mean is None else f"{100 * mean:.1f} ± {100 * error:.1f}"

    for name, network in STUDIES.items():
        for row in (load_result(f"swil-{name}") or {"rows": []})["rows"]:
            paper = row["paper"] if row["condition"] == "swil" else None
            ratios = [f"{row[key]:.1f}" if row[key] else "" for key in ("memory_ratio", "speed_up")]
            ratios = [f"{a} ({b})" for a, b in zip(ratios, paper, strict=True)] if paper else ratios
            yield (
                {"Added": f"{row['study']}, to {network}" if row["condition"] == "fol" else ""}
                | {"Condition": CONDITION_LABELS[row["condition"]], "Images": f"{row['images']:,}"}
                | {
                    kind: format_percent(row, f"{kind}_recall")
                    for kind in ("new", "similar", "other")
                }
                | {"All": format_percent(row, "accuracy")}
                | dict(zip(("Memory ratio", "Speed-up"), ratios, strict=True))
            )


def build_tuning_rows(sweep):
    runs = load_result(sweep)["rows"]
    for method, group in groupby(runs, lambda run: run["setting"].partition("=")[0]):
        scores = {run["setting"].partition("=")[2]: run["final_accuracy"] for run in group}
        name, setting = method.rsplit(maxsplit=1)
        tried = ", ".join(f"{value}: {score:.1%}" for value, score in scores.items())
        best = max(scores, key=scores.get)
        yield {"Method": name, "Setting": f"`{setting}`", "Tried": tried, "Best": best}


def build_rows(name):
    builders = {
        "accuracy": build_accuracy_rows,
        "energy": build_energy_rows,
        "pruning": build_pruning_rows,
        "long-stream": build_long_stream_rows,
        "interleaving": build_interleaving_rows,
        "equal-time": comparison_report.build_table_rows,
        "search": lambda: tuning.build_table_rows(read_protocol()),
        "tuning-one-pass": lambda: build_tuning_rows("tuning-one-pass"),
    }
    if name in builders:
        return list(builders[name]())
    if name.startswith("swil-gap-"):
        return list(swil_gap.build_table_rows(name))
    rows = load_result(name)["rows"]
    return rows if name.startswith("speed-") else SweepResult(rows, {}).build_summary_rows()


def format_cell(value):
    """A list holds a median, a minimum and a maximum."""
    if isinstance(value, list):
        return f"{format_cell(value[0])} ±{max(abs(v / value[0] - 1) for v in value):.0%}"
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else str(value)


def format_markdown_table(rows):
    # ASCII only, as a capital µ reads as mega.
    headings = [re.sub("^[a-z]", lambda first: first[0].upper(), key) for key in rows[0]]
    lines = [
        headings,
        ["---"] * len(headings),
        *([*map(format_cell, row.values())] for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def rebuild_page(page):
    text = page.read_text(encoding="utf-8")
    return TABLE_PATTERN.sub(
        lambda match: match[1] + format_markdown_table(build_rows(match[2])) + match[3], text
    )


if __name__ == "__main__":
    for page in DOCS_DIRECTORY.glob("*.md"):
        page.write_text(rebuild_page(page), encoding="utf-8")

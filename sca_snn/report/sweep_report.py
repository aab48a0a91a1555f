"""The contents of a sweep's report."""

import functools
from collections.abc import Sequence
from typing import Any

from sca_snn import plots
from sca_snn.analysis.metrics import (
    METRICS,
    compute_mean_and_std,
    format_mean_and_std,
    select_metrics,
)
from sca_snn.analysis.run_groups import RunGroup
from sca_snn.analysis.sweep_table import build_text_rows
from sca_snn.formatting import Rows
from sca_snn.plots.validation import has_validation_scores
from sca_snn.report.figures import COLORS, PlotFunction, render_figures
from sca_snn.report.run_report import build_settings_rows

MAX_PLOTTED_GROUPS = len(COLORS)


def build_sweep_report(title: str, groups: Sequence[RunGroup]) -> dict[str, Any]:
    finished = [group for group in groups if group.sources]
    plotted = _select_best(finished)
    scored = [group for group in plotted if group.runs[0].results]
    with_columns = [group for group in plotted if group.runs[0].has_columns]
    excluded_rows = [
        {"run": key, "reason": reason} for group in groups for key, reason in group.excluded.items()
    ]
    counts = {"settings": len(groups), "finished runs": sum(len(g.sources) for g in groups)}
    counts["excluded runs"] = len(excluded_rows)
    note = "Bands and error bars are sample standard deviations over each setting's runs."
    if len(plotted) < len(finished):
        note += f" The plots show the {len(plotted)} settings with the highest final accuracy."
    settings_rows = build_settings_rows({g.name: g.runs[0] for g in plotted}, only_differing=True)
    sections = {
        "Excluded runs": {"table": excluded_rows},
        "Results": {
            "note": "Mean ± sample standard deviation over each setting's finished runs.",
            "table": build_text_rows(groups),
            "details": {"Each run": _build_run_rows(finished)},
        },
        "Accuracy": {"note": note, "figures": _render(_list_accuracy_plots(scored), scored)},
        "Pruning": {
            "figures": _render([plots.pruning_by_layer, plots.distance_and_pruning], with_columns)
        },
        "Energy and size": {
            "figures": _render([plots.energy_by_task, _plot_metric("parameters")], plotted)
        },
        "Settings that differ": {
            "table": [row for row in settings_rows if row["setting"] != "seed"]
        },
    }
    return {"title": title, "metrics": counts, "sections": sections}


def _select_best(groups: Sequence[RunGroup]) -> list[RunGroup]:
    """Return the most accurate groups, in their original order."""

    def get_accuracy(index: int) -> float:
        return (
            compute_mean_and_std([run["final_accuracy"] for run in groups[index].metrics])[0] or 0
        )

    best = sorted(range(len(groups)), key=get_accuracy, reverse=True)[:MAX_PLOTTED_GROUPS]
    return [groups[index] for index in sorted(best)]


def _list_accuracy_plots(groups: Sequence[RunGroup]) -> list[PlotFunction]:
    has_validation = any(all(map(has_validation_scores, group.runs)) for group in groups)
    forgets = any(run["average_forgetting"] for group in groups for run in group.metrics)
    return [
        plots.accuracy_curve,
        _plot_metric("final_accuracy"),
        *([_plot_metric("average_forgetting")] if forgets else []),
        *([plots.validation_curve] if has_validation else []),
        plots.accuracy_matrix,
    ]


def _plot_metric(metric: str) -> PlotFunction:
    return functools.partial(plots.metric_by_setting, metric=metric)


def _render(functions: Sequence[PlotFunction], groups: Sequence[RunGroup]) -> list[dict[str, Any]]:
    return render_figures(functions, *groups) if groups else []


def _build_run_rows(groups: Sequence[RunGroup]) -> Rows:
    names = select_metrics([run for group in groups for run in group.metrics])
    return [
        {"Setting": group.name, "Seed": run["seed"]}
        | {METRICS[n].heading: format_mean_and_std([run[n]], METRICS[n].scale) for n in names}
        for group in groups
        for run in group.metrics
    ]

"""The means and standard deviations of a sweep's metrics, as rows or as a table for a paper."""

import csv
import io
from collections.abc import Sequence
from typing import Any, Literal

from sca_snn.analysis.metrics import (
    METRICS,
    compute_mean_and_std,
    format_mean_and_std,
    select_metrics,
)
from sca_snn.analysis.run_groups import GroupLike, Labels, RunGroup, load_groups, match_labels
from sca_snn.errors import InputError
from sca_snn.escaping import escape_formula, escape_latex, escape_markdown
from sca_snn.formatting import Rows, format_table
from sca_snn.progress import escape_control_characters


def sweep_table(
    *sweeps: GroupLike, metrics: Sequence[str] | None = None, labels: Labels = None
) -> list[dict[str, Any]]:
    """Return a row for each setting, with `METRIC_mean` and `METRIC_std` over its finished runs.

    The units are those of `results.json`. `labels` rename the settings.
    """
    groups = load_groups(*sweeps)
    names, rows = _select_metrics(groups, metrics), []
    for group, label in zip(groups, _get_labels(groups, labels), strict=True):
        row = {"setting": label, "runs": len(group.sources), "excluded_runs": len(group.excluded)}
        row["tasks"] = _get_task_count(group)
        for name in names:
            mean, std = compute_mean_and_std([run[name] for run in group.metrics])
            row |= {f"{name}_mean": mean, f"{name}_std": std}
        rows.append(row)
    return rows


def format_sweep_table(
    *sweeps: GroupLike,
    format: Literal["markdown", "csv", "latex"] = "markdown",
    metrics: Sequence[str] | None = None,
    labels: Labels = None,
) -> str:
    """Return the output of `sca-snn table`. The LaTeX needs the booktabs package."""
    if format not in ("markdown", "csv", "latex"):
        raise InputError(f"format={format!r} must be 'markdown', 'csv' or 'latex'")
    if format == "csv":
        return _format_csv(sweep_table(*sweeps, metrics=metrics, labels=labels))
    rows = build_text_rows(load_groups(*sweeps), metrics, labels)
    if format == "latex":
        return _format_latex(rows)
    escaped_rows = [row | {"Setting": escape_markdown(row["Setting"])} for row in rows]
    return format_table(escaped_rows, "pipe")


def build_text_rows(
    groups: Sequence[RunGroup], metrics: Sequence[str] | None = None, labels: Labels = None
) -> Rows:
    """The task count is a column only if it differs between the groups."""
    names, rows = _select_metrics(groups, metrics), []
    shows_tasks = len({_get_task_count(group) for group in groups} - {None}) > 1
    for group, label in zip(groups, _get_labels(groups, labels), strict=True):
        row = {"Setting": escape_control_characters(label), "Runs": group.format_run_count()}
        if shows_tasks:
            row["Tasks"] = str(_get_task_count(group) or "n/a")
        for name in names:
            values = [run[name] for run in group.metrics]
            row[METRICS[name].heading] = format_mean_and_std(values, METRICS[name].scale)
        rows.append(row)
    return rows


def _select_metrics(groups: Sequence[RunGroup], names: Sequence[str] | None) -> list[str]:
    return select_metrics([run for group in groups for run in group.metrics], names)


def _get_labels(groups: Sequence[RunGroup], labels: Labels) -> list[str]:
    names = [group.name for group in groups]
    pairs = zip(names, match_labels(names, labels), strict=True)
    return [name if label is None else label for name, label in pairs]


def _get_task_count(group: RunGroup) -> Any:
    return group.metrics[0]["tasks"] if group.metrics else None


def _format_csv(rows: Rows) -> str:
    writer = csv.DictWriter(buffer := io.StringIO(), rows[0], lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow(
            row | {"setting": escape_formula(escape_control_characters(row["setting"]))}
        )
    return buffer.getvalue().removesuffix("\n")


def _format_latex(rows: Rows) -> str:
    cells = [[*map(escape_latex, line)] for line in (rows[0], *(row.values() for row in rows))]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    heading, *body = (
        " & ".join(map(str.ljust, line, widths, strict=True)) + r" \\" for line in cells
    )
    begin = rf"\begin{{tabular}}{{l{'r' * (len(widths) - 1)}}}"
    comment = r"% Mean and sample standard deviation. Requires \usepackage{booktabs}."
    lines = comment, begin, r"\toprule", heading, r"\midrule", *body, r"\bottomrule"
    return "\n".join([*lines, r"\end{tabular}"])

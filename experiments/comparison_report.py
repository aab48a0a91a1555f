"""The table and the figure of comparison.py's results."""

from pathlib import Path
from statistics import fmean

import numpy as np
from comparison_protocol import find_rows
from records import load_result

from sca_snn.analysis.metrics import METRICS, format_mean_and_std
from sca_snn.plots.canvas import create_panels
from sca_snn.plots.series import draw_mean_curve
from sca_snn.plots.text import add_legend, set_axis_labels, set_integer_ticks

RESULT_NAME = "equal-time"
FIGURE_FILE = Path(__file__).parents[1] / "docs/mixed-streams.png"
TABLE_METRICS = (
    "final_accuracy",
    "average_forgetting",
    "parameters",
    "stored_images",
    "train_seconds",
    "joules",
)
# Those that the SCA-SNN paper compares.
FIGURE_METHODS = "sca", "dsd-snn", "hnet", "lstm-net", "hat", "der", "ewc", "mas"


def get_streams():
    return load_result(RESULT_NAME)["protocol"]["comparison"]["streams"]


def build_table_rows():
    for name, stream in get_streams().items():
        methods = dict.fromkeys(row["method"] for row in find_rows(RESULT_NAME, stream=name))
        groups = [find_rows(RESULT_NAME, stream=name, method=method) for method in methods]
        groups.sort(key=lambda runs: -fmean(run["final_accuracy"] for run in runs))
        for index, runs in enumerate(groups):
            method = runs[0]["method"]
            row = {"Stream": "" if index else stream["title"], "Method": method, "Runs": len(runs)}
            for key in TABLE_METRICS:
                _, heading, scale = METRICS[key]
                row[heading] = format_mean_and_std([run[key] for run in runs], scale)
            yield row


def draw_figure():
    """For each mixed stream: each task's final accuracy, and the mean after each task."""
    titles = {
        name: stream["title"]
        for name, stream in get_streams().items()
        if len(stream["settings"]["data"]) > 1
        and any(row["method"] in FIGURE_METHODS for row in find_rows(RESULT_NAME, stream=name))
    }
    if not titles:
        return None
    figure, panels = create_panels([title for title in titles.values() for _ in range(2)], None)
    for name, task_axes, mean_axes in zip(titles, panels[::2], panels[1::2], strict=True):
        for method in FIGURE_METHODS:
            if runs := find_rows(RESULT_NAME, stream=name, method=method):
                matrices = [100 * np.array(run["accuracy"], float) for run in runs]
                draw_mean_curve(task_axes, [matrix[-1] for matrix in matrices], method)
                draw_mean_curve(mean_axes, [np.nanmean(matrix, 1) for matrix in matrices], method)
        set_axis_labels(task_axes, "Task", "Final accuracy (%)")
        set_axis_labels(mean_axes, "Tasks learned", "Mean accuracy (%)")
        for axes in (task_axes, mean_axes):
            set_integer_ticks(axes.xaxis, find_rows(RESULT_NAME, stream=name)[0]["tasks"])
        add_legend(mean_axes)
    return figure

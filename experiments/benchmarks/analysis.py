"""Latency of the tables, plots and reports of a run and of a sweep."""

import io
import os
import shutil

import numpy as np

import sca_snn
from benchmarks.timing import load_images
from sca_snn import plots
from sca_snn.analysis.inspection import Inspection
from sca_snn.analysis.sweep_index import SweepIndex, get_run_key

# The numbers of tasks and of runs.
ANALYSIS_CASES = {"2 tasks, 4 runs": (2, 4), "50 tasks, 40 runs": (50, 40)}
SETTING_COUNT = 4
IMAGES_PER_TASK = 32


def train_run(source, output_directory, task_count):
    """A narrow network, trained briefly. Returns the images."""
    images = load_images(source, IMAGES_PER_TASK * task_count, 16).images
    arrays = {"x_train": images, "y_train": np.arange(len(images)) % (2 * task_count)}
    settings = {"epochs": 2, "validation": 0.25, "relevance_batches": 1, "device": "cpu"}
    settings |= {"first_widths": (16, 16, 32, 32), "relevance_updates": 2}
    sca_snn.train(arrays, tasks=task_count, out=output_directory, progress=False, **settings)
    return images


def link_sweep(run, root, run_count):
    """A sweep whose runs are all hard links to `run`."""
    index, inspection = SweepIndex(), Inspection(run)
    for number in range(run_count):
        setting = f"setting-{number % SETTING_COUNT}"
        directory = root / setting / f"seed-{number}"
        shutil.copytree(run, directory, copy_function=os.link)
        index.plan[get_run_key(directory)] = setting
        index.add_run(setting, inspection, directory)
    index.write(root)


def create_plot_job(plot, *arguments):
    return lambda: plot(*arguments).savefig(io.BytesIO(), format="pdf")


def create_sweep_jobs(run, sweep, images):
    row = sca_snn.neuron_table(run)[-1]
    neuron = [row[key] for key in ("task", "column", "depth", "channel")]
    return {
        "`format_sweep_table`": lambda: sca_snn.format_sweep_table(sweep, format="latex"),
        "`write_report` of the sweep": lambda: sca_snn.write_report(sweep),
        "`accuracy_curve` of the sweep, as a PDF": create_plot_job(plots.accuracy_curve, sweep),
        "`pruning_by_layer` of the sweep": create_plot_job(plots.pruning_by_layer, sweep),
        "`neuron_table`": lambda: sca_snn.neuron_table(run),
        "`column_table`": lambda: sca_snn.column_table(run),
        "`column_usage`": create_plot_job(plots.column_usage, run),
        "`neuron_history`": create_plot_job(plots.neuron_history, run, images, *neuron),
    }


def create_analysis_jobs(source, directory, task_count, run_count):
    run, sweep = directory / "run", directory / "sweep"
    images = train_run(source, run, task_count)
    link_sweep(run, sweep, run_count)
    return create_sweep_jobs(run, sweep, images)

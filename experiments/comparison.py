"""Compare all methods with spiking neurons at equal training time.

    python experiments/comparison.py --out DIRECTORY [--streams NAME ...] [--methods NAME ...]

Every method runs with its values from tuning.py and one seed, with `task_images` adjusted to the
time budget. The leading ones then run with the other seeds. Repeating the command resumes it. It
writes `results/equal-time.json` and the figure.
"""

import functools
import shutil
from pathlib import Path

from comparison_protocol import (
    append_row,
    check_protocol,
    create_parser,
    find_rows,
    get_sources,
    list_methods,
)
from comparison_report import FIGURE_FILE, RESULT_NAME, build_table_rows, draw_figure
from speed_monitor import SpeedMonitor, create_reference_step
from tabulate import tabulate
from tuning import get_tuned_values

import sca_snn
from sca_snn.analysis.inspection import Inspection
from sca_snn.analysis.metrics import collect_metrics
from sca_snn.settings import RunSettings
from sca_snn.training.sampler import MAX_AUTO_EPOCHS, MIN_AUTO_EPOCHS, count_epochs

TIMING_NAME = "equal-time-timing"
TIME_TOLERANCE, MAX_RUN_COUNT = 0.15, 3


def interpolate_images(first, second, seconds):
    """Return the image count that takes `seconds`, given two (image count, seconds) pairs."""
    (first_images, first_seconds), (second_images, second_seconds) = sorted((first, second))
    if first_images == second_images or second_seconds <= first_seconds:
        return second[0]
    rate = (second_images - first_images) / (second_seconds - first_seconds)
    return first_images + rate * (seconds - first_seconds)


def count_stream_images(row_counts):
    """Return the images presented by all tasks together, for each candidate `task_images`.

    The candidates are whole epochs of the largest task. Below its minimum they are whole epochs of
    the smallest, which can still be shortened.
    """
    smallest, largest = min(row_counts), max(row_counts)
    candidates = (
        *range(MIN_AUTO_EPOCHS * smallest, MIN_AUTO_EPOCHS * largest, smallest),
        *range(MIN_AUTO_EPOCHS * largest, MAX_AUTO_EPOCHS * largest + 1, largest),
    )
    return {
        task_images: sum(
            row_count * count_epochs("auto", task_images, row_count, task_number)
            for task_number, row_count in enumerate(row_counts, 1)
        )
        for task_images in candidates
    }


def match_time(train_run, row_counts, seconds, initial_images=0):
    """Return the run whose time is closest to `seconds`. `train_run` takes `task_images`."""
    totals = count_stream_images(row_counts)
    runs = [train_run(min(totals, key=lambda candidate: abs(candidate - initial_images)))]
    timings = [(0, runs[0]["fixed_seconds"])]
    while (
        len(runs) < MAX_RUN_COUNT and abs(runs[-1]["train_seconds"] / seconds - 1) > TIME_TOLERANCE
    ):
        timings.append((totals[runs[-1]["task_images"]], runs[-1]["train_seconds"]))
        total = interpolate_images(*timings[-2:], seconds)
        task_images = min(totals, key=lambda candidate: abs(totals[candidate] - total))
        if any(run["task_images"] == task_images for run in runs):
            break
        runs.append(train_run(task_images))
    return min(runs, key=lambda run: abs(run["train_seconds"] - seconds))


class StreamComparison:
    """The runs of one stream."""

    def __init__(self, name, arguments):
        self.name, self.arguments = name, arguments
        self.protocol = get_saved_protocol(arguments.protocol)
        self.stream = self.protocol["comparison"]["streams"][name]
        self.seeds = self.protocol["comparison"]["seeds"]
        settings = self.stream["settings"]
        self.stream_options = settings | {
            "data": get_sources(settings["data"], arguments),
            "data_dir": arguments.data_dir,
        }
        self.run_reference_step = create_reference_step(self.protocol["common"])

    @functools.cached_property
    def row_counts(self):
        """The number of training images in each task."""
        settings = RunSettings.resolve(**self.stream_options).stream
        stream = sca_snn.load_stream(*settings.data, progress=False, **dict(settings))
        return [len(task.train) for task in stream[: self.stream.get("stop_after")]]

    def train_run(self, method, seed, task_images):
        scenario = self.stream["scenario"]
        tuned_values = get_tuned_values(method, scenario, self.arguments.protocol)
        if not tuned_values:
            raise SystemExit(f"{method} has no tuned values. Run tuning.py --methods {method}.")
        options = {"method": method, "seed": seed, "task_images": task_images}
        if rows := find_rows(TIMING_NAME, stream=self.name, **options):
            return rows[0]
        directory = self.arguments.out / self.name / f"{method}-{task_images}" / f"seed-{seed}"
        if directory.exists():
            shutil.rmtree(directory)  # A resumed run has no speed samples for its earlier part.
        monitor = SpeedMonitor(
            self.run_reference_step, self.protocol["comparison"]["reference_step_seconds"]
        )
        results = sca_snn.train(
            out=directory,
            stop_after=self.stream.get("stop_after"),
            callbacks=[monitor],
            scenario=scenario,
            **self.protocol["common"] | self.stream_options | tuned_values | options,
        )
        metrics = collect_metrics(Inspection(directory))
        row = {"stream": self.name, "tuned_values": tuned_values} | options | metrics
        row |= monitor.convert_time(metrics["train_seconds"]) | {"accuracy": results["accuracy"]}
        append_row(TIMING_NAME, row, self.protocol)
        return row

    def train_first_seed(self, method):
        train_run = functools.partial(self.train_run, method, self.seeds[0])
        # A stream with as many tasks takes about as long, which usually saves a short timing run.
        task_count = self.stream.get("stop_after", self.stream["settings"]["tasks"])
        rows = find_rows(RESULT_NAME, method=method, tasks=task_count)
        seconds = self.protocol["comparison"]["seconds"]
        is_within_budget = rows and rows[0]["train_seconds"] <= seconds * (1 + TIME_TOLERANCE)
        initial_images = rows[0]["task_images"] if is_within_budget else 0
        return match_time(train_run, self.row_counts, seconds, initial_images)

    def run_all(self):
        scenario = self.stream["scenario"]
        for method in list_methods(scenario, self.arguments):
            if not find_rows(RESULT_NAME, stream=self.name, method=method):
                append_row(RESULT_NAME, self.train_first_seed(method), self.protocol)
        if self.arguments.methods:
            return  # The leading methods are known only once all have run.
        rows = find_rows(RESULT_NAME, stream=self.name, seed=self.seeds[0])
        rows.sort(key=lambda row: row["final_accuracy"], reverse=True)
        for row in rows[: self.protocol["comparison"]["leading_methods"]]:
            for seed in self.seeds[1:]:
                if not find_rows(RESULT_NAME, stream=self.name, method=row["method"], seed=seed):
                    result = self.train_run(row["method"], seed, row["task_images"])
                    append_row(RESULT_NAME, result, self.protocol)


def get_saved_protocol(protocol):
    return {key: protocol[key] for key in ("common", "comparison")}


def main(argv=None):
    parser = create_parser(__doc__)
    parser.add_argument("--out", type=Path, required=True, help="Directory of the runs.")
    parser.add_argument("--streams", nargs="+", help="By default all.")
    parser.add_argument("--figure", type=Path, default=FIGURE_FILE)
    arguments = parser.parse_args(argv)
    streams = arguments.protocol["comparison"]["streams"]
    if unknown := {*(arguments.streams or ())} - streams.keys():
        parser.error(f"unknown stream {min(unknown)!r}; expected one of {', '.join(streams)}")
    for name in (RESULT_NAME, TIMING_NAME):
        check_protocol(name, get_saved_protocol(arguments.protocol))
    for name in arguments.streams or streams:
        StreamComparison(name, arguments).run_all()
    print(tabulate(build_table_rows(), "keys", disable_numparse=True))
    if figure := draw_figure():
        figure.savefig(arguments.figure, dpi=150)


if __name__ == "__main__":
    main()

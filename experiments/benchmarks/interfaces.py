"""Latency of each operation, through the Python API and the command line."""

import functools
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tomli_w
from PIL import Image

import sca_snn
from benchmarks.analysis import ANALYSIS_CASES, create_analysis_jobs
from benchmarks.data_interfaces import create_data_jobs, create_export_jobs
from benchmarks.extensions import create_extension_jobs
from benchmarks.timing import load_images, summarize_samples, time_interleaved

IMAGES = 256
CASES = {
    "28 px": (28, {}),
    "32 px": (32, {}),
    "64 px": (64, {}),
    "128 px": (128, {}),
    "odd widths": (32, {"first_widths": (27, 75, 101, 203), "width_multiple": 1}),
}
# The number of images and their side.
DATA_CASES = {"256 images of 28 px": (256, 28), "1,024 images of 96 px": (1024, 96)}
# The network and the images' side.
NETWORK_CASES = {"ResNet10, 16 px": ("resnet10", 16), "ResNet34, 32 px": ("resnet34", 32)}


def create_command_job(*arguments):
    command = [sys.executable, "-m", "sca_snn", *map(str, arguments)]
    return lambda: subprocess.run(command, check=True, capture_output=True)


def create_jobs(source, directory, size, options):
    """On a run of two tasks, each of two classes with 64 images."""
    data = load_images(source, IMAGES, size)
    pixels, labels = data.images.contiguous().numpy(), np.arange(IMAGES) % 4
    archive, image_directory, run, config = (
        directory / n for n in ("x.npz", "image_directory", "run", "x.toml")
    )
    np.savez(archive, x_train=pixels, y_train=labels, x_test=pixels[:8], y_test=labels[:8])
    for index, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        (image_directory / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(image_directory / str(label) / f"{index}.png")
    settings = {"data": str(archive), "tasks": 2, "epochs": 1, "image_size": size, "device": "cpu"}
    config.write_text(tomli_w.dumps(settings | options))
    sca_snn.train(config=config, out=run, progress=False)
    learner, task = sca_snn.load(run, device="cpu"), sca_snn.load_task(archive, image_size=size)
    test_split = sca_snn.Split(task.train.images, task.train.labels % 2)
    batches = learner.set_up_task(task).batches
    output_paths = (directory / f"new-{number}" for number in itertools.count())
    return {
        "`train`, two tasks of 128 images": (
            lambda: sca_snn.train(config=config, out=next(output_paths), progress=False),
            lambda: create_command_job("train", "--config", config, "--out", next(output_paths))(),
        ),
        "`predict`, one image": (
            lambda: learner.predict(pixels[:1], 2),
            create_command_job("predict", run, image_directory / "0/0.png", "--task", 2),
        ),
        "`predict`, 256 images": (
            lambda: learner.predict(pixels, 2),
            create_command_job("predict", run, image_directory, "--task", 2),
        ),
        "`energy`": (lambda: sca_snn.energy(run), create_command_job("energy", run)),
        "`report`": (lambda: sca_snn.write_report(run), create_command_job("report", run)),
        "Start-up, `--help`": (None, create_command_job("--help")),
        "Similarity pass, 256 images": (
            lambda: learner.anchor_store.measure_divergences(learner.columns, batches),
            None,
        ),
        "Evaluation, 256 images": (lambda: learner.accuracy(test_split, 2), None),
        "Loading 256 PNG files": (
            lambda: sca_snn.load_task(image_directory, image_size=size),
            None,
        ),
        "Loading an `.npz` of 256": (lambda: sca_snn.load_task(archive, image_size=size), None),
        "`save`": (lambda: learner.save(next(output_paths)), None),
        "`load`": (lambda: sca_snn.load(run, device="cpu"), None),
    }


def measure(source):
    """Seconds."""
    rows = {}
    for case, (size, options) in CASES.items():
        with tempfile.TemporaryDirectory() as directory:
            work = {
                (operation, interface): job
                for operation, pair in create_jobs(source, Path(directory), size, options).items()
                for interface, job in zip(("Python", "command"), pair, strict=True)
                if job
            }
            for (operation, interface), seconds in time_interleaved(
                work, 3, 0.05, warmup_calls=0
            ).items():
                rows.setdefault((operation, interface), {"what": operation, "through": interface})[
                    case
                ] = summarize_samples(seconds)
    return list(rows.values())


def measure_cases(cases, create_case_jobs):
    """Seconds, with a row for each job and a column for each case."""
    rows = {}
    for case, arguments in cases.items():
        with tempfile.TemporaryDirectory() as directory:
            jobs = create_case_jobs(Path(directory), *arguments)
            for label, seconds in time_interleaved(jobs, 3, 0.05, warmup_calls=0).items():
                rows.setdefault(label, {"what": label})[case] = summarize_samples(seconds)
    return list(rows.values())


def measure_data(source):
    return measure_cases(
        DATA_CASES, lambda _, count, size: create_data_jobs(load_images(source, count, size))
    )


def measure_extensions(source):
    def create_case_jobs(directory, network, size):
        split = load_images(source, IMAGES, size)
        arrays = {"x_train": split.images, "y_train": split.labels % 4}
        first_task, second_task = sca_snn.load_stream(arrays, tasks=2, progress=False)
        jobs = create_extension_jobs(first_task, second_task, network=network)
        return jobs | create_export_jobs(first_task, directory, network=network)

    return measure_cases(NETWORK_CASES, create_case_jobs)


def measure_analysis(source):
    return measure_cases(ANALYSIS_CASES, functools.partial(create_analysis_jobs, source))

"""The examples in the docs of version 0.3.0 run unchanged.

They run on tiny substitutes for the data, and with smaller default widths and epoch counts. Every
setting that an example states is used as stated.
"""

import dataclasses
import json
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets

import sca_snn
from sca_snn.cli.main import main
from sca_snn.cli.parser import create_parser
from sca_snn.data.sources import builtin
from sca_snn.settings import RECIPES, RunSettings
from sca_snn.sweeps.plan import read_plan

EXAMPLES = tomllib.loads(Path(__file__).with_name("released_examples.toml").read_text())
SMALL_DEFAULTS = {"first_widths": (4, 4, 4, 4), "task_images": 1}
SMALL_SCA_DEFAULTS = {
    "growth_widths": (4, 4, 4, 4),
    "width_multiple": 1,
    "relevance_updates": 1,
    "relevance_batches": 1,
}


def generate_images(class_count, images_per_class, image_shape, seed=0):
    """Noisy copies of one random image for each class, and their labels."""
    rng = np.random.default_rng([class_count, seed])
    labels = np.repeat(np.arange(class_count), images_per_class)
    noise = rng.integers(56, size=(len(labels), *image_shape))
    return (rng.integers(200, size=(class_count, *image_shape))[labels] + noise).astype(
        "u1"
    ), labels


def create_dataset_stub(name, class_count, image_shape, seed):
    class DatasetStub(getattr(datasets, name)):
        def __init__(self, *_, **__):
            self.data, self.targets = generate_images(class_count, 2, image_shape, seed)
            self.classes = [f"{name} {label}" for label in range(class_count)]

    return DatasetStub


def write_image_directory(name, class_count):
    for index, (image, label) in enumerate(
        zip(*generate_images(class_count, 5, (8, 8, 3)), strict=True)
    ):
        Path(name, f"{name}{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path(name, f"{name}{label}", f"{index}.png"))


@pytest.fixture(autouse=True)
def small_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for seed, name in enumerate(builtin.SAMPLE_NAMES):
        images, labels = generate_images(10, 4, (28, 28), seed)
        arrays = {
            "x_train": images,
            "y_train": labels,
            "x_test": images[::2],
            "y_test": labels[::2],
        }
        np.savez(f"{name}.npz", **arrays)
    monkeypatch.setattr(builtin, "SAMPLE_DIRECTORY", tmp_path)
    stubs = ("MNIST", 10, (8, 8)), ("FashionMNIST", 10, (8, 8)), ("CIFAR100", 20, (8, 8, 3))
    for seed, stub in enumerate(stubs):
        monkeypatch.setattr(datasets, stub[0], create_dataset_stub(*stub, seed))
    for name, class_count in ("birds", 8), ("flowers", 2), ("owls", 1):
        write_image_directory(name, class_count)
    Image.new("RGB", (20, 10), "red").save("photo.jpg")

    original_recipes = dict(RECIPES)
    for method, recipe in original_recipes.items():
        defaults = (
            recipe.defaults | SMALL_DEFAULTS | (SMALL_SCA_DEFAULTS if method == "sca" else {})
        )
        RECIPES[method] = dataclasses.replace(recipe, defaults=defaults)
    yield
    RECIPES.clear()  # An example registers a method.
    RECIPES.update(original_recipes)


def list_commands(page):
    lines = "".join(EXAMPLES[page]["sh"]).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def run_commands(page):
    for program, *arguments in list_commands(page):
        assert (program, main(arguments)) == ("sca-snn", 0), arguments


def run_python(page, **variables):
    """Run the page's blocks in order in one namespace, and return it."""
    namespace = {"__name__": "example", **variables}
    for block in EXAMPLES[page]["python"]:
        exec(block, namespace)
    return namespace


def count_tasks(run):
    return len(json.loads(Path(run, "results.json").read_text())["tasks"])


def test_readme_commands(capsys):
    run_commands("README")
    assert count_tasks("run") == 3
    assert "photo.jpg,3,flowers" in capsys.readouterr().out
    assert Path("run/report.html").exists()


@pytest.mark.parametrize(
    ("page", "expected_task_counts"),
    [
        ("classes", {"run": 5}),
        ("commands", {"run": 10}),
        ("methods", {"er": 10, "gem": 20}),
        ("swil", {"run": 2}),
    ],
)
def test_training_commands(page, expected_task_counts):
    run_commands(page)
    assert {run: count_tasks(run) for run in expected_task_counts} == expected_task_counts


def test_energy_and_report_commands():
    sca_snn.train("birds", method="finetune", network="mlp", out="RUN")
    shutil.copytree("RUN", "OTHER")
    run_commands("energy")
    run_commands("reports")
    assert Path("RUN/comparison.html").exists()


def test_readme_program():
    assert len(run_python("README")["learner"].tasks) == 3


def test_class_incremental_program():
    namespace = run_python("classes", sca_snn=sca_snn)
    assert namespace["task"] in (1, 2)
    assert len(namespace["kept"]) == 16


def test_python_programs():
    namespace = run_python("python")
    assert set(namespace["names"]) <= set(namespace["stream"][1].classes)
    assert len(namespace["joules"]) == 3
    assert Path("clothes.nir").exists()
    assert all(parameter.grad is not None for parameter in namespace["network"].parameters())


def test_custom_method_program():
    namespace = run_python("own-method")
    assert isinstance(namespace["learner"], namespace["LwF"])
    assert namespace["joules"] > 0


def test_swil_program():
    assert len(run_python("swil")["study"].summary()) == 2 * 5


def test_export_commands_and_programs(tmp_path, monkeypatch):
    sca_snn.train("birds", tasks=3, out="RUN")
    run_commands("export")
    monkeypatch.syspath_prepend(tmp_path)
    namespace = run_python("export", images=torch.full((2, 3, 8, 8), 0.5))
    del sys.modules["task3"]
    assert len(namespace["names"]) == len(namespace["logits"]) == 2


# The remaining examples train in subprocesses, out of reach of the substitutes, so they are only
# validated. tests/runs and tests/sweeps run both mechanisms.


def test_torchrun_command_is_valid():
    (command,) = list_commands("hardware")
    assert create_parser().parse_args(command[command.index("sca_snn") + 1 :]).data == ["mnist"]


def test_config_and_sweep_files_are_valid():
    Path("config.toml").write_text(*EXAMPLES["commands"]["toml"])
    assert RunSettings.resolve("config.toml").learner.growth_widths == (16, 32, 64, 128)
    Path("sweep.toml").write_text("\n".join(EXAMPLES["sweeps"]["toml"]))
    settings, runs = read_plan("sweep.toml", None)
    assert (len(runs), settings.slurm["time"]) == (12, 120)

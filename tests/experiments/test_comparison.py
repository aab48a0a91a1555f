"""The scripts that tune and compare all methods."""

import tomllib
from types import SimpleNamespace

import comparison
import numpy as np
import pytest
import records
import speed_monitor
import tuning
from comparison_protocol import read_protocol
from helpers import make_patterns
from hypothesis import given
from hypothesis import strategies as st
from speed_monitor import SpeedMonitor

import sca_snn
from sca_snn.settings import RECIPES

PROTOCOL = """
common = { network = "mlp", widths = [8], neuron = "relu", device = "cpu" }
[methods]
hat = { learning_rate = 0.07, setting = "strength", start = 0.1, factor = 3 }
er = { learning_rate = 0.07, setting = "replay_batch", start = 8, factor = 2, maximum = 8 }
[tuning]
learning_rate_factor = 2
validation = 0.2
settings = { epochs = 1 }
memory = 10
streams.mixed = { data = ["a", "b"], tasks = 2, stop_after = 2 }
[comparison]
seconds = 1e-6
reference_step_seconds = 0.1
leading_methods = 1
seeds = [0, 1]
[comparison.streams.mixed]
title = "Mixed"
scenario = "task"
settings = { data = ["a", "b"], tasks = 2 }
"""


def write_protocol(directory):
    """Write the protocol and its data, and return the options that name them."""
    (directory / "protocol.toml").write_text(PROTOCOL)
    options = ["--protocol", str(directory / "protocol.toml")]
    for seed, name in enumerate("ab"):
        np.savez(directory / f"{name}.npz", **make_patterns(seed=seed))
        options += "--source", f"{name}={directory / name}.npz"
    return options


@given(st.tuples(st.integers(-6, 6), st.integers(-6, 6)), st.integers(0, 8))
def test_the_search_extends_the_grid_until_the_best_point_is_inside(peak, limit):
    measured = []

    def measure_score(point):
        measured.append(point)
        return -np.square(np.subtract(point, peak)).sum()

    row, column = tuning.search_grid(measure_score, lambda point: point[1] <= limit)
    assert (row, column) == (peak[0], min(peak[1], limit))
    assert {(row - 1, column), (row + 1, column), (row, column - 1)} <= {*measured}
    assert ((row, column + 1) in measured) == (column < limit)
    assert len(measured) == len({*measured})


def test_the_training_length_is_interpolated_from_two_timings():
    assert comparison.interpolate_images((0, 10.0), (2000, 50.0), 300) == 14_500
    assert comparison.interpolate_images((4000, 500.0), (2000, 400.0), 350) == 1000


@given(st.floats(0, 100), st.floats(1, 400), st.integers(0, 5000))
def test_the_run_closest_to_the_time_budget_is_selected(
    fixed_seconds, epoch_seconds, initial_images
):
    epoch_counts = []

    def train_run(task_images):
        epoch_counts.append(task_images / 100)
        seconds = fixed_seconds + epoch_counts[-1] * epoch_seconds
        return {
            "task_images": task_images,
            "train_seconds": seconds,
            "fixed_seconds": fixed_seconds,
        }

    run = comparison.match_time(train_run, [100, 100], 300, initial_images)
    assert abs(epoch_counts[0] - np.clip(initial_images / 100, 2, 40)) <= 0.5
    least_error = min(abs(fixed_seconds + count * epoch_seconds - 300) for count in range(2, 41))
    error = abs(run["train_seconds"] - 300)
    assert error <= max(least_error, 300 * comparison.TIME_TOLERANCE) + 1e-6
    assert len({*epoch_counts}) == len(epoch_counts) <= 2


def test_small_tasks_are_shortened_when_the_large_ones_are_at_their_minimum():
    def train_run(task_images):
        # As in iCaRL, an epoch of the small task includes the replay buffer, and takes as long.
        large_epochs, small_epochs = (max(round(task_images / rows), 2) for rows in (2000, 200))
        seconds = 20 + 40 * (large_epochs + small_epochs)
        return {"task_images": task_images, "train_seconds": seconds, "fixed_seconds": 20}

    assert train_run(4000)["train_seconds"] == 900
    assert comparison.match_time(train_run, [2000, 200], 300, 4000)["train_seconds"] == 300


@given(st.floats(0.5, 4), st.floats(0.5, 4))
def test_the_converted_time_does_not_depend_on_the_machine_speed(first_slowdown, second_slowdown):
    machine = SimpleNamespace(time=0.0, slowdown=first_slowdown)

    def advance_time(seconds):
        machine.time += machine.slowdown * seconds

    monitor = SpeedMonitor(lambda: advance_time(0.1), 0.1, clock=lambda: machine.time)
    start_time = machine.time
    for machine.slowdown in (first_slowdown, second_slowdown):
        for step in range(1, 1001):
            advance_time(0.2)
            monitor.on_step(SimpleNamespace(step=step, step_count=1000))
        advance_time(2)
    times = monitor.convert_time(machine.time - start_time)
    assert times["wall_seconds"] == pytest.approx(202 * (first_slowdown + second_slowdown))
    assert times["train_seconds"] == pytest.approx(404, rel=0.05)
    assert times["fixed_seconds"] == pytest.approx(4.4, rel=0.05)


def test_the_reference_step_does_not_change_training(monkeypatch):
    monkeypatch.setattr(speed_monitor, "SAMPLE_INTERVAL_SECONDS", 0)
    options = {"network": "mlp", "widths": [8], "device": "cpu"}
    (task,) = sca_snn.load_stream(make_patterns(), tasks=1)
    monitor = SpeedMonitor(speed_monitor.create_reference_step(options), 0.1)
    histories = [
        sca_snn.FineTune(**options).learn(task, epochs=3, callbacks=callbacks).history
        for callbacks in ([], [monitor])
    ]
    assert len(monitor.sample_seconds) > 3
    assert histories[0] == histories[1]


def test_the_protocol_has_a_valid_grid_for_every_method():
    protocol = read_protocol()
    assert protocol["methods"].keys() == RECIPES.keys()
    for method in RECIPES:
        for point in tuning.NEIGHBOR_OFFSETS:
            values = protocol["common"] | tuning.get_point_values(point, method, protocol)
            settings = sca_snn.LearnerSettings(method=method, **values)
            assert not values.keys() & settings.find_inactive_settings().keys()


def test_the_defaults_are_the_tuned_values():
    protocol = read_protocol()
    searches = [(row["Method"], row["Scenario"]) for row in tuning.build_table_rows(protocol)]
    assert searches
    for method, scenario in searches:
        defaults = dict(sca_snn.LearnerSettings(method=method, scenario=scenario))
        expected = dict(tuning.get_tuned_values(method, scenario, protocol))
        if method == "sca":
            del expected["learning_rate"]  # Its default is for runs of over four times the steps.
        assert {name: defaults[name] for name in expected} == expected, method


def test_an_interrupted_search_gives_no_tuned_values(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "RESULTS_DIRECTORY", tmp_path)
    monkeypatch.setattr(tuning, "measure_accuracy", lambda _, options: options["replay_batch"])
    protocol = tomllib.loads(PROTOCOL)
    tuning.tune_method("er", "task", {"mixed": []}, protocol)
    expected = {"learning_rate": 0.07, "replay_batch": 8}
    assert tuning.get_tuned_values("er", "task", protocol) == expected
    assert tuning.get_tuned_values("er", "class", protocol) is None

    saved = records.load_result("search")
    records.save_result("search", saved | {"rows": saved["rows"][:-1]})
    assert tuning.get_tuned_values("er", "task", protocol) is None
    assert not [*tuning.build_table_rows(protocol)]


def test_an_interrupted_comparison_run_restarts_from_its_first_task(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "RESULTS_DIRECTORY", tmp_path)
    monkeypatch.setattr(comparison, "get_tuned_values", lambda *_: {"learning_rate": 0.07})
    options = [*write_protocol(tmp_path), "--methods", "er", "--out", f"{tmp_path}/runs"]
    first_steps = []

    def record_step(_, event):
        if event.step == 1:
            first_steps.append(event.task)
            if first_steps == [1, 2]:
                raise RuntimeError("interrupted")

    monkeypatch.setattr(SpeedMonitor, "on_step", record_step)
    with pytest.raises(RuntimeError, match="interrupted"):
        comparison.main(options)
    comparison.main(options)
    assert first_steps == [1, 2, 1, 2]


def test_tuned_values_reach_the_comparison_and_both_scripts_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "RESULTS_DIRECTORY", tmp_path)
    options = write_protocol(tmp_path)

    def run_scripts():
        tuning.main([*options, "--scenarios", "task"])
        comparison.main([*options, "--out", f"{tmp_path}/runs", "--figure", f"{tmp_path}/a.png"])

    run_scripts()
    protocol = read_protocol(tmp_path / "protocol.toml")
    assert [row["Runs"] for row in comparison.build_table_rows()] in ([2, 1], [1, 2])
    for method in ("hat", "er"):
        settings = sca_snn.load(next(tmp_path.glob(f"runs/mixed/{method}-*/seed-0"))).settings
        assert tuning.get_tuned_values(method, "task", protocol).items() <= dict(settings).items()
    assert (tmp_path / "a.png").exists()
    monkeypatch.setattr(sca_snn.Learner, "learn", lambda *_, **__: pytest.fail("trained again"))
    run_scripts()

import csv
import io
import json
import re
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from helpers import make_patterns
from hypothesis import given
from hypothesis import strategies as st
from report_helpers import ParsedPage, run_sweep_in_process

import sca_snn
from sca_snn import IncompleteSweepWarning, InputError, plots
from sca_snn.analysis.metrics import compute_mean_and_std, format_mean_and_std
from sca_snn.escaping import escape_latex, escape_markdown
from sca_snn.storage.results import compute_average_forgetting, compute_metrics

SETTINGS = ["inherit", "lateral", "fine_tuning"]


def read_results(sweep, setting, key):
    files = sorted(sweep.glob(f"{setting}/*/results.json"))
    return np.array([json.loads(file.read_text())[key] for file in files], float)


def test_forgetting_is_measured_from_the_best_earlier_accuracy():
    rows = [[0.6], [0.9, 0.8], [0.5, 0.9, 0.7]]
    assert compute_average_forgetting(rows) == pytest.approx((0.4 - 0.1) / 2)
    assert compute_average_forgetting(rows[:1]) is None
    assert compute_average_forgetting([*rows[:2], [None, 0.9, 0.7]], True) is None


@given(st.lists(st.lists(st.floats(0, 1), min_size=5, max_size=5), min_size=2, max_size=5))
def test_forgetting_is_at_least_the_negative_backward_transfer(matrix):
    rows = [row[: index + 1] for index, row in enumerate(matrix)]
    assert compute_average_forgetting(rows) >= -compute_metrics(rows)["bwt"] - 1e-12


def test_a_metric_that_one_run_lacks_has_no_mean():
    assert compute_mean_and_std([0.5, None, 0.7]) == (None, None)


def test_a_small_network_does_not_round_to_zero_weights():
    assert format_mean_and_std([4000, 4400], 1e-6) == "0.0042 ± 0.0003"


def test_all_formats_hold_the_mean_and_sample_deviation(cli, finished_sweep):
    scores = read_results(finished_sweep, "fine_tuning", "final_accuracy")
    mean, std = scores.mean(), scores.std(ddof=1)
    assert std > 0
    rows = [*csv.DictReader(io.StringIO(cli("table", finished_sweep, "--format", "csv").out))]
    assert [row["setting"] for row in rows] == SETTINGS
    actual = [float(rows[2][f"final_accuracy_{statistic}"]) for statistic in ("mean", "std")]
    assert actual == pytest.approx([mean, std])
    forgetting = read_results(finished_sweep, "fine_tuning", "average_forgetting").mean()
    assert float(rows[2]["average_forgetting_mean"]) == pytest.approx(forgetting)

    status, markdown, err = cli("table", finished_sweep)
    assert (status, err) == (0, "")
    assert f"{100 * mean:.2f} ± {100 * std:.2f}" in markdown.splitlines()[-1]
    latex = cli("table", finished_sweep, "--format", "latex", "--metrics", "final_accuracy").out
    cells = [cell.strip(" \\") for cell in latex.splitlines()[-3].split("&")]
    assert cells == [r"fine\_tuning", "2", rf"{100 * mean:.2f} $\pm$ {100 * std:.2f}"]


def test_the_table_command_does_not_import_torch(finished_sweep):
    program = (
        "import sys; from sca_snn.cli.main import main; "
        "sys.exit(main(['table', *sys.argv[1:]]) or 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", program, finished_sweep, finished_sweep / "lateral/seed-0"]
    assert subprocess.run(command, check=False, capture_output=True).returncode == 0


def test_names_stay_text_in_every_format(finished_sweep):
    def format_names(style):
        labels = ["=1+1", "[a|b] <i>\n50% & $x_1$", r"\input{x} β--"]
        return sca_snn.format_sweep_table(finished_sweep, format=style, labels=labels)

    assert format_names("csv").splitlines()[1].startswith("'=1+1,")
    assert r"\[a\|b\] \<i\>\\n50% \& \$x_1\$" in format_names("markdown")
    assert r"\textbackslash{}input\{x\} $\beta$-{}-" in format_names("latex")


@given(st.text("ab_*|\\`<&%$#{}~^[ "))
def test_escaped_text_has_no_active_delimiter(text):
    assert re.sub(r"\\(.)", r"\1", escape_markdown(text)) == text
    assert not set("|*`<[") & set(re.sub(r"\\.", "", escape_markdown(text)))
    assert not set("&%$#_~^") & set(re.sub(r"\\.", "", escape_latex(text)))


def test_an_interrupted_sweep_excludes_its_unfinished_runs(cli, sweep):
    sca_snn.remove_task(sweep / "lateral/seed-1")
    with (
        mock.patch("sca_snn.sweeps.sweep.launch_runs", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        sca_snn.sweep(sweep.with_suffix(".toml"), progress=False)
    status, out, err = cli("table", sweep)
    assert status == 0
    assert "lateral/seed-1 (unfinished)" in err
    score = read_results(sweep, "lateral", "final_accuracy")[0]
    assert re.search(rf"lateral +\| +1 of 2 \| +{100 * score:.2f} \|", out)
    with pytest.warns(IncompleteSweepWarning):
        legend = plots.accuracy_curve(sweep).axes[0].get_legend()
    assert legend.texts[1].get_text() == "lateral (1 of 2 runs)"


def test_a_directory_with_another_run_or_more_tasks_is_a_failure(sweep):
    sca_snn.learn(sweep / "inherit/seed-0", make_patterns(seed=5), epochs=1, progress=False)
    shutil.rmtree(sweep / "lateral/seed-1")
    shutil.copytree(sweep / "lateral/seed-0", sweep / "lateral/seed-1")
    assert len(run_sweep_in_process(sweep.with_suffix(".toml")).failures) == 2
    with pytest.warns(IncompleteSweepWarning, match="has 3 tasks.*different run"):
        rows = sca_snn.sweep_table(sweep)
    assert [(row["runs"], row["excluded_runs"]) for row in rows] == [(1, 1), (1, 1), (2, 0)]


def test_report_lists_runs_that_changed_after_the_sweep(cli, sweep):
    sca_snn.remove_task(sweep / "inherit/seed-1")
    shutil.rmtree(sweep / "lateral")
    status, out, err = cli("report", sweep)
    assert (status, out.strip()) == (0, str(sweep / "report.html"))
    assert "exclude 3 of the sweep's runs" in err
    text = ParsedPage(sweep / "report.html").text
    for expected in ("1 of 2", "0 of 2", "inherit/seed-1", "changed after the sweep", "Built in"):
        assert expected in text
    with pytest.raises(InputError, match="no finished run"):
        sca_snn.sweep_table(sweep / "lateral")


def test_an_index_without_plan_or_forgetting_gives_the_same_table(sweep):
    expected = sca_snn.sweep_table(sweep)
    runs = json.loads((sweep / "sweep.json").read_text())["runs"]
    for run in runs:
        del run["tasks"], run["average_forgetting"]
    failures = {"/moved/diverging/seed-0": "training diverged"}
    (sweep / "sweep.json").write_text(json.dumps({"runs": runs, "failures": failures}))
    with pytest.warns(IncompleteSweepWarning, match="training diverged"):
        *actual, failed = sca_snn.sweep_table(sweep)
    assert actual == expected
    assert (failed["setting"], failed["runs"], failed["bwt_mean"]) == ("diverging", 0, None)


def test_settings_lists_and_single_runs_are_groups(finished_sweep):
    runs = sorted(finished_sweep.glob("*l/seed-*"))
    same_names = finished_sweep / "inherit/seed-0", runs[0]
    rows = sca_snn.sweep_table(finished_sweep / "lateral", runs, *same_names)
    names = [row.pop("setting") for row in rows]
    assert names == ["lateral", "sca", "inherit/seed-0", "lateral/seed-0"]
    assert rows[0] == rows[1]


def test_invalid_input_is_refused(cli, sweep, finished_run):
    assert "final_accuracy" in cli("table", sweep, "--metrics", "accuracy").err
    assert "is a sweep" in cli("energy", sweep).err
    with pytest.raises(InputError, match="different numbers of tasks"):
        sca_snn.sweep_table([finished_run, sweep / "lateral/seed-0"])
    with pytest.raises(InputError, match="labels has 1 entries"):
        sca_snn.sweep_table(sweep, labels=["a"])
    with pytest.raises(InputError, match="labels has the key 'ewc'"):
        sca_snn.sweep_table(sweep, labels={"ewc": "EWC"})
    (sweep / "sweep.json").write_text('{"runs": [{}]}')
    assert "cannot read" in cli("table", sweep).err
    (sweep / "sweep.json").unlink()
    assert "repeat the sweep" in cli("table", sweep).err

import re
import typing
from pathlib import Path

import numpy as np
import pandas
import pytest
from helpers import INHERIT, TINY, learn_tasks

import sca_snn
from sca_snn import InputError, plots
from sca_snn.analysis.column_usage import REASONS, describe_usage, get_reasons
from sca_snn.analysis.inspection import Inspection
from sca_snn.analysis.neuron_response import measure_response
from sca_snn.analysis.neurons import compute_percentiles
from sca_snn.analysis.reuse import iterate_pruning_counts
from sca_snn.plots import columns
from sca_snn.records import ReuseReason

TESTS_DIRECTORY = Path(__file__).parents[1]
OLD_RUNS = [
    manifest.parent
    for manifest in sorted(TESTS_DIRECTORY.glob("storage/format-[1-4]*/**/model.json"))
    if re.search(r'"pruned": ?\[\s*\d', manifest.read_text())
]


@pytest.mark.parametrize("reuse", ["inherit", "lateral"])
def test_neuron_rows_add_up_to_the_pruning_table(reuse, finished_sweep):
    run = finished_sweep / reuse / "seed-0"
    neurons = pandas.DataFrame(sca_snn.neuron_table(run))
    actual = neurons.groupby(["task", "column", "depth"]).pruned.agg(["size", "sum"])
    expected = pandas.DataFrame(sca_snn.pruning_table(run))[["candidates", "pruned"]]
    assert actual.to_numpy().tolist() == expected.to_numpy().tolist()
    counts = [entry[2:] for entry in iterate_pruning_counts(Inspection(run))]
    assert counts == [(expected.candidates.tolist(), expected.pruned.tolist())]
    assert neurons.pruned.equals(neurons.final_coefficient < 0)
    assert neurons.pruned.equals(neurons.cut_update.notna())
    assert set(neurons.cut_update.dropna()) == {1, 2}
    assert neurons.firing_rate.between(0, 1).all()
    assert neurons.firing_rate.max() > 0
    ranks = neurons.groupby("depth").first_relevance_score.rank(pct=True)
    assert ranks[neurons.cut_update == 1].mean() < ranks[~neurons.pruned].mean()


def test_a_disconnected_neuron_keeps_its_score(finished_sweep):
    rows = sca_snn.neuron_table(finished_sweep / "lateral/seed-0", task=2)
    cut_first = [row for row in rows if row["cut_update"] == 1]
    assert any(row["relevance_score"] > 0 for row in cut_first)
    assert all(row["relevance_score"] == row["first_relevance_score"] for row in cut_first)


def test_origins_of_inherited_neurons_match_the_record(stream):
    options = INHERIT | {"epochs": 1, "parent": "previous", "network": "resnet10"}
    learner = learn_tasks(sca_snn.SCA(**options), stream)
    rows = sca_snn.neuron_table(learner, task=3)
    origins = [row["origin"] for row in rows if not row["pruned"]]
    assert [origins.count(1), origins.count(2)] == learner.tasks[2].reused_neurons
    assert {row["depth"] for row in rows} == set(range(9))
    first, second = sca_snn.column_table(learner)[1:]
    assert (first["used"], first["reason"]) == (False, "not-parent-setting")
    assert (second["used"], second["reason"]) == (True, "parent-setting")
    assert first["reused_neurons"] > 0
    assert plots.pruning_by_layer(learner).axes[0].images[0].get_array().shape == (2, 9)
    assert sca_snn.neuron_overlap(learner).diagonal().tolist() == [1] * 3


def test_without_relevance_no_neuron_has_a_score(stream):
    options = TINY | {"reuse": "lateral", "relevance": "none", "epochs": 1, "network": "resnet10"}
    learner = learn_tasks(sca_snn.SCA(**options), stream[:2])
    rows = sca_snn.neuron_table(learner)
    assert {(row["relevance_score"], row["cut_update"]) for row in rows} == {(None, None)}
    assert plots.neuron_history(learner, stream[1].test, 2, 1, 0, 0).get_supxlabel()


@pytest.mark.parametrize("run", OLD_RUNS, ids=lambda run: str(run.relative_to(TESTS_DIRECTORY)))
def test_an_older_run_has_coefficients_but_no_scores(run):
    rows = sca_snn.neuron_table(run)
    assert sum(row["pruned"] for row in rows) == sum(
        r["pruned"] for r in sca_snn.pruning_table(run)
    )
    assert {(row["firing_rate"], row["relevance_score"]) for row in rows} == {(None, None)}
    assert sum(r["pruned"] for r in sca_snn.growth_table(run)) == sum(r["pruned"] for r in rows)
    assert sca_snn.column_table(run)[0]["reason"] == "nearest"
    assert (
        plots.relevance_and_firing_rate(run).axes[0].texts[0].get_text() == "No scores were saved"
    )


def test_the_task_line_says_why_the_nearest_column_is_unused(learner):
    fields = {"distances": [0.5, 0.4, 0.05, 0.9, None], "pruned": [0.1, 0.2, None, None, None]}
    reasons = ["first-column", "within-budget", "over-budget", "farther", "not-shortlisted"]
    record = learner.tasks[2].model_copy(update=fields | {"reuse_reasons": reasons})
    assert describe_usage(record) == (
        "connected to tasks 1 (first column), 2 (within budget), not task 3 (over the reuse budget)"
    )
    older_record = record.model_copy(update={"reuse_reasons": []})
    assert get_reasons(older_record) == ["not-recorded"] * 3 + reasons[3:]


def test_every_reason_is_explained_and_documented():
    codes = {*typing.get_args(ReuseReason), "not-recorded"}
    assert REASONS.keys() == codes == {*columns.COLOR_INDICES, *columns.GRAY_OPACITIES}
    page = (TESTS_DIRECTORY.parent / "docs/reports.md").read_text(encoding="utf-8")
    assert [code for code in codes if f"| `{code}` |" not in page] == []


def test_percentiles_are_equal_for_ties_and_skip_nan():
    actual = compute_percentiles(np.array([3, np.nan, 0, 0, 5]))
    np.testing.assert_array_equal(actual, [62.5, np.nan, 25, 25, 87.5])


@pytest.mark.parametrize("depth", [3, 4])
def test_neuron_history_shows_the_images_with_the_most_spikes(depth, learner, stream):
    images = stream[2].test.images
    rates = learner.spikes(images, 2)[2, f"layer{depth}"].float().mean((0, 2, 3))
    channel = int(rates.std(0).argmax())
    expected = rates[:, channel].numpy()
    assert measure_response(learner, images, 3, 2, depth, channel)[1] == pytest.approx(expected)
    left, _, right = plots.neuron_history(learner, stream[2].test, 3, 2, depth, channel).axes
    np.testing.assert_array_equal(right.images[0].get_array(), images[expected.argmax()])
    (row,) = (
        row
        for row in sca_snn.neuron_table(learner, 3)
        if (row["column"], row["depth"], row["channel"]) == (2, depth, channel)
    )
    assert left.lines[-1].get_ydata()[-1] == row["final_coefficient"]


@pytest.mark.parametrize(
    ("indices", "message"),
    [((2, 2, 0, 0), "column=2"), ((2, 1, 16, 0), "depth=16"), ((2, 1, 0, -1), "channel=-1")],
)
def test_neuron_history_refuses_a_neuron_that_is_no_candidate(indices, message, learner, stream):
    with pytest.raises(InputError, match=message):
        plots.neuron_history(learner, stream[1].test, *indices)

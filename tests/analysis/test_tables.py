import pandas
import pytest
from helpers import TINY, make_patterns
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sca_snn


def test_the_pruning_table_adds_up_to_the_records(finished_run, learner):
    totals = (
        pandas.DataFrame(sca_snn.pruning_table(finished_run)).groupby(["task", "old_task"]).sum()
    )
    assert totals.index.tolist() == [(2, 1), (3, 1), (3, 2)]
    for (task, old), row in totals.iterrows():
        record = learner.tasks[task - 1]
        assert row.reused == record.reused_neurons[old - 1]
        assert row.pruned / row.candidates == pytest.approx(record.pruned[old - 1])
    column = learner.columns[2]
    lateral_weight_count = sum(
        layer.weight[..., column.get_width(d) :].numel()
        for d, layer in enumerate(column.layers[1:])
    )
    assert (totals.candidate_weights - totals.pruned_weights)[3].sum() == lateral_weight_count


def test_the_growth_and_energy_tables(learner):
    growth = pandas.DataFrame(sca_snn.growth_table(learner)).groupby("task").sum()
    assert growth.added.tolist() == [sum(task.new_neurons) for task in learner.tasks]
    assert growth.reused.tolist() == [sum(task.reused_neurons) for task in learner.tasks]
    joules = pandas.DataFrame(sca_snn.energy_table(learner)).groupby("task").joules.sum()
    assert (joules * 1e9).tolist() == pytest.approx(
        [t.joules * 1e9 for t in sca_snn.energy(learner)]
    )


def test_overlap_is_the_jaccard_index_of_the_neurons(learner):
    used = [
        {(node.column, node.depth, int(n)) for node in network.nodes for n in node.neurons}
        for network in map(learner.get_subnetwork, range(3))
    ]
    expected = [len(a & b) / len(a | b) for a in used for b in used]
    assert sca_snn.neuron_overlap(learner).ravel().tolist() == pytest.approx(expected)


def test_a_learner_shows_its_tasks_with_names_escaped(stream):
    learner = sca_snn.SCA(**TINY)
    assert "SCA with 0 tasks" in learner._repr_html_()
    learner.learn(sca_snn.load_task(make_patterns(), name="<b>pets"), epochs=1)
    assert "&lt;b&gt;pets" in learner._repr_html_()
    assert "<b>pets" in repr(learner)


def test_tensorboard_gets_losses_and_accuracies(tmp_path):
    results = sca_snn.train(make_patterns(4), tasks=2, out=tmp_path, tensorboard=True, **TINY)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("loss/task 2")] == list(range(1, 13))
    assert events.Scalars("accuracy/mean")[-1].value == pytest.approx(results["final_accuracy"])

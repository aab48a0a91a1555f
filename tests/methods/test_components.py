"""A user's relevance score, estimator and expansion rule, and what a run saves of a selection."""

import json
import math
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import INHERIT, TINY, create_strategy, learn_tasks, make_patterns

import sca_snn
from sca_snn import SCA, InputError
from sca_snn.methods.sca.relevance import PruningScore
from sca_snn.methods.sca.reuse_coefficients import ReuseCoefficients
from sca_snn.runs.resume import is_finished
from sca_snn.settings import (
    REGISTRIES,
    get_user_components,
    load_plugin,
    register_estimator,
    register_expansion,
    register_relevance,
)
from sca_snn.storage.run_directory import RunDirectory

FORMS = {"lateral": TINY | {"reuse": "lateral"}, "inherit": INHERIT}
SHORT = {"epochs": 1, "relevance_updates": 2, "network": "resnet10"}


@pytest.fixture(scope="module", params=FORMS)
def first_task(request, stream):
    return learn_tasks(SCA(**FORMS[request.param] | SHORT), stream[:1])


@pytest.fixture
def create_learner(first_task):
    """Returns a function that creates a learner with one task, and these changed settings."""

    def create(**changes):
        learner = SCA(first_task.settings.replace(**changes))
        learner.add_task(first_task.tasks[0], first_task.get_task_tensors(0))
        return learner

    return create


@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.tolist, np.asarray])
def test_the_highest_scores_are_reused_and_saved(create_learner, stream, convert):
    register_relevance("channel")(lambda layer: convert(torch.arange(layer.neuron_count) ** 3))
    learner = learn_tasks(create_learner(relevance="channel"), stream[1:2])
    coefficients = learner.coefficients[1][0]
    for mask in coefficients.get_connection_masks():
        assert mask.tolist() == sorted(mask.tolist())
    assert 0 < coefficients.compute_pruned_fraction() < 1
    expected = torch.cat([torch.arange(size) ** 3 for size in coefficients.sizes]).float()
    assert torch.equal(coefficients.scores, expected.expand(2, -1))


def test_a_candidate_layer_describes_its_neurons(create_learner, stream):
    layers = []

    @register_relevance("inspect")
    @torch.no_grad()
    def inspect_layer(layer):
        layers.append(layer)
        count = layer.neuron_count
        assert layer.firing_rates.shape == (len(layer.labels), count) == (16, count)
        assert layer.gradients.shape == (1, *layer.weights.shape)
        assert len(layer.filters) == len(layer.weights) == len(layer.filter_gradient_norm) == count
        if layer.settings.reuse == "lateral":
            products = (layer.weights * layer.gradients[0]).view(count, -1, 9)
            torch.testing.assert_close(layer.saliency, products.sum(2).square().sum(1))
        else:
            torch.testing.assert_close(
                layer.filter_gradient_norm, layer.gradients.abs().sum((0, 2))
            )
        for tensor in (layer.filters, layer.weights, layer.firing_rates):
            tensor.fill_(math.nan)
        return layer.saliency

    learner = create_learner(relevance="inspect")
    expected = learner.logits(stream[0].test.images, 1)
    record = learner.learn(stream[1], progress=False)
    assert torch.equal(learner.logits(stream[0].test.images, 1), expected)
    depths = range(9 if record.parent else 8)
    actual = [(layer.update, layer.depth, layer.task, layer.distance) for layer in layers]
    assert actual == [(u, depth, 1, record.distances[0]) for u in (1, 2) for depth in depths]


def test_saved_firing_rates_are_the_old_columns_on_the_new_task(create_learner, stream, tmp_path):
    learn_tasks(create_learner(relevance_batches=3), stream[1:2]).save(tmp_path)
    learner = sca_snn.load(tmp_path, device="cpu")
    coefficients, spikes = learner.coefficients[1][0], learner.spikes(stream[1].train.images, 1)
    for depth, rates in enumerate(coefficients.firing_rates.split(coefficients.sizes)):
        torch.testing.assert_close(rates, spikes[1, f"layer{depth}"].float().mean((0, 1, 2, 3)))
    assert coefficients.scores.shape == coefficients.history[1:].shape
    assert learner.tasks[1].reuse_reasons in (["nearest"], ["repeated"])


def test_the_cut_update_is_the_start_of_the_last_negative_stretch():
    coefficients = ReuseCoefficients([4])
    coefficients.history = torch.tensor(
        [[1, 1, 1, 1], [2, -1, -1, -1], [2, -1, 1, 1], [0, -1, -1, 1]]
    )
    assert coefficients.find_cut_updates().tolist() == [0, 1, 3, 0]


@pytest.mark.parametrize("reuse", FORMS)
def test_a_run_of_format_4_has_no_scores_rates_or_reasons(reuse):
    learner = sca_snn.load(Path(__file__).parents[1] / "storage/format-4" / reuse, device="cpu")
    coefficients, *_ = learner.coefficients[2].values()
    assert (coefficients.scores, coefficients.firing_rates) == (None, None)
    assert (learner.tasks[2].reuse_reasons, learner.tasks[2].history) == ([], [])
    assert coefficients.find_cut_updates().any()


def test_an_estimator_sets_the_distance_and_cannot_alter_the_anchors(create_learner, stream):
    @register_estimator("mutating")
    def estimate(new, old):
        assert new.features.rates.shape[1] == old.means.shape[1]
        old.means.zero_()
        return torch.tensor(0.25)

    learner = create_learner(estimator="mutating")
    assert create_strategy(learner, stream[1]).selection.distances == {0: 0.25}
    assert learner.get_task_tensors(0)["first_anchors.means"].any()


@pytest.mark.parametrize(
    ("fractions", "expected"), [(0.5, [4, 4, 4, 4]), ((0, 0.25, 0.5, 1), [1, 2, 4, 8])]
)
def test_an_expansion_rule_sets_each_stage(create_learner, stream, fractions, expected):
    contexts = []
    register_expansion("fixed")(lambda context: contexts.append(context) or fractions)
    learner = create_learner(expansion="fixed", growth_widths=(8, 8, 8, 8))
    record = learner.learn(stream[1], progress=False)
    assert record.new_neurons[2::2] == expected
    assert contexts == [(record.distances[0], (*record.distances,), 2, learner.settings)]


@pytest.mark.parametrize(
    ("setting", "result", "message"),
    [
        ("relevance", None, "each of the 8 neurons at depth 0 of task 1, got None"),
        ("relevance", torch.ones(2, 8), r"got the shape \(2, 8\)"),
        ("relevance", torch.full((8,), math.nan), "got nan"),
        ("relevance", torch.ones(8, dtype=torch.cfloat), "got the dtype"),
        ("relevance", PruningScore(-torch.ones(8)), "at least 0, got -1"),
        ("estimator", -0.1, "at least 0, got -0.1"),
        ("estimator", math.inf, "got inf"),
        ("estimator", "0.5", "got '0.5'"),
        ("expansion", 32, "from 0 to 1.*got 32"),
        ("expansion", [0.5] * 3, r"got the shape \(3,\)"),
    ],
)
def test_an_invalid_result_is_refused(create_learner, stream, setting, result, message):
    REGISTRIES[setting].register("invalid")(lambda *_: result)
    learner = create_learner(**{setting: "invalid"})
    with pytest.raises(InputError, match=f"{setting}='invalid' must return .*{message}"):
        learner.learn(stream[1], progress=False)
    assert len(learner.tasks) == 1


def test_registering_checks_the_name_and_replaces_an_earlier_function():
    for name, message in ((len, "takes a name"), ("a b", "takes a name"), ("random", "built-in")):
        with pytest.raises(InputError, match=message):
            register_relevance(name)
    with pytest.raises(InputError, match="takes a callable"):
        register_relevance("mine")(3)
    with pytest.raises(InputError, match=r"a function of \(new, old\), got one of \(new\)"):
        register_estimator("mine")(lambda new: 0)
    with pytest.raises(InputError, match=r"relevance\) takes a name"):
        SCA(relevance=len)
    assert [register_relevance("mine")(function) for function in (min, max)] == [min, max]
    assert REGISTRIES["relevance"].get_function("mine") is max
    with pytest.raises(InputError, match=r"'mien', but should be one of saliency, .* mine"):
        SCA(relevance="mien")


def test_a_run_opens_without_its_functions_but_learns_no_more(tmp_path):
    register_relevance("rate")(lambda layer: layer.firing_rates.mean(0))
    arrays = make_patterns(4)
    sca_snn.train(arrays, tasks=2, out=tmp_path, relevance="rate", **INHERIT | SHORT)
    expected = sca_snn.load(tmp_path).logits(arrays["x_test"], 2)
    REGISTRIES["relevance"].user_functions.clear()
    learner = sca_snn.load(tmp_path)
    assert torch.equal(learner.logits(arrays["x_test"], 2), expected)
    with pytest.raises(InputError, match=r"'rate', but .*register_relevance"):
        sca_snn.learn(tmp_path, make_patterns(seed=1))
    with pytest.raises(InputError, match="register_relevance"):
        learner.learn(sca_snn.load_task(make_patterns(seed=1)))


def test_a_function_can_be_corrected_but_an_edited_one_never_gets_old_results(tmp_path):
    np.savez(data := tmp_path / "data.npz", **make_patterns(4, size=8))
    options = INHERIT | SHORT | {"data": [str(data)], "tasks": 2, "expansion": "mine"}
    directory = RunDirectory(tmp_path / "run")
    register_expansion("mine")(lambda context: 2)
    with pytest.raises(InputError, match="got 2"):
        sca_snn.train(out=directory.path, **options)
    register_expansion("mine")(lambda context: 0.5)
    sca_snn.train(out=directory.path, **options)
    register_expansion("mine")(lambda context: 0.5)  # A comment does not count.
    assert is_finished(directory, options, None)
    register_expansion("mine")(lambda context: 0.25)
    assert not is_finished(directory, options, None)
    with pytest.raises(InputError, match="the code of expansion='mine' changed after task 2"):
        sca_snn.train(out=directory.path, **options)


def test_plugins_and_local_functions_reach_another_process(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "rules.py").write_text(
        "from sca_snn.settings import register_expansion\n"
        "@register_expansion('half')\ndef grow(context):\n    return context / 2\n"
    )
    load_plugin(tmp_path / "rules.py")
    register_estimator("product")(lambda new, old: new * old)
    program = (
        "import pickle, sys, sca_snn.settings as s\n"
        "s.restore_user_components(pickle.load(sys.stdin.buffer))\n"
        "print([s.REGISTRIES['expansion'].get_function('half')(3),"
        " s.REGISTRIES['estimator'].get_function('product')(2, 3)])"
    )
    content = pickle.dumps(get_user_components())
    output = subprocess.check_output([sys.executable, "-c", program], input=content)
    assert json.loads(output) == [1.5, 6]
    with pytest.raises(InputError, match=r"is not a \.py file"):
        load_plugin(tmp_path / "missing.py")

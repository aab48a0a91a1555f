import json
import tempfile

import pytest
import torch
from helpers import TINY, are_equal, make_patterns, read_files
from hypothesis import given, settings
from hypothesis import strategies as st

import sca_snn
from sca_snn.storage.results import compute_metrics


@settings(max_examples=10)
@given(
    options=st.fixed_dictionaries(
        {
            "weights": st.sampled_from(("int8", "float")),
            "growth_widths": st.tuples(*[st.integers(1, 9)] * 4),
            "time_steps": st.integers(1, 4),
            "stem_stride": st.integers(1, 2),
            "beta": st.floats(-1, 2),
            "seed": st.integers(0, 2**63 - 1),
        }
    ),
    names=st.lists(st.text(max_size=5), min_size=1, max_size=3),
)
def test_save_and_load_round_trip(stream, options, names):
    learner = sca_snn.SCA(**TINY | options | {"epochs": 1})
    for task, name in zip(stream, names, strict=False):
        learner.learn(sca_snn.Task(name, [name, "other"], task.train, task.test))
    with tempfile.TemporaryDirectory() as directory:
        learner.save(directory)
        loaded = sca_snn.load(directory, device="cpu")
    assert (loaded.settings, loaded.tasks) == (learner.settings, learner.tasks)
    images = stream[0].test.images
    for index in range(len(names)):
        assert are_equal(loaded.get_task_tensors(index), learner.get_task_tensors(index))
        assert torch.equal(loaded.logits(images, index + 1), learner.logits(images, index + 1))


def test_a_loaded_learner_continues_like_the_original(learner, stream, tmp_path):
    partial = sca_snn.SCA(**TINY)
    for task in stream[:2]:
        partial.learn(task)
        partial.save(tmp_path)
    loaded = sca_snn.load(tmp_path, device="cpu")
    loaded.learn(stream[2])
    assert are_equal(loaded.get_task_tensors(2), learner.get_task_tensors(2))


def test_a_run_contains_only_safetensors_and_text(finished_run):
    names = [name for name in read_files(finished_run) if not name.endswith(".safetensors")]
    assert sorted(names) == ["config.toml", "model.json", "results.json"]
    assert len(read_files(finished_run)) == 3 + 3


def test_saving_over_another_model_requires_overwrite(run, stream):
    other, before = sca_snn.SCA(**TINY, seed=1), read_files(run)
    other.learn(stream[0])
    with pytest.raises(sca_snn.InputError, match="overwrite=True"):
        other.save(run)
    assert read_files(run) == before
    other.save(run, overwrite=True)
    assert sca_snn.load(run).tasks == other.tasks


def test_saving_a_run_back_keeps_its_accuracies(run):
    before = (run / "results.json").read_text()
    sca_snn.load(run, device="cpu").save(run)
    assert (run / "results.json").read_text() == before


def test_a_run_that_names_a_gpu_opens_without_one(run, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    manifest = json.loads((run / "model.json").read_text())
    manifest["settings"]["device"] = "cuda"
    (run / "model.json").write_text(json.dumps(manifest))
    assert len(sca_snn.learn(run, make_patterns(seed=3))["tasks"]) == 4


def test_metrics_match_a_manual_calculation():
    actual = compute_metrics([[0.9], [0.7, 0.8], [0.6, 0.7, 0.5]])
    expected = {"final_accuracy": 0.6, "average_incremental_accuracy": 0.75, "bwt": -0.2}
    assert actual == pytest.approx(expected)
    assert compute_metrics([[0.9]])["bwt"] is None

"""Runs of SCA and unfinished checkpoints that version 0.3.0 saved. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import sca_snn

FORMAT_3 = Path(__file__).parents[1] / "storage/format-3"
EXPECTED = dict(np.load(FORMAT_3 / "expected-sca.npz"))


def test_sca_run_opens_and_learns_another_task(tmp_path):
    learner = sca_snn.load(FORMAT_3 / "sca", device="cpu")
    for task in (1, 2, 3):
        logits = learner.logits(EXPECTED["images"], task)
        np.testing.assert_allclose(logits, EXPECTED[f"logits{task}"], atol=1e-5)
    run = shutil.copytree(FORMAT_3 / "sca", tmp_path / "run")
    results = sca_snn.learn(run, "fashion-mnist-sample", epochs=1, train_per_class=4)
    assert len(results["tasks"]) == 4


@pytest.mark.parametrize("name", ["sca-unfinished", "er-unfinished"])
def test_checkpoint_resumes_at_its_step_with_the_released_result(tmp_path, monkeypatch, name):
    """The checkpoint is at step 11 of the 12 steps of task 2."""
    run = shutil.copytree(FORMAT_3 / name, tmp_path / "run")
    learn, steps = sca_snn.Learner.learn, []

    def learn_and_record_steps(learner, task, **options):
        return learn(learner, task, **options | {"on_step": lambda step, _: steps.append(step)})

    monkeypatch.setattr(sca_snn.Learner, "learn", learn_and_record_steps)
    sca_snn.train(config=run / "config.toml", out=run, stop_after=2)
    assert steps == [12]
    logits = sca_snn.load(run, device="cpu").logits(EXPECTED["images"], 2)
    np.testing.assert_allclose(logits, EXPECTED[name], atol=1e-3)

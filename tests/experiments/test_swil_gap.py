"""The script that measures SWIL's gap to full replay."""

import numpy as np
import swil_gap
from helpers import make_patterns

import sca_snn


def test_a_resumed_experiment_measures_only_the_missing_runs(tmp_path, monkeypatch):
    np.savez(tmp_path / "data.npz", **make_patterns(classes=3))
    experiment = {
        "data": [tmp_path / "data.npz"],
        "repeats": 1,
        "settings": {"network": "linear", "epochs": 1, "device": "cpu"},
        "incremental_settings": {"epochs": 2},
        "excluded_classes": ["2"],
        "studies": [{"add": ["2"], "budget": 9}],
    }
    expected = [*swil_gap.run_experiment(experiment, tmp_path / "runs")]
    assert len(expected) == 9

    (tmp_path / "runs/SWIL, seed 1.json").unlink()
    learn, learned_tasks = sca_snn.SWIL.learn, []

    def record_task(learner, task, **options):
        learned_tasks.append(task.name)
        return learn(learner, task, **options)

    monkeypatch.setattr(sca_snn.SWIL, "learn", record_task)
    assert [*swil_gap.run_experiment(experiment, tmp_path / "runs")] == expected
    assert learned_tasks == ["2"]

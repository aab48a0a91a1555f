import shutil

import numpy as np
import pytest
import tomli_w
from helpers import INHERIT, TINY, get_small_options, make_patterns
from report_helpers import run_sweep_in_process

VARIANTS = {
    "inherit": INHERIT | {"epochs": 2, "batch_size": 4},
    "lateral": TINY | {"reuse": "lateral", "epochs": 1, "relevance_updates": 2},
    "fine_tuning": get_small_options("finetune", epochs=1),
}


@pytest.fixture(scope="session")
def finished_sweep(tmp_path_factory):
    """Two tasks, two seeds and the settings of `VARIANTS`. Its file is `../sweep.toml`."""
    root = tmp_path_factory.mktemp("sweep")
    np.savez(root / "data.npz", **make_patterns(4, train=12))
    keys = {"data": str(root / "data.npz"), "tasks": 2, "seeds": [0, 1], "variants": VARIANTS}
    (root / "sweep.toml").write_text(tomli_w.dumps(keys | {"validation": 0.34}))
    assert run_sweep_in_process(root / "sweep.toml").failures == {}
    return root / "sweep"


@pytest.fixture
def sweep(finished_sweep, tmp_path):
    """A copy that a test may modify. Its file is `../sweep.toml`."""
    shutil.copy(finished_sweep.with_suffix(".toml"), tmp_path)
    return shutil.copytree(finished_sweep, tmp_path / "sweep")

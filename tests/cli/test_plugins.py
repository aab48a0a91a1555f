import json
import sys
from pathlib import Path

import numpy as np
from helpers import TINY, format_options, make_patterns

from sca_snn.settings import plugins
from sca_snn.settings.components import REGISTRIES

PLUGIN = """
import sca_snn

sca_snn.register_relevance("rate")(lambda layer: layer.firing_rates.mean(0))
"""


def test_a_plugin_file_registers_a_score_for_the_command(cli, monkeypatch):
    monkeypatch.setattr(REGISTRIES["relevance"], "user_functions", {})
    monkeypatch.setattr(plugins, "_plugin_paths", [])
    monkeypatch.setattr(sys, "path", [*sys.path])
    np.savez("data.npz", **make_patterns(4))
    Path("scores.py").write_text(PLUGIN)
    options = format_options(TINY | {"epochs": 1, "relevance": "rate", "relevance_updates": 1})
    command = "train", "--data", "data.npz", "--tasks", 2, "--out", "run", *options
    assert "--plugin" in cli(*command).err
    status, _, err = cli(*command, "--plugin", "missing.py")
    assert (status, "missing.py" in err) == (2, True)
    status, out, _ = cli(*command, "--plugin", "scores.py")
    assert (status, "connected to task 1 (" in out) == (0, True)
    assert json.loads(Path("run/results.json").read_text())["config"]["relevance"] == "rate"

"""The examples of docs/extending.md run, in order."""

import re
import shlex
import sys
from pathlib import Path

import sca_snn
from sca_snn.settings import REGISTRIES

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")


def find_examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in find_examples("python"):
        exec(example, namespace)
    learner = sca_snn.load("run")
    assert learner.settings.relevance == "selectivity"
    assert learner.coefficients[1][0].scores.any()
    assert namespace["log"].rows[-1].keys() == {"task", "step", "classification"}
    assert sca_snn.load("er").get_layers(0)[0][1] == "stem"


def test_the_command_loads_a_score_from_a_file(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    function = find_examples("python")[1].partition("\n\n\n")[0]
    Path("scores.py").write_text(f"import sca_snn, torch\n{function}\n")
    (command,) = find_examples("sh")
    options = "--image-size 8 --train-per-class 8 --epochs 1 --first-widths 4,4,4,4"
    assert cli(*shlex.split(f"{command} {options}")[1:]).status == 0
    REGISTRIES["relevance"].user_functions.clear()
    assert sca_snn.load("run").settings.relevance == "selectivity"

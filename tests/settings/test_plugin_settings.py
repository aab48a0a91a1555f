"""A method in an installed package declares its own settings, without a change to this one."""

import json
import sys
import tomllib
from pathlib import Path

import pytest

import sca_snn
from sca_snn.methods.learner import METHODS
from sca_snn.settings import RECIPES, RunSettings, get_settings_class

PLUGIN = '''
import sca_snn


class CoolingSettings(sca_snn.NetworkSettings):
    """Cooling"""

    temperature: float = 2.0
    """Divisor of the logits, for 100% of the batch."""
    layer_scales: tuple[float, ...] | None = None
    centered: bool = False


class CoolingLesson(sca_snn.NetworkLesson):
    def loss(self, batch):
        logits = self.network(batch.images) / self.settings.temperature
        return self.cross_entropy(logits, batch.labels)


RECIPE = sca_snn.Recipe(settings=CoolingSettings)


class Cooling(sca_snn.OneNetwork, method="cooling", recipe=RECIPE):
    lesson = CoolingLesson
'''
OPTIONS = "--data", "mnist-sample", "--network", "mlp", "--epochs", 1, "--train-per-class", 4


def unregister_plugin():
    sys.modules.pop("cooling_plugin", None)
    for registry in (METHODS, RECIPES):
        registry.pop("cooling", None)


@pytest.fixture(autouse=True)
def _install_plugin(tmp_path, monkeypatch):
    (tmp_path / "cooling_plugin.py").write_text(PLUGIN)
    (metadata := tmp_path / "cooling_plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: cooling-plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[sca_snn.methods]\ncooling = cooling_plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    unregister_plugin()


def test_settings_work_as_options_in_saved_runs_and_in_config_files(cli):
    own_options = "--temperature", 4, "--layer-scales", "1,0.5", "--centered", "true"
    assert cli("train", "--method", "cooling", "--out", "run", *OPTIONS, *own_options).status == 0
    expected = {"temperature": 4.0, "layer_scales": [1.0, 0.5], "centered": True}
    assert expected.items() <= tomllib.loads(Path("run/config.toml").read_text()).items()

    unregister_plugin()
    settings = sca_snn.load("run").settings
    assert (settings.temperature, settings.layer_scales, settings.centered) == (4, (1, 0.5), True)

    unregister_plugin()
    result = cli("train", "--config", "run/config.toml", "--out", "other", "--temperature", 1)
    assert result.status == 0
    assert "warning" not in result.err
    config = json.loads(Path("other/results.json").read_text())["config"]
    assert (config["temperature"], config["centered"]) == (1, True)
    assert {*map(Path.read_bytes, Path().glob("*/shared-*"))} > {
        next(Path("run").glob("shared-*")).read_bytes()
    }


def test_settings_work_as_validated_keywords():
    assert sca_snn.make_learner("cooling", temperature=3).settings.temperature == 3
    with pytest.raises(sca_snn.InputError, match="--temperature"):
        sca_snn.make_learner("cooling", temperature="warm")
    with pytest.warns(sca_snn.UnusedSettingWarning, match="temperature"):
        RunSettings.resolve(method="er", temperature=3)


def test_help_shows_the_settings(cli):
    help_text = " ".join(cli("train", "--method", "cooling", "--help").out.split())
    assert "--temperature N Divisor of the logits, for 100% of the batch. (default: 2)" in help_text


def test_a_subclass_without_a_settings_class_has_its_parents_settings():
    type("Cooling", (sca_snn.SCA,), {}, method="cooling")
    assert get_settings_class("cooling") is sca_snn.SCASettings
    unregister_plugin()
    type("Cooling", (sca_snn.ER,), {}, method="cooling")
    settings = sca_snn.make_learner("cooling").settings
    assert (settings.strength, settings.replay_batch, settings.memory) == (1, 64, 2000)


def test_a_reserved_setting_name_is_refused():
    class ClashingSettings(sca_snn.NetworkSettings):
        tasks: int = 1

    recipe = sca_snn.Recipe(settings=ClashingSettings)
    with pytest.raises(sca_snn.InputError, match="reserved setting name 'tasks'"):
        type("Cooling", (sca_snn.OneNetwork,), {}, method="cooling", recipe=recipe)

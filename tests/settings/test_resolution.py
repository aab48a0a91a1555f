from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sca_snn
from sca_snn import InputError, UnusedSettingWarning
from sca_snn.settings import (
    RECIPES,
    RunSettings,
    check_varied_settings,
    drop_unused_settings,
    get_settings_class,
    resolve_learner_settings,
)
from sca_snn.settings.legacy import LEGACY_VALUES

FIXTURES = Path(__file__).parents[1] / "storage"
PRESETS = "fast", "accurate", "paper"
SAVED_CONFIGS = sorted(FIXTURES.glob("format-*/*/config.toml"))


def resolve(config=None, **options):
    return RunSettings.resolve(config, **options).learner


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("method", RECIPES)
def test_stating_the_default_optimizer_changes_nothing(method, preset):
    settings = resolve(method=method, preset=preset)
    assert resolve(method=method, preset=preset, optimizer=settings.optimizer) == settings


@pytest.mark.parametrize(
    ("defaults", "scenario", "expected"),
    [
        ({}, None, 1),
        ({}, "class", 2),
        ({"scenario": "class"}, None, 2),
        ({"scenario": "class"}, "task", 1),
    ],
)
def test_class_defaults_apply_in_the_class_incremental_scenario(defaults, scenario, expected):
    recipe = sca_snn.Recipe(defaults=defaults | {"epochs": 1}, class_defaults={"epochs": 2})
    assert recipe.get_defaults(scenario)["epochs"] == expected


def test_options_override_a_preset():
    settings = resolve(preset="paper", epochs=3)
    assert (settings.epochs, settings.gradient, settings.batch_size) == (3, "bptt", 50)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("method", list(RECIPES))
def test_each_method_resolves_to_its_class_and_survives_a_copy(method, preset):
    settings = resolve(method=method, preset=preset)
    assert type(settings) is get_settings_class(method)
    assert hasattr(settings, "alpha") == (method == "sca")
    assert settings.replace() == settings == sca_snn.LearnerSettings(method=method, preset=preset)


def test_an_unused_setting_is_named_in_a_warning_at_the_callers_line():
    with pytest.warns(
        UnusedSettingWarning, match=r"'sca' does not use budget \(--budget\)"
    ) as seen:
        learner = sca_snn.SCA(budget=5, device="cpu")
    assert [warning.filename for warning in seen] == [__file__]
    assert not hasattr(learner.settings, "budget")


def test_an_unused_setting_in_a_config_file_is_named(tmp_path):
    (config := tmp_path / "config.toml").write_text('method = "er"\nalpha = 2\n')
    with pytest.warns(UnusedSettingWarning, match="alpha"):
        resolve(config)


def test_an_invalid_value_of_an_unused_setting_is_an_error():
    with pytest.raises(InputError, match="--budget"):
        resolve(budget=-1)


def test_a_varied_setting_must_be_used():
    check_varied_settings({"method": "ewc", "strength": 1, "alpha": 2}, ["strength"])
    with pytest.raises(InputError, match="'er' does not use strength"):
        check_varied_settings({"method": "er", "strength": 1}, ["strength"])


@pytest.mark.parametrize("config", SAVED_CONFIGS, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_a_saved_config_loads_without_a_warning_and_gives_the_runs_settings(config):
    sca_snn.register_relevance("firing-rate")(len)  # The run of format 5 names it.
    expected = sca_snn.load(config.parent, device="cpu").settings
    assert resolve(config, device="cpu") == expected


def test_a_saved_config_serves_another_method_and_stated_options_still_warn():
    config = FIXTURES / "format-3/sca/config.toml"
    assert resolve(config, method="finetune").method == "finetune"
    with pytest.warns(UnusedSettingWarning, match=r"does not use budget \(--budget\)$"):
        resolve(config, budget=5)


@pytest.mark.filterwarnings("ignore:reuse=.lateral. does not use")
def test_legacy_values_are_valid_settings():
    options = [drop_unused_settings(LEGACY_VALUES | {"method": method}) for method in RECIPES]
    assert LEGACY_VALUES.keys() <= {name for values in options for name in values}
    assert [resolve(**values).method for values in options] == [*RECIPES]
    assert resolve(**options[0]).reuse_columns == "all"


@pytest.mark.parametrize("source", ["mnist", "/home/mnist-fan/birds", "cifar10"])
def test_the_swil_paper_preset_does_not_depend_on_the_source(source):
    expected = resolve_learner_settings(method="swil", preset="paper")
    assert resolve(method="swil", preset="paper", data=[source]) == expected
    assert (expected.network, expected.budget) == ("cnn6", 2400)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (32, 64, 128, 48)),
        ({"preset": "accurate"}, (48, 96, 192, 72)),
        ({"preset": "accurate", "first_widths": (16, 32, 64, 128)}, (16, 32, 64, 24)),
        ({"preset": "accurate", "reuse": "lateral"}, (24, 72, 144, 240)),
        ({"preset": "paper", "reuse": "inherit"}, (32, 64, 128, 48)),
        ({"first_widths": (32, 64, 128, 256), "reuse": "lateral"}, (16, 48, 96, 160)),
        ({"first_widths": ["16", "32", "64", "128"], "reuse": "lateral"}, (8, 24, 48, 80)),
        ({"first_widths": (16, 32, 64, 128), "preset": "paper"}, (16, 32, 48, 64)),
        ({"first_widths": (1, 1, 1, 1), "growth_widths": (9, 9, 9, 9)}, (9, 9, 9, 9)),
    ],
)
def test_growth_widths_scale_with_first_widths_unless_stated(options, expected):
    assert resolve(**options).growth_widths == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("inherit", "calibrated")),
        ({"relevance": "random"}, ("inherit", "calibrated")),
        ({"relevance": "none"}, ("lateral", "symmetric")),
        ({"reuse_budget": 0}, ("lateral", "symmetric")),
        ({"preset": "paper"}, ("lateral", "published")),
        ({"preset": "paper", "beta": 0.5}, ("lateral", "published")),
    ],
)
def test_a_setting_of_lateral_reuse_selects_that_form(options, expected):
    settings = resolve(**options)
    assert (settings.reuse, settings.estimator) == expected


def test_a_stated_form_of_reuse_overrides_the_inferred_one():
    with pytest.warns(UnusedSettingWarning, match="'inherit' does not use beta"):
        assert resolve(reuse="inherit", beta=0.5).reuse == "inherit"


@given(st.tuples(*[st.integers(1, 2048)] * 4))
def test_no_later_column_is_wider_than_the_first_by_default(first_widths):
    growth_widths = resolve(first_widths=first_widths).growth_widths
    assert all(growth <= first for growth, first in zip(growth_widths, first_widths, strict=True))


@pytest.mark.parametrize("first_widths", [(4, 4, 4, 4), (8, 16, 32, 64)])
def test_a_narrow_first_column_is_reused_by_default(stream, first_widths):
    learner = sca_snn.SCA(first_widths=first_widths, epochs=1, similarity_images=32, device="cpu")
    first, second = (learner.learn(task, progress=False) for task in stream[:2])
    assert sum(second.new_neurons) < sum(first.new_neurons)
    assert second.reused_neurons[0] > 0


@given(
    st.sampled_from(list(RECIPES)),
    st.sampled_from(PRESETS),
    st.data(),
    st.sampled_from(
        [None, True, -1, 1.5, float("nan"), "", "x", [], [[1]], {"a": 1}, b"\xff", int]
    ),
)
def test_any_value_gives_settings_or_an_input_error(method, preset, data, value):
    name = data.draw(st.sampled_from(list(get_settings_class(method).model_fields)))
    try:
        resolve(**{"method": method, "preset": preset, name: value})
    except InputError as error:
        message = str(error)
    else:
        return
    assert name in message

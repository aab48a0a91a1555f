import re
from pathlib import Path

import pytest
import torch
from helpers import SMALL_NETWORK, learn_tasks, make_patterns
from torch import nn

import sca_snn
from sca_snn.methods.learner import METHODS
from sca_snn.settings import RECIPES

PAGE = (Path(__file__).parents[2] / "docs/own-method.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
DEFINITIONS = EXAMPLE.partition("results =")[0]


def unregister_methods():
    for registry in (METHODS, RECIPES):
        for method in ("lwf", "custom"):
            registry.pop(method, None)


@pytest.fixture(autouse=True)
def _unregister_afterwards():
    yield
    unregister_methods()


def test_the_documented_example_runs_and_opens_only_where_it_is_defined(cli):
    namespace = {}
    exec(EXAMPLE, namespace)
    assert type(namespace["learner"]) is namespace["LwF"]
    assert namespace["learner"].settings.distillation_weight == 0.5
    assert namespace["results"]["final_accuracy"] > 0.7
    assert namespace["joules"] > 0
    unregister_methods()
    with pytest.raises(sca_snn.InputError, match="must be imported first"):
        sca_snn.load("run")


def test_the_methods_own_setting_reaches_its_loss(stream):
    exec(DEFINITIONS, namespace := {})
    changes = []
    for weight in (0, 10):
        options = SMALL_NETWORK | {"neuron": "relu", "distillation_weight": weight}
        learner = learn_tasks(namespace["LwF"](**options), stream[:1])
        before = learner.network.head.weight[:2].clone()
        learner.learn(stream[1])
        changes.append(not learner.network.head.weight[:2].equal(before))
    assert changes == [False, True]  # Only distillation gives the old outputs a gradient.


def test_an_installed_package_can_provide_a_method(cli, tmp_path, monkeypatch):
    (tmp_path / "my_method.py").write_text(DEFINITIONS)
    (metadata := tmp_path / "my_method-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: my-method\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[sca_snn.methods]\nlwf = my_method\n")
    monkeypatch.syspath_prepend(tmp_path)
    options = "--method", "lwf", "--distillation-weight", 2, "--network", "mlp", "--epochs", 1
    arguments = "--data", "mnist-sample", "--train-per-class", 10, "--out", "run"
    assert cli("train", *arguments, *options).status == 0
    learner = sca_snn.load("run")
    assert (type(learner).__name__, learner.settings.distillation_weight) == ("LwF", 2)


def test_keep_may_return_the_networks_own_weights(stream, tmp_path):
    class Anchoring(sca_snn.NetworkLesson):
        def keep(self):
            return dict(self.network.named_parameters())

    class Anchored(sca_snn.OneNetwork, method="custom"):
        lesson = Anchoring

    learn_tasks(Anchored(**SMALL_NETWORK | {"epochs": 1}), stream[:2]).save(tmp_path)
    learner = sca_snn.load(tmp_path)
    assert learner.kept["head.weight"].equal(learner.network.head.weight)


def test_a_learner_subclass_needs_only_exported_names(tmp_path):
    class Model(nn.Module):
        def __init__(self, input_spec, class_count, settings):
            super().__init__()
            channels = input_spec.encoded_channels
            self.layer = sca_snn.SpikingConv(channels, 16, settings=settings)
            self.head = nn.Linear(16, class_count)

        def forward(self, images):
            return self.head(self.layer(sca_snn.encode_input(images)).rates())

    class Strategy(sca_snn.TrainingStrategy):
        def __init__(self, model, batches):
            self.model, self.batches = model, batches

        def compute_logits(self, images):
            return self.model(images)

        def loss(self, batch):
            return self.cross_entropy(self.model(batch.images), batch.labels)

        def get_layers(self):
            return [(self.batches.number - 1, "layer", self.model.layer)]

        def state(self):
            return self.model.state_dict()

        def restore(self, state):
            self.model.load_state_dict(state)

    class Shallow(sca_snn.Learner, method="custom", recipe=sca_snn.Recipe(freezes=True)):
        def __init__(self, **options):
            super().__init__(**options)
            self.models = []

        def create_strategy(self, setup):
            model = Model(setup.input_spec, len(setup.classes), self.settings)
            return Strategy(model, setup.batches)

        def finalize_task(self, strategy):
            return sca_snn.TaskResult(strategy.model.eval().state_dict(), {"extras": {"n": 1}}, {})

        def restore_task(self, record, tensors):
            self.models.append(Model(self.input_spec, len(record.classes), self.settings).eval())
            self.models[-1].load_state_dict(tensors)

        def get_task_tensors(self, task_index):
            return self.models[task_index].state_dict()

        def forward(self, images, task_index):
            return self.models[task_index](images)

        def get_layers(self, task_index):
            return [(task_index, "layer", self.models[task_index].layer)]

    with torch.random.fork_rng():
        torch.manual_seed(0)
        options = {"method": "custom", "tasks": 2, "epochs": 30, "out": tmp_path}
        assert sca_snn.train(make_patterns(4), **options)["final_accuracy"] > 0.8
    assert sca_snn.load(tmp_path).tasks[1].extras == {"n": 1}
    assert [layer.layer for layer in sca_snn.energy(tmp_path)[1].layers] == ["layer", "head"]

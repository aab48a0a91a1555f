"""Training on a GPU. The first two tests run without one."""

import copy
import sys

import pytest
import torch
from helpers import INHERIT, SMALL_NETWORK, TINY, get_small_options, learn_tasks, make_patterns

import sca_snn
from sca_snn import Signal, SpikingConv
from sca_snn.methods.er import ER
from sca_snn.settings import LayerSettings
from sca_snn.settings.recipes import RECIPES
from sca_snn.spiking.backends.precision import disable_tf32, is_tf32_enabled
from sca_snn.training.trainer import Trainer

META = torch.device("meta")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
each_backend = pytest.mark.parametrize("backend", ["triton", "native"])
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def create_meta_strategy(learner, task):
    """Return the strategy for `task`, with its batches and weights on the meta device."""
    learner.device = META
    setup = learner.set_up_task(task)
    if not isinstance(learner, sca_snn.SCA):
        return learner.create_strategy(setup)
    learner.device = torch.device("cpu")  # Task distances need values.
    strategy = learner.create_strategy(setup)
    classifier = learner.class_state and learner.class_state.classifier
    for module in filter(None, (*strategy.columns, strategy.model, classifier)):
        module.to(META)
    strategy.network = strategy.build_network()
    return strategy


@pytest.mark.parametrize(
    ("learner_class", "options"),
    [
        (sca_snn.SCA, {"relevance": "none"}),
        (sca_snn.SCA, {"relevance": "none", "scenario": "class", "classifier": "joint"}),
        (ER, {}),
        (sca_snn.DualNet, {"rounds": 0}),
    ],
    ids=["sca", "sca-class", "er", "dualnet"],
)
def test_train_step_stays_on_its_device_and_never_synchronizes(
    stream, monkeypatch, learner_class, options
):
    """Meta tensors hold no values, so any read that would wait for a GPU raises an error."""
    torch.set_num_threads(1)
    options = options | {"epochs": 1, "time_steps": 2, "shift": 2, "brightness": 0.2}
    learner = learner_class(
        **get_small_options(learner_class.method, padding="constant", **options)
    )
    learn_tasks(learner, stream[:1])
    # Fused Adam has a meta kernel, but its device check rejects meta.
    adam_module = sys.modules["torch.optim.adam"]
    monkeypatch.setattr(adam_module, "_device_dtype_check_for_fused", lambda _: None)
    trainer = Trainer(create_meta_strategy(learner, stream[1]))
    loss = trainer.train_step()
    assert {tensor.device for tensor in (loss, *trainer.optimizer.state().values())} == {META}
    with pytest.raises((RuntimeError, NotImplementedError), match="meta"):
        trainer.check_losses()


def test_tf32_is_disabled_only_within_the_context():
    assert is_tf32_enabled()
    with disable_tf32():
        with disable_tf32():
            assert not is_tf32_enabled()
        assert not is_tf32_enabled()
    assert torch.backends.cudnn.allow_tf32


@needs_gpu
@pytest.mark.parametrize("gradient", ["rate", "bptt"])
@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 0.02), ("float32", 5e-5)])
@pytest.mark.parametrize(("inputs", "outputs", "stride"), [(32, 64, 1), (45, 19, 2)])
@each_backend
def test_spikes_and_gradients_match_the_cpu(
    backend, gradient, precision, tolerance, inputs, outputs, stride
):
    """TF32 would exceed the tolerance of float32."""
    generator, results = torch.Generator().manual_seed(0), []
    settings = LayerSettings(backend=backend, gradient=gradient, precision=precision)
    original = SpikingConv(inputs, outputs, 3, stride, settings=settings, generator=generator)
    spikes = torch.randint(3, (4, 8, 16, 16, inputs), generator=generator, dtype=torch.uint8)
    steps = 1 if gradient == "rate" else 4
    direction = torch.randn(steps, 8, 16 // stride, 16 // stride, outputs, generator=generator)
    for device in ("cpu", "cuda"):
        layer = copy.deepcopy(original).to(device)
        grad_proxy = torch.zeros(steps, *spikes.shape[1:], device=device, requires_grad=True)
        output = layer(Signal(spikes.to(device), grad_proxy))
        loss = (output.grad_proxy * direction.to(device)).sum()
        gradients = torch.autograd.grad(loss, (grad_proxy, *layer.parameters()))
        results.append([tensor.cpu().float() for tensor in (output.values, *gradients)])
    (expected, actual), *gradients = zip(*results, strict=True)
    assert expected.mean() > 0.05
    assert (actual != expected).float().mean() < 1e-4
    if not torch.equal(actual, expected):  # A rounding error in the batch statistics.
        tolerance = 0.02
    for expected, actual in gradients:
        assert (actual - expected).norm() < tolerance * expected.norm()


@needs_gpu
@pytest.mark.parametrize("optimizer", ["muon", "sgd", "adamw"])
@pytest.mark.parametrize("reuse", ["lateral", "inherit"])
@each_backend
def test_cuda_graphs_give_the_losses_of_eager_steps(stream, backend, reuse, optimizer):
    options = {"device": "cuda", "backend": backend, "optimizer": optimizer, "epochs": 8}
    options = (INHERIT if reuse == "inherit" else TINY | {"reuse": reuse}) | options
    losses = {"off": [], "on": []}
    for graphs, recorded in losses.items():
        learner = sca_snn.SCA(**options, cuda_graphs=graphs, warmup=0.25)
        for task in stream[:2]:
            learner.learn(
                task, on_step=lambda _, loss, recorded=recorded: recorded.append(float(loss))
            )
    assert losses["on"][:4] == pytest.approx(losses["off"][:4], abs=0.01)
    assert losses["on"] == pytest.approx(losses["off"], abs=0.1)


@needs_gpu
@pytest.mark.parametrize("augmentation", ["basic", "strong"])
@each_backend
def test_a_captured_step_never_waits_for_the_gpu(stream, backend, augmentation):
    options = {"device": "cuda", "backend": backend, "augmentation": augmentation, "epochs": 12}
    learner = sca_snn.SCA(**TINY | options)
    trainer = Trainer(learner.create_strategy(learner.set_up_task(stream[0])))
    for _ in range(8):
        trainer.train_step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [trainer.train_step() for _ in range(4)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@needs_gpu
@pytest.mark.parametrize(
    ("backend", "neuron"), [("triton", "lif"), ("native", "lif"), ("native", "relu")]
)
@pytest.mark.parametrize(
    ("method", "scenario"), [("sca", "class"), *((method, None) for method in RECIPES)]
)
def test_a_model_trained_on_a_gpu_predicts_the_same_on_the_cpu(
    stream, tmp_path, method, scenario, backend, neuron
):
    options = dict(TINY if method == "sca" else SMALL_NETWORK)
    options |= {"method": method, "neuron": neuron, "device": "cuda", "epochs": 12}
    options |= {"backend": backend}
    options |= {"scenario": scenario} if scenario else {}
    options |= {"network": "resnet18", "widths": (8, 8, 8, 16)} if method == "dualnet" else {}
    options |= {"learning_rate": 0.05, "epochs": 24} if method == "gem" else {}  # Plain SGD.
    results = sca_snn.train(
        make_patterns(classes=6), tasks=3, out=tmp_path, save_every=0.5, **options
    )
    assert results["accuracy"][-1][-1] > 0.7
    learners = [sca_snn.load(tmp_path, device=device) for device in ("cpu", "cuda")]
    assert torch.equal(*(learner.predict(stream[2].test.images, 3) for learner in learners))

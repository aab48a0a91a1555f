import pytest
import torch
from helpers import SMALL_NETWORK, are_equal, create_strategy, learn_tasks, to_byte_set
from torch.nn import functional

from sca_snn import ER, EWC, MAS, FineTune, ICaRL, Independent, LearnerSettings, Multimodal
from sca_snn.state_dict import extract_prefix
from sca_snn.storage.migration import migrate_manifest
from sca_snn.training.optimizer import compute_learning_rate_scale

DENSE = SMALL_NETWORK | {"network": "mlp", "widths": (5,), "neuron": "relu", "epochs": 1}


def train_learner(learner_class, tasks, **options):
    return learn_tasks(learner_class(**options), tasks)


@pytest.mark.parametrize("learner_class", [EWC, MAS])
@pytest.mark.parametrize("is_factorized", [True, False])
def test_importance_equals_the_analytic_value(stream, learner_class, is_factorized):
    learner = learner_class(**DENSE | {"importance_images": 48, "learning_rate": 1e-3})
    learner.learn(
        stream[0],
        on_epoch=lambda _, strategy: setattr(strategy, "has_factorized_gradients", is_factorized),
    )
    values = {name: t.double() for name, t in learner.network.state_dict().items()}
    pixels = stream[0].train.images.flatten(1).double() / 255
    hidden = pixels @ values["body.layer0.weight"].flatten(1).T + values["body.layer0.norm.bias"]
    logits = hidden.relu() @ values["head.weight"].T + values["head.bias"]
    error = logits.softmax(1) - functional.one_hot(stream[0].train.labels)
    logit_grad, power = (error, torch.square) if learner_class is EWC else (2 * logits, torch.abs)
    hidden_grad = logit_grad @ values["head.weight"] * (hidden > 0)
    per_image = {
        "head.bias": logit_grad,
        "head.weight": logit_grad[:, :, None] * hidden.relu()[:, None],
        "body.layer0.norm.bias": hidden_grad,
        "body.layer0.weight": hidden_grad[:, :, None] * pixels[:, None],
    }
    actual = extract_prefix("importance", learner.kept)
    assert actual.keys() == per_image.keys()
    for name, gradients in per_image.items():
        assert gradients.any()
        expected = power(gradients).mean(0).flatten()
        torch.testing.assert_close(actual[name].flatten().double(), expected, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize(
    ("options", "is_last"), [({}, True), ({"penalty_anchor": "merged"}, False)]
)
def test_mas_is_anchored_to_the_weights_after_the_last_task(stream, options, is_last):
    learner = train_learner(MAS, stream[:2], **DENSE | options)
    name = "body.layer0.weight"
    assert (
        torch.equal(learner.kept[f"anchor.{name}"], learner.network.state_dict()[name]) == is_last
    )


def test_icarls_paper_preset_is_that_of_rebuffi_et_al(stream):
    settings = ICaRL(preset="paper").settings
    assert (settings.epochs, settings.batch_size, settings.memory) == (70, 128, 2000)
    scales = [compute_learning_rate_scale(epoch, 70, settings) for epoch in (48, 49, 62, 63)]
    assert [settings.learning_rate * s for s in scales] == pytest.approx([2, 0.4, 0.4, 0.08])
    losses = []
    for loss_outputs in (settings.loss_outputs, None):
        strategy = create_strategy(ICaRL(**DENSE, loss_outputs=loss_outputs), stream[0])
        losses.append(strategy.loss(strategy.batch(0, 0)).item())
    assert losses[0] == pytest.approx(losses[1] * 2 / 100)


def test_the_penalty_is_the_sum_of_every_old_tasks_quadratic(stream):
    learner, penalties = (
        EWC(**SMALL_NETWORK | {"epochs": 1, "strength": 3.0, "importance_images": 8}),
        [],
    )

    def record_penalty(_epoch, strategy):
        strategy.calibrate_batch_norm()
        anchors = {name: weight.detach().clone() for name, weight in strategy.weights.items()}
        penalties.append((strategy.compute_importance(), anchors))

    for task in stream[:2]:
        learner.learn(task, on_epoch=record_penalty)
    strategy = create_strategy(learner, stream[2])
    for weight in strategy.weights.values():
        weight.data += 0.5
    penalty = sum(
        1.5 * (importance[name] * (weight[: len(anchors[name])] - anchors[name]) ** 2).sum()
        for importance, anchors in penalties
        for name, weight in strategy.weights.items()
    )
    expected = torch.autograd.grad(penalty, list(strategy.weights.values()))
    torch.testing.assert_close(strategy.adjust([*map(torch.zeros_like, expected)]), list(expected))
    assert all(gradient.any() for gradient in expected)


@pytest.mark.parametrize("learner_class", [EWC, MAS])
def test_a_huge_strength_holds_the_weights_and_does_not_diverge(stream, learner_class):
    options = DENSE | {"preset": "paper", "learning_rate": 0.01, "widths": (20,)}
    learner = train_learner(learner_class, stream[:1], **options | {"strength": 1e12})
    name = "body.layer0.weight"
    before, is_important = (
        learner.network.state_dict()[name],
        learner.kept[f"importance.{name}"] > 1e-8,
    )
    learner.learn(stream[1])
    change = (learner.network.state_dict()[name] - before).abs()
    assert change[is_important].max() < 1e-4 < change[~is_important].max()


def test_task_incremental_softmax_spans_only_the_labels_task(stream):
    strategy = create_strategy(train_learner(FineTune, stream[:2], **DENSE), stream[2])
    logits = torch.randn(2, 6, generator=torch.Generator().manual_seed(0))
    task_logits = torch.stack((logits[0, :2], logits[1, 4:]))
    expected = functional.cross_entropy(task_logits, torch.tensor([1, 0]), label_smoothing=0.1)
    torch.testing.assert_close(strategy.cross_entropy(logits, torch.tensor([1, 4])), expected)


def test_reservoir_replay_samples_only_images_already_trained_on(stream):
    settings = SMALL_NETWORK | {"scenario": "class", "memory": 10, "batch_size": 7}
    strategy, seen_images = create_strategy(ER(**settings), stream[0]), set()
    for step in range(9):
        batch = strategy.batch(step, 0)
        replayed = to_byte_set(batch.replay.images) if step else set()
        assert replayed <= seen_images
        assert len(replayed) == min(10, len(seen_images))
        seen_images |= to_byte_set(batch.images)


def test_icarl_predicts_the_nearest_mean_of_exemplars(stream):
    # At a lower gain, one epoch leaves some images without spikes, equally far from every mean.
    options = SMALL_NETWORK | {"memory": 12, "epochs": 1, "initial_gain": 1.0}
    learner = train_learner(ICaRL, stream[:2], **options)

    def extract_normalized(images):
        return functional.normalize(learner.network.extract_features(images))

    exemplars = [learner.kept[f"memory.{label}"] for label in range(4)]
    means = functional.normalize(
        torch.stack([extract_normalized(images).mean(0) for images in exemplars])
    )
    images = torch.cat([task.test.images for task in stream])
    assert torch.equal(
        learner.predict(images), torch.cdist(extract_normalized(images), means).argmin(1)
    )


def test_icarl_distills_the_old_outputs(stream):
    strategy = create_strategy(train_learner(ICaRL, stream[:1], **DENSE), stream[1])
    bias = strategy.network.head.bias
    (unchanged,) = torch.autograd.grad(strategy.loss(strategy.batches.get_batch(0)), bias)
    bias.data[0] += 1
    (raised,) = torch.autograd.grad(strategy.loss(strategy.batches.get_batch(0)), bias)
    assert unchanged[:2].abs().max() < 1e-6 < min(unchanged[2:].abs().min(), raised[0])


def test_independent_networks_never_change_and_may_start_as_the_last(stream):
    learner = train_learner(
        Independent, stream[:1], **SMALL_NETWORK | {"epochs": 1, "start": "last"}
    )
    before, body = learner.logits(stream[0].test.images, 1), learner.networks[0].body
    copied = create_strategy(learner, stream[1]).network.body
    assert are_equal(copied.state_dict(), body.state_dict())
    learner.learn(stream[1])
    assert torch.equal(learner.logits(stream[0].test.images, 1), before)


def test_multimodal_predicts_with_each_tasks_input_layer(stream):
    learner = train_learner(Multimodal, stream[:1], **DENSE)
    before = learner.logits(stream[0].test.images, 1)
    learner.learn(stream[1])  # Only the head is shared, and task 1's rows have no gradient.
    assert not are_equal(learner.get_task_tensors(0), learner.get_task_tensors(1))
    learner.logits(stream[1].test.images, 2)
    assert torch.equal(learner.logits(stream[0].test.images, 1), before)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "mas"}, {"penalty_anchor": "merged"}),
        ({"method": "dualnet", "scenario": "class"}, {"task_free_reduction": "mean"}),
        ({"method": "icarl", "preset": "paper"}, {"loss_outputs": None, "milestone_factor": 0.1}),
    ],
)
def test_a_run_of_format_5_keeps_its_behavior(options, expected):
    saved = LearnerSettings(**options).model_dump(mode="json")
    assert all(saved.pop(name) != value for name, value in expected.items())
    manifest = migrate_manifest({"format": 5, "settings": saved})
    assert expected.items() <= dict(LearnerSettings(**manifest["settings"])).items()

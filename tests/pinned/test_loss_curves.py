"""Loss curves at a fixed seed, which a refactoring must reproduce.

After a deliberate change to training, record them again: `python tests/pinned/test_loss_curves.py`.
"""

import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import sca_snn

CURVES_FILE = Path(__file__).with_name("loss_curves.json")
NEURONS = "relu", "lif"
# A last-bit difference between processors can flip a spike, and DualNet's inner loop amplifies it.
RELATIVE_TOLERANCE, UNSTABLE_RELATIVE_TOLERANCE = 2e-3, 0.15
COMMON = {
    "epochs": 1,
    "batch_size": 12,
    "learning_rate": 0.02,
    "adam_learning_rate_scale": 0.1,
    "decay_start": 0.0,
    "initial_gain": 1.0,
    "shift": 1,
    "flip": "always",
    "brightness": 0.1,
    "precision": "float32",
    "device": "cpu",
}
SCA = {
    "method": "sca",
    "first_widths": (8, 8, 12, 12),
    "growth_widths": (6, 6, 8, 8),
    "width_multiple": 1,
    "reuse_budget": 6.0,
    "similarity_images": 32,
    "relevance_batches": 1,
    "estimator": "symmetric",
}
CLASS_INCREMENTAL = {"scenario": "class", "memory": 24}
CNN = {"network": "cnn6", "widths": (8, 8, 24)}
REPLAY = {"memory": 24, "replay_batch": 8}
CASES = {
    "sca": SCA,
    "sca-random": SCA | {"relevance": "random"},
    "sca-input-gradient": SCA | {"relevance": "input-gradient"},
    "sca-class": SCA | CLASS_INCREMENTAL,
    "sca-class-joint": SCA | CLASS_INCREMENTAL | {"classifier": "joint", "relevance": "random"},
    "sca-inherit": {"method": "sca", "first_widths": (8, 8, 12, 12), "inherit_norm_reset": 0},
    "finetune": CNN | {"method": "finetune"},
    "joint": CNN | {"method": "joint"},
    "independent": CNN | {"method": "independent"},
    "multimodal": CNN | {"method": "multimodal"},
    "ewc": CNN | {"method": "ewc", "strength": 100, "importance_images": 8},
    "mas": CNN | {"method": "mas", "importance_images": 8},
    "er": CNN | REPLAY | {"method": "er", "unlabelled": 0.2},
    "er-class": CNN | REPLAY | {"method": "er", "scenario": "class"},
    "gem": CNN | REPLAY | {"method": "gem"},
    "icarl": CNN | {"method": "icarl", "memory": 24},
    "swil": CNN | {"method": "swil", "budget": 36, "new_share": 0.2},
    "dualnet": REPLAY | {"method": "dualnet", "widths": (8, 8, 8, 16)},
    "hat": CNN | {"method": "hat", "strength": 0.75},
    "dsd-snn": CNN | {"method": "dsd-snn", "growth_fraction": 0.125 / 0.3},
    "hnet": CNN | {"method": "hnet", "learning_rate": 0.001, "penalized_tasks": 1},
    "lstm-net": CNN | {"method": "lstm-net", "learning_rate": 0.001},
    "der": CNN | {"method": "der", "memory": 24, "strength": 1.0},
}


def train_case(case, neuron):
    """Return the trained learner, its losses, and the hashed purposes of its random generators."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(4), 22)
    images = rng.uniform(0, 200, (4, 12, 12, 3))[labels] + rng.uniform(0, 55, (88, 12, 12, 3))
    arrays = {"x_train": images.astype(np.uint8), "y_train": labels}
    stream = sca_snn.load_stream(arrays, tasks=2)
    learner, losses = sca_snn.make_learner(**COMMON | CASES[case], neuron=neuron), []
    with mock.patch("numpy.random.SeedSequence", wraps=np.random.SeedSequence) as seed_sequence:
        for task in stream:
            learner.learn(task, progress=False, on_step=lambda _, loss: losses.append(float(loss)))
    purposes = {call.kwargs["spawn_key"][1] for call in seed_sequence.call_args_list}
    return learner, losses, sorted(purposes)


@pytest.mark.parametrize("neuron", NEURONS)
@pytest.mark.parametrize("case", CASES)
def test_loss_curve_and_seed_purposes_are_unchanged(case, neuron):
    expected = json.loads(CURVES_FILE.read_text())[f"{case} {neuron}"]
    _, losses, purposes = train_case(case, neuron)
    assert purposes == expected["purposes"]
    is_unstable = neuron == "lif" or case == "dualnet"
    tolerance = UNSTABLE_RELATIVE_TOLERANCE if is_unstable else RELATIVE_TOLERANCE
    assert losses == pytest.approx(expected["losses"], rel=tolerance)


def record_curves(path):
    lines = []
    for case in CASES:
        for neuron in NEURONS:
            _, losses, purposes = train_case(case, neuron)
            curve = {"losses": [round(loss, 6) for loss in losses], "purposes": purposes}
            lines.append(f'"{case} {neuron}": {json.dumps(curve)}')
    Path(path).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record_curves(sys.argv[1] if sys.argv[1:] else CURVES_FILE)

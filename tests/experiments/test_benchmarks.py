"""The benchmarks use internal APIs, so their setup is run here. Nothing is timed."""

import importlib
from pathlib import Path

import pytest
import torch

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


@pytest.mark.parametrize("script", sorted(path.stem for path in EXPERIMENTS.glob("*.py")))
def test_script_imports(script):
    importlib.import_module(script)


def test_snntorch_baseline_computes_the_same_network():
    from benchmarks.first_column import create_first_column, create_jobs
    from benchmarks.peers import Peer
    from benchmarks.timing import load_images

    from sca_snn.models.subnetwork import Subnetwork

    data = load_images("mnist-sample", 4, size=8)
    column = create_first_column(data.images, first_widths=(8, 8, 8, 8), weights="float")
    with torch.no_grad():
        actual = Peer(column, "snnTorch").eval()(data.images)
        torch.testing.assert_close(actual, Subnetwork([column]).eval()(data.images))
    for job in create_jobs(lambda: Subnetwork([create_first_column(data.images)]), data).values():
        job()


def test_snntorch_baseline_computes_the_same_network_on_frames():
    from benchmarks.first_column import create_first_column
    from benchmarks.peers import Peer

    from sca_snn.models.subnetwork import Subnetwork

    generator = torch.Generator().manual_seed(0)
    frames = torch.randint(3, (4, 4, 8, 8, 2), generator=generator, dtype=torch.uint8)
    column = create_first_column(frames, first_widths=(8, 8, 8, 8), weights="float")
    with torch.no_grad():
        actual = Peer(column, "snnTorch").eval()(frames)
        torch.testing.assert_close(actual, Subnetwork([column]).eval()(frames))

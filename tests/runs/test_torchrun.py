import json
import subprocess
import sys

import pytest
import torch

from sca_snn import InputError
from sca_snn.training.distributed import DistributedContext

# Each process logs its own weights at every step, before those of rank 0 could replace them.
SCRIPT = """
import hashlib, json, os, signal, sys
sys.path.insert(0, sys.argv[1])
from helpers import INHERIT, TINY, make_patterns
import sca_snn
from sca_snn.training.trainer import Trainer

rank, train_step, log = os.environ["RANK"], Trainer.train_step, {"steps": []}

def train_and_log_step(trainer):
    loss = train_step(trainer)
    weights = b"".join(p.detach().numpy().tobytes() for p in trainer.strategy.model.parameters())
    log["steps"].append(hashlib.sha256(weights).hexdigest())
    if len(log["steps"]) == 17 and rank == "0":
        signal.raise_signal(signal.SIGINT)
    return loss

def try_training(seed=0):
    try:
        # Only the directory of rank 0 is used, so machines need not share one.
        return sca_snn.train(make_patterns(6, seed=seed), tasks=3, out=f"run-{rank}", **TINY)
    except (KeyboardInterrupt, sca_snn.InputError) as error:
        return repr(error)

Trainer.train_step = train_and_log_step
log["attempts"] = [try_training(seed=int(rank)), try_training(), try_training()]
log["inherit"] = sca_snn.train(make_patterns(4), tasks=2, out=f"inherit-{rank}", **INHERIT)
with open(f"{rank}.json", "w") as file:
    json.dump(log, file)
"""


def test_two_processes_agree_on_everything_and_one_writes(tmp_path, request, finished_run):
    (tmp_path / "script.py").write_text(SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, *loopback, "script.py", request.config.rootpath / "tests"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=600)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    assert len(set(first["steps"])) == len(first["steps"]) == 36 + 24
    assert first["inherit"]["tasks"][1]["reused_weights"] > 0
    other_data, stopped, results = first["attempts"]
    assert "process 1 has read other data" in other_data
    assert stopped == "KeyboardInterrupt()"
    assert results == json.loads((tmp_path / "run-0/results.json").read_text())
    assert not (tmp_path / "run-1").exists()
    assert 0 < results["tasks"][2]["pruned"][0] < 1
    single_process = json.loads((finished_run / "results.json").read_text())
    assert results["final_accuracy"] >= single_process["final_accuracy"] - 0.1


@pytest.mark.parametrize("local_rank", ["0", "2"])
def test_more_processes_than_gpus_is_an_error_in_every_process(monkeypatch, local_rank):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    monkeypatch.setenv("LOCAL_RANK", local_rank)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(InputError, match=r"started 3 processes.*--nproc-per-node 2"):
        DistributedContext.join(torch.device("cuda"))

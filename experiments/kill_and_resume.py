"""Kill a run at 20 random moments, and compare its result with an uninterrupted run's.

    python experiments/kill_and_resume.py

It checkpoints after every step, and every second kill happens during a write.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KILL_COUNT = 20
PARTIAL_FILES = ".staging-*/*.partial"
OPTIONS = (
    "--data fashion-mnist-sample mnist-sample --tasks 8 --train-per-class 64 --epochs 4 "
    "--stem-stride 2 --first-widths 16,32,64,128 --growth-widths 16,16,32,64 --save-every 0.001"
)


def start_run(out):
    command = [sys.executable, "-m", "sca_snn", "train", "--out", out, *OPTIONS.split()]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def run_to_completion(out):
    if start_run(out).wait():
        sys.exit(f"{out.name} did not finish")
    accuracy = json.loads((out / "results.json").read_text())["accuracy"]
    return accuracy, sorted(file.name for file in out.glob("task-*"))


def kill_run(out, delay, while_saving):
    """Kill a run `delay` seconds after a checkpoint. Return whether it was writing."""
    started = time.time()

    def was_written(pattern):
        try:
            return any(file.stat().st_mtime > started for file in out.glob(pattern))
        except FileNotFoundError:
            return False

    def wait_until_written(pattern):
        while not was_written(pattern):
            if process.poll() is not None:
                sys.exit(f"the run ended with status {process.returncode} before it was killed")
            time.sleep(0.0005)

    with start_run(out) as process:
        wait_until_written("*.safetensors")
        time.sleep(delay)
        if while_saving:
            wait_until_written(PARTIAL_FILES)
        process.kill()
    return was_written(PARTIAL_FILES)


def main():
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as directory:
        uninterrupted, killed = Path(directory, "uninterrupted"), Path(directory, "killed")
        mid_write_count = sum(
            kill_run(killed, rng.uniform(0, 1), index % 2) for index in range(KILL_COUNT)
        )
        task_count = len([*killed.glob("task-*")])
        is_identical = run_to_completion(killed) == run_to_completion(uninterrupted)
    print(f"{KILL_COUNT} kills over {task_count} tasks, {mid_write_count} during a write.")
    print(f"Same accuracy matrix and weights as the uninterrupted run: {is_identical}")
    sys.exit(not is_identical)


if __name__ == "__main__":
    main()

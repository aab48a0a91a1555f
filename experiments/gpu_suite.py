"""Test and measure the GPU back ends. The default stages end within ten minutes.

    pip install ".[test,benchmark]" && python experiments/gpu_suite.py [STAGE ...] --out DIRECTORY

Each job runs in its own process with a timeout, so a failure loses no other result. Results are
appended to `results.jsonl` as they are measured, and all output to `log.txt`.
"""

import argparse
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
FAILURE_TAIL_CHARACTERS = 1500
OPERATIONS, BATCH_SIZES = ("training", "prediction"), (64, 256)
TEST_FILES = "tests/spiking/test_triton.py", "tests/spiking/test_gpu.py"


class Stage(NamedTuple):
    jobs: list[tuple]
    """A job is the name of a function in `JOB_FUNCTIONS`, followed by its arguments."""
    timeout: int
    """Seconds for each job."""
    precompiles: bool = False
    """Whether the jobs first run all at once, to fill the compilers' caches."""


def create_step_stage(*implementations):
    cases = itertools.product(implementations, OPERATIONS, BATCH_SIZES)
    return Stage([("step", *case) for case in cases], 150, precompiles=True)


STAGES = {
    "tests": Stage([("tests", "not native and not kernels_compile")], 180),
    "step": create_step_stage("triton"),
    "stream": Stage([("stream", "cifar100", {"backend": "triton"})], 120),
    "peer": create_step_stage("spikingjelly"),
    "profile": Stage([("profile", "triton", operation, 64) for operation in OPERATIONS], 60),
    "stream-native": Stage([("stream", "cifar100", {"backend": "native"})], 240),
    "tests-native": Stage([("tests", "native")], 300),
    "step-others": create_step_stage("triton-bptt", "native", "native-bptt", "spikingjelly-eager"),
    **{
        f"accurate-{config}": Stage(
            [("stream", config, {"backend": "triton", "preset": "accurate"})], 560
        )
        for config in ("cifar100", "tiny-imagenet")
    },
}
DEFAULT_STAGES = list(STAGES)[:6]


def run_tests(_options, selection):
    import pytest

    arguments = "-q", "-n12", "--tb=short", "-rfE", "-m", "slow or not slow", "-k", selection
    sys.exit(pytest.main([*arguments, *(str(ROOT / name) for name in TEST_FILES)]))


def measure_step(options, *case):
    from benchmarks import gpu

    yield gpu.measure(options.cifar100, *case)


def profile_step(options, *case):
    from benchmarks import gpu

    kernels, totals = gpu.profile_step(options.cifar100, *case), Counter()
    print(*kernels, sep="\n")
    for name, microseconds in kernels:
        totals[name[:40]] += microseconds
    slowest = {name: round(microseconds) for name, microseconds in totals.most_common(10)}
    yield {"kernels": len(kernels), "microseconds": round(totals.total()), "slowest": slowest}


def train_stream(options, config, settings):
    import sca_snn

    def print_progress(results):
        print(results["accuracy"][-1], results["tasks"][-1]["train_seconds"], flush=True)

    settings = settings | options.settings
    with tempfile.TemporaryDirectory() as directory:
        results = sca_snn.train(
            getattr(options, config.replace("-", "_")),
            config=ROOT / f"experiments/configs/{config}.toml",
            out=Path(directory, "run"),
            device="cuda",
            progress=False,
            on_task=print_progress,
            **settings,
        )
    print(json.dumps(results))
    names = "final_accuracy", "average_incremental_accuracy", "environment"
    seconds = {
        name: [round(task[name], 2) for task in results["tasks"]]
        for name in ("train_seconds", "step_seconds")
    }
    yield {"settings": settings} | seconds | {name: results[name] for name in names}


JOB_FUNCTIONS = {
    "tests": run_tests,
    "step": measure_step,
    "profile": profile_step,
    "stream": train_stream,
}


def write_result(options, job, result):
    line = json.dumps({"job": job} | result)
    with (options.out / "results.jsonl").open("a") as file:
        print(line, file=file)


def run_job(options, job, timeout, is_recorded=True):
    """Run `job` in a new process group, so that a timeout also ends its workers."""
    command = [sys.executable, "-u", __file__, *sys.argv[1:], "--job", json.dumps(job)]
    command += [] if is_recorded else ["--discard"]
    start_time = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as output_file:
        process = subprocess.Popen(command, stdout=output_file, stderr=output_file, process_group=0)
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            status = "timeout"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        output_file.seek(0)
        output = output_file.read()
    seconds = round(time.monotonic() - start_time)
    heading = f"== {job}: status {status} after {seconds} s"
    with (options.out / "log.txt").open("a") as file:
        print(heading, output, sep="\n", file=file)
    if is_recorded:
        write_result(options, job, {"status": status, "wall seconds": seconds})
    if is_recorded or status:
        last_line = output.rstrip().rpartition("\n")[2]
        print(heading, output[-FAILURE_TAIL_CHARACTERS:] if status else last_line, sep="\n")
    return status == 0


def run_stages(options):
    """Return whether all jobs succeeded before the time limit."""
    deadline, outcomes = time.monotonic() + options.time_limit, []
    for stage in map(STAGES.get, options.stages or DEFAULT_STAGES):

        def run(job, is_recorded=False, stage=stage):
            timeout = min(stage.timeout, deadline - time.monotonic())
            if timeout <= 0:
                print(f"== {job}: skipped, since --time-limit has passed")
            return timeout > 0 and run_job(options, job, timeout, is_recorded)

        jobs = stage.jobs
        if stage.precompiles:
            with ThreadPoolExecutor(len(jobs)) as executor:
                jobs = list(itertools.compress(jobs, executor.map(run, jobs)))
        outcomes += [jobs == stage.jobs, *(run(job, is_recorded=True) for job in jobs)]
    return all(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", metavar="STAGE", nargs="*", choices=STAGES, help=" ".join(STAGES))
    parser.add_argument("--out", type=Path, required=True, help="Output directory.")
    parser.add_argument("--cifar100", default="cifar100", help="Source of CIFAR-100.")
    parser.add_argument("--tiny-imagenet", default="tiny-imagenet", help="Source of Tiny-ImageNet.")
    parser.add_argument("--settings", type=json.loads, default={}, help="Of streams, as JSON.")
    parser.add_argument("--time-limit", type=float, default=570, help="Seconds for all stages.")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    parser.add_argument("--discard", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    sys.stdout.reconfigure(line_buffering=True)
    if options.job is None:
        sys.exit(not run_stages(options))
    name, *arguments = options.job
    for result in JOB_FUNCTIONS[name](options, *arguments):
        print(json.dumps(result))
        if not options.discard:
            write_result(options, options.job, result)


if __name__ == "__main__":
    main()

import shutil
import signal
from typing import NamedTuple

import pytest
from helpers import TINY, make_patterns
from hypothesis import settings

import sca_snn
from sca_snn.cli.main import main
from sca_snn.settings import REGISTRIES, plugins

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C need it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolate_registries(monkeypatch):
    """Forget the components and plug-ins that a test registers."""
    monkeypatch.setattr(plugins, "_plugin_paths", [])
    for registry in REGISTRIES.values():
        monkeypatch.setattr(registry, "user_functions", dict(registry.user_functions))
        monkeypatch.setattr(registry, "source_digests", dict(registry.source_digests))


@pytest.fixture(scope="session")
def stream():
    return sca_snn.load_stream(make_patterns(classes=6), tasks=3)


@pytest.fixture(scope="session")
def learner(stream):
    """An SCA learner that has learned `stream`. Tests must not modify it."""
    learner = sca_snn.SCA(**TINY)
    for task in stream:
        learner.learn(task)
    return learner


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished") / "run"
    sca_snn.train(make_patterns(classes=6), tasks=3, out=directory, **TINY)
    return directory


@pytest.fixture
def run(finished_run, tmp_path):
    """A finished run of `stream`, that a test may modify."""
    return shutil.copytree(finished_run, tmp_path / "run")


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in the test's temporary directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        capsys.readouterr()
        try:
            status = main([*map(str, arguments)])
        except SystemExit as exit:
            status = exit.code
        return CommandResult(status, *capsys.readouterr())

    return run_command

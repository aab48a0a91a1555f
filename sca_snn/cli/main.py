"""The entry point, which runs a command and maps its failures to messages and exit statuses."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from sca_snn.cli.parser import create_parser
from sca_snn.cli.setting_options import load_plugins
from sca_snn.errors import (
    INFERENCE_MEMORY_ADVICE,
    IncompleteSweepWarning,
    InputError,
    Terminated,
    TrainingError,
    UnusedSettingWarning,
    explain_out_of_memory,
)

EXIT_FAILURE, EXIT_USAGE_ERROR, EXIT_INTERRUPTED, EXIT_TERMINATED = 1, 2, 130, 143
# The commands that train, each with the option that names its run directory.
TRAINING_COMMANDS = {"demo": "out", "train": "out", "learn": "run"}


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        load_plugins(arguments)
    except InputError as error:
        return _report_failure(str(error), EXIT_USAGE_ERROR)
    parser = create_parser()
    options = vars(parser.parse_args(arguments))
    command = options.pop("command")
    options.pop("plugin", None)
    if command is None:
        parser.print_help(sys.stderr)
        return EXIT_USAGE_ERROR
    run_directory = options.get(TRAINING_COMMANDS.get(command, ""))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    is_worker = "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0"
    if is_worker and command in TRAINING_COMMANDS:
        _discard_stdout()  # Rank 0 prints the results.
    try:
        from sca_snn.cli import commands  # Imported late, so that --help is fast.

        with (
            warnings.catch_warnings(action="default", category=UnusedSettingWarning),
            explain_out_of_memory(INFERENCE_MEMORY_ADVICE),
        ):
            warnings.simplefilter("default", IncompleteSweepWarning)
            warnings.showwarning = _print_warning
            getattr(commands, f"run_{command.replace('-', '_')}")(**options)
        sys.stdout.flush()
    except InputError as error:
        return _report_failure(str(error), EXIT_USAGE_ERROR)
    except TrainingError as error:
        advice = "\nThe last checkpoint is intact." if run_directory else ""
        return _report_failure(f"{error}{advice}", EXIT_FAILURE)
    except BrokenPipeError:
        _discard_stdout()
        return EXIT_FAILURE
    except OSError as error:
        advice = ". The last checkpoint is intact; fix the cause and run the same command again."
        return _report_failure(f"{error}{advice if run_directory else ''}", EXIT_FAILURE)
    except KeyboardInterrupt as error:
        advice = f" Run the same command again to resume from the checkpoint in {run_directory}."
        status = EXIT_TERMINATED if isinstance(error, Terminated) else EXIT_INTERRUPTED
        return _report_failure(f"stopped.{advice if run_directory else ''}", status)
    return 0


def _discard_stdout() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print_message(message: str) -> None:
    from sca_snn.progress import print_status  # tqdm is slow to import.

    for line in f"sca-snn: {message}".split("\n"):
        print_status(line)


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    _print_message(f"warning: {message}")


def _report_failure(message: str, status: int) -> int:
    _print_message(message)
    return status

"""Training a run on a stream of tasks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from sca_snn.data.stream import SourceLike, read_stream
from sca_snn.data.task import Task
from sca_snn.errors import TRAINING_MEMORY_ADVICE, explain_out_of_memory
from sca_snn.methods.callbacks import Callback, check_callbacks
from sca_snn.methods.validation import check_tasks
from sca_snn.progress import create_progress_bar
from sca_snn.runs.arguments import RunArguments
from sca_snn.runs.resume import describe_source, select_manifest
from sca_snn.runs.run import Run, check_same_data, lock_on_main_process
from sca_snn.runs.tensorboard import check_tensorboard_installed, open_tensorboard_logger
from sca_snn.settings import RunSettings
from sca_snn.storage.atomic_write import PathLike
from sca_snn.storage.environment import get_environment
from sca_snn.storage.manifest import Manifest, SavedStream
from sca_snn.storage.results import Results
from sca_snn.storage.run_directory import RunDirectory
from sca_snn.training.device import select_device
from sca_snn.training.distributed import DistributedContext


@explain_out_of_memory(TRAINING_MEMORY_ADVICE)
def train(
    *sources: SourceLike,
    out: PathLike,
    config: PathLike | None = None,
    stop_after: int | None = None,
    retest: bool = False,
    on_task: Callable[[Results], None] | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    tensorboard: bool = False,
    **options: Any,
) -> Results:
    """Train on a stream in the directory `out`, or resume it, and return its `results.json`.

    `sources` are those of `load_stream`. `options` are any settings, and override the `config`
    file. `on_task` is called with the results so far after each task. `callbacks` also observe
    each step and epoch. With `retest`, frozen tasks are tested again after each new one instead of
    keeping their accuracies.
    """
    arguments = RunArguments.from_options(
        stop_after=stop_after,
        retest=retest,
        on_task=on_task,
        progress=progress,
        tensorboard=tensorboard,
    )
    callbacks = check_callbacks(callbacks)
    directory, settings = RunDirectory(out), RunSettings.resolve(config, **options)
    device = select_device(settings.learner.device)
    distributed = DistributedContext.join(device)
    progress = arguments.progress and distributed.is_main_process
    if arguments.tensorboard:
        check_tensorboard_installed()
    sources = sources or settings.stream.data
    is_stated = "time_steps" in settings.stated_names and settings.learner.neuron == "lif"
    time_steps = settings.learner.time_steps if is_stated else None
    stream = read_stream(sources, settings.stream, progress, default_frame_count=time_steps)
    if (input_spec := stream[0].input_spec).has_frames:
        settings = replace(
            settings, learner=settings.learner.adapt_to_frames(input_spec.frame_count)
        )
    check_tasks(settings.learner, stream)
    requested = _create_manifest(settings, sources, stream, device)
    assert requested.stream is not None
    check_same_data(requested.stream.fingerprints, distributed)

    with lock_on_main_process(directory, distributed):
        manifest = distributed.run_on_main_process(lambda: select_manifest(directory, requested))
        run = Run(directory, manifest, distributed)
        distributed.run_on_main_process(lambda: directory.commit(manifest))
        learned_count = len(manifest.stream_task_numbers)
        last_position = min(arguments.stop_after or len(stream), len(stream))
        positions = range(learned_count + 1, last_position + 1)
        is_logged = arguments.tensorboard and distributed.is_main_process
        with (
            open_tensorboard_logger(directory.path, is_logged) as loggers,
            create_progress_bar(
                "stream",
                last_position,
                " tasks",
                progress and bool(positions),
                initial=learned_count,
            ) as progress_bar,
        ):
            for position in positions:
                retested_tasks = {
                    number: stream[earlier_position - 1]
                    for earlier_position, number in run.manifest.stream_task_numbers.items()
                    if arguments.retest or run.learner.forgets
                }
                run.add_task(
                    stream[position - 1],
                    [*loggers, *callbacks],
                    is_validation=settings.stream.validation > 0,
                    position=position,
                    retested_tasks=retested_tasks,
                    progress=progress,
                )
                progress_bar.update()
                if on_task and distributed.is_main_process:
                    on_task(run.results)
        return run.results


def _create_manifest(
    settings: RunSettings, sources: Sequence[SourceLike], stream: list[Task], device: torch.device
) -> Manifest:
    input_spec = stream[0].input_spec
    return Manifest(
        settings=settings.learner,
        input_spec=input_spec,
        environment=get_environment(device),
        stream=SavedStream(
            settings=settings.stream.replace(
                data=[*map(describe_source, sources)],
                tasks=len(stream),
                image_size=input_spec.image_size,
            ),
            fingerprints=[task.fingerprint() for task in stream],
            defaulted=[name for name, _ in settings.learner if name not in settings.stated_names],
        ),
    )

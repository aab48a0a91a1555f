"""Adding one task to a saved run."""

from collections.abc import Callable, Sequence
from typing import Any

from sca_snn.data.events.options import EVENT_SETTINGS
from sca_snn.data.stream import SourceLike, load_task
from sca_snn.errors import TRAINING_MEMORY_ADVICE, InputError, explain_out_of_memory
from sca_snn.methods.callbacks import Callback, check_callbacks
from sca_snn.methods.validation import check_tasks
from sca_snn.progress import print_status
from sca_snn.runs.arguments import RunArguments
from sca_snn.runs.fingerprints import find_tasks_with_same_data
from sca_snn.runs.run import Run, check_same_data, lock_on_main_process
from sca_snn.runs.tensorboard import check_tensorboard_installed, open_tensorboard_logger
from sca_snn.settings import StreamSettings, format_setting_name
from sca_snn.settings.resolution import get_all_fields
from sca_snn.storage.atomic_write import PathLike
from sca_snn.storage.results import Results, build_config
from sca_snn.storage.run_directory import RunDirectory
from sca_snn.training.device import select_device
from sca_snn.training.distributed import DistributedContext

INHERITED_SETTINGS = (
    *("seed", "image_size", "resize", "data_dir", "test_share", "validation"),
    *EVENT_SETTINGS,
)


@explain_out_of_memory(TRAINING_MEMORY_ADVICE)
def learn(
    run: PathLike,
    source: SourceLike,
    *,
    name: str | None = None,
    epochs: int | None = None,
    device: str = "auto",
    on_task: Callable[[Results], None] | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    tensorboard: bool = False,
    **options: Any,
) -> Results:
    """Add one task with all of a source's classes to a saved run, without the earlier data.

    If the run has already learned this data, it is left unchanged and `on_task` is not called.
    `options` are those of `load_stream`.
    """
    arguments = RunArguments.from_options(
        name=name,
        epochs=epochs,
        device=device,
        on_task=on_task,
        progress=progress,
        tensorboard=tensorboard,
    )
    callbacks = check_callbacks(callbacks)
    _check_options(options)
    directory, distributed = RunDirectory(run), DistributedContext.join(select_device(device))
    progress = arguments.progress and distributed.is_main_process
    if arguments.tensorboard:
        check_tensorboard_installed()
    # Locking would create a directory that is not a run.
    distributed.run_on_main_process(directory.read_manifest)
    with lock_on_main_process(directory, distributed):
        manifest = distributed.run_on_main_process(directory.read_manifest)
        settings, config = manifest.settings.replace(device=device), build_config(manifest)
        opened = Run(directory, manifest.model_copy(update={"settings": settings}), distributed)
        if manifest.input_spec:  # A saved learner has no stream settings.
            config["resize"] = manifest.input_spec.resize
            config |= {name: getattr(manifest.input_spec, name) for name in EVENT_SETTINGS}
            if not manifest.input_spec.has_frames:
                config["frame_count"] = None
        options = {key: config[key] for key in INHERITED_SETTINGS if key in config} | options
        options["one_class"] = settings.scenario == "class" and bool(manifest.tasks)
        task = load_task(source, name=name, progress=progress, **options)
        check_same_data([task.fingerprint()], distributed)
        if numbers := find_tasks_with_same_data(manifest, task):
            if progress:
                listed = ", ".join(f"task {number}" for number in numbers)
                print_status(f"The run has already learned this data ({listed}), and is unchanged.")
            return opened.results
        check_tasks(settings, [*opened.learner.tasks, task])
        is_logged = arguments.tensorboard and distributed.is_main_process
        with open_tensorboard_logger(directory.path, is_logged) as loggers:
            opened.add_task(
                task,
                [*loggers, *callbacks],
                is_validation=float(options.get("validation", 0)) > 0,
                epochs=arguments.epochs,
                progress=progress,
            )
        if on_task and distributed.is_main_process:
            on_task(opened.results)
        return opened.results


def _check_options(options: dict[str, Any]) -> None:
    for name in options.keys() & get_all_fields().keys():
        if name in ("data", "tasks") or name not in StreamSettings.model_fields:
            raise InputError(
                f"learn takes no {format_setting_name(name)}: it adds one source as one task, "
                "with the run's own settings"
            )

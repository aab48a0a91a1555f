"""Saving a learner that is not part of a run."""

from collections.abc import Sequence

import torch

from sca_snn.data.input_spec import InputSpec
from sca_snn.errors import InputError
from sca_snn.records import TaskRecord
from sca_snn.settings import LearnerSettings
from sca_snn.state_dict import StateDict, serialize_state_dict
from sca_snn.storage.atomic_write import PathLike
from sca_snn.storage.environment import get_environment
from sca_snn.storage.manifest import Manifest, SavedTask
from sca_snn.storage.run_directory import CHECKPOINT, RunDirectory, compute_sha256


def save_model(
    path: PathLike,
    settings: LearnerSettings,
    input_spec: InputSpec | None,
    device: torch.device,
    tasks: Sequence[tuple[TaskRecord, StateDict]],
    shared: StateDict,
    overwrite: bool,
) -> None:
    """Write `tasks`. An earlier save of the same learner is extended, and keeps its accuracies."""
    directory = RunDirectory(path)
    with directory.acquire_lock():
        existing = directory.find_manifest()
        existing_tasks = existing.tasks if existing else []
        extends_existing = [task.sha256 for task in existing_tasks] == [
            compute_sha256(serialize_state_dict(tensors))
            for _, tensors in tasks[: len(existing_tasks)]
        ]
        keeps_checkpoint = extends_existing and 0 < len(tasks) == len(existing_tasks)
        if not overwrite and not extends_existing:
            raise _create_conflict_error(directory, "another model")
        if not overwrite and directory.has_checkpoint and not keeps_checkpoint:
            raise _create_conflict_error(directory, "the checkpoint of an unfinished task")

        saved_tasks = []
        for number, (record, tensors) in enumerate(tasks, start=1):
            digest = directory.write_task(number, serialize_state_dict(tensors))
            if extends_existing and number <= len(existing_tasks):
                saved = existing_tasks[number - 1].model_copy(update={"record": record})
            else:
                saved = SavedTask(record=record, sha256=digest, accuracy=[None] * number)
            saved_tasks.append(saved)
        shared_sha256 = directory.write_shared(serialize_state_dict(shared)) if shared else None
        directory.commit(
            Manifest(
                settings=settings,
                input_spec=input_spec,
                environment=get_environment(device),
                stream=existing.stream
                if existing and existing_tasks and extends_existing
                else None,
                tasks=saved_tasks,
                shared_sha256=shared_sha256,
            )
        )
        if not keeps_checkpoint:
            directory.delete_file(CHECKPOINT)


def _create_conflict_error(directory: RunDirectory, contents: str) -> InputError:
    return InputError(
        f"{directory.path} contains {contents}; choose another directory, or pass overwrite=True"
    )

"""Recognizing data that a run has already learned."""

import hashlib
import json

from sca_snn.data.task import Task
from sca_snn.storage.manifest import Manifest


def compute_class_fingerprints(task: Task) -> list[str]:
    """Hash each class's name and training images, independently of their order."""
    images = task.train.images.contiguous().numpy()
    digests: list[list[bytes]] = [[] for _ in task.classes]
    for image, label in zip(images, task.train.labels.tolist(), strict=True):
        digests[label].append(hashlib.sha256(image).digest())
    return [
        hashlib.sha256(json.dumps(name).encode() + b"".join(sorted(class_digests))).hexdigest()
        for name, class_digests in zip(task.classes, digests, strict=True)
    ]


def find_tasks_with_same_data(manifest: Manifest, task: Task) -> list[int]:
    """Return the numbers of the tasks that make `task` redundant, or none if it is new.

    A task-incremental task is redundant only if one task has exactly its classes, since another
    grouping of the same classes is another classification problem.
    """
    fingerprint, classes = task.fingerprint(), set(compute_class_fingerprints(task))
    learned = {}
    for number, saved in enumerate(manifest.tasks, start=1):
        learned[number] = set(saved.class_fingerprints)
        if saved.fingerprint == fingerprint or learned[number] == classes:
            return [number]
    if manifest.settings.scenario == "class" and classes <= set().union(*learned.values()):
        return [number for number, known in learned.items() if known & classes]
    return []

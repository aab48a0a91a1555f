"""Whether each task used each old column, and why."""

from typing import Any, NamedTuple

from sca_snn.analysis.inspection import RunLike, inspect_run
from sca_snn.records import TaskRecord


class Reason(NamedTuple):
    summary: str
    explanation: str


REASONS = {
    "repeated": Reason("repeated task", "Its distance is below twin_distance."),
    "nearest": Reason("nearest", "It has the smallest distance."),
    "first-column": Reason(
        "first column",
        "The first column is the widest and trains longest, so it precedes nearer ones.",
    ),
    "within-budget": Reason(
        "within budget", "It is next in order, and reuse_budget and reuse_columns allow it."
    ),
    "longest-chain": Reason(
        "longest chain",
        "It is about as near as the nearest, and its chain of parents has trained on more images.",
    ),
    "parent-setting": Reason("named by the parent setting", "The setting parent selects it."),
    "not-shortlisted": Reason(
        "not shortlisted", "It is outside shortlist, so it was not measured."
    ),
    "over-budget": Reason("over the reuse budget", "Running it would exceed reuse_budget."),
    "first-column-preferred": Reason(
        "first column preferred",
        "It is not a repeated task, so the first column precedes it, and reuse_columns is reached.",
    ),
    "farther": Reason("farther", "It is farther than the columns that are used."),
    "shorter-chain": Reason(
        "shorter chain",
        "The parent is about as near, and its chain of parents has trained on more images.",
    ),
    "not-parent-setting": Reason(
        "not named by the parent setting", "The setting parent selects another column."
    ),
    "not-recorded": Reason("reason not recorded", "The run's version did not save the reason."),
}


def column_table(run: RunLike) -> list[dict[str, Any]]:
    """Return a row for each task and old column: whether it was a candidate or the parent, and why.

    An unused column can have `reused_neurons`, which the task inherits through its parent.
    """
    return [
        {
            "task": number,
            "column": index + 1,
            "distance": record.distances[index],
            "used": record.pruned[index] is not None,
            "reason": reason,
            "explanation": REASONS[reason].explanation,
            "pruning_rate": record.pruned[index],
            "reused_neurons": record.reused_neurons[index],
        }
        for number, record in enumerate(inspect_run(run).grown_tasks, start=1)
        for index, reason in enumerate(get_reasons(record))
    ]


def get_reasons(record: TaskRecord) -> list[str]:
    """Return a key of `REASONS` for each old column. Without saved ones, distances imply some."""
    if record.reuse_reasons:
        return [*record.reuse_reasons]
    pairs = [*zip(record.distances, record.pruned, strict=True)]
    used_distances = [d for d, pruned in pairs if d is not None and pruned is not None]
    min_distance = record.nearest[1] if record.nearest else None

    def infer_reason(distance: float | None, pruned: float | None) -> str:
        if distance is None:
            return "not-shortlisted"
        if pruned is not None:
            return "nearest" if distance == min_distance else "not-recorded"
        return "farther" if used_distances and distance > max(used_distances) else "not-recorded"

    return [infer_reason(*pair) for pair in pairs]


def describe_usage(record: TaskRecord) -> str:
    """Name the used columns, and the nearest one if it is not among them, each with its reason."""
    if not record.nearest:
        return ""
    names = [
        f"{number} ({REASONS[reason].summary})"
        for number, reason in enumerate(get_reasons(record), start=1)
    ]
    used = [name for name, pruned in zip(names, record.pruned, strict=True) if pruned is not None]
    verb = "inherits from" if record.parent else "connected to"
    text = f"{verb} task{'s' * (len(used) > 1)} {', '.join(used)}" if used else "connected to none"
    nearest_index = record.nearest[0] - 1
    is_nearest_used = record.pruned[nearest_index] is not None
    return text if is_nearest_used else f"{text}, not task {names[nearest_index]}"

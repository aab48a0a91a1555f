"""Energy estimates as table rows, for the command line and the report."""

from collections.abc import Sequence

from sca_snn.analysis.energy import Cost, TaskEnergy
from sca_snn.formatting import Rows


def build_energy_rows(tasks: Sequence[TaskEnergy]) -> Rows:
    return [
        {"task": task.task}
        | _format_cost(task)
        | {"ResNet18 µJ": _format_microjoules(task.resnet18_joules)}
        for task in tasks
    ]


def build_layer_rows(tasks: Sequence[TaskEnergy]) -> Rows:
    return [
        {"task": task.task, "column": layer.column, "layer": layer.layer} | _format_cost(layer)
        for task in tasks
        for layer in task.layers
    ]


def compute_resnet18_energy_ratio(tasks: Sequence[TaskEnergy]) -> float:
    """The total energy of `tasks` as a fraction of that of a standard ResNet18."""
    return sum(task.joules for task in tasks) / sum(task.resnet18_joules for task in tasks)


def _format_cost(cost: Cost) -> dict[str, str]:
    return {
        "connections": f"{cost.connections:,}",
        "neurons": f"{cost.neurons:,}",
        "firing rate": "" if cost.firing_rate is None else f"{cost.firing_rate:.3f}",
        "dense ops": f"{cost.dense_ops:,}",
        "ACs": f"{cost.accumulates:,.0f}",
        "MACs": f"{cost.multiply_accumulates:,}",
        "updates": f"{cost.neuron_updates:,}",
        "µJ": _format_microjoules(cost.joules),
        "non-spiking µJ": _format_microjoules(cost.ann_joules),
    }


def _format_microjoules(joules: float) -> str:
    return f"{joules * 1e6:,.2f}"

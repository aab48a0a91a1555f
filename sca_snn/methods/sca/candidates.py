"""Which old columns a new one may connect to, so that its cost is bounded for any task count.

A lateral connection to a column runs that column and all its ancestors. If every column spent the
whole budget on others, none would fit a later task's budget, and only the first would be reused.
So a column's own cost counts against the budget too. The exception is a repeated task, whose
distance is far below the others': it is connected whatever the new column costs.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import median_high

from sca_snn.models.column import Column, compute_cost
from sca_snn.records import ReuseReason
from sca_snn.settings import SCASettings

UNRELATED_DISTANCE = 0.9


class ReuseBudget:
    """The cost and the ancestors of each frozen column."""

    def __init__(self, settings: SCASettings) -> None:
        self.layout = settings.resnet_layout
        first_cost = compute_cost(settings.first_widths, (), self.layout)
        multiple = math.inf if settings.reuse_budget == "unlimited" else settings.reuse_budget
        self.max_cost = multiple * first_cost
        self.min_column_cost = settings.least_column_cost * first_cost
        self.repeat_distance, self.max_columns = settings.twin_distance, settings.reuse_columns
        self._widths: list[tuple[int, ...]] = []
        self._costs: list[float] = []
        self._ancestors: list[set[int]] = []
        """Of each column, including itself."""

    def add_column(self, column: Column) -> None:
        self._ancestors.append({column.index} | self._find_ancestors(column.get_parents()))
        self._widths.append(column.widths)
        self._costs.append(self._compute_own_cost(column.widths, column.count_lateral_inputs()))

    def fits_budget(self, index: int) -> bool:
        """Whether a repeated task could connect to this column. One without parents always fits."""
        return len(self._ancestors[index]) == 1 or self.compute_total_cost([index]) <= self.max_cost

    def compute_total_cost(self, columns: Iterable[int]) -> float:
        """Return the cost of running these columns and their ancestors."""
        return sum(self._costs[index] for index in sorted(self._find_ancestors(columns)))

    def select_candidates(
        self, distances: Mapping[int, float], widths: Sequence[int]
    ) -> tuple[list[int], list[ReuseReason]]:
        """Select old columns while they fit: repeated tasks, the first column, then the nearest.

        The first column is the widest and trains longest, and runs anyway as the others' ancestor.
        If it is unrelated it loses that priority, or a mixed stream would reuse nothing else.
        Returns the selected indices, and the reason for the decision on every old column.
        """

        def get_sort_key(index: int) -> tuple[bool, float]:
            threshold = self.repeat_distance if index else UNRELATED_DISTANCE
            return distances[index] >= threshold, distances[index]

        median = median_high(
            [d for index, d in distances.items() if self.fits_budget(index)] or [0]
        )
        selected: list[int] = []
        reasons: list[ReuseReason] = ["not-shortlisted"] * len(self._costs)
        for index in sorted(distances, key=get_sort_key):
            if len(selected) == self.max_columns:
                is_nearer = distances[index] < max(distances[source] for source in selected)
                reasons[index] = "first-column-preferred" if is_nearer else "farther"
                continue
            trial = [*selected, index]
            cost = self.compute_total_cost(trial)
            if selected or distances[index] >= min(self.repeat_distance, median / 2):
                lateral_counts = [
                    sum(self._widths[source][self.layout.get_stage(depth)] for source in trial)
                    for depth in self.layout.lateral_depths
                ]
                cost += self._compute_own_cost(widths, lateral_counts)
            if cost <= self.max_cost:
                selected, reasons[index] = trial, self._explain_selection(index, distances)
            else:
                reasons[index] = "over-budget"
        return selected, reasons

    def _explain_selection(self, index: int, distances: Mapping[int, float]) -> ReuseReason:
        distance = distances[index]
        if distance < self.repeat_distance:
            return "repeated"
        if distance == min(distances.values()):
            return "nearest"
        has_priority = index == 0 and distance < UNRELATED_DISTANCE
        is_ahead = any(self.repeat_distance <= other < distance for other in distances.values())
        return "first-column" if has_priority and is_ahead else "within-budget"

    def _compute_own_cost(self, widths: Sequence[int], lateral_counts: Sequence[int]) -> float:
        return max(self.min_column_cost, compute_cost(widths, lateral_counts, self.layout))

    def _find_ancestors(self, columns: Iterable[int]) -> set[int]:
        return set().union(*(self._ancestors[index] for index in columns))

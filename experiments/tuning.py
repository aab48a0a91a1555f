"""Tune each method's learning rate and main setting on validation data.

    python experiments/tuning.py [--methods NAME ...] [--scenarios task class]

Every method gets the same search. It moves on a geometric grid until the best point has a measured
neighbor on both sides in both settings. Each point is saved in `results/search.json`, so repeating
the command resumes it.
"""

from itertools import product
from statistics import fmean

from comparison_protocol import (
    append_row,
    check_protocol,
    create_parser,
    find_rows,
    get_sources,
    list_methods,
)
from tabulate import tabulate

import sca_snn
from sca_snn.settings import RECIPES, get_settings_class

RESULT_NAME = "search"
SCENARIOS = "task", "class"
STREAM_HEADINGS = {"cifar100": "CIFAR-100", "fmnist-mnist": "Fashion-MNIST and MNIST"}
NEIGHBOR_OFFSETS = (0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)
# Their replay buffer or loss depends on the scenario, so they have a search in each.
SCENARIO_DEPENDENT_METHODS = "er", "dualnet", "gem"


def get_search_scenario(method, scenario):
    """Return the scenario whose search gives the values for `scenario`."""
    if method in SCENARIO_DEPENDENT_METHODS:
        return scenario
    return RECIPES[method].get_defaults().get("scenario", "task")


def search_grid(measure_score, is_allowed):
    """Return the first local maximum on the integer grid, starting from (0, 0)."""
    scores, best = {}, (0, 0)
    while True:
        for row_offset, column_offset in NEIGHBOR_OFFSETS:
            point = best[0] + row_offset, best[1] + column_offset
            if point not in scores and is_allowed(point):
                scores[point] = measure_score(point)
        previous, best = best, max(scores, key=scores.get)
        if best == previous:
            return best


def get_point_values(point, method, protocol):
    grid, factor = protocol["methods"][method], protocol["tuning"]["learning_rate_factor"]
    values = {
        "learning_rate": grid["learning_rate"] * factor ** point[0],
        grid["setting"]: grid["start"] * grid["factor"] ** point[1],
    }
    values = {name: float(f"{value:.3g}") for name, value in values.items()}
    is_integer = isinstance(get_settings_class(method).model_fields[grid["setting"]].default, int)
    if is_integer:
        values[grid["setting"]] = max(1, round(values[grid["setting"]]))
    return values


def measure_accuracy(stream, options):
    """Return the final validation accuracy, or 0 if training diverges."""
    learner = sca_snn.make_learner(**options)
    try:
        for task in stream:
            learner.learn(task, progress=False)
    except sca_snn.TrainingError:
        return 0.0
    return fmean(learner.accuracy(task.test, n) for n, task in enumerate(stream, start=1))


def search_method(method, protocol, find_row):
    """Return the best row of a search. `find_row` returns the result row for given values."""
    grid = protocol["methods"][method]

    def is_allowed(point):
        value = get_point_values(point, method, protocol)[grid["setting"]]
        return value <= grid.get("maximum", value)

    def find_point_row(point):
        return find_row(get_point_values(point, method, protocol))

    return find_point_row(search_grid(lambda point: get_score(find_point_row(point)), is_allowed))


def tune_method(method, scenario, streams, protocol):
    scenario = get_search_scenario(method, scenario)
    identity = {"method": method, "scenario": scenario}
    options = protocol["common"] | protocol["tuning"]["settings"] | identity
    if RECIPES[method].get_buffer_kind(scenario) in ("exemplars", "episodes"):
        options["memory"] = protocol["tuning"]["memory"]

    task_counts = {
        name: settings["stop_after"] for name, settings in protocol["tuning"]["streams"].items()
    } | protocol["methods"][method].get("stop_after", {})

    def measure_row(values):
        if not find_rows(RESULT_NAME, **identity, values=values):
            accuracies = {
                name: measure_accuracy(stream[: task_counts[name]], options | values)
                for name, stream in streams.items()
            }
            row = identity | {"values": values, "accuracies": accuracies}
            append_row(RESULT_NAME, row, get_saved_protocol(protocol))
            print(row, flush=True)
        return find_rows(RESULT_NAME, **identity, values=values)[0]

    search_method(method, protocol, measure_row)


def get_saved_protocol(protocol):
    return {key: protocol[key] for key in ("common", "tuning")}


def get_score(row):
    return fmean(row["accuracies"].values())


def find_best_row(method, scenario, protocol):
    """Repeat the search on the saved rows. Return None if it needs a point that is not saved."""
    rows = find_rows(RESULT_NAME, method=method, scenario=get_search_scenario(method, scenario))
    rows_by_values = {frozenset(row["values"].items()): row for row in rows}
    try:
        return search_method(
            method, protocol, lambda values: rows_by_values[frozenset(values.items())]
        )
    except KeyError:
        return None


def get_tuned_values(method, scenario, protocol):
    """Return the best values, or None if the method's search is unfinished."""
    return (find_best_row(method, scenario, protocol) or {}).get("values")


def build_table_rows(protocol):
    for method, scenario in product(protocol["methods"], SCENARIOS):
        best = find_best_row(method, scenario, protocol)
        if not best or best["scenario"] != scenario:
            continue
        rows = find_rows(RESULT_NAME, method=method, scenario=scenario)
        cells = []
        for name, value in best["values"].items():
            tried = [row["values"][name] for row in rows]
            cells.append(f"{value:g} ({min(tried):g} to {max(tried):g})")
        yield {
            "Method": method,
            "Scenario": scenario,
            "Points": len(rows),
            "Learning rate (range)": cells[0],
            "Main setting": f"`{[*best['values']][1]}`",
            "Value (range)": cells[1],
        } | {
            STREAM_HEADINGS.get(name, name): f"{accuracy:.1%}"
            for name, accuracy in best["accuracies"].items()
        }


def load_validation_stream(settings, arguments):
    settings = {name: value for name, value in settings.items() if name != "stop_after"}
    sources = get_sources(settings.pop("data"), arguments)
    settings |= {"validation": arguments.protocol["tuning"]["validation"], "progress": False}
    return sca_snn.load_stream(*sources, data_dir=arguments.data_dir, **settings)


def main(argv=None):
    parser = create_parser(__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS)
    arguments = parser.parse_args(argv)
    protocol = arguments.protocol
    check_protocol(RESULT_NAME, get_saved_protocol(protocol))
    streams = {
        name: load_validation_stream(settings, arguments)
        for name, settings in protocol["tuning"]["streams"].items()
    }
    for scenario in arguments.scenarios or SCENARIOS:
        for method in list_methods(scenario, arguments):
            tune_method(method, scenario, streams, protocol)
    print(tabulate(build_table_rows(protocol), "keys"))


if __name__ == "__main__":
    main()

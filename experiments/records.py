"""Reading and writing the files in `results/`, from which the docs' tables are generated."""

import json
from pathlib import Path

RESULTS_DIRECTORY = Path(__file__).with_name("results")


def save_result(name, content):
    """Write one key or row per line, so that a new measurement gives a readable diff."""

    def format_value(value):
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n" + ",\n".join(f"  {json.dumps(row)}" for row in value) + "\n ]"
        return json.dumps(value)

    entries = (f" {json.dumps(key)}: {format_value(value)}" for key, value in content.items())
    (RESULTS_DIRECTORY / f"{name}.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


def load_result(name):
    """Return None if the result has not been measured."""
    file = RESULTS_DIRECTORY / f"{name}.json"
    return json.loads(file.read_text()) if file.exists() else None

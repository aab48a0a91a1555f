"""Writing the HTML report."""

from pathlib import Path

import jinja2

from sca_snn.analysis.run_groups import load_groups
from sca_snn.report.run_report import build_comparison, build_run_report
from sca_snn.report.sweep_report import build_sweep_report
from sca_snn.storage.atomic_write import PathLike
from sca_snn.storage.run_directory import parse_path, write_output


def write_report(run: PathLike, *others: PathLike, out: PathLike | None = None) -> Path:
    """Write `report.html` into a run or a sweep, or `comparison.html` into the first of several."""
    groups = load_groups(run, *others)
    output_path = out or parse_path(run, "run") / ("comparison.html" if others else "report.html")
    if any(group.is_aggregate for group in groups):
        names = (parse_path(path, "run").resolve().name for path in (run, *others))
        context = build_sweep_report(", ".join(names), groups)
    else:
        context = build_comparison(groups) if others else build_run_report(groups[0].runs[0])
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = templates.get_template("page.html").render(context)
    return write_output(output_path, page.encode(errors="replace"))

from pathlib import Path

import pytest
from helpers import TINY, make_patterns, read_files
from matplotlib.figure import Figure
from report_helpers import ParsedPage

import sca_snn
from sca_snn import plots
from sca_snn.report import run_report

SCRIPT_TAG = "<script>alert(1)</script>"


@pytest.fixture
def skip_rasterizing(monkeypatch):
    """The plots are still built, and rasterizing them is most of a report's time."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


def test_report_is_a_single_file_without_external_resources(cli, run):
    before = read_files(run)
    assert cli("report", run).out.strip() == str(run / "report.html")
    page = ParsedPage(run / "report.html")
    assert len(page.urls) == 15
    assert all(address.startswith("data:image/png") for address in page.urls)
    assert before.items() < read_files(run).items()


def test_names_are_escaped_in_reports_and_comparisons(cli, run, monkeypatch):
    special_path = Path("_$\\frac{<i>$")
    sca_snn.train(
        make_patterns() | {"classes": [SCRIPT_TAG, "b"]}, out=special_path, **TINY | {"epochs": 1}
    )
    sca_snn.learn(special_path, make_patterns(), name="<img src=x>")
    with monkeypatch.context() as patch:
        patch.setattr(run_report, "render_figures", lambda *_: [])
        page = ParsedPage(sca_snn.write_report(special_path))
    assert SCRIPT_TAG in page.text
    assert "<img src=x>" in page.text
    assert not page.tags & {"script", "i"}

    assert cli("report", run, special_path).status == 0
    comparison = ParsedPage(run / "comparison.html")
    assert special_path.name in comparison.text
    assert "epochs" in comparison.text
    assert "batch_size" not in comparison.text
    assert "i" not in comparison.tags


@pytest.mark.usefixtures("skip_rasterizing")
def test_report_of_a_saved_learner_omits_accuracy_plots(stream, tmp_path):
    learner = sca_snn.SCA(**TINY)
    learner.learn(stream[0], epochs=1)
    learner.save(tmp_path)
    assert len(ParsedPage(sca_snn.write_report(tmp_path)).urls) == 13
    with pytest.raises(sca_snn.InputError, match="no scores"):
        plots.accuracy_matrix(learner)


@pytest.mark.usefixtures("skip_rasterizing")
def test_report_neither_overwrites_run_files_nor_follows_symlinks(cli, run):
    Path("unrelated.txt").write_text("unrelated")
    (run / "report.html").symlink_to(Path("unrelated.txt").absolute())
    assert cli("report", run).status == 0
    assert Path("unrelated.txt").read_text() == "unrelated"
    assert cli("report", run, run, "--out", run / "model.json").status == 2
    assert len(sca_snn.load(run).tasks) == 3

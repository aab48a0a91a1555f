import re
import runpy
import tomllib
from pathlib import Path

import pytest
from tables import rebuild_page

from sca_snn.settings import PAPER, GenericSettings, SCASettings, StreamSettings
from sca_snn.sweeps.plan import read_plan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_api_reference_is_current_and_lists_every_setting():
    expected = runpy.run_path(ROOT / "docs/generate_api.py")["generate_page"]()
    actual = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert actual == expected, "run python docs/generate_api.py"
    names = SCASettings.model_fields | GenericSettings.model_fields | StreamSettings.model_fields
    assert [name for name in names if f"| `{name}` |" not in actual] == []


def test_citation_has_the_package_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert f"version: {version}" in (ROOT / "CITATION.cff").read_text().splitlines()


def test_every_difference_between_the_presets_is_listed():
    presets = (ROOT / "docs/method.md").read_text(encoding="utf-8").partition("## Presets")[2]
    assert [name for name in PAPER if f"`{name}`" not in presets] == []


def test_tables_match_the_result_files():
    stale = [page.name for page in PAGES if rebuild_page(page) != page.read_text(encoding="utf-8")]
    assert stale == []


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("experiments/configs/*.toml")), ids=lambda f: f.name
)
@pytest.mark.filterwarnings("error")
def test_every_config_is_valid_without_warnings(file, monkeypatch):
    monkeypatch.chdir(ROOT)
    _, runs = read_plan(file, None, data=["mnist"])
    assert runs

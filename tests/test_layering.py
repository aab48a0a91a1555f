"""Each package imports only from the packages before it, and settings import no torch."""

import ast
import subprocess
import sys
from pathlib import Path

import sca_snn

PACKAGE_ROOT = Path(sca_snn.__file__).parent
LAYERS = [
    "settings",
    "data",
    "spiking",
    "models",
    "training",
    "storage",
    "methods",
    "runs",
    "analysis",
    "plots",
    "report",
    "export",
    "sweeps",
    "cli",
]


def find_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.ImportFrom(module=str(module), names=aliases):
                modules = [f"{module}.{alias.name}" for alias in aliases]
            case ast.Import(names=aliases):
                modules = [alias.name for alias in aliases]
            case _:
                continue
        yield from (name.split(".")[1] for name in modules if name.startswith("sca_snn."))


def test_every_package_has_a_layer():
    packages = {path.parent.name for path in PACKAGE_ROOT.glob("*/__init__.py")}
    assert packages == set(LAYERS)


def test_no_package_imports_from_a_later_layer():
    violations = [
        f"{path.relative_to(PACKAGE_ROOT)} imports {imported}"
        for index, layer in enumerate(LAYERS)
        for path in (PACKAGE_ROOT / layer).rglob("*.py")
        for imported in find_imported_packages(path)
        if imported in LAYERS[index + 1 :]
    ]
    assert violations == []


def test_settings_and_the_parser_do_not_import_torch():
    program = "import sys, sca_snn.settings, sca_snn.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0

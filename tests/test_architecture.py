"""The layers import in one direction, and heavy libraries wait until they are needed."""

import ast
import subprocess
import sys
from pathlib import Path

import causalfx

PACKAGE = Path(causalfx.__file__).parent
SHARED = {"errors", "data"}
MAY_IMPORT = {
    **dict.fromkeys(SHARED, set()),
    "formula": set(),
    "core": set(),
    "report": set(),
    "results": {"formula", "core", "report"},
    "methods": {"core"},
    "datasets": {"formula", "core", "report"},
    "arguments": {"formula", "core", "methods"},
    "studies": {"formula", "core", "arguments"},
    "completion": {"formula", "core", "studies"},
    "api": {"formula", "core", "results", "methods", "arguments", "studies", "completion"},
}


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "causalfx")


def test_the_layers_import_in_one_direction_only():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        assert set(imported_layers(path)) <= MAY_IMPORT[layer] | SHARED | {layer}, path


def test_a_default_fit_imports_no_heavy_library():
    script = (
        "import sys; from causalfx import *; case = datasets.simulate('kink', 100);"
        "print(dose_response(case.formula, case.data), *sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"statsmodels", "matplotlib", "dask", "sklearn", "polars"} & set(
        loaded.stdout.split()
    )

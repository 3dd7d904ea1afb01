"""The documents run, and say what the code prints."""

import inspect
import re
import runpy
from pathlib import Path

import jupytext
import pytest

import causalfx

VIGNETTES = Path(__file__).parents[1] / "vignettes"
BUILD = runpy.run_path(str(VIGNETTES / "build.py"))


@pytest.mark.parametrize("page", BUILD["PAGES"], ids=lambda page: page.name)
def test_a_page_shows_what_its_code_prints_and_links_to_files_that_exist(page):
    text = page.read_text(encoding="utf-8")
    assert BUILD["run"](page, save_figures=False) == text, "run vignettes/build.py"
    for target in re.findall(r"\]\(([\w./-]+\.(?:md|png|py))", text):
        assert (page.parent / target).exists(), target


def test_the_reference_is_current_and_has_every_public_name():
    text = BUILD["REFERENCE"].read_text(encoding="utf-8")
    assert BUILD["reference"]() == text, "run vignettes/build.py"
    assert [name for name in causalfx.__all__ if f"## `{name}" not in text] == []


def test_a_vignette_opens_as_a_notebook_with_all_its_code():
    page = VIGNETTES / "first-curve.md"
    cells = [cell.source for cell in jupytext.read(page).cells if cell.cell_type == "code"]
    assert cells == [
        found["code"].strip() for found in BUILD["CELL"].finditer(page.read_text("utf-8"))
    ]


def test_the_example_saves_its_plot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(VIGNETTES / "example.py"))
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_every_public_call_method_and_question_has_an_example():
    public = [causalfx.dose_response, causalfx.subgroups, causalfx.partition, causalfx.compare]
    public += [causalfx.pool, *(getattr(causalfx.datasets, n) for n in causalfx.datasets.__all__)]
    public += [*causalfx.methods.CURVE_METHODS, *causalfx.methods.TREE_METHODS]
    for result in (causalfx.DoseResponse, causalfx.Subgroups, causalfx.Policy):
        public += [result, *(v for name, v in vars(result).items() if not name.startswith("_"))]
    assert [item for item in public if ">>>" not in inspect.getdoc(item)] == []

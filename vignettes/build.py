"""Run the code in the README and the vignettes, and rewrite their output and figures.

    uv run python vignettes/build.py [PAGE ...]

A `text` block after a `python` block receives what it prints, and an image after it its figure.
The reference page is written from the docstrings.
"""

import inspect
import io
import re
import sys
import textwrap
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd

import causalfx
from causalfx import CausalfxWarning, DoseResponse, Policy, Subgroups, datasets
from causalfx.report.summary import Exportable
from causalfx.results.checks.diagnostics import Diagnostics
from causalfx.results.checks.sensitivity import Sensitivity
from causalfx.results.comparison import Comparison
from causalfx.results.curve.stages import Stages

FOLDER = Path(__file__).resolve().parent
REFERENCE = FOLDER / "reference.md"
PAGES = [FOLDER.parent / "README.md", *sorted(FOLDER.glob("*.md"))]
CELL = re.compile(
    r"(?P<source>```python\n(?P<code>.*?)```\n)(?P<output>\n```text\n.*?```\n)?"
    r"(?P<image>\n!\[[^\]]*\]\((?P<figure>[^)]*)\)\n)?",
    re.DOTALL,
)


def run(page: Path, save_figures: bool) -> str:
    """The page, with fresh output."""
    names: dict = {}

    def cell(match: re.Match) -> str:
        with redirect_stdout(io.StringIO()) as printed:
            exec(match["code"], names)
        if match["figure"] and save_figures:
            plt.savefig(page.parent / match["figure"], dpi=90)
        plt.close("all")
        lines = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        return (
            match["source"] + (f"\n```text\n{lines}```\n" if lines else "") + (match["image"] or "")
        )

    display = pd.option_context(
        "display.width", 100, "display.max_columns", 12, "display.max_colwidth", 70
    )
    with display, warnings.catch_warnings(action="ignore", category=CausalfxWarning):
        return CELL.sub(cell, page.read_text(encoding="utf-8"))


def _entry(name: str, item: Any, depth: int) -> str:
    """A heading, the signature without its types, and the docstring as far as its examples."""
    words = inspect.getdoc(item).split("\nExamples\n")[0]
    prose, *sections = re.split(r"\n(?=\w+\n-+\n)", words)
    blocks = [f"{'#' * depth} `{name}`"]
    if inspect.isfunction(item) or name.startswith(("methods.", "EffectLearner")):
        own = (p for p in inspect.signature(item).parameters.values() if p.name != "self")
        plain = inspect.Signature([p.replace(annotation=p.empty) for p in own])
        blocks.append(f"`{name.split('.')[-1]}{plain}`")
    blocks.append(prose.strip())
    for section in sections:
        entries = re.findall(r"^(\S.*?) : (.*)\n?((?:    .*\n?)*)", section, re.MULTILINE)
        lines = [f"- `{key}` ({kind}): {' '.join(text.split())}" for key, kind, text in entries]
        blocks += ["\n".join(lines)] * bool(lines)
    return "\n\n".join(blocks)


def reference() -> str:
    """Every public name, with its docstring."""
    own = {name: getattr(causalfx, name) for name in causalfx.__all__}
    calls = {name: item for name, item in own.items() if inspect.isfunction(item)}
    results = [DoseResponse, Subgroups, Policy, Comparison, Diagnostics, Sensitivity, Stages]
    methods = [*causalfx.methods.CURVE_METHODS, *causalfx.methods.TREE_METHODS]
    public = calls | {kind.__name__: kind for kind in [*results, Exportable]}
    public |= {f"methods.{kind.__name__}": kind for kind in methods}
    public |= {f"datasets.{name}": getattr(datasets, name) for name in datasets.__all__}
    public |= {name: item for name, item in own.items() if inspect.isclass(item)}
    entries = []
    for name, item in public.items():
        entries.append(_entry(name, item, 2))
        members = vars(item).items() if item in (*results, Exportable) else ()
        entries += [
            _entry(f"{name}.{key}", member, 3)
            for key, member in members
            if inspect.isfunction(member) and member.__doc__ and not key.startswith("_")
        ]
    index = ", ".join(f"[`{name}`](#{name.replace('.', '').lower()})" for name in public)
    start = "# Reference\n\n`vignettes/build.py` writes this page from the docstrings."
    return "\n\n".join([start, textwrap.fill(index, 110), *entries]) + "\n"


if __name__ == "__main__":
    plt.switch_backend("Agg")
    REFERENCE.write_text(reference(), encoding="utf-8")
    for page in list(map(Path, sys.argv[1:])) or PAGES:
        page.write_text(run(page, save_figures=True), encoding="utf-8")

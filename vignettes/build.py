"""Run the code in the README and the vignettes, and rewrite their output and figures.

    uv run python vignettes/build.py [PAGE ...]

A `text` block after a `python` block receives what it prints, and an image after it its figure.
"""

import io
import re
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from causalfx import CausalfxWarning

FOLDER = Path(__file__).resolve().parent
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


if __name__ == "__main__":
    plt.switch_backend("Agg")
    for page in list(map(Path, sys.argv[1:])) or PAGES:
        page.write_text(run(page, save_figures=True), encoding="utf-8")

"""The real data sets that ship with the package."""

import tomllib
from pathlib import Path
from typing import Any

import pandas as pd

from causalfx.errors import check_option
from causalfx.report.parts import Notes, Table
from causalfx.report.summary import Summary


def _folder() -> Path:
    """A wheel carries the data inside the package, and a checkout beside it."""
    package = Path(__file__).resolve().parents[1]
    return package / "_data" if (package / "_data").is_dir() else package.parent / "datasets"


def _entry(name: str) -> dict[str, Any]:
    catalogue = tomllib.loads((_folder() / "catalogue.toml").read_text(encoding="utf-8"))
    check_option("data set", name, catalogue)
    return catalogue[name]


def load(name: str) -> pd.DataFrame:
    """Load a bundled data set.

    Parameters
    ----------
    name : {"nhefs", "nsw", "cps", "thornton", "401k", "rand_hie", "castle", "recid"}

    Examples
    --------
    >>> load("nsw").shape
    (445, 10)
    """
    _entry(name)
    return pd.read_csv(_folder() / f"{name}.csv.gz")


def describe(name: str) -> Summary:
    """A bundled data set's variables, source, credit and licence.

    Examples
    --------
    >>> "Thornton (2008)" in str(describe("thornton"))
    True
    """
    entry = _entry(name)
    variables = Table(
        ["Variable", "Meaning"], [list(item) for item in entry["variables"].items()], 2
    )
    credits = Notes(
        [(key.title(), f"{entry[key]}.", "") for key in ("source", "credit", "licence")]
    )
    return Summary(entry["title"], [variables, credits])

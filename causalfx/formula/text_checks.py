"""Refuse text that was not meant as labels, before it silently becomes dummies or an arm."""

import re
import unicodedata
from collections import Counter, defaultdict

import pandas as pd

from causalfx.errors import DataError, listing
from causalfx.formula.column_summary import MOST_LEVELS

MISSING_MARKS = {"", ".", "..", "-", "--", "?", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>"}
_NUMBER = re.compile(
    r"[(<>~]?\s*[-+−]?[$€£¥]?\s*[-+]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s*[-%$€£)]?", re.I
)
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}([ T].*)?|\d{4}-\d\d-\d")
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*[^\W\d]{1,6}")


def check_labels(column: str, counts: Counter, rows: int, declared: bool) -> None:
    """`declared` labels are in C() or stored as categories, so they may look like numbers."""
    labels = [label for label in counts if isinstance(label, str)]
    marks = [label for label in labels if label.strip().casefold() in MISSING_MARKS]
    if not declared:
        _check_not_numbers(column, counts, marks)
    if len(counts) > MOST_LEVELS or (len(counts) > 20 and len(counts) > 0.8 * rows):
        many = f"over {MOST_LEVELS:,}" if len(counts) > MOST_LEVELS else f"{len(counts):,}"
        raise DataError(
            f"{column} has {many} distinct labels in {rows:,} rows, so it looks like an ID and "
            f"cannot be a covariate. Leave it out (with a dot, write . - {column}). If rows share "
            f"it, pass it as cluster=, or absorb it by ending the formula with | {column}. "
            f"Other factors may have up to {MOST_LEVELS:,} levels."
        )
    if marks and not declared:
        raise DataError(
            f"{column} contains {_show(marks)}, which may mean missing. If so, replace it with "
            "None. If it is a real level, store the column as a category."
        )
    check_spellings(column, labels)


def check_no_blanks(column: str, counts: Counter) -> None:
    """Stata stores missing text as an empty string, which would become one large group."""
    if blanks := [label for label in counts if str(label).strip() in ("", ".")]:
        raise DataError(
            f"{column} contains {_show(blanks)}, which may mean missing. Replace it with None, or "
            "give those rows a label."
        )


def check_spellings(column: str, labels: list[str], *, identifiers: bool = False) -> None:
    """`identifiers` may differ by as little as a capital or a full stop."""
    spellings = defaultdict(list)
    for label in labels:
        plain = " ".join(unicodedata.normalize("NFKC", label).split())
        spellings[plain if identifiers else plain.casefold().rstrip(".")].append(label)
    if clashes := [same for same in spellings.values() if len(same) > 1]:
        raise DataError(
            f"{column} spells one label in several ways: {_show(clashes[0])}. Merge them with "
            "pandas' replace(), or rename them if they really differ."
        )


def _show(labels: list) -> str:
    return listing(map(repr, labels[:4]))


def _check_not_numbers(column: str, counts: Counter, marks: list[str]) -> None:
    texts = {label: str(label).strip() for label in counts if label not in marks}
    total = sum(counts[label] for label in texts)

    def matching(pattern: re.Pattern) -> list:
        found = [label for label, text in texts.items() if pattern.fullmatch(text)]
        return found if sum(counts[label] for label in found) > 0.7 * total else []

    if dates := matching(_DATE):
        raise DataError(
            f"{column} holds dates as text, such as {_show(dates[:2])}. Convert them with "
            f"pd.to_datetime, or write C({column}) to take each as a level."
        )
    if matching(_NUMBER) or (len(texts) > 12 and matching(_WITH_UNIT)):
        cells = pd.Series([*marks, *texts], dtype=object)
        unreadable = cells[pd.to_numeric(cells, errors="coerce").isna()].tolist()
        raise DataError(
            f"{column} holds numbers stored as text, such as {_show(unreadable or list(texts))}. "
            "Correct any cell that is not a plain number, and convert the column with "
            f"pd.to_numeric. If the values are codes, write C({column})."
        )

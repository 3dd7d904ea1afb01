"""Checks on the pilot's numbers: wild values, IDs, and columns that repeat another role."""

import re

import numpy as np

from causalfx.errors import DataError, listing
from causalfx.rows import Array

WILD_GAP = 1.5  # a value this many ranges beyond all the others is wild
MOST_WILD = 4  # distinct values at each end
_ID_NAME = re.compile(r"(^|[_. ])(id|index|key|row|no|nr)$|[a-z](ID|Id)$|^ID$|^seqn$|^Unnamed: ")


def _is_code(value: float) -> bool:
    """Whether it looks like a survey's code for missing, such as 9, -99 or 9998."""
    return bool(re.fullmatch(r"-?9+[6-8]?", f"{value:.15g}"))


def tame_limits(values: Array, low: float, high: float) -> tuple[float, float]:
    """The range of `values` and the extremes `low` and `high`, less any that lie far out alone."""
    distinct = np.unique(np.r_[values, low, high])
    reach = min(MOST_WILD, (len(distinct) - 2) // 3) if len(distinct) > 4 else len(distinct) > 2
    if not reach:
        return low, high
    first, last = (
        (reach, len(distinct) - 1 - reach) if len(distinct) > 4 else (0, len(distinct) - 1)
    )
    if len(distinct) <= 4:  # a few codes and one far value, as in 0, 1 and 99
        gaps = np.diff(distinct)
        if gaps[-1] > (3 if _is_code(high) else 8) * gaps[:-1].sum():
            return low, distinct[-2]
        return (
            (distinct[1], high)
            if gaps[0] > (3 if _is_code(low) else 8) * gaps[1:].sum()
            else (low, high)
        )
    for _ in range(2 * reach):  # grow outwards from the middle, while the gaps are modest
        width = WILD_GAP * (distinct[last] - distinct[first]) * (1 + 10 / len(distinct))
        last += last + 1 < len(distinct) and distinct[last + 1] - distinct[last] <= width
        first -= first > 0 and distinct[first] - distinct[first - 1] <= width
    outside = np.mean((values < distinct[first]) | (values > distinct[last]))
    codes = all(map(_is_code, [*distinct[:first], *distinct[last + 1 :]]))
    return (distinct[first], distinct[last]) if outside < 0.1 or codes else (low, high)


def wild_note(name: str, extremes: tuple[float, float], limits: tuple[float, float]) -> list[str]:
    wild = [f"{value:.10g}" for value, limit in zip(extremes, limits) if value != limit]
    if not wild:
        return []
    return [
        f"{name} reaches {listing(wild)}, far from its other values ({limits[0]:.4g} to "
        f"{limits[1]:.4g}). If that is a code for missing, it distorts the result: replace it "
        "with NaN."
    ]


def check_not_id(column: str, values: Array) -> None:
    if _ID_NAME.search(column) and np.all(values % 1 == 0) and len(set(values)) == len(values):
        raise DataError(
            f"{column} is a different whole number in every row, so it looks like an ID. Leave it "
            f"out (with a dot, write . - `{column}`), or write I(`{column}`) if it is a quantity."
        )


def check_distinct(role: str, name: str, values: Array, matrix: Array, labels: list[str]) -> None:
    """Refuse covariates that fix `values`, or that are `values` under another name."""
    culprits = _monotone_twins(values, matrix) or _exact_predictors(values, matrix)
    if not culprits:
        return
    named = listing(dict.fromkeys(labels[column] for column in culprits))
    consequence = (
        "so some of its values are never seen at the same covariates and cannot be compared"
        if role == "treatment"
        else "so adjusting leaves nothing for the treatment to explain"
    )
    raise DataError(
        f"The {role} {name} is determined by {named}, at least in part, or repeats it under "
        f"another name, {consequence}. Remove a covariate that is made from {name}, or leave out "
        "the rows in which it is fixed."
    )


def _monotone_twins(values: Array, matrix: Array) -> list[int]:
    order = np.argsort(values)
    starts = np.flatnonzero(np.diff(values[order], prepend=-np.inf))
    ordered = matrix[order]
    low, high = np.minimum.reduceat(ordered, starts), np.maximum.reduceat(ordered, starts)
    steps = np.stack([low[1:] - high[:-1], low[:-1] - high[1:]])  # rising, and falling
    separates = (steps > 0).all(1).any(0)
    coarsens = (steps >= 0).all(1).any(0) & (low == high).all(0)
    others = np.minimum((ordered != ordered[0]).sum(0), (ordered != ordered[-1]).sum(0))
    # A rare level may hold all the highest values just because it matters.
    common = others >= 0.05 * len(values)
    return np.flatnonzero((separates | (coarsens & common)) & (others >= 5)).tolist()


def _exact_predictors(values: Array, matrix: Array) -> list[int]:
    if not 0 < matrix.shape[1] < len(values) - 10:
        return []
    centred, target = matrix - matrix.mean(0), values - values.mean()
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
    gram = centred.T @ centred + 1e-10 * np.eye(matrix.shape[1])
    coef = np.linalg.solve(gram, centred.T @ target)
    if np.linalg.norm(target - centred @ coef) >= 1e-5 * np.linalg.norm(target):
        return []
    return np.flatnonzero(np.abs(coef) > 1e-3 * np.abs(coef).max()).tolist()

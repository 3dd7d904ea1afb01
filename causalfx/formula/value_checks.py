"""Checks on the subsample's numbers: outliers, IDs, and columns that repeat another role."""

import re

import numpy as np

from causalfx.data.rows import Array
from causalfx.errors import DataError, listing

type Range = tuple[float, float]
OUTLYING_GAP = 1.5  # a value this many ranges beyond all the others is an outlier
MOST_OUTLIERS = 4  # distinct values at each end
LEAST_GROUP_ROWS = 5  # at a far dose, for it to be a treatment that was really given
_ID_NAME = re.compile(r"(^|[_. ])(id|index|key|row|no|nr)$|[a-z](ID|Id)$|^ID$|^seqn$|^Unnamed: ")


def _is_code(value: float) -> bool:
    """Whether it looks like a survey's code for missing, such as 9, -99 or 9998."""
    return bool(re.fullmatch(r"-?9+[6-8]?", f"{value:.15g}"))


def usual_range(values: Array, low: float, high: float) -> tuple[float, float]:
    """The range of `values` and the extremes `low` and `high`, less any that lie far out alone."""
    distinct = np.unique(np.r_[values, low, high])
    reach = min(MOST_OUTLIERS, (len(distinct) - 2) // 3) if len(distinct) > 4 else len(distinct) > 2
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
        width = OUTLYING_GAP * (distinct[last] - distinct[first]) * (1 + 10 / len(distinct))
        last += last + 1 < len(distinct) and distinct[last + 1] - distinct[last] <= width
        first -= first > 0 and distinct[first] - distinct[first - 1] <= width
    outside = np.mean((values < distinct[first]) | (values > distinct[last]))
    codes = all(map(_is_code, [*distinct[:first], *distinct[last + 1 :]]))
    return (distinct[first], distinct[last]) if outside < 0.1 or codes else (low, high)


def outlier_note(
    name: str, extremes: tuple[float, float], limits: tuple[float, float]
) -> list[str]:
    far = [f"{value:.10g}" for value, limit in zip(extremes, limits) if value != limit]
    if not far:
        return []
    return [
        f"{name} reaches {listing(far)}, far from its other values ({limits[0]:.4g} to "
        f"{limits[1]:.4g}). If that is a code for missing, it distorts the result: replace it "
        "with NaN."
    ]


def dose_fences(values: Array, low: float, high: float) -> tuple[float, float]:
    """The usual range, widened to any far dose that is shared by a group and is no likely code."""
    distinct, counts = np.unique(values, return_counts=True)
    usual = usual_range(values, low, high)
    far = distinct[((distinct < usual[0]) | (distinct > usual[1])) & (counts >= LEAST_GROUP_ROWS)]
    real = [*usual, *(value for value in far if not _is_code(value))]
    return min(real), max(real)


def dose_note(name: str, extremes: Range, usual: Range, fences: Range) -> list[str]:
    own_mean = " The flexible methods give those rows a mean of their own"
    said = own_mean + (", outside the curve and its slopes." if fences != extremes else ".")
    return [note + said for note in outlier_note(name, extremes, usual)]


def check_not_id(column: str, values: Array) -> None:
    if _ID_NAME.search(column) and np.all(values % 1 == 0) and len(set(values)) == len(values):
        raise DataError(
            f"{column} is a different whole number in every row, so it looks like an ID. Leave it "
            f"out (with a dot, write . - `{column}`), or write I(`{column}`) if it is a quantity."
        )


def check_treatment_distinct(name: str, values: Array, matrix: Array, labels: list[str]) -> None:
    """Refuse covariates that fix the treatment, or that are the treatment under another name."""
    twins, coarser = _monotone_twins(values, matrix)
    if culprits := twins + coarser or _exact_predictors(values, matrix):
        consequence = "some of its values are never seen at the same covariates"
        raise _determined("treatment", name, _named(culprits, labels), consequence)


def check_outcome_distinct(name: str, values: Array, matrix: Array, labels: list[str]) -> list[str]:
    """Likewise. A covariate that only sorts the outcome into bands, as sex does a hormone, may
    be a strong cause of it, so that gets a note."""
    twins, coarser = _monotone_twins(values, matrix)
    if culprits := twins or _exact_predictors(values, matrix):
        consequence = "adjusting leaves nothing for the treatment to explain"
        raise _determined("outcome", name, _named(culprits, labels), consequence)
    note = (
        f"The values of {name} do not overlap between the levels of {_named(coarser, labels)}. If "
        f"that covariate was made from {name}, it hides the effect: remove it."
    )
    return [note] if coarser else []


def _named(columns: list[int], labels: list[str]) -> str:
    return listing(dict.fromkeys(labels[column] for column in columns))


def _determined(role: str, name: str, culprits: str, consequence: str) -> DataError:
    return DataError(
        f"The {role} {name} is determined by {culprits}, at least in part, or repeats it under "
        f"another name, so {consequence}. Remove a covariate that is made from {name}, or leave "
        "out the rows in which it is fixed."
    )


def _monotone_twins(values: Array, matrix: Array) -> tuple[list[int], list[int]]:
    """The columns that fix `values` by their order, and those that cut `values` into bands."""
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
    twins = np.flatnonzero(separates & (others >= 5)).tolist()
    return twins, np.flatnonzero(coarsens & common & (others >= 5)).tolist()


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

"""Whether the incomplete rows, which are dropped, are unlike the rest in what they do hold."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy import special

from causalfx.data.rows import Array
from causalfx.errors import listing
from causalfx.formula.column_summary import ColumnSummary
from causalfx.formula.factors import Variable

LEVEL = 0.01  # for all the columns together
LEAST_ROWS = 10  # dropped ones, for a comparison


def _merged(parts: Array) -> Array:
    """The count, mean and variance of some rows, from those of their parts."""
    count, mean, variance = parts.T
    whole = np.average(mean, weights=count)
    return np.array([count.sum(), whole, np.average(variance + (mean - whole) ** 2, weights=count)])


def _share(counts: Counter, label: object) -> Array:
    share = counts[label] / counts.total()
    return np.array([counts.total(), share, share * (1 - share)])


def _sides(summary: ColumnSummary, variable: Variable) -> Iterator[Array]:
    """The moments of the kept rows and the dropped: of a number, or of each common label."""
    if lost := summary.lost_counts.get(variable):
        kept = summary.counts[variable]
        for label, count in (kept + lost).items():
            if count * lost.total() >= LEAST_ROWS * (kept.total() + lost.total()):
                yield np.array([_share(kept, label), _share(lost, label)])
    elif parts := summary.lost_moments.get(variable):
        yield np.array([_merged(np.array(own)) for own in (summary.moments[variable], parts)])


def _matters(sides: Array, least: float) -> bool:
    """Whether the means differ beyond chance, and the dropping moves one by a standard error."""
    (kept, lost), gap, variance = sides[:, 0], np.ptp(sides[:, 1]), _merged(sides)[2]
    needed = max(least**2, kept / lost) * variance * (1 / kept + 1 / lost)
    return bool(lost >= LEAST_ROWS and gap**2 > needed)


def dropped_note(summary: ColumnSummary, variables: list[Variable]) -> list[str]:
    tests = [(each.column, sides) for each in variables for sides in _sides(summary, each)]
    least = -special.ndtri(LEVEL / 2 / max(len(tests), 1))
    unlike = dict.fromkeys(column for column, sides in tests if _matters(sides, least))
    note = (
        f"The {summary.rows - summary.kept:,} dropped rows differ from the rest in "
        f"{listing(unlike)}, which could move the answer. If the gaps depend only on what was "
        "recorded, missing='adjust' allows for them."
    )
    return [note] * bool(unlike)

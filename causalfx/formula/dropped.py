"""Whether the incomplete rows, which are dropped, are unlike the rest in what they do hold."""

from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from causalfx.data.chunks import Chunks
from causalfx.data.rows import Array
from causalfx.errors import listing
from causalfx.formula.column_summary import Coded, ColumnSummary, Reader
from causalfx.formula.factors import Variable

LEVEL = 0.01  # for all the columns together
LEAST_ROWS = 10  # on either side of a comparison


def _sums(
    reader: Reader, variables: list[Variable], low: dict[Variable, float], table: pd.DataFrame
) -> tuple[Counter | Array, ...]:
    """For each variable, its labels' counts in the dropped rows, or its moments in both kinds."""
    kept = reader.read(table)[1]
    if reader.weights is not None:  # a row with no weight was never part of the population
        dropped = ~kept & (table[reader.weights.column] != 0).to_numpy(bool, na_value=True)
    else:
        dropped = ~kept
    sums: list[Counter | Array] = []
    for variable in variables:
        values, present, _ = Reader((variable,), reader.kinds).read(table)
        if isinstance(own := values[variable], Coded):
            sums.append(own[dropped[present]].counts())
            continue
        sides = (own[side[present] & np.isfinite(own)] - low[variable] for side in (kept, dropped))
        sums.append(np.array([[len(side), side.sum(), side @ side] for side in sides]))
    return tuple(sums)


def _z_statistic(moments: Array) -> float:
    """Of the difference between two means, from each side's count, sum and sum of squares."""
    count, total, square = moments.T
    variance = square.sum() / count.sum() - (total.sum() / count.sum()) ** 2
    if min(count) < LEAST_ROWS or count[1] * variance <= 0:
        return 0.0
    return float(np.ptp(total / count) / np.sqrt(variance * np.sum(1 / count)))


def dropped_note(
    partitions: Chunks, reader: Reader, summary: ColumnSummary, variables: list[Variable]
) -> list[str]:
    """It names columns whose means the dropping moves by over a standard error, beyond chance."""
    if not set(summary.dropped) - {"zero weight"}:
        return []
    tests: list[tuple[str, Array]] = []
    sums = partitions.map(partial(_sums, reader, variables, summary.low)).total()
    for variable, own in zip(variables, sums):
        if isinstance(own, Counter):
            tests += [
                (
                    variable.column,
                    np.array([[summary.kept, n, n], [own.total(), *[own[label]] * 2]]),
                )
                for label, n in (summary.counts[variable] | own).items()
                if n * own.total() >= LEAST_ROWS * summary.kept
            ]
        else:
            tests.append((variable.column, own))
    least = -special.ndtri(LEVEL / 2 / max(len(tests), 1))
    unlike = [
        column
        for column, own in tests
        if (z := _z_statistic(own)) > least and z**2 * own[1, 0] > own[0, 0]
    ]
    note = (
        f"The {summary.rows - summary.kept:,} dropped rows differ from the rest in "
        f"{listing(dict.fromkeys(unlike))}, which could move the answer. If the gaps depend only "
        "on what was recorded, missing='adjust' allows for them."
    )
    return [note] * bool(unlike)

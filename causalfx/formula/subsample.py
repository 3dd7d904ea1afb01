"""The subsample: a random sample, drawn by row or by level, that is small enough for memory."""

from functools import partial

import numpy as np
from pandas.api.types import union_categoricals

from causalfx.data.chunks import Chunks
from causalfx.data.rows import Array, draws_levels, scramble
from causalfx.formula.column_summary import FEW_VALUES, ColumnSummary
from causalfx.formula.encoder import Levels
from causalfx.formula.factors import Variable
from causalfx.formula.roles import Roles
from causalfx.formula.terms import Values

SUBSAMPLE_ROWS = 5000  # at least; it grows to a twentieth of the rows
MOST_SUBSAMPLE_ROWS = 40_000
RAREST_ROWS = 1000  # that the subsample aims to hold of the rarest arm, event or level of `by`
SUBSAMPLE_STREAM = 0


def subsample_share(roles: Roles, summary: ColumnSummary) -> float:
    factors = (roles.parsed.outcome, *roles.parsed.treatments)
    columns = {factor.columns[0] for factor in factors} | {roles.by.column if roles.by else None}
    rarest = min(
        (
            min(counts.values())
            for variable, counts in summary.counts.items()
            if variable.column in columns
            and (variable not in summary.low or len(counts) <= FEW_VALUES)
        ),
        default=summary.kept,
    )
    rarest = min([rarest, *(+summary.nonzero).values()])
    wanted = max(SUBSAMPLE_ROWS, summary.kept / 20, RAREST_ROWS * summary.kept / rarest)
    # However large the data, the subsample must hold enough of its rarest kind of row to fit.
    size = max(
        min(wanted, MOST_SUBSAMPLE_ROWS), min(100 * summary.kept / rarest, 10 * MOST_SUBSAMPLE_ROWS)
    )
    return 1.0 if summary.kept < 2 * size else size / summary.kept


def _subsample_part(
    levels: Levels, whole: Variable | None, share: float, seed: int, part: tuple
) -> tuple[Values, Array]:
    values, kept = levels.read(part[0])
    position = part[1] + np.arange(kept.sum())
    drawn = position if whole is None else values[whole].codes
    chosen = np.flatnonzero(scramble(drawn, seed, SUBSAMPLE_STREAM) < share)
    return {variable: column[chosen] for variable, column in values.items()}, position[chosen]


def draw_subsample(
    partitions: Chunks, levels: Levels, absorbed: tuple[Variable, ...], share: float, seed: int
) -> tuple[Values, Array]:
    whole = next((v for v in absorbed if draws_levels(len(levels.labels[v]), share)), None)
    draw = partial(_subsample_part, levels, whole, share, seed)
    parts, positions = zip(*partitions.map(draw).collect())
    if len(parts) == 1:
        return parts[0], positions[0]
    values = {
        v: (union_categoricals if v in levels.labels else np.concatenate)([p[v] for p in parts])
        for v in parts[0]
    }
    return values, np.concatenate(positions)

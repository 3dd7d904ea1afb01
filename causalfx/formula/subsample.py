"""The subsample: a random sample, drawn by row or by level, that is small enough for memory."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalfx.data.chunks import Chunks
from causalfx.data.rows import Array, draws_levels, scramble
from causalfx.formula.column_summary import FEW_VALUES, ColumnSummary
from causalfx.formula.encoder import Levels
from causalfx.formula.factors import Variable
from causalfx.formula.roles import Roles
from causalfx.formula.terms import Values

SUBSAMPLE_ROWS = 5000  # at least
# A term that m rows miss biases by about 1 / m, which must keep pace with the standard error.
ROOT_MULTIPLE = 16  # of the root of the number of rows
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
    usual = max(SUBSAMPLE_ROWS, ROOT_MULTIPLE * summary.kept**0.5)
    wanted = max(usual, RAREST_ROWS * summary.kept / rarest)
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
    return {v: _joined([part[v] for part in parts]) for v in parts[0]}, np.concatenate(positions)


def _joined(columns: list[Any]) -> Any:
    if not isinstance(columns[0], pd.Categorical):
        return np.concatenate(columns)
    codes = np.concatenate([column.codes for column in columns])
    return pd.Categorical.from_codes(codes, dtype=columns[0].dtype, validate=False)

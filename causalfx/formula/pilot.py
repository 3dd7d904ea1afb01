"""The pilot: a random sample, drawn by row position, that is small enough for memory."""

from functools import partial

import numpy as np
from pandas.api.types import union_categoricals

from causalfx.chunks import Chunks
from causalfx.formula.encoder import Levels
from causalfx.formula.roles import Roles
from causalfx.formula.survey import FEW_VALUES, Survey
from causalfx.formula.terms import Values
from causalfx.rows import Array, scramble

PILOT_ROWS = 5000  # at least; it grows to a twentieth of the rows
MOST_PILOT_ROWS = 40_000
RAREST_ROWS = 1000  # that the pilot aims to hold of the rarest arm, event or level of `by`
PILOT_STREAM = 0


def pilot_share(roles: Roles, survey: Survey) -> float:
    factors = (roles.parsed.outcome, *roles.parsed.treatments)
    columns = {factor.columns[0] for factor in factors} | {roles.by.column if roles.by else None}
    rarest = min(
        (
            min(counts.values())
            for variable, counts in survey.counts.items()
            if variable.column in columns
            and (variable not in survey.low or len(counts) <= FEW_VALUES)
        ),
        default=survey.kept,
    )
    rarest = min([rarest, *(+survey.nonzero).values()])
    wanted = max(PILOT_ROWS, survey.kept / 20, RAREST_ROWS * survey.kept / rarest)
    # However large the data, the pilot must hold enough of its rarest kind of row to fit.
    size = max(min(wanted, MOST_PILOT_ROWS), min(100 * survey.kept / rarest, 10 * MOST_PILOT_ROWS))
    return 1.0 if survey.kept < 2 * size else size / survey.kept


def _pilot_part(levels: Levels, share: float, seed: int, part: tuple) -> tuple[Values, Array]:
    values, kept = levels.read(part[0])
    position = part[1] + np.arange(kept.sum())
    chosen = np.flatnonzero(scramble(position, seed, PILOT_STREAM) < share)
    return {variable: column[chosen] for variable, column in values.items()}, position[chosen]


def draw_pilot(partitions: Chunks, levels: Levels, share: float, seed: int) -> tuple[Values, Array]:
    parts, positions = zip(*partitions.map(partial(_pilot_part, levels, share, seed)).collect())
    if len(parts) == 1:
        return parts[0], positions[0]
    values = {
        v: (union_categoricals if v in levels.labels else np.concatenate)([p[v] for p in parts])
        for v in parts[0]
    }
    return values, np.concatenate(positions)

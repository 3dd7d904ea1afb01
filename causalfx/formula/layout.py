"""What the core must know about the columns: their tame ranges, and the kind of outcome."""

from typing import Any

import numpy as np

from causalfx.formula.encoder import Encoder
from causalfx.formula.factors import Variable
from causalfx.formula.roles import Roles
from causalfx.formula.survey import Survey
from causalfx.formula.terms import Columns
from causalfx.formula.treatment import (
    Treatment,
)
from causalfx.formula.value_checks import tame_limits, wild_note
from causalfx.rows import Array, Layout, Rows


def _extremes(part: Any, column: Array, survey: Survey) -> tuple[float, float]:
    """Over all rows for a bare column, and over the pilot for anything else."""
    if isinstance(part, Columns) and part.spec is None:
        return survey.low[part.variables[0]], survey.high[part.variables[0]]
    return column.min(), column.max()


def describe_layout(
    roles: Roles,
    encoder: Encoder,
    survey: Survey,
    pilot: Rows,
    treatments: tuple[Treatment, ...],
    terms: list[str],
) -> tuple[Layout, list[str]]:
    notes: list[str] = []
    limits, wild = [], []
    parts = [part for part in encoder.numeric for _ in range(getattr(part, "width", 1))]
    for part, column, term in zip(parts, pilot.numeric.T, terms):
        extremes = _extremes(part, column, survey)
        limits.append(tame_limits(column, *extremes))
        wild.append(limits[-1] != extremes)
        notes += wild_note(term, extremes, limits[-1]) if getattr(part, "width", 1) == 1 else []
    extremes = _extremes(encoder.outcome, pilot.outcome, survey)
    notes += wild_note(roles.parsed.outcome.label, extremes, tame_limits(pilot.outcome, *extremes))
    for treatment in treatments:
        if treatment.levels and all(type(level) in (int, float) for level in treatment.levels):
            ends = min(treatment.levels), max(treatment.levels)
            notes += wild_note(treatment.name, ends, tame_limits(np.array(treatment.levels), *ends))
    dose_limits, wild_doses = [], []
    for treatment in (each for each in treatments if not each.levels):
        tame = (treatment.low, treatment.high)
        variable = Variable(treatment.name)
        note = wild_note(treatment.name, (survey.low[variable], survey.high[variable]), tame)
        notes += note
        wild_doses.append(bool(note))
        scaled = treatment.to_core(np.r_[np.clip(treatment.observed, *tame), tame])
        dose_limits.append((scaled.min(), scaled.max()))
    layout = Layout(
        arms=len(treatments[0].levels) if treatments else 0,
        outcome_kind=_outcome_kind(encoder.outcome, pilot.outcome, extremes, survey),
        factor_sizes=tuple(len(encoder.levels.labels[factor]) for factor in encoder.factors),
        limits=np.reshape(limits, (-1, 2)),
        wild=np.array(wild, dtype=bool),
        dose_limits=np.reshape(dose_limits, (-1, 2)),
        wild_doses=tuple(wild_doses),
        clustered=roles.cluster is not None,
    )
    return layout, notes


def _outcome_kind(part: Any, outcome: Array, extremes: tuple[float, float], survey: Survey) -> str:
    bare = isinstance(part, Columns) and part.spec is None
    if np.any(outcome % 1) or (bare and part.variables[0] in survey.fractional):
        return "continuous"
    if extremes == (0, 1):
        return "binary"
    # Scores on a scale, and counts that stay far from zero, need no logarithm.
    skewed = np.mean((outcome - outcome.mean()) ** 3) > 0.5 * outcome.std() ** 3
    return "count" if extremes[0] == 0 and skewed else "continuous"

"""What the core must know about the columns: their ranges, with and without outliers."""

from dataclasses import replace
from typing import Any

import numpy as np

from causalfx.data.chunks import Chunks
from causalfx.data.rows import Adoption, Array, Panel, Rows, Schema
from causalfx.formula.column_summary import ColumnSummary
from causalfx.formula.design_checks import check_clusters, check_strata
from causalfx.formula.encoder import Encoder
from causalfx.formula.factors import Variable
from causalfx.formula.fixed_effects import nested
from causalfx.formula.roles import Roles
from causalfx.formula.terms import Columns
from causalfx.formula.treatment import Treatment
from causalfx.formula.value_checks import dose_note, outlier_note, usual_range


def _is_bare(part: Any) -> bool:
    return isinstance(part, Columns) and part.spec is None


def _extremes(part: Any, column: Array, summary: ColumnSummary) -> tuple[float, float]:
    """Over all rows for a bare column, and over the subsample for anything else."""
    if _is_bare(part):
        return summary.low[part.variables[0]], summary.high[part.variables[0]]
    return column.min(), column.max()


def _telling_outcomes(rows: Rows) -> list[Array]:
    """The extremes, and a value that is neither 0 nor 1 if there is one."""
    others = rows.outcome[(rows.outcome != 0) & (rows.outcome != 1)]
    return [np.r_[rows.outcome.min(), rows.outcome.max(), others[:1]]] if len(rows) else []


def _outcome_values(part: Any, summary: ColumnSummary, chunks: Chunks) -> Array:
    """Enough of all the rows' outcomes to give their range, and to show whether they are 0/1."""
    if isinstance(part, Variable):
        return np.array([0.0, 1.0])
    if _is_bare(part):
        (variable,) = part.variables
        return np.array([summary.low[variable], summary.high[variable], *summary.counts[variable]])
    return np.concatenate(chunks.map(_telling_outcomes).total())


def _units(rows: Rows) -> list[Array]:
    return [np.unique(rows.unit)]


def _strata_sizes(encoder: Encoder, summary: ColumnSummary, chunks: Chunks) -> Array:
    if encoder.strata is None:
        return np.zeros(0, int)
    labels = encoder.levels.labels[encoder.strata]
    sizes = np.array([summary.counts[encoder.strata][label] for label in labels])
    if encoder.clusters:
        sizes = np.bincount(np.unique(np.concatenate(chunks.map(_units).total())) % len(labels))
        check_clusters(int(sizes.sum()), encoder.clusters[0].column)
    check_strata(encoder.strata.column, labels, sizes)
    return sizes


def describe_schema(
    roles: Roles,
    encoder: Encoder,
    summary: ColumnSummary,
    chunks: Chunks,
    subsample: Rows,
    treatments: tuple[Treatment, ...],
    terms: list[str],
    adoption: Adoption | None,
) -> tuple[Schema, list[str]]:
    notes: list[str] = []
    limits, outlying = [], []
    parts = [part for part in encoder.numeric for _ in range(getattr(part, "width", 1))]
    for part, column, term in zip(parts, subsample.numeric.T, terms):
        extremes = _extremes(part, column, summary)
        limits.append(usual_range(column, *extremes))
        outlying.append(limits[-1] != extremes)
        if getattr(part, "width", 1) == 1:
            notes += outlier_note(term, extremes, limits[-1])
    outcomes = _outcome_values(encoder.outcome, summary, chunks)
    outcome_limits = float(outcomes.min()), float(outcomes.max())
    usual = usual_range(subsample.outcome, *outcome_limits)
    if not (roles.parsed.offset or roles.follow_up):  # where far values have little say
        notes += outlier_note(roles.parsed.outcome.label, outcome_limits, usual)
    dose_tails, dose_fences = [], []
    for treatment in treatments:
        if not treatment.levels:
            variable = Variable(treatment.name)
            extremes, fences = (summary.low[variable], summary.high[variable]), treatment.fences
            usual = usual_range(treatment.observed, *extremes)
            notes += dose_note(treatment.name, extremes, usual, fences)
            dose_tails.append(np.sort(treatment.to_core(summary.tails[variable])))
            dose_fences.append(_core_range(treatment, fences))
        elif all(type(level) in (int, float) for level in treatment.levels):
            ends = min(treatment.levels), max(treatment.levels)
            usual = usual_range(np.array(treatment.levels), *ends)
            notes += outlier_note(treatment.name, ends, usual)
    schema = Schema(
        arms=len(treatments[0].levels) if treatments else 0,
        binary=bool(np.isin(outcomes, (0, 1)).all()) and not roles.parsed.offset,
        outcome_limits=outcome_limits,
        factor_sizes=encoder.sizes(encoder.factors),
        limits=np.reshape(limits, (-1, 2)),
        outlying=np.array(outlying, dtype=bool),
        dose_tails=np.transpose(dose_tails),
        dose_fences=np.reshape(dose_fences, (-1, 2)),
        clustered=bool(roles.clusters),
        strata=_strata_sizes(encoder, summary, chunks),
        panel=None,
        follow_up=roles.follow_up,
        rate=roles.parsed.offset is not None,
    )
    if encoder.absorbed:
        inside = nested(subsample.absorbed, schema.clusters(subsample))
        schema = replace(schema, panel=Panel(encoder.sizes(encoder.absorbed), inside, adoption))
    return schema, notes


def _core_range(treatment: Treatment, ends: tuple[float, float]) -> tuple[float, float]:
    scaled = treatment.to_core(np.r_[np.clip(treatment.observed, *ends), ends])
    return scaled.min(), scaled.max()

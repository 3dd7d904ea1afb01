"""Build the frozen design in two passes: a survey of every column, then a pilot sample."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from causalfx.chunks import Chunks
from causalfx.errors import DataError, FormulaError, check_count, check_option, listing
from causalfx.formula import design_checks as checks
from causalfx.formula.encoder import Encoder, Levels
from causalfx.formula.factors import Factor, Variable
from causalfx.formula.frames import Frame, column_names
from causalfx.formula.parse import Term, term_label
from causalfx.formula.roles import Request, Roles
from causalfx.formula.survey import FEW_VALUES, Reader, Survey
from causalfx.formula.terms import Columns, Values, check_width
from causalfx.formula.treatment import (
    Treatment,
    check_single_column,
    control_first,
    ordered_levels,
)
from causalfx.formula.value_checks import tame_limits, wild_note
from causalfx.rows import Array, Layout, Rows, Sample, scramble

PILOT_ROWS = 5000  # at least; it grows to a twentieth of the rows
MOST_PILOT_ROWS = 40_000
RAREST_ROWS = 1000  # that the pilot aims to hold of the rarest arm, event or level of `by`
PILOT_STREAM = 0


@dataclass(frozen=True)
class Description:
    """What a result needs to speak in the user's terms. It holds no more rows than the pilot."""

    formula: str
    outcome: str
    event: Any  # the label that counts as 1, if the outcome has two labels
    treatments: tuple[Treatment, ...]
    adjusted: tuple[str, ...]
    covariate_names: tuple[str, ...]  # of the numeric columns, then of every factor's dummies
    covariate_terms: tuple[str, ...]  # the term that each of those belongs to
    extra_dose_terms: tuple[str, ...]
    encoder: Encoder
    nobs: int
    dropped: int
    reasons: str
    clusters: int | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Design:
    sample: Sample
    description: Description
    frame: Frame
    dose_terms: tuple[Term, ...]


def build_design(request: Request, data: Any, missing: str, seed: int) -> Design:
    check_option("missing", missing, ["drop", "raise"])
    check_count("seed", seed, 0)
    roles = Roles.of(request, column_names(data))
    frame = Frame.of(data, list(dict.fromkeys(variable.column for variable in roles.variables)))
    kinds = {column: frame.kind(column) for column in frame.table.columns}
    checks.check_kinds(roles, kinds)
    reader = Reader(tuple(roles.variables), kinds, roles.weights)
    partitions = frame.partitions()
    watched = {v for f in (roles.parsed.outcome, *roles.parsed.treatments) for v in f.variables}
    surveys = partitions.map(partial(Survey.of, reader, watched, roles.cluster)).collect()
    survey = Survey.merge(surveys)
    checks.check_survey(roles, reader, survey, missing)

    roles, levels = _levels(roles, reader, survey, frame)
    partitions = partitions.zip(np.cumsum([0] + [part.kept for part in surveys]).tolist())
    share = _pilot_share(roles, survey)
    values, position = _draw_pilot(partitions, levels, share, seed)
    encoder = _learn_encoder(roles, levels, survey, values)
    pilot = encoder.encode(values, position)
    chunks = Chunks([pilot]) if share == 1 else partitions.map(encoder.partition_rows)

    names, terms = _covariate_names(encoder)
    treatments = tuple(_treatment(part, levels, survey, values) for part in encoder.doses)
    layout, notes = _layout(roles, encoder, survey, pilot, treatments, terms)
    checks.check_pilot(roles, encoder, pilot, treatments, terms)
    clusters = len(levels.labels[roles.cluster]) if roles.cluster else None
    outcome = encoder.outcome
    description = Description(
        formula=request.formula,
        outcome=roles.parsed.outcome.label,
        event=levels.labels[outcome][1] if isinstance(outcome, Variable) else None,
        treatments=treatments,
        adjusted=tuple(
            dict.fromkeys(c for t in roles.parsed.covariates for f in t for c in f.columns)
        ),
        covariate_names=tuple(names),
        covariate_terms=tuple(terms),
        extra_dose_terms=tuple(
            term_label(t) for t in roles.parsed.dose_terms if not all(f.treated for f in t)
        ),
        encoder=encoder,
        nobs=survey.kept,
        dropped=survey.rows - survey.kept,
        reasons=survey.reasons,
        clusters=clusters,
        notes=tuple(notes + checks.notes(survey, pilot, clusters)),
    )
    sample = Sample(chunks, pilot, layout, survey.kept, clusters or survey.kept, seed)
    return Design(sample, description, frame, roles.parsed.dose_terms)


def _levels(roles: Roles, reader: Reader, survey: Survey, frame: Frame) -> tuple[Roles, Levels]:
    """Fix every variable's levels, and decide whether the treatment is one of them."""
    counts = dict(survey.counts)
    treatments = roles.parsed.treatments
    few = [
        factor
        for factor in treatments
        if reader.labelled(factor.variables[0]) or len(counts[factor.variables[0]]) <= FEW_VALUES
    ]
    if few and len(treatments) > 1:
        raise DataError(
            f"A joint surface needs doses with more than {FEW_VALUES} numeric values each, which "
            f"{listing(f.columns[0] for f in few)} lacks. Pass it as by=, or combine the "
            "treatments into one column of labels."
        )
    if not few and any(factor.control is not None for factor in treatments):
        raise FormulaError(
            "control= is for a treatment with levels. For a dose, name the reference when you "
            "ask: fit.contrast(10, versus=0)."
        )
    if few:
        variable = few[0].variables[0]
        if not few[0].bare and reader.labelled(variable):
            raise FormulaError(f"Add {few[0].label[6:-1]} to the data as a column, and treat that.")
        roles = roles.with_arms()
        counts[Variable(variable.column, True)] = counts[variable]
        reader = Reader(tuple(roles.variables), reader.kinds, reader.weights)
    labels = {}
    for variable in filter(reader.labelled, reader.variables):
        kind, own = reader.kinds[variable.column], counts[variable]
        dtype = frame.table[variable.column].dtype
        order = dtype.categories.tolist() if kind == "ordered" else None
        # Clusters are numbered as they appear, so that their labels decide nothing.
        found = list(own) if variable == roles.cluster else ordered_levels(own, order)
        if few and variable == roles.parsed.treatments[0].variables[0]:
            found = control_first(
                few[0], [bool(v) for v in found] if kind == "flag" else found, own
            )
        if dtype == np.float32 and not isinstance(found[0], int):
            found = [float(str(np.float32(label))) for label in found]
        labels[variable] = pd.Index(found, dtype=object, tupleize_cols=False)
        labels[variable].get_indexer(labels[variable][:1])  # builds its table before any thread
    return roles, Levels(reader, labels)


def _pilot_share(roles: Roles, survey: Survey) -> float:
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
    wanted = max(PILOT_ROWS, survey.kept / 20, RAREST_ROWS * survey.kept / rarest)
    # However large the data, the pilot must hold enough of its rarest kind of row to fit.
    size = max(min(wanted, MOST_PILOT_ROWS), min(100 * survey.kept / rarest, 10 * MOST_PILOT_ROWS))
    return 1.0 if survey.kept < 2 * size else size / survey.kept


def _pilot_part(levels: Levels, share: float, seed: int, part: tuple) -> tuple[Values, Array]:
    values, kept = levels.read(part[0])
    position = part[1] + np.arange(kept.sum())
    chosen = np.flatnonzero(scramble(position, seed, PILOT_STREAM) < share)
    return {variable: column[chosen] for variable, column in values.items()}, position[chosen]


def _draw_pilot(
    partitions: Chunks, levels: Levels, share: float, seed: int
) -> tuple[Values, Array]:
    parts, positions = zip(*partitions.map(partial(_pilot_part, levels, share, seed)).collect())
    if len(parts) == 1:
        return parts[0], positions[0]
    values = {
        v: (union_categoricals if v in levels.labels else np.concatenate)([p[v] for p in parts])
        for v in parts[0]
    }
    return values, np.concatenate(positions)


def _with_extremes(term: Term, survey: Survey, values: Values) -> Values:
    """The pilot, with each column's extremes in it, so that a spline's bounds hold every row."""
    own = {variable: values[variable] for factor in term for variable in factor.variables}
    for variable in own.keys() & survey.low.keys():
        column = own[variable] = own[variable].copy()
        column[[column.argmin(), column.argmax()]] = survey.low[variable], survey.high[variable]
    return own


def _learn_encoder(roles: Roles, levels: Levels, survey: Survey, values: Values) -> Encoder:
    def plain_levels(term: Term) -> bool:
        return len(term) == 1 and term[0].bare and term[0].variables[0] in levels.labels

    def learn(*term: Factor) -> Columns | Variable:
        if plain_levels(term):
            return term[0].variables[0]
        # One column is enough for a spline, and extremes of several may never meet in a row.
        simple = all(factor.bare or len(factor.variables) > 1 for factor in term)
        return Columns.learn(term, values if simple else _with_extremes(term, survey, values))

    sizes = {
        term: len(levels.labels[term[0].variables[0]])
        for term in roles.covariates
        if plain_levels(term)
    }
    factors = [term for term in sizes if sizes[term] > 2]
    width = sum(sizes[term] for term in factors)
    numeric = []
    for term in roles.covariates:
        if term not in factors:
            numeric.append(learn(*term))
            width += getattr(numeric[-1], "width", 1)
            check_width(width, "The formula")
    check_width(width, "The formula")
    outcome, *doses = (learn(f) for f in (roles.parsed.outcome, *roles.parsed.treatments))
    if isinstance(outcome, Columns):
        check_single_column(outcome, "outcome", "Fit one numeric outcome at a time.")
    for dose in doses:
        if isinstance(dose, Columns):
            check_single_column(dose, "treatment", "Mark the dose itself: treat(dose).")
    scale = survey.high[roles.weights] if roles.weights else 1.0
    return Encoder(
        levels,
        outcome,
        tuple(doses),
        tuple(numeric),
        tuple(term[0].variables[0] for term in factors),
        roles.splitters,
        roles.weights,
        roles.cluster,
        roles.by,
        roles.propensity,
        scale,
    )


def _covariate_names(encoder: Encoder) -> tuple[list[str], list[str]]:
    named: list[tuple[str, str]] = []
    for part in (*encoder.numeric, *encoder.factors):
        if isinstance(part, Variable):
            labels = encoder.levels.labels[part]
            shown = labels if len(labels) > 2 else labels[-1:]
            named += [(f"{part.column} = {label}", part.column) for label in shown]
        elif part.width == 1:
            named.append((part.label, part.label))
        else:
            named += [(f"{part.label}[{i + 1}]", part.label) for i in range(part.width)]
    return [name for name, _ in named], [term for _, term in named]


def _treatment(
    part: Columns | Variable, levels: Levels, survey: Survey, values: Values
) -> Treatment:
    if isinstance(part, Variable):
        return Treatment(part.column, values[part].codes, tuple(levels.labels[part]))
    (variable,) = part.variables
    low, high = tame_limits(values[variable], survey.low[variable], survey.high[variable])
    transform = None if part.spec is None else part
    return Treatment(variable.column, values[variable], (), low, high, transform)


def _extremes(part: Any, column: Array, survey: Survey) -> tuple[float, float]:
    """Over all rows for a bare column, and over the pilot for anything else."""
    if isinstance(part, Columns) and part.spec is None:
        return survey.low[part.variables[0]], survey.high[part.variables[0]]
    return column.min(), column.max()


def _layout(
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

"""Build the frozen design in two passes: a summary of every column, then a subsample."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from causalfx.data.chunks import Chunks
from causalfx.data.rows import Sample, Schema, with_tails
from causalfx.errors import DataError, FormulaError, listing
from causalfx.formula import design_checks as checks
from causalfx.formula.adoption import Factors
from causalfx.formula.column_summary import FEW_VALUES, ColumnSummary, Reader
from causalfx.formula.dropped import dropped_note
from causalfx.formula.encoder import Encoder, Levels
from causalfx.formula.factors import Variable
from causalfx.formula.fixed_effects import absorbing, too_fine, unabsorbed_note, with_clusters
from causalfx.formula.frames import Frame, column_names
from causalfx.formula.learning import learn_encoder
from causalfx.formula.outcomes import as_plain_columns
from causalfx.formula.parse import Term, term_label
from causalfx.formula.roles import Request, Roles
from causalfx.formula.schema import describe_schema
from causalfx.formula.subsample import draw_subsample, subsample_share
from causalfx.formula.terms import Columns, Values
from causalfx.formula.treatment import (
    Treatment,
    check_arms,
    control_first,
    ordered_levels,
)
from causalfx.formula.value_checks import dose_fences


@dataclass(frozen=True)
class Description:
    """What a result needs to speak in the user's terms. Its only rows are the subsample's."""

    formula: str
    outcome: str
    logged: bool  # whether the outcome is a logarithm
    binary: bool  # whether it is 0 or 1 wherever it was recorded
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
    clusters: tuple[int, ...]  # how many there are of each way
    censored: bool  # whether the outcome is a time to an event
    adopts_control: bool  # whether the arm that units take up over time is the reference
    notes: tuple[str, ...]
    flags: frozenset[str] = frozenset()  # the covariates that are 0 or 1
    incomplete: str = ""  # how many of the rows used have gaps, and in what
    unobserved: int = 0  # how many of them lack the outcome
    imputations: int = 0


@dataclass(frozen=True)
class Design:
    sample: Sample
    description: Description
    frame: Frame
    dose_terms: tuple[Term, ...]


def read(request: Request, data: Any) -> tuple[Roles, Frame]:
    roles = Roles.of(request, column_names(data))
    checks.check_absorbs(roles, request)
    frame = Frame.of(data, list(dict.fromkeys(variable.column for variable in roles.variables)))
    return as_plain_columns(roles, frame)


def build_design(request: Request, data: Any, missing: str, seed: int) -> Design:
    return design_of(request, *read(request, data), missing, seed)


def design_of(request: Request, roles: Roles, frame: Frame, missing: str, seed: int) -> Design:
    kinds = {variable.column: frame.kind(variable.column) for variable in roles.variables}
    checks.check_kinds(roles, kinds)
    reader = Reader(tuple(roles.variables), kinds, roles.weights)
    partitions = frame.partitions()
    watched = {v for f in (roles.parsed.outcome, *roles.parsed.treatments) for v in f.variables}
    unlimited = roles.identifiers | {v for v in roles.plain_terms.values() if v.as_levels}
    summaries = partitions.map(partial(ColumnSummary.of, reader, watched, unlimited)).collect()
    summary = ColumnSummary.merge(summaries)
    checks.check_complete(summary, missing)
    fine = too_fine(roles, summary, request)
    request = replace(request, absorbs=request.absorbs and not roles.follow_up)
    if request.absorbs:
        roles, fine = absorbing(roles, summary, request, fine), []
    checks.check_summary(roles, reader, summary)

    unlike = dropped_note(summary, roles.modelled) if missing == "drop" else []
    roles, levels = _levels(roles, reader, summary, frame, request.least_arm_rows)
    partitions = partitions.zip(np.cumsum([0] + [part.kept for part in summaries]).tolist())
    share = subsample_share(roles, summary)
    values, position = draw_subsample(partitions, levels, roles.parsed.absorbed, share, seed)
    adoption, drawn_by = None, roles.parsed.absorbed
    if request.absorbs and (
        found := Factors(roles, summary, levels, values).find_adoption(partitions)
    ):
        timeline, spells = found
        roles = absorbing(roles, summary, request, [timeline.unit, timeline.time])
        adoption = timeline.adoption(spells, roles.parsed.absorbed, levels)
    if roles.parsed.absorbed != drawn_by:
        values, position = draw_subsample(partitions, levels, roles.parsed.absorbed, share, seed)
    roles, cluster_notes = with_clusters(Factors(roles, summary, levels, values), request, adoption)
    encoder = learn_encoder(roles, levels, summary, values)
    subsample = encoder.encode(values, position)
    chunks = Chunks([subsample]) if share == 1 else partitions.map(encoder.partition_rows)

    names, terms = _covariate_names(encoder)
    treatments = tuple(_treatment(part, levels, summary, values) for part in encoder.doses)
    if len(treatments) > 1 and treatments[0].levels:
        treatments = (Treatment.of_cells(treatments),)
    schema, notes = describe_schema(
        roles, encoder, summary, chunks, subsample, treatments, terms, adoption
    )
    notes += unlike + cluster_notes
    notes += checks.check_subsample(roles, encoder, subsample, treatments, terms)
    if request.treated and not (request.as_written or roles.propensity):
        notes += unabsorbed_note(fine)
    description = _describe(
        request, roles, encoder, summary, schema, treatments, (names, terms), notes
    )
    is_flag = np.all((subsample.numeric == 0) | (subsample.numeric == 1), axis=0)
    description = replace(description, flags=frozenset(compress(names, is_flag)))
    units = max(description.clusters, default=summary.kept)
    sample = Sample(chunks, subsample, schema, summary.kept, units, seed)
    return Design(sample, description, frame, roles.parsed.dose_terms)


def _describe(
    request: Request,
    roles: Roles,
    encoder: Encoder,
    summary: ColumnSummary,
    schema: Schema,
    treatments: tuple[Treatment, ...],
    covariates: tuple[list[str], list[str]],
    notes: list[str],
) -> Description:
    names, terms = covariates
    clusters = encoder.sizes(roles.clusters)
    if clusters and roles.strata:
        clusters = (int(schema.strata.sum()),)
    outcome = encoder.outcome
    return Description(
        formula=request.formula,
        outcome=roles.parsed.outcome.label,
        logged=roles.parsed.outcome.logged,
        binary=schema.binary,
        event=encoder.levels.labels[outcome][1] if isinstance(outcome, Variable) else None,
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
        nobs=summary.kept,
        dropped=summary.rows - summary.kept,
        reasons=summary.reasons,
        clusters=clusters,
        censored=roles.follow_up is not None,
        adopts_control=bool(schema.panel and schema.panel.before),
        notes=tuple(notes + checks.notes(roles, summary, min(clusters, default=None))),
    )


def _levels(
    roles: Roles, reader: Reader, summary: ColumnSummary, frame: Frame, least_arm_rows: int
) -> tuple[Roles, Levels]:
    """Fix every variable's levels, and decide whether the treatment is one of them."""
    counts = dict(summary.counts)
    treatments = roles.parsed.treatments
    few = [
        factor
        for factor in treatments
        if reader.labelled(factor.variables[0]) or len(counts[factor.variables[0]]) <= FEW_VALUES
    ]
    if 0 < len(few) < len(treatments):
        raise DataError(
            f"A joint surface needs doses with more than {FEW_VALUES} numeric values each, which "
            f"{listing(f.columns[0] for f in few)} lacks. Pass it as by=, or cut the doses into "
            "levels too."
        )
    if not few and any(factor.control is not None for factor in treatments):
        raise FormulaError(
            "control= is for a treatment with levels. For a dose, name the reference when you "
            "ask: fit.contrast(10, versus=0)."
        )
    for factor in few:
        if not factor.bare and reader.labelled(factor.variables[0]):
            raise FormulaError(f"Add {factor.label[6:-1]} to the data as a column, and treat that.")
        counts[Variable(factor.columns[0], True)] = counts[factor.variables[0]]
    arms = {Variable(factor.columns[0], True): factor for factor in few}
    if few:
        roles = roles.with_arms()
        reader = Reader(tuple(roles.variables), reader.kinds, reader.weights)
    labels = {}
    for variable in filter(reader.labelled, reader.variables):
        kind, own = reader.kinds[variable.column], counts[variable]
        dtype = frame.table[variable.column].dtype
        # Dask's unordered categories come in an order that depends on the partitioning.
        declared = kind == "ordered" or (kind == "category" and not frame.lazy)
        order = summary.declared_order(variable) if declared else None
        # Clusters are numbered as they appear, so that their labels decide nothing.
        found = list(own) if variable in roles.clusters else ordered_levels(own, order)
        if variable in arms:
            found = [bool(label) for label in found] if kind == "flag" else found
            check_arms(variable.column, own, least_arm_rows)
            found = control_first(arms[variable], found)
        if dtype == np.float32 and not isinstance(found[0], int):
            found = [float(str(np.float32(label))) for label in found]
        labels[variable] = pd.Index(found, dtype=object, tupleize_cols=False)
        labels[variable].get_indexer(labels[variable][:1])  # builds its table before any thread
    return roles, Levels(reader, labels)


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
    part: Columns | Variable, levels: Levels, summary: ColumnSummary, values: Values
) -> Treatment:
    if isinstance(part, Variable):
        return Treatment(part.column, values[part].codes, tuple(levels.labels[part]))
    (variable,) = part.variables
    low, high = dose_fences(
        with_tails(values[variable], summary.tails[variable]),
        summary.low[variable],
        summary.high[variable],
    )
    transform = None if part.spec is None else part
    return Treatment(variable.column, values[variable], (), low, high, transform)

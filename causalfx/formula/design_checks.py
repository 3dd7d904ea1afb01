"""Refusals that depend on a column's role, at each stage of building the design."""

from collections.abc import Iterable

import numpy as np

from causalfx.data.rows import Array, Rows
from causalfx.errors import DataError, FormulaError, listing
from causalfx.formula.column_summary import FEW_VALUES, ColumnSummary, Reader
from causalfx.formula.encoder import Encoder
from causalfx.formula.factors import Variable
from causalfx.formula.fixed_effects import check_absorbed
from causalfx.formula.roles import Request, Roles
from causalfx.formula.terms import Columns
from causalfx.formula.text_checks import check_labels, check_no_blanks, check_spellings
from causalfx.formula.treatment import Treatment, each_apart
from causalfx.formula.value_checks import (
    check_not_id,
    check_outcome_distinct,
    check_treatment_distinct,
)

LEAST_ROWS = 20
LEAST_CLUSTERS = 10
FEW_CLUSTERS = 25
MOST_BY_LEVELS = 20
CHECKED_ROWS = 2000
LARGEST = 1e100
ROUNDED = 0.015  # as thirds are, when written as 0.33


def check_kinds(roles: Roles, kinds: dict[str, str]) -> None:
    chances = (("propensity", each) for each in roles.propensity.values())
    for role, variable in (("weights", roles.weights), *chances):
        if isinstance(variable, Variable) and kinds[variable.column] not in ("number", "flag"):
            raise DataError(f"{role}={variable.column!r} must hold numbers. Use pd.to_numeric.")
    for factor in (roles.parsed.outcome, *roles.parsed.treatments):
        column = factor.columns[0]
        if factor.bare and kinds[column] == "date" and not factor.variables[0].as_levels:
            raise DataError(
                f"{column} holds dates, which can only be covariates. Turn it into a number "
                f"first, as in (df[{column!r}] - start).dt.days."
            )


def check_absorbs(roles: Roles, request: Request) -> None:
    if roles.parsed.absorbed and roles.parsed.outcome.call in ("Surv", "rmst"):
        raise FormulaError("A censored time takes no fixed effects. Write C(group) instead.")
    if roles.parsed.absorbed and not request.absorbs:
        raise FormulaError(
            "Fixed effects after | need a treatment, the default method or 'linear', and no "
            "learner= or propensity=. Otherwise write C(group), if its levels are few and large."
        )


def check_complete(summary: ColumnSummary, missing: str) -> None:
    if missing == "raise" and set(summary.dropped) - {"zero weight"}:
        raise DataError(
            f"Some rows are incomplete ({summary.reasons}). Fill them in, or pass missing='drop' "
            "or 'adjust'."
        )
    check_enough(summary.kept, f" of {summary.rows:,} ({summary.reasons})" * bool(summary.dropped))


def check_summary(roles: Roles, reader: Reader, summary: ColumnSummary) -> None:
    _check_by(roles, summary)
    for variable in filter(reader.labelled, reader.variables):
        counts = summary.counts[variable]
        _check_not_rounded(variable.column, counts)
        if variable in (*roles.identifiers, roles.by):
            check_no_blanks(variable.column, counts)
        if variable in roles.parsed.absorbed:
            check_absorbed(variable.column, counts, summary.kept)
        if variable in roles.clusters and not roles.strata:  # labels may recur across strata
            check_clusters(len(counts), variable.column)
        if variable in roles.identifiers and variable.as_levels:
            labels = [label for label in counts if isinstance(label, str)]
            check_spellings(variable.column, labels, identifiers=True)
        else:
            declared = variable.as_levels or reader.kinds[variable.column] != "text"
            check_labels(variable.column, counts, summary.kept, declared)
    for variable, low in summary.low.items():
        high = summary.high[variable]
        if max(-low, high) > LARGEST or 0 < high - low < 1 / LARGEST:
            raise DataError(
                f"{variable.column} runs from {low:g} to {high:g}, which is beyond reliable "
                "arithmetic. Rescale it, or replace a code for missing with NaN."
            )
    _check_weights(roles, summary)
    _check_variation(roles, reader, summary)


def _check_not_rounded(column: str, labels: Iterable) -> None:
    if any(isinstance(label, float) and abs(label) > 2**53 for label in labels):
        raise DataError(
            f"{column} holds labels that are too long for floating point, so different ones may "
            "have merged. Read the column as text, or with dtype='Int64'."
        )


def check_enough(rows: int, context: str = "") -> None:
    if rows < LEAST_ROWS:
        raise DataError(
            f"Only {rows} complete rows remain{context}, and at least {LEAST_ROWS} are needed for "
            "an honest interval. Use more rows, pass missing='adjust', or leave out a column with "
            "many missing values."
        )


def check_clusters(clusters: int, name: str) -> None:
    if clusters < LEAST_CLUSTERS:
        raise DataError(
            f"{name} has only {clusters} clusters, and at least {LEAST_CLUSTERS} are needed to "
            "estimate how much they vary. Cluster at a finer level, or adjust for them with C()."
        )


def check_strata(column: str, labels: Iterable, sizes: Array) -> None:
    if lonely := [repr(label) for label, size in zip(labels, sizes) if size < 2]:
        raise DataError(
            f"A stratum needs two sampling units to show how they vary, and {column} = "
            f"{listing(lonely)} has one. Merge it with a similar stratum."
        )


def _check_weights(roles: Roles, summary: ColumnSummary) -> None:
    if roles.weights and summary.low[roles.weights] < 0:
        raise DataError(
            f"{roles.weights.column} has negative weights, down to {summary.low[roles.weights]:g}. "
            "Sampling weights are positive: correct them, or mark them as missing."
        )
    for known in roles.propensity.values():
        ends = [summary.low[known], summary.high[known]] if isinstance(known, Variable) else [known]
        if not all(0 < end < 1 for end in ends):
            raise DataError(
                f"A propensity must lie strictly between 0 and 1, but it reaches "
                f"{listing(f'{end:g}' for end in ends if not 0 < end < 1)}. Give probabilities, "
                "and leave out rows that could receive only one arm."
            )


def _check_variation(roles: Roles, reader: Reader, summary: ColumnSummary) -> None:
    outcome = roles.parsed.outcome
    for factor in (outcome, *roles.parsed.treatments):
        counts = summary.counts[factor.variables[0]]
        if len(factor.variables) == 1 and len(counts) == 1:
            role = "outcome" if factor is outcome else "treatment"
            raise DataError(
                f"The {role} {factor.columns[0]} is constant: it is {next(iter(counts))!r} in "
                f"every complete row{', and any other arm is empty' * factor.treated}, so there is "
                "nothing to compare. Check the column, any filter, and missing values "
                f"({summary.reasons or 'none'})."
            )
    labels = summary.counts[outcome.variables[0]]
    if outcome.bare and reader.labelled(outcome.variables[0]) and len(labels) > 2:
        raise DataError(
            f"The outcome {outcome.label} has {len(labels)} labels ({listing(map(repr, labels), 5)}"
            f"), which have no average. Model one of them, as in I({outcome.columns[0]} == "
            f"{next(iter(labels))!r}), or convert it to numbers."
        )


def _check_by(roles: Roles, summary: ColumnSummary) -> None:
    if roles.by and not 1 < len(summary.counts[roles.by]) <= MOST_BY_LEVELS:
        raise DataError(
            f"by={roles.by.column!r} has {len(summary.counts[roles.by]):,} levels, and it needs "
            f"from 2 to {MOST_BY_LEVELS}. Group a numeric column first, for instance with pd.qcut."
        )


def check_subsample(
    roles: Roles,
    encoder: Encoder,
    subsample: Rows,
    treatments: tuple[Treatment, ...],
    terms: list[str],
) -> list[str]:
    """Refuse covariates that repeat another role, and return notes on those that may."""
    outcome, chances = roles.parsed.outcome.label, subsample.propensity
    if chances.shape[1] > 1 and np.abs(chances.sum(1) - 1).max() > ROUNDED:
        worst = max(chances.sum(1), key=lambda total: abs(total - 1))
        raise DataError(f"The chances in propensity= add up to {worst:g}. Make them add up to 1.")
    if np.ptp(subsample.outcome) == 0:
        raise DataError(f"The outcome {outcome} is constant, so there is nothing to compare.")
    for treatment, values in zip(treatments, subsample.dose.T):
        if treatment.transform is not None and len(np.unique(values)) <= FEW_VALUES:
            raise DataError(
                f"{treatment.transform.label} leaves only a few values. Add them to the data as a "
                "column, and treat that."
            )
    bare = {p.label for p in encoder.numeric if isinstance(p, Columns) and p.spec is None}
    for term, values in zip(terms, subsample.numeric.T):
        if term in bare:
            check_not_id(term, values)
    sizes = encoder.sizes(encoder.factors)
    # The head of sorted data may hold one arm only, so the rows are taken evenly.
    rows = subsample[:: max(len(subsample) // max(CHECKED_ROWS, 2 * len(terms)), 1)]
    dummies = [codes[:, None] == np.arange(size) for codes, size in zip(rows.codes.T, sizes)]
    matrix = np.hstack([rows.numeric, *dummies])
    named = each_apart(treatments, rows.dose)
    names, doses = [each.name for each, _ in named], np.array([own for _, own in named], float).T
    suspects = []
    if np.ptp(rows.outcome) > 0:
        suspects = check_outcome_distinct(outcome, rows.outcome, matrix, terms)
    for i, (name, values) in enumerate(zip(names, doses.T)):
        if np.ptp(values) > 0:
            check_treatment_distinct(name, values, matrix, terms)
            check_treatment_distinct(name, values, doses[:, :i], names)
    return suspects


def notes(roles: Roles, summary: ColumnSummary, clusters: int | None) -> list[str]:
    found = []
    if summary.kept < summary.rows / 2:
        found.append(
            f"{1 - summary.kept / summary.rows:.0%} of the rows were dropped ({summary.reasons}), "
            "so the result describes the rest. Consider missing='adjust'."
        )
    if clusters is not None and clusters < FEW_CLUSTERS:
        found.append(
            f"There are only {clusters} clusters, so the intervals are approximate even with "
            "their small-sample correction. Read borderline results with caution."
        )
    heaviest = summary.high[roles.weights] / summary.weight if roles.weights else 0
    if heaviest > max(0.1, 5 / summary.kept):
        found.append(
            f"One row carries {heaviest:.0%} of the total weight, so the result rests on few "
            "rows. Check the largest weights, or trim them."
        )
    return found

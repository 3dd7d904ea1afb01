"""Learn the encoder: evaluate each term on the subsample, and freeze its state."""

from causalfx.errors import DataError, listing
from causalfx.formula.column_summary import ColumnSummary
from causalfx.formula.encoder import Encoder, Levels
from causalfx.formula.factors import Factor, Variable
from causalfx.formula.parse import Term
from causalfx.formula.roles import Roles
from causalfx.formula.terms import Columns, Values, check_width
from causalfx.formula.treatment import (
    check_single_column,
)


def _with_extremes(term: Term, summary: ColumnSummary, values: Values) -> Values:
    """The subsample, with each column's extremes in it, so that a spline's bounds hold all."""
    own = {variable: values[variable] for factor in term for variable in factor.variables}
    for variable in own.keys() & summary.low.keys():
        column = own[variable] = own[variable].copy()
        column[[column.argmin(), column.argmax()]] = summary.low[variable], summary.high[variable]
    return own


def _chances(roles: Roles, levels: Levels) -> tuple[Variable | float, ...]:
    """In the order of the arms."""
    given = roles.propensity
    if not given or None in given:
        return tuple(given.values())
    treatment, *others = roles.parsed.treatments
    if others:
        raise DataError("propensity= takes one treatment. Combine them into one column of labels.")
    arms = list(levels.labels.get(treatment.variables[0], ()))
    if set(given) != set(arms):
        raise DataError(
            f"propensity= names {listing(map(repr, given))}, and the arms of "
            f"{treatment.columns[0]} are {listing(map(repr, arms), 30) or 'none, as it is a dose'}."
            " Give a chance for each."
        )
    return tuple(given[arm] for arm in arms)


def learn_encoder(roles: Roles, levels: Levels, summary: ColumnSummary, values: Values) -> Encoder:
    def plain_levels(term: Term) -> bool:
        return len(term) == 1 and term[0].bare and term[0].variables[0] in levels.labels

    def learn(*term: Factor) -> Columns | Variable:
        if plain_levels(term):
            return term[0].variables[0]
        # One column is enough for a spline, and extremes of several may never meet in a row.
        simple = all(factor.bare or len(factor.variables) > 1 for factor in term)
        return Columns.learn(term, values if simple else _with_extremes(term, summary, values))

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
    scale = summary.high[roles.weights] if roles.weights else 1.0
    return Encoder(
        levels,
        outcome,
        tuple(doses),
        tuple(numeric),
        tuple(term[0].variables[0] for term in factors),
        roles.splitters,
        roles.weights,
        roles.clusters,
        roles.strata,
        roles.parsed.absorbed,
        roles.by,
        _chances(roles, levels),
        scale,
        roles.event,
    )

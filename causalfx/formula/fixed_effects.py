"""Which factors are absorbed as fixed effects, and what is then clustered if nothing is named."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from causalfx.data.clusters import Clusters
from causalfx.data.rows import Adoption, Array
from causalfx.errors import DataError, listing
from causalfx.formula.adoption import Factors
from causalfx.formula.column_summary import ColumnSummary
from causalfx.formula.factors import Variable
from causalfx.formula.roles import Request, Roles
from causalfx.formula.tokens import INSTRUMENTS

LEAST_LEVELS = 10
SMALL_LEVEL = 30  # rows, on average
MANY_LEVELS = 200  # which are absorbed however large they are


def too_fine(roles: Roles, summary: ColumnSummary, request: Request) -> list[Variable]:
    """The factors that a model of rows cannot adjust for, since it never learns any one level.

    That is so if they are many and small, or if each is a cluster.
    """
    clustered = {variable.column for variable in roles.clusters}

    def is_fine(variable: Variable) -> bool:
        levels = len(summary.counts[variable])
        small = summary.kept <= levels * min(levels, SMALL_LEVEL)
        many = small or levels > MANY_LEVELS or variable.column in clustered
        return LEAST_LEVELS <= levels <= 0.8 * summary.kept and many

    factors = roles.factors(summary.complete)
    return [v for v in factors if is_fine(v) and v.column not in request.split_columns]


def absorbing(
    roles: Roles, summary: ColumnSummary, request: Request, sets: list[Variable]
) -> Roles:
    """Absorb `sets` too. Beside any fixed effects, whatever is in C() is one."""
    if not (sets or roles.parsed.absorbed):
        return roles
    coded = [variable for variable in roles.factors(summary.complete) if variable.as_levels]
    by_column = {variable.column: variable for variable in [*coded, *roles.parsed.absorbed, *sets]}
    absorbed = _largest_first(by_column.values(), summary)
    # One that may define groups stays a covariate as well, so that it can modify the effect.
    gone = {
        v for v in (sets if request.splits else absorbed) if v.column not in request.split_columns
    }
    leaving = {term for term, variable in roles.plain_terms.items() if variable in gone}
    covariates = tuple(term for term in roles.parsed.covariates if term not in leaving)
    return replace(
        roles,
        parsed=replace(roles.parsed, covariates=covariates, absorbed=absorbed),
        splitters=tuple(variable for variable in roles.splitters if variable not in gone),
    )


def with_clusters(
    factors: Factors, request: Request, adoption: Adoption | None
) -> tuple[Roles, list[str]]:
    """Put the way with more clusters first, since folds keep those whole, and give any note.

    Rows of one unit are seldom independent, so without a design the units are the clusters. They
    are the largest set, unless that is time.
    """
    roles, summary = factors.roles, factors.summary
    absorbed = roles.parsed.absorbed
    if roles.clusters or roles.strata or request.as_written or not absorbed:
        return replace(roles, clusters=_largest_first(roles.clusters, summary)), []
    unit, *others = absorbed
    if adoption:
        unit, others = absorbed[adoption.unit], [absorbed[adoption.time]]
    elif others and factors.serial(others[0], unit) and not factors.serial(unit, others[0]):
        unit, others = others[0], [unit]
    if (count := len(summary.counts[unit])) >= LEAST_LEVELS:
        return replace(roles, clusters=(unit,)), []
    note = (
        f"The errors of each {unit.column} are correlated over time, and its {count} levels are "
        "too few to cluster by. So these intervals are too narrow. Use more units."
    )
    return roles, [note] * bool(others and factors.serial(unit, others[0]))


def _largest_first(variables: Iterable[Variable], summary: ColumnSummary) -> tuple[Variable, ...]:
    return tuple(sorted(variables, key=lambda v: (-len(summary.counts[v]), v.column)))


def check_absorbed(column: str, counts: Counter, rows: int) -> None:
    fractions = any(isinstance(label, float) and label % 1 for label in counts)
    if rows - len(counts) < LEAST_LEVELS or (fractions and len(counts) > rows / 4):
        raise DataError(
            f"{column} has {len(counts):,} values in {rows:,} rows, so as a fixed effect it leaves "
            f"next to nothing to compare. If it is a quantity, move it before the bar. If it is an "
            f"instrument: {INSTRUMENTS}"
        )


def unabsorbed_note(factors: list[Variable]) -> list[str]:
    names = listing(variable.column for variable in factors)
    note = (
        f"The levels of {names} are too many or too small to be modelled, and only the default "
        "method and 'linear' absorb them, without learner=, propensity= or censoring. These "
        "intervals may cover too seldom."
    )
    return [note] * bool(factors)


def nested(absorbed: Array, clusters: Clusters) -> tuple[bool, ...]:
    """For each set, whether every level lies within one cluster."""

    def inside(levels: Array, way: Array) -> bool:
        one = np.empty(levels.max() + 1, way.dtype)
        one[levels] = way
        return bool(np.all(one[levels] == way))

    return tuple(any(inside(own, way) for way in clusters.ways[:2]) for own in absorbed.T)

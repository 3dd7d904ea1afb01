"""Outcomes that take several columns: counts over an exposure, cells of trials, censored times.

Each is turned into plain columns of a copy of the table, and the roles are pointed at those.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from causalfx.data.rows import Array, FollowUp
from causalfx.errors import DataError, FormulaError, listing
from causalfx.formula.column_summary import Coded, Reader
from causalfx.formula.factors import Factor, Variable, column_factor
from causalfx.formula.frames import Frame
from causalfx.formula.roles import Roles
from causalfx.formula.terms import Columns

MOST_TRIALS = 20_000_000
SUGGESTED_QUANTILE = 0.75  # of the times, as a horizon


def as_plain_columns(roles: Roles, frame: Frame) -> tuple[Roles, Frame]:
    outcome, offset = roles.parsed.outcome, roles.parsed.offset
    if not (outcome.call or offset):
        return roles, frame
    if frame.lazy:
        raise DataError(
            f"{outcome.call or 'offset'}() needs all the rows in memory. Call .compute() on the "
            "columns that you need, or on a sample."
        )
    if offset:
        return _rate(roles, offset, frame)
    return (_trials if outcome.call == "cbind" else _times)(roles, frame)


def _evaluated(factor: Factor, frame: Frame) -> Array:
    """One number for each row of the table, which is missing where a column that it reads is."""
    reader = Reader(factor.variables, {column: frame.kind(column) for column in factor.columns})
    read, kept, _ = reader.read(frame.table)
    values = {
        variable: pd.Categorical.from_codes(own.codes, own.labels)
        if isinstance(own, Coded)
        else own
        for variable, own in read.items()
    }
    out = np.full(len(kept), np.nan)
    if kept.any():
        columns = Columns.learn((factor,), values)
        if columns.width != 1 or "date" in reader.kinds.values() and factor.bare:
            raise DataError(
                f"{factor.label} must give one number for each row. For labels write a comparison, "
                "as in status == 'dead', and for dates a difference."
            )
        out[kept] = columns(values)[:, 0]
    return out


def _check(values: Array, bad: Array, name: str, rule: str) -> None:
    if (bad := bad & ~np.isnan(values)).any():
        shown = listing((f"{value:g}" for value in np.unique(values[bad])), 4)
        raise DataError(f"{name} is {shown} in {bad.sum():,} rows. {rule}")


def _with_outcome(roles: Roles, frame: Frame, label: str, values: Array) -> tuple[Roles, Frame]:
    """The new column's name says what it was made from, and is one that the table lacks."""
    old = roles.parsed.outcome
    name = old.label if old.call else f"({label})"
    outcome = replace(column_factor(name), label=label)
    table = frame.table.assign(**{name: values})
    parsed = replace(roles.parsed, outcome=outcome)
    return replace(roles, parsed=parsed), replace(frame, table=table, outcomes=tuple(old.columns))


def _rate(roles: Roles, offset: Factor, frame: Frame) -> tuple[Roles, Frame]:
    """A Poisson model of a count with an offset is one of the rate, weighted by the exposure."""
    (logged,), outcome = offset.arguments, roles.parsed.outcome
    if outcome.call:
        raise FormulaError(f"offset() is for a count, not for {outcome.call}(). Leave it out.")
    label = f"exp({logged.label})"
    if logged.label.removeprefix("np.") == f"log({logged.columns[0]})":
        label = logged.columns[0]
        size = _evaluated(column_factor(label), frame)
        _check(size, size <= 0, label, "An exposure is above zero: leave those rows out.")
    logs, counts = _evaluated(logged, frame), _evaluated(outcome, frame)
    _check(logs, np.abs(logs) > 50, logged.label, "An offset is a logarithm, as in log(years).")
    _check(counts, counts < 0, outcome.label, "With offset() the outcome is zero or more.")
    exposure, name = np.exp(logs), f"the exposure {label}"
    roles, frame = _with_outcome(roles, frame, f"{outcome.label} / {label}", counts / exposure)
    if roles.weights:
        exposure *= _evaluated(column_factor(roles.weights.column), frame)
        name = f"{roles.weights.column} times {name}"
    table = frame.table.assign(**{name: exposure})
    return replace(roles, weights=Variable(name)), replace(frame, table=table)


def _trials(roles: Roles, frame: Frame) -> tuple[Roles, Frame]:
    """A row for each trial, and one with no outcome for each cell that lacks a count."""
    first, second = roles.parsed.outcome.arguments
    _check_not_reused(roles, first)
    hits, misses = counts = np.array([_evaluated(each, frame) for each in (first, second)])
    whole = "cbind() takes whole numbers of hits and of misses, so no more hits than trials."
    for factor, values in zip((first, second), counts):
        _check(values, (values < 0) | (values != np.floor(values)), factor.label, whole)
    if (total := np.nansum(counts)) > MOST_TRIALS:
        raise DataError(
            f"The cells hold {total:,.0f} trials, and the limit is {MOST_TRIALS:,}. Model each "
            "cell's share, with family='binomial' and its trials as weights=."
        )
    unknown = np.isnan(hits + misses)
    repeats = np.c_[np.where(unknown, 0, counts).T, unknown].astype(int)
    origin = np.repeat(np.arange(len(hits)), repeats.sum(1))
    outcomes = np.repeat(np.tile([1, 0, np.nan], len(hits)), repeats.ravel())
    return _with_outcome(roles, Frame(frame.table.iloc[origin], origin), first.label, outcomes)


def _times(roles: Roles, frame: Frame) -> tuple[Roles, Frame]:
    outcome = roles.parsed.outcome
    (time, event), horizon = outcome.arguments, outcome.horizon
    _check_not_reused(roles, outcome)
    times, events = _evaluated(time, frame), _evaluated(event, frame)
    _check(times, times < 0, time.label, "A time of follow-up is zero or more.")
    rule = f"An event is 1 and censoring is 0. For other codes write, say, {event.label} == 2."
    _check(events, ~np.isin(events, (0, 1)), event.label, rule)
    if horizon is None:
        usual = float(f"{np.nanquantile(times, SUGGESTED_QUANTILE):.2g}")
        raise FormulaError(
            f"{outcome.call}() needs the time at which to compare. A quarter of the rows are "
            f"followed to about {usual:g}, so you might write "
            f"{outcome.call}({time.label}, {event.label}, horizon={usual:g})."
        )
    label = f"{event.label} by {time.label} {horizon:g}"
    if outcome.call == "rmst":
        label = f"{time.label} free of {event.label}, up to {horizon:g}"
    roles, frame = _with_outcome(roles, frame, label, times)
    name, follow_up = f"({event.label})", FollowUp(horizon, outcome.call == "rmst")
    table = frame.table.assign(**{name: events})
    return replace(roles, event=Variable(name), follow_up=follow_up), replace(frame, table=table)


def _check_not_reused(roles: Roles, outcome: Factor) -> None:
    """Its first column, or for a time both, would give the outcome away."""
    terms = (*roles.parsed.covariates, *roles.parsed.dose_terms)
    used = {column for term in terms for factor in term for column in factor.columns}
    own = {part.columns[0] for part in outcome.arguments or (outcome,) if part.bare}
    if both := own & (used | {roles.by and roles.by.column}):
        raise FormulaError(
            f"{listing(sorted(both))} is part of the outcome, so it cannot also be adjusted for or "
            "define groups. Remove it there."
        )

"""Censored times as pseudo-outcomes, whose mean given the covariates is the true outcome's.

They are right if either the hazard of the event or that of censoring is. Without censoring they are
the outcomes themselves.
"""

from dataclasses import dataclass, replace

import numpy as np

from causalfx.core.model.families import BERNOULLI
from causalfx.core.model.fit import Target, fit_model
from causalfx.core.model.treatment import reporting_basis
from causalfx.core.nuisance.predictors import predicted
from causalfx.core.selection.select import select
from causalfx.data.rows import Array, FollowUp, Rows, Sample
from causalfx.errors import DataError

PERIODS = 3  # within each of which hazards are proportional
LEAST_EVENTS = 20  # for their hazard to depend on anything but the arm
LEAST_FOLLOWED = 5  # rows of each arm, to the horizon
LEAST_UNCENSORED = 0.05  # the chance of being so, which bounds a row's weight
MOST_CELLS = 20_000_000  # of rows by times, beyond which the times are rounded
LEAST_TIMES = 200


@dataclass(frozen=True)
class Hazard:
    """A row's relative risk in each period, times its arm's baseline at each time (Breslow)."""

    relative: Array
    baseline: Array
    period: Array  # of each time

    def of(self, rows: slice, arm: Array) -> Array:
        return np.minimum(self.relative[rows][:, self.period] * self.baseline[arm], 1 - 1e-9)


def pseudo_outcomes(sample: Sample, follow_up: FollowUp) -> tuple[Array, Array]:
    """The rows' outcomes are times. They become risks by the horizon, or times up to it.

    It also says which rows are of a kind that is hardly ever followed that long.
    """
    rows, horizon = sample.gather(), follow_up.horizon
    arm = rows.arm if sample.schema.arms else np.zeros(len(rows), int)
    ended = rows.outcome <= horizon
    event = ended & (rows.event[:, 0] == 1)
    censored = (rows.outcome < horizon) & ~event
    _check_horizon(rows.outcome, event, censored, arm, horizon)
    times = np.unique(rows.outcome[event | censored])
    if len(times) > (most := max(MOST_CELLS // len(rows), LEAST_TIMES)):
        times = np.unique(np.quantile(times, np.linspace(0, 1, most), method="higher"))
    last = np.where(event | censored, np.searchsorted(times, rows.outcome), len(times))
    # At a tie, the event comes first, so its row is never at risk of being censored then.
    events, losses = (
        _hazard(sample, rows, arm, len(times), *each)
        for each in ((last, event), (last - event, censored))
    )
    if follow_up.restricted_mean:
        start, widths = times[0], np.diff(np.r_[times, horizon])
    else:
        start, widths = 1.0, -np.eye(1, len(times), len(times) - 1)[0]
    pseudo, size = np.empty(len(rows)), max(MOST_CELLS // 100 // len(times), 1)
    unseen = np.empty(len(rows), bool)
    for some in (slice(first, first + size) for first in range(0, len(rows), size)):
        hazard, place = events.of(some, arm[some]), last[some, None] - np.arange(len(times))
        survival = np.maximum(np.cumprod(1 - hazard, axis=1), 1e-200)
        staying = np.cumprod(1 - losses.of(some, arm[some]), axis=1)
        uncensored = np.maximum(np.c_[np.ones(len(hazard)), staying[:, :-1]], LEAST_UNCENSORED)
        to_come = np.cumsum((survival * widths)[:, ::-1], axis=1)[:, ::-1]
        martingale = (place == 0) * event[some, None] - (place >= 0) * hazard
        correction = np.sum(to_come / survival * martingale / uncensored, axis=1)
        pseudo[some] = start + to_come[:, 0] - correction
        unseen[some] = staying[:, -1] < LEAST_UNCENSORED
    return pseudo, unseen


def _check_horizon(time: Array, event: Array, censored: Array, arm: Array, horizon: float) -> None:
    if not event.any():
        raise DataError(f"No event happens by the horizon of {horizon:g}. Choose a later one.")
    reach = np.inf
    for own in arm == np.unique(arm)[:, None]:
        order = np.lexsort([censored[own], time[own]])
        ordered, left = time[own][order], np.arange(own.sum(), 0, -1)
        staying = np.cumprod(1 - censored[own][order] / left)
        thin = (staying < LEAST_UNCENSORED) | (left <= LEAST_FOLLOWED)
        reach = min(reach, ordered[np.argmax(thin)])
    if reach < horizon:
        raise DataError(
            f"Almost no one{' in one arm' * bool(arm.any())} is still followed at the horizon of "
            f"{horizon:g}, so the data say next to nothing about it. Choose one under {reach:.4g}."
        )


def _hazard(
    sample: Sample, rows: Rows, arm: Array, count: int, last: Array, happened: Array
) -> Hazard:
    """`last` is the last of `count` times at which each row is at risk."""
    period, relative = np.zeros(count, int), np.ones((len(rows), 1))
    if happened[_places(sample, rows)].sum() >= LEAST_EVENTS:
        cuts = np.unique(
            np.quantile(last[happened], np.arange(1, PERIODS) / PERIODS, method="lower")
        )
        period = np.searchsorted(cuts, np.arange(count))
        relative = _relative_risks(sample, rows, period, last, happened)
    baseline = np.zeros((arm.max() + 1, count))
    for number, own in enumerate(arm == np.arange(len(baseline))[:, None]):
        weight, ends = rows.weight[own], last[own] + 1
        leaving = [np.bincount(ends, weight * risk, count + 2) for risk in relative[own].T]
        at_risk = np.cumsum(np.array(leaving)[:, ::-1], axis=1)[:, ::-1][
            period, np.arange(count) + 1
        ]
        seen = np.bincount(ends, weight * happened[own], count + 2)[1:-1]
        baseline[number] = seen / np.maximum(at_risk, 1e-300)
    return Hazard(relative, baseline, period)


def _relative_risks(
    sample: Sample, rows: Rows, period: Array, last: Array, happened: Array
) -> Array:
    """From a logit of the event in each period, with a row for each period that a row is in."""
    count, chosen = period.max() + 1, _places(sample, rows)
    parts = []
    for number in range(count):
        first, end = np.flatnonzero(period == number)[[0, -1]]
        here = happened & (first <= last) & (last <= end)
        # As in a life table, those who leave for another reason count for half.
        inside = chosen[(here | (last >= (first + end) / 2))[chosen]]
        parts.append(replace(_in_period(rows[inside], number), outcome=1.0 * here[inside]))
    old = sample.schema
    schema = replace(old, factor_sizes=(*old.factor_sizes, count), clustered=False)
    periods = replace(sample, schema=schema).of(Rows.stack(parts))
    selection = select(periods, reporting_basis(sample), [Target(BERNOULLI)])
    model = fit_model(periods, selection.table, selection.outcome)
    chances = [predicted(model, _in_period(rows, number)) for number in range(count)]
    return -np.log1p(-np.transpose(chances))


def _places(sample: Sample, rows: Rows) -> Array:
    """Of the subsample's rows among all the sample's."""
    return np.searchsorted(rows.position, sample.subsample.position)


def _in_period(rows: Rows, number: int) -> Rows:
    return replace(rows, codes=np.c_[rows.codes, np.full(len(rows), number, rows.codes.dtype)])

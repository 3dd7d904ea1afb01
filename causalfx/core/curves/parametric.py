"""The textbook baselines that fit the formula as written."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalfx.core.curves.curve import Curve
from causalfx.core.families import Family, Poisson
from causalfx.core.problem import Problem
from causalfx.core.regression import (
    as_written,
    glm,
    least_squares,
    multinomial_logit,
    whitener,
    with_constant,
)
from causalfx.core.sandwich import Scores, effective_units
from causalfx.errors import DataError
from causalfx.rows import Array, Rows

SPREAD_RANK = 6  # directions in which rows' predictions depart from the curve
CELLS = 2_000_000  # predictions that are held at once
EXTREME_WEIGHT = 20
FEW_ROWS = 5
REGRESSIONS = {"gaussian": "Least squares", "binomial": "Logistic regression"}


def covariate_design(problem: Problem, rows: Rows) -> Array:
    return with_constant(as_written(rows, problem.sample.layout))


@dataclass(frozen=True)
class _Standardised:
    """The model's mean over rows at given doses, then its derivatives by what was estimated."""

    written: Any
    fixed: Array  # the part of the design that does not move with the dose
    centre: Array
    mixing: Array  # from the centred dose terms to the rest of the design
    coef: Array
    link: Family
    share: Array
    directions: Array

    def means(self, doses: Array) -> tuple[Array, Array]:
        terms = (self.written.at(doses) - self.centre) @ self.mixing
        size = self.fixed.shape[1]
        return terms, self.link.mean(self.fixed @ self.coef[:size] + terms @ self.coef[size:])

    def __call__(self, doses: Array) -> Array:
        pieces = min(len(doses), len(doses) * len(self.share) // CELLS + 1)
        return np.vstack([self._columns(some) for some in np.array_split(doses, pieces)])

    def _columns(self, doses: Array) -> Array:
        terms, means = self.means(doses)
        mean, slope = means @ self.share, self.link.variance(means) * self.share
        on_terms = np.sum(
            terms * (slope if terms.shape[1] > 1 else slope.sum(1)[:, None])[..., None], 1
        )
        departures = (means - mean[:, None]) @ self.directions
        gradient = np.c_[slope @ self.fixed, on_terms, departures]
        return np.c_[self.link.link(mean), gradient / self.link.variance(mean)[:, None]]


def _identified(terms: Array, fixed: Array, changes: Array) -> Array:
    """The combinations of the dose's terms that the covariates do not already span.

    The others are redundant, unless they change when the dose does.
    """
    size = np.sqrt(np.mean(terms**2, axis=0))
    size[size == 0] = 1
    beyond = (terms - fixed @ (fixed.T @ terms) / len(terms)) / size
    values, vectors = np.linalg.eigh(beyond.T @ beyond / len(terms))
    kept = values > 1e-11
    lost = np.abs(changes / size @ vectors[:, ~kept]).max(initial=0) > 1e-4
    if lost or kept.sum() + fixed.shape[1] > len(terms) - 3:
        raise DataError(
            "The terms in the treatment cannot be told apart from the covariates in these rows. "
            "Remove an interaction with a rare level, or use method='two_stage'."
        )
    return vectors[:, kept] / np.sqrt(values[kept]) / size[:, None]


def _fit(
    problem: Problem, rows: Rows, fixed: Array, weight: Array, leverage: bool, label: str
) -> Curve:
    """Regress the outcome on `fixed` and the dose's terms, and average over the rows."""
    layout, written = problem.sample.layout, problem.written.take(rows.position)
    link = problem.link
    if isinstance(link, Poisson):  # the textbook's exponential, which never turns into a line
        link = replace(link, knee=1e6 * link.knee)
    terms = written.observed()
    centre = terms.mean(0)
    mixing = _identified(terms - centre, fixed, written.at(written.probes()) - terms)
    design = np.c_[fixed, (terms - centre) @ mixing]
    offset = rows.outcome.mean() if link.linear else 0.0
    coef = glm(rows.outcome - offset, design, weight, link)
    coef[0] += offset
    share = rows.weight / rows.weight.sum()
    shape = _Standardised(
        written, fixed, centre, mixing, coef, link, share, np.zeros((len(rows), 0))
    )
    means = shape.means(written.probes())[1]
    spread = np.linalg.svd(means - (means @ share)[:, None], full_matrices=False)[2]
    shape = replace(shape, directions=spread[:SPREAD_RANK].T)

    fitted = link.mean(design @ coef)
    slope = link.variance(fitted)
    whitened = whitener(design * np.sqrt(weight * slope * len(rows))[:, None])
    extra = len(shape.directions.T)
    scores = Scores.of(
        rows.unit if layout.clustered else None,
        design.T,
        np.pad(whitened @ whitened.T, ((1, extra), (0, 0))),
        whitened.T[: None if leverage or layout.clustered else 0],
        weight * slope,
        (rows.outcome - fitted) / slope,
        np.pad(shape.directions.T * share, ((1 + len(coef), 0), (0, 0))),
    )
    noise = scores.noise(max(effective_units(rows.weight) - len(coef), 2))
    notes: tuple[str, ...] = ()
    if layout.arms and (fewest := np.bincount(rows.arm).min()) < FEW_ROWS:
        noise = replace(noise, df=fewest - 1)
        notes = (f"An arm has only {fewest} rows, so its intervals assume normal noise.",)
    first = np.eye(len(noise.covariance))[0]
    return Curve(shape, first, first, noise, link, label, notes=notes, raw_doses=True)


def linear(problem: Problem) -> Curve:
    rows = problem.sample.gather()
    model = REGRESSIONS.get(problem.link.name, f"{problem.link.name.title()} regression")
    label = f"{model} on the formula as written, averaged over rows"
    return _fit(problem, rows, covariate_design(problem, rows), rows.weight, True, label)


def ipw(problem: Problem) -> Curve:
    """A marginal structural model. As in the textbook, the weights are treated as known."""
    rows = problem.sample.gather()
    modifiers = problem.written.take(rows.position).modifiers()
    fixed, full = with_constant(modifiers), covariate_design(problem, rows)
    full = with_constant(np.c_[full, modifiers])
    logs = _log_likelihood(rows, fixed, problem) - _log_likelihood(rows, full, problem)
    weights = np.exp(np.minimum(logs, 50))
    label = "Marginal structural model with stabilised inverse probability weights"
    curve = _fit(problem, rows, fixed, weights * rows.weight, False, label)
    note = (
        f"The largest weight is {weights.max():.0f}, against a mean of 1 if all is well, and the "
        f"weighted rows are worth {effective_units(weights):,.0f} of {len(rows):,}. A few rows "
        "decide the result. Restrict the rows to where the treatments overlap, or use "
        "method='two_stage'."
    )
    return replace(curve, notes=curve.notes + (note,) * bool(weights.max() > EXTREME_WEIGHT))


def _log_likelihood(rows: Rows, design: Array, problem: Problem) -> Array:
    """Of each row's own treatment: by a multinomial logit, or by a normal model of a dose."""
    arms, weight = problem.sample.layout.arms, rows.weight / rows.weight.mean()
    if not arms:
        dose = rows.dose[:, 0] - rows.dose.mean()
        residual = dose - design @ least_squares(dose, design, weight)
        variance = weight @ residual**2 / (len(rows) - design.shape[1])
        return -(residual**2 / variance + np.log(variance)) / 2
    return multinomial_logit(rows.arm, design, weight)[np.arange(len(rows)), rows.arm]

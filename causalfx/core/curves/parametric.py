"""The textbook baselines that fit the formula as written, on statsmodels."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalfx.core.curves.curve import Curve
from causalfx.core.features import Lines
from causalfx.core.links import Clipped, Identity, Link, Logit
from causalfx.core.problem import Problem
from causalfx.core.sandwich import Scores, effective_units
from causalfx.errors import DataError
from causalfx.rows import Array, Rows

SPREAD_RANK = 6  # directions in which rows' predictions depart from the curve
CELLS = 2_000_000  # predictions that are held at once
EXTREME_WEIGHT = 20


def orthonormal(columns: Array) -> Array:
    """A matrix that maps `columns` to uncorrelated ones of unit size, less any redundant."""
    size = np.maximum(np.sqrt(np.mean(columns**2, axis=0)), 1e-300)
    scaled = columns / size
    values, vectors = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    kept = values > 1e-11 * values.max(initial=0)
    return vectors[:, kept] / np.sqrt(values[kept]) / size[:, None]


def with_constant(columns: Array) -> Array:
    """A full-rank design that spans `columns` and a constant."""
    centred = columns - columns.mean(0)
    design = np.c_[np.ones(len(columns)), centred @ orthonormal(centred)]
    if design.shape[1] > len(design) - 5:
        raise DataError(
            f"This method fits every one of {columns.shape[1]:,} columns freely, which "
            f"{len(design):,} rows cannot support. Use fewer covariates, or method='two_stage'."
        )
    return design


def covariate_design(problem: Problem, rows: Rows) -> Array:
    return with_constant(Lines.fit(rows, problem.sample.layout)(rows).T)


def regress(target: Array, design: Array, weight: Array, link: Link) -> Array:
    """Coefficients by weighted least squares, or by logistic regression."""
    if link.linear:
        from statsmodels.regression.linear_model import WLS

        return WLS(target, design, weight, hasconst=True).fit(method="qr").params
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    with warnings.catch_warnings(action="ignore"):
        fit = GLM(target, design, Binomial(), var_weights=weight / weight.mean()).fit()
    if np.mean(np.abs(fit.fittedvalues - target) < 1e-6) > 0.5:
        raise DataError(
            "The logistic regression predicts most rows perfectly, so its coefficients are "
            "infinite. Use fewer covariates, or method='two_stage', which is penalised."
        )
    return fit.params


@dataclass(frozen=True)
class _Standardised:
    """The model's mean over rows at given doses, then its derivatives by what was estimated."""

    written: Any
    fixed: Array  # the part of the design that does not move with the dose
    centre: Array
    mixing: Array  # from the centred dose terms to the rest of the design
    coef: Array
    link: Link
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
        mean, slope = means @ self.share, self.link.slope(means) * self.share
        on_terms = np.sum(
            terms * (slope if terms.shape[1] > 1 else slope.sum(1)[:, None])[..., None], 1
        )
        departures = (means - mean[:, None]) @ self.directions
        gradient = np.c_[slope @ self.fixed, on_terms, departures]
        return np.c_[self.link.score(mean), gradient / self.link.slope(mean)[:, None]]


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
    link = Logit() if layout.outcome_kind == "binary" else Identity()
    terms = written.observed()
    centre = terms.mean(0)
    mixing = _identified(terms - centre, fixed, written.at(written.probes()) - terms)
    design = np.c_[fixed, (terms - centre) @ mixing]
    offset = rows.outcome.mean() if link.linear else 0.0
    coef = regress(rows.outcome - offset, design, weight, link)
    coef[0] += offset
    share = rows.weight / rows.weight.sum()
    shape = _Standardised(
        written, fixed, centre, mixing, coef, link, share, np.zeros((len(rows), 0))
    )
    means = shape.means(written.probes())[1]
    spread = np.linalg.svd(means - (means @ share)[:, None], full_matrices=False)[2]
    shape = replace(shape, directions=spread[:SPREAD_RANK].T)

    fitted = link.mean(design @ coef)
    slope = np.maximum(link.slope(fitted), 1e-10)
    whitened = orthonormal(design * np.sqrt(weight * slope * len(rows))[:, None])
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
    first = np.eye(len(noise.covariance))[0]
    shown = Clipped(layout.outcome_kind) if link.linear else link
    return Curve(shape, first, first, noise, shown, label, raw_doses=True)


def linear(problem: Problem) -> Curve:
    rows = problem.sample.gather()
    model = (
        "Logistic regression" if problem.sample.layout.outcome_kind == "binary" else "Least squares"
    )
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
    return replace(curve, notes=(note,) * bool(weights.max() > EXTREME_WEIGHT))


def _log_likelihood(rows: Rows, design: Array, problem: Problem) -> Array:
    """Of each row's own treatment: by logits for arms, and by a normal model for a dose."""
    arms, weight = problem.sample.layout.arms, rows.weight / rows.weight.mean()
    if not arms:
        dose = rows.dose[:, 0] - rows.dose.mean()
        residual = dose - design @ regress(dose, design, weight, Identity())
        variance = weight @ residual**2 / (len(rows) - design.shape[1])
        return -(residual**2 / variance + np.log(variance)) / 2
    fits = [regress(1.0 * (rows.arm == arm), design, weight, Logit()) for arm in range(arms)]
    chances = Logit().mean(np.array(fits) @ design.T)
    return np.log(chances[rows.arm, np.arange(len(rows))] / chances.sum(0))

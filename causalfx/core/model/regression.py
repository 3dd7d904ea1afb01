"""Unpenalised regressions, for the textbook methods and the yardsticks of sensitivity."""

import numpy as np
from scipy.special import log_softmax
lazy from scipy.optimize import minimize

from causalfx.core.model.absorption import Absorber, absorber_of
from causalfx.core.model.families import Family
from causalfx.core.model.ridge import whitener
from causalfx.data.rows import Array, Panel, Rows, Schema
from causalfx.errors import DataError

NEWTON_STEPS = 50


def with_constant(columns: Array) -> Array:
    """A full-rank design matrix that spans `columns` and a constant."""
    centred = columns[:, np.ptp(columns, axis=0) > 0]
    centred = centred - centred.mean(0)
    design = np.c_[np.ones(len(columns)), centred @ whitener(centred.T).T]
    if design.shape[1] > len(design) - 5:
        raise DataError(
            f"This method fits every one of {columns.shape[1]:,} columns freely, which "
            f"{len(design):,} rows cannot support. Use fewer covariates, or method='two_stage'."
        )
    return design


def as_written(rows: Rows, schema: Schema) -> Array:
    """The covariates with nothing added or changed: the numeric columns, then the dummies."""
    sizes = schema.factor_sizes
    dummies = [codes[:, None] == np.arange(size) for codes, size in zip(rows.codes.T, sizes)]
    return np.hstack([rows.numeric, *dummies])


def least_squares(target: Array, design: Array, weight: Array) -> Array:
    root = np.sqrt(weight)
    return np.linalg.lstsq(design * root[:, None], target * root)[0]


def glm(target: Array, design: Array, weight: Array, family: Family) -> Array:
    """Coefficients by iteratively reweighted least squares."""
    if family.linear:
        return least_squares(target, design, weight)
    predictor = family.link((target + np.average(target, weights=weight)) / 2)
    for _ in range(NEWTON_STEPS):
        mean = family.mean(predictor)
        variance = family.variance(mean)
        coef = least_squares(predictor + (target - mean) / variance, design, weight * variance)
        predictor, before = design @ coef, mean
        if np.abs(family.mean(predictor) - before).max() < 1e-9 * target.max():
            break
    if np.mean(variance < 1e-6 * target.max()) > 0.5:
        raise _separated()
    return coef


def glm_within(
    rows: Rows, panel: Panel, design: Array, family: Family
) -> tuple[Array, Array, Array, Absorber]:
    """Likewise with fixed effects, among which the first column, a constant, has no coefficient.

    It gives the coefficients, what the effects leave of the design, and the linear predictor.
    """
    target = rows.outcome
    predictor = family.link((target + np.average(target, weights=rows.weight)) / 2)
    for _ in range(1 if family.linear else NEWTON_STEPS):
        mean = family.mean(predictor)
        variance = family.variance(mean)
        weight, response = rows.weight * variance, predictor + (target - mean) / variance
        absorber = absorber_of(rows, panel, weight)
        left = absorber.within(rows, weight, np.vstack([response, design.T[1:]])).T
        coef = least_squares(left[:, 0], left[:, 1:], weight)
        predictor = response - left[:, 0] + left[:, 1:] @ coef
        if np.abs(family.mean(predictor) - mean).max() < 1e-9 * target.max():
            break
    return np.r_[0, coef], np.c_[design[:, 0], left[:, 1:]], predictor, absorber


def multinomial_logit(arm: Array, design: Array, weight: Array, penalty: float = 0.0) -> Array:
    """The log probability of each arm, with a row for each row. `design` should be whitened."""
    observed, share = np.eye(arm.max() + 1)[arm], weight / weight.sum()

    def log_probabilities(coef: Array) -> Array:
        return log_softmax(design @ coef.reshape(design.shape[1], -1), axis=1)

    def loss(coef: Array) -> tuple[float, Array]:
        logs = log_probabilities(coef)
        gradient = design.T @ (share[:, None] * (np.exp(logs) - observed))
        value = penalty * coef @ coef / 2 - share @ np.sum(observed * logs, axis=1)
        return value, gradient.ravel() + penalty * coef

    start = np.zeros(design.shape[1] * observed.shape[1])
    fit = minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-9 if penalty else 1e-15)
    logs = log_probabilities(fit.x)
    if not penalty and np.mean(np.sum(observed * logs, axis=1) > -1e-6) > 0.5:
        raise _separated()
    return logs


def _separated() -> DataError:
    return DataError(
        "The regression predicts most rows perfectly, so its coefficients are infinite. Use fewer "
        "covariates, or method='two_stage', which is penalised."
    )

"""The family that `family="auto"` stands for. The outcome's units play no part in it."""

from dataclasses import replace

import numpy as np
from scipy.special import kl_div

from causalfx.core.model import ridge
from causalfx.core.model.covariates import Standardised, Table
from causalfx.core.model.families import BERNOULLI, FAMILIES, Family, Poisson
from causalfx.data.rows import Array, Sample, Schema
from causalfx.errors import CausalfxError

MOST_COLUMNS = 20


def choose_family(name: str, sample: Sample, *, flexible: bool = True) -> Family:
    """A method that is not `flexible` keeps the textbook's choice of least squares or a logit."""
    limits = sample.schema.outcome_limits
    if sample.schema.pseudo:
        _need(name, "gaussian", "Pseudo-outcomes, for censored or missing ones, have no link")
        return Family(*limits)
    if sample.schema.rate:
        name = _need(name, "poisson", "offset() is for the log link")
    if sample.schema.panel is not None:
        return _within_levels(name, sample.schema)
    if sample.schema.binary and name in ("auto", "binomial"):
        return BERNOULLI
    if sample.schema.binary:
        return replace(FAMILIES[name].for_outcome(*limits), high=1.0)
    if name != "auto":
        return FAMILIES[name].for_outcome(*limits)
    gaussian = Family.for_outcome(*limits)
    if not flexible or not starts_at_zero(sample):  # or else a link hardly matters
        return gaussian
    design = _strongest_columns(sample)
    candidates = [Poisson.for_outcome(*limits), gaussian]
    return min(candidates, key=lambda family: _deviance(family, design, sample))


def _need(name: str, only: str, reason: str) -> str:
    if name not in ("auto", only):
        raise CausalfxError(f"{reason}, so family={name!r} cannot be used. Leave family= out.")
    return only


def _within_levels(name: str, schema: Schema) -> Family:
    if name == "binomial":
        raise CausalfxError(
            "family='binomial' cannot absorb fixed effects: a logit with one for each level is "
            "biased in short panels. Leave family= out for a linear probability model, or use "
            "'poisson' for effects that multiply."
        )
    family = (
        Poisson.for_outcome(*schema.outcome_limits).exponential() if name == "poisson" else Family()
    )
    return replace(family, low=0.0, high=1.0) if schema.binary else family


def starts_at_zero(sample: Sample) -> bool:
    """Whether the outcome comes close to zero and never falls below it, as counts and costs do."""
    return bool(0 <= sample.schema.outcome_limits[0] < sample.subsample.outcome.mean() / 20)


def _strongest_columns(sample: Sample) -> Array:
    """A constant, and the variables that predict best, as they are and with tails drawn in."""
    rows = sample.subsample
    columns = np.vstack([rows.dose.T, Table(rows)[Standardised.fit(rows, sample.schema)]])
    columns -= columns.mean(1, keepdims=True)
    columns /= np.maximum(columns.std(1, keepdims=True), 1e-9)
    best = columns[np.argsort(-np.abs(columns @ rows.outcome))[:MOST_COLUMNS]]
    return np.vstack([np.ones(len(rows)), best, np.arcsinh(2 * best)])


def _deviance(family: Family, design: Array, sample: Sample) -> float:
    """The Poisson deviance of an additive model under the family's link."""
    outcome, weight = sample.subsample.outcome, sample.subsample.weight
    typical = np.average(outcome, weights=weight)
    mean, ratio = np.full(len(outcome), typical), np.r_[1e9, np.ones(len(design) - 1)]
    for _ in range(1 if family.linear else 5):
        variance = family.variance(mean)
        working = family.link(mean) + (outcome - mean) / variance
        precision = weight * variance / np.mean(weight * variance)
        coef = ridge.solve(ridge.gram(design, precision), design @ (precision * working), ratio)
        step = coef @ design - family.link(mean)
        mean = family.mean(family.link(mean) + (step if family.linear else np.clip(step, -2, 2)))
    return float(weight @ kl_div(outcome, np.maximum(mean, typical / 20)))

"""The default curve: the outcome model, averaged over rows and then smoothed in the dose."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from causalfx.core.curves.curve import Curve, Trace
from causalfx.core.curves.slope import PartialSlope
from causalfx.core.curves.smoother import Candidates, smoothed_columns
from causalfx.core.curves.standardise import Mass, Standardiser, everyone
from causalfx.core.inference.undersmoothed import Functionals
from causalfx.core.model import ridge
from causalfx.core.model.covariates import Table, totals
from causalfx.core.model.fit import Model
from causalfx.core.model.treatment import CurveBasis
from causalfx.data.rows import Array, Rows, Sample

CORNER = 2.0  # how much sharper a true corner is than its shrunken fit in a finite basis
BEND = 0.25  # how far leftover confounding may be off in shape, as a share of its size


@dataclass(frozen=True)
class Smoothed:
    coef: Array
    candidates: dict[str, Array] = field(default_factory=dict)
    corners: Array | None = None  # the coefficients of those with a corner, scaled by their weights


def fit(
    sample: Sample,
    model: Model,
    selection: str | None = "evidence",
    *,
    mass: Mass = everyone,
    known_departures: Callable[[Rows], Array] | None = None,
) -> Curve:
    """With no `selection` there is no second stage."""
    table, basis = Table(sample.subsample), model.design.treatment
    assert isinstance(basis, CurveBasis)
    smoothed = Smoothed(model.coef)
    if selection is not None:
        smoothed = _second_stage(model, basis, selection, sample.seed)
    standardiser = Standardiser.of(
        sample, table, model, smoothed.coef, mass=mass, known_departures=known_departures
    )
    slope = PartialSlope.of(sample, table, model)
    curve_sums, slope_sums = totals(sample, table, standardiser.measure, slope.measure)
    curve = standardiser.curve(
        curve_sums,
        "Two-stage kernel ridge regression",
        floor=not model.family.linear
        or (sample.schema.clustered and not len(sample.schema.strata)),
        corners=smoothed.corners,
    )
    curve = _with_doubt_about_shape(curve, basis, table.rows, standardiser.errors)
    slopes, leftover = slope.solve(slope_sums)
    pseudo_outcomes = model.family.mean(standardiser.on_grid @ curve.undersmoothed)
    trace = Trace(basis.grid(), pseudo_outcomes, smoothed.candidates)
    return replace(curve, trace=trace, slopes=slopes, leftover=leftover)


def _with_doubt_about_shape(
    curve: Curve, basis: CurveBasis, rows: Rows, errors: Functionals
) -> Curve:
    """Leftover confounding need not bend the curve as the whole adjustment does.

    The difference is taken for a random walk. Tests of shape would seize on it however small it is.
    """
    values = basis(rows.dose)
    bends = basis.among("jump", "spline", "fine spline", "product", "surface")
    walk = np.diag(bends * BEND**2 / (values.std(1) + 1e-9))
    corrected, left = np.var([errors.correction @ values, errors.leftover @ values], axis=1)
    bias, null_bias = curve.bias + corrected * walk, curve.null_bias + (corrected + left) * walk
    return replace(curve, bias=bias, null_bias=null_bias)


def _second_stage(model: Model, basis: CurveBasis, selection: str, seed: int) -> Smoothed:
    """Free the dose's own coefficients, smooth them, and refit the rest around the result."""
    gram, cross, fit = model.sums.gram, model.sums.cross, model.posterior
    own = smoothed_columns(basis)
    rest = np.setdiff1d(np.arange(len(cross)), own)
    shared = gram[np.ix_(rest, own)]
    partial = ridge.solve(gram[np.ix_(rest, rest)], np.c_[shared, cross[rest]], fit.ratio[rest])
    explained = shared.T @ partial
    information = (gram[np.ix_(own, own)] - explained[:, :-1]) / fit.noise
    candidates = Candidates.of(basis, information, (cross[own] - explained[:, -1]) / fit.noise)
    if selection == "proxy":
        weights = candidates.proxy_weights(np.random.default_rng(seed))
    else:
        weights = candidates.evidence_weights()
    coef, curves = np.empty(len(cross)), candidates.fits()
    coef[own] = np.tensordot(weights, curves)
    coef[rest] = partial[:, -1] - partial[:, :-1] @ coef[own]
    scaled = CORNER * np.sqrt(weights[..., None]) * curves
    likely = scaled[candidates.cornered].reshape(-1, len(own))
    corners = np.zeros((len(cross), len(likely)))
    corners[own] = likely.T
    return Smoothed(coef, {"kernel": candidates.names, "weight": weights.sum(1)}, corners)

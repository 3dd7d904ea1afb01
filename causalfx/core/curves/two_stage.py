"""The default: block kernel ridge, averaged over rows and then smoothed in the dose."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from causalfx.core import ridge
from causalfx.core.curves.caution import CautiousFit
from causalfx.core.curves.curve import Curve, Trace
from causalfx.core.curves.smoother import Candidates, smoothed_columns
from causalfx.core.dose_basis import ArmBasis, CurveBasis, coefficients, projection
from causalfx.core.families import Family
from causalfx.core.inference import shortfall
from causalfx.core.learner import Ridge, fit_ridge
from causalfx.core.problem import Problem
from causalfx.core.sandwich import Scores
from causalfx.rows import Array, Rows

LEVERAGE_UNITS = 10_000  # past this many, no one unit has leverage worth its cost


def fit(
    problem: Problem,
    selection: str | None = "evidence",
    link: Family | None = None,
    known_spread: Callable[[Rows], Array] | None = None,
) -> Curve:
    """With no `selection` there is no second stage.

    `known_spread` is each row's departure from the curve at the anchors, where an earlier model
    has taken it out of the outcome. It is part of the error of averaging over rows.
    """
    sample, basis = problem.sample, problem.basis
    model = fit_ridge(sample, problem.features, link or problem.link)
    candidates: dict = {}
    coef, cornered = model.coef, np.zeros((len(model.coef), 0))
    if selection is not None:
        coef, candidates, cornered = _second_stage(model, basis, selection, sample.seed)

    anchors = basis.anchors()
    average = _Average.of(model, coef, basis.exact(anchors), sample.pilot)
    cautious = CautiousFit.of(model, average.to_coef @ average.jacobian)
    response = cautious.response
    whiten = cautious.whiten[: None if sample.units <= LEVERAGE_UNITS else 0]
    departure, weight, scores = sample.total(
        _Influence(cautious.coef, average, response, whiten, sample.layout.clustered, known_spread)
    )
    mean = average.pilot_mean + departure / weight
    estimate = coefficients(average.project, model.link.link(mean))
    loose = estimate + cautious.to_curve @ (cautious.coef - coef)

    noise, (bias, leak) = scores.noise(cautious.residual_df), cautious.biases(cornered)
    if not model.link.linear:  # a sandwich of few events can be far too thin
        assumed = model.prior.noise * response @ model.moments.gram @ response.T
        missing = shortfall(noise.covariance, assumed)
        bias, leak = bias + missing, leak + missing
    trace = Trace(anchors, model.link.mean(basis.exact(anchors) @ loose), candidates)
    label = "Two-stage kernel ridge regression"
    return Curve(basis.exact, estimate, loose, noise, model.link, label, bias, leak, trace=trace)


def penalty_path(problem: Problem, doses: Array) -> Array:
    """The first stage's mean at `doses`, under a stronger and a weaker penalty."""
    model = fit_ridge(problem.sample, problem.features, problem.link)
    at, pilot = problem.basis.exact(doses), problem.sample.pilot
    return np.array([_Average.of(m, m.coef, at, pilot).pilot_mean for m in model.repenalised()])


def _second_stage(
    model: Ridge, basis: CurveBasis, selection: str, seed: int
) -> tuple[Array, dict, Array]:
    """Free the dose's own coefficients, smooth them, and refit the rest around the result.

    Also the candidates' weights, and a column for each fit with a corner, scaled by its weight.
    """
    gram, cross, noise = model.moments.gram, model.moments.cross, model.prior.noise
    own = smoothed_columns(basis)
    rest = np.setdiff1d(np.arange(len(cross)), own)
    shared = gram[np.ix_(rest, own)]
    fits = ridge.solve(
        gram[np.ix_(rest, rest)], np.c_[shared, cross[rest]], model.prior.ratio[rest]
    )
    explained = shared.T @ fits
    precision = (gram[np.ix_(own, own)] - explained[:, :-1]) / noise
    candidates = Candidates.of(basis, precision, (cross[own] - explained[:, -1]) / noise)
    if selection == "proxy":
        weights = candidates.proxy_weights(np.random.default_rng(seed))
    else:
        weights = candidates.evidence_weights()
    coef = np.empty(len(cross))
    curves, rough = candidates.fits(), candidates.cornered
    coef[own] = np.tensordot(weights, curves)
    cornered = np.zeros((len(cross), weights[rough].size))
    cornered[own] = (np.sqrt(weights[..., None]) * curves)[rough].reshape(-1, len(own)).T
    coef[rest] = fits[:, -1] - fits[:, :-1] @ coef[own]
    return coef, {"kernel": candidates.names, "weight": weights.sum(1)}, cornered


@dataclass(frozen=True)
class _Average:
    """The first stage at the anchor doses, and how its mean over rows becomes a curve."""

    model: Ridge
    at_anchors: Array  # the dose basis
    intercept: Array
    slopes: Array  # on the covariates' features, for each of the dose's that they multiply
    pilot_mean: Array
    jacobian: Array  # of that mean, by the model's coefficients

    @staticmethod
    def of(model: Ridge, coef: Array, at_anchors: Array, pilot: Rows) -> "_Average":
        features, link = model.features, model.link
        covariates, share = features.covariates(pilot), pilot.weight / pilot.weight.sum()
        if link.linear:  # the mean of the fit is the fit at the mean
            covariates, share = (covariates @ share)[:, None], np.ones(1)
        intercept, slopes = at_anchors @ coef[: features.dose_count], features.slopes(coef)
        scores = intercept[:, None] + at_anchors[:, : len(slopes)] @ (slopes @ covariates)
        means = model.mean(scores)
        jacobian = features.averaged(at_anchors.T, link.variance(means) * share, covariates)
        return _Average(model, at_anchors, intercept, slopes, means @ share, model.scale * jacobian)

    @cached_property
    def project(self) -> Array:
        return projection(cast(ArmBasis | CurveBasis, self.model.features.doses))

    @cached_property
    def to_coef(self) -> Array:
        """From a small change in the mean at the anchors to one in the coefficients."""
        return self.project / self.model.link.variance(self.pilot_mean)

    def departures(self, covariates: Array, weight: Array) -> tuple[Array, Array]:
        """The rows' total departure from the pilot's mean, and each row's as coefficients."""
        own, at_anchors = self.slopes @ covariates, self.at_anchors[:, : len(self.slopes)]
        if self.model.link.linear:  # the features are centred on the pilot
            return at_anchors @ (own @ weight) * self.model.scale, own * self.model.scale
        apart = self.model.mean(self.intercept[:, None] + at_anchors @ own)
        apart -= self.pilot_mean[:, None]
        return apart @ weight, self.to_coef @ apart


@dataclass(frozen=True)
class _Influence:
    """The last pass: the mean over all rows, and each row's influence on the curve."""

    cautious: Array
    average: _Average
    response: Array
    whiten: Array
    clustered: bool
    known_spread: Callable[[Rows], Array] | None

    def __call__(self, rows: Rows) -> tuple[Array, float, Scores]:
        model = self.average.model
        values = model.features(rows)
        total, direct = self.average.departures(values[model.features.covariate_part], rows.weight)
        if self.known_spread is not None:
            own, direct = direct, self.average.to_coef @ self.known_spread(rows)
            direct[: len(own)] += own
        direct *= rows.weight * (model.worth / model.moments.count)
        target, weight = model.working(rows, values)
        residual, clusters = target - self.cautious @ values, rows.unit if self.clustered else None
        scores = Scores.of(clusters, values, self.response, self.whiten, weight, residual, direct)
        return total, rows.weight.sum(), scores

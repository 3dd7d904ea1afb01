"""The generalised propensity score (Hirano and Imbens 2004), with bootstrap intervals."""

from functools import partial

import numpy as np

from causalfx.core.curves.curve import Curve
from causalfx.core.curves.parametric import covariate_design, orthonormal, regress
from causalfx.core.dose_basis import coefficients, projection
from causalfx.core.links import Clipped, Identity
from causalfx.core.problem import Problem
from causalfx.core.sandwich import Noise, effective_units
from causalfx.rows import Array, scramble

REPLICATES = 100
BOOTSTRAP_STREAM = 100


def fit(problem: Problem) -> Curve:
    sample, basis = problem.sample, problem.basis
    rows, (dose,) = sample.gather(), basis.doses
    design = covariate_design(problem, rows)
    observed, anchors = (
        dose.scales(np.clip(rows.dose[:, 0], *dose.limits)),
        dose.scales(basis.anchors()[:, 0]),
    )
    offset = rows.outcome.mean()
    least_squares = partial(regress, link=Identity())

    def curve(weight: Array) -> Array:
        expected = design @ least_squares(observed[-1], design, weight)
        variance = np.average((observed[-1] - expected) ** 2, weights=weight)

        def score(warped: Array) -> Array:
            return np.exp(-((warped - expected) ** 2) / (2 * variance))

        dose, own = observed[0], score(observed[-1])
        terms = np.column_stack([np.ones(len(rows)), dose, dose**2, own, own**2, dose * own])
        mixing = orthonormal(terms)
        coef = mixing @ least_squares(rows.outcome - offset, terms @ mixing, weight)
        scores, share, at = score(anchors[-1][:, None]), weight / weight.sum(), anchors[0]
        mean = scores @ share
        return offset + coef @ [np.ones(len(at)), at, at**2, mean, scores**2 @ share, at * mean]

    project = projection(basis)
    coef = coefficients(project, curve(rows.weight))
    # A unit's bootstrap weight depends on the unit alone, so curves by level share their draws.
    draws = (
        -np.log1p(-scramble(rows.unit, sample.seed, BOOTSTRAP_STREAM + b))
        for b in range(REPLICATES)
    )
    errors = np.array([coefficients(project, curve(rows.weight * draw)) - coef for draw in draws])
    errors /= np.sqrt(REPLICATES)
    df = min(
        effective_units(np.bincount(np.unique(rows.unit, return_inverse=True)[1], rows.weight)) - 6,
        REPLICATES,
    )
    shared = (np.arange(REPLICATES), errors) if sample.layout.clustered else None
    label = "Generalised propensity score, with bootstrap intervals that assume its quadratic model"
    noise = Noise(errors.T @ errors, max(df, 2), shared)
    return Curve(basis.exact, coef, coef, noise, Clipped(sample.layout.outcome_kind), label)

"""The effect along one covariate: the scores' least squares fit on a natural spline in it.

Each point of that fit is a weighted mean of the scores.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
lazy from scipy.interpolate import CubicSpline

from causalfx.core.inference.estimates import Estimates
from causalfx.core.trees.estimation import ByScores
from causalfx.data.rows import Array, Rows

MOST_KNOTS = 12
TAIL = 0.005  # of the rows at each end, which are drawn in so that no outlier bends the curve


def effect_curve(
    estimator: ByScores, rows: Rows, values: Callable[[Rows], Array], at: Array
) -> Estimates:
    """`rows` are some in memory, which place the knots."""
    count = int(np.clip(round(estimator.study.sample.units**0.2), 3, MOST_KNOTS))
    knots = np.unique(np.quantile(values(rows), np.linspace(TAIL, 1 - TAIL, count)))
    basis = partial(_basis, CubicSpline(knots, np.eye(len(knots)), bc_type="natural"))
    columns, mass = basis(values(rows)), estimator.scorer(rows).mass * rows.weight
    to_weights = basis(at).T @ np.linalg.pinv(columns * mass @ columns.T / mass.sum())
    return estimator.weighted(partial(_weights, to_weights, basis, values))


def _basis(spline: CubicSpline, values: Array) -> Array:
    return spline(np.clip(values, spline.x[0], spline.x[-1])).T


def _weights(
    to_weights: Array, basis: Callable[[Array], Array], values: Callable[[Rows], Array], rows: Rows
) -> Array:
    return to_weights @ basis(values(rows))

"""Questions about a curve's shape, put to its estimates on a grid of doses."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg

from causalfx.core.inference.estimates import Estimates, check_level, ladder_test
from causalfx.data.rows import Array

DEGREES = (1, 2, 4, 7)  # of the polynomial departures that a test tries, beyond the null's


def shape_test(
    curves: Sequence[Estimates], doses: Sequence[Array], null_degree: int, smooth: bool
) -> tuple[float, float]:
    """Test that each curve is a polynomial of `null_degree` in its doses: flat, or straight."""
    rungs = []
    steps = (DEGREES if doses[0].shape[1] == 1 else (1, 2)) if smooth else [len(doses[0])]
    for step in steps:
        parts = [c.combine(_departures(d, null_degree, step).T) for c, d in zip(curves, doses)]
        rungs.append(Estimates.stack(parts))
    scale = max(np.linalg.norm(curve.loading) for curve in curves)
    return ladder_test([rung for rung in rungs if len(rung.value)], 1e-6 * scale)


def _departures(doses: Array, null_degree: int, step: int) -> Array:
    """Orthonormal shapes, up to `step` degrees above the null's and unrelated to it."""
    scaled = (doses - doses.mean(0)) / np.maximum(doses.std(0), 1e-300)
    # Higher powers are of the ranks, so that a skewed dose's tail does not take them all.
    ranks = np.array([np.unique(line, return_inverse=True)[1] for line in doses.T]).T
    ranks = 2 * ranks / np.maximum(ranks.max(0), 1) - 1
    null = np.c_[np.ones(len(doses)), scaled][:, : 1 + null_degree * doses.shape[1]]
    shapes = [scaled] if null_degree == 0 else []
    if null_degree + step >= len(doses):
        shapes = [np.eye(len(doses))]
    else:
        for degree in range(2, null_degree + step + 1):
            powers = combinations_with_replacement(range(doses.shape[1]), degree)
            shapes += [(scaled if degree == 2 else ranks)[:, list(p)].prod(1) for p in powers]
    beyond = np.column_stack(shapes)
    beyond = beyond - null @ np.linalg.lstsq(null, beyond)[0]
    return linalg.orth(beyond, rcond=1e-9) if np.abs(beyond).max() > 1e-9 else beyond[:, :0]


def best_doses(curve: Estimates, level: float) -> tuple[int, Array, Array]:
    """The highest point, the points that no other is significantly above, and simulated peaks."""
    check_level(level)
    errors = curve.loading @ curve.standard_draws()[:, ::2]
    plausible = np.empty(len(curve.value), bool)
    for point, own in enumerate(curve.loading):
        apart = np.maximum(np.linalg.norm(curve.loading - own, axis=1), 1e-300)
        critical = np.quantile(np.max((errors - errors[point]) / apart[:, None], axis=0), level)
        plausible[point] = np.all(curve.value - curve.value[point] <= critical * apart)
    return int(np.argmax(curve.value)), plausible, np.argmax(curve.value[:, None] + errors, axis=0)


def crossings(doses: Array, gaps: Array) -> Array:
    """The doses at which `gaps`, joined by straight lines, pass through zero."""
    before = np.flatnonzero((gaps[:-1] * np.sign(gaps[1:]) <= 0) & (gaps[:-1] != gaps[1:]))
    share = gaps[before] / (gaps[before] - gaps[before + 1])
    return np.unique(doses[before] + share * np.diff(doses)[before])


def threshold_set(doses: Array, low: Array, high: Array) -> list[tuple[float, float]]:
    """The ranges of doses at which the interval from `low` to `high` holds zero."""
    edges = np.unique(np.r_[doses[0], crossings(doses, low), crossings(doses, high), doses[-1]])
    middles = (edges[:-1] + edges[1:]) / 2
    holds = (np.interp(middles, doses, low) <= 0) & (np.interp(middles, doses, high) >= 0)
    return list(zip(edges[:-1][holds], edges[1:][holds]))

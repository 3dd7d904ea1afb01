"""Projection pursuit: the weighted sum of covariates along which a residual bends the most."""

from collections.abc import Callable

import numpy as np

from causalfx.core.axes import Axis
from causalfx.rows import Array

RANK = 7
STEPS = 12
NUDGE = 0.05  # of the sum's standard deviation, for the derivatives of its bends

# From new features to their coefficients in the fit so far, and the fall in its deviance.
Extend = Callable[[Array], tuple[Array, float]]


def whitener(lines: Array) -> Array:
    """Columns of weights that make uncorrelated sums. The other functions here take such sums."""
    sizes, axes = np.linalg.eigh(lines @ lines.T / lines.shape[1])
    kept = sizes > max(1e-3 * sizes.max(), 1e-12)
    return axes[:, kept] / np.sqrt(sizes[kept])


def most_bent(lines: Array, residual: Array) -> Array:
    """The principal Hessian direction, which finds bends that have no linear trace."""
    tame = np.clip(lines, -3, 3)
    bends, directions = np.linalg.eigh((tame * residual) @ tame.T)
    return directions[:, np.argmax(np.abs(bends))]


def promise(lines: Array, start: Array, residual: Array) -> float:
    """A cheap guess at the deviance that `pursue` would explain."""
    index = np.clip(start @ lines / (np.linalg.norm(start) + 1e-300), -2.5, 2.5)
    pulls = np.vstack([index, index**2 - 1]) * residual
    squares = (pulls @ lines.T) ** 2 / (pulls**2 @ lines.T**2 + 1e-300)
    return float(np.sum(squares - 1))


def _shapes(axis: Axis, factors: Array, index: Array) -> Array:
    return (factors[:, None] * np.vstack([index, axis.look_up(index)])).reshape(-1, len(index))


def pursue(
    lines: Array, start: Array, factors: Array, extend: Extend, least: float
) -> tuple[Array, float]:
    """Gauss-Newton steps from `start`, given up if the deviance is unlikely to fall by `least`.

    The curve along the sum is multiplied by each of `factors` in turn.
    """
    best, gain, weights = start, 0.0, start
    for _ in range(STEPS):
        weights = weights / (np.linalg.norm(weights) + 1e-300)
        index = weights @ lines
        if len(np.unique(index.round(6))) < 3 * RANK:
            break
        axis = Axis.fit(index, np.array([index.min(), index.max()]), RANK)
        here = _shapes(axis, factors, index)
        coef, reached = extend(here)
        if reached < gain:  # the last step was too long
            weights = (weights + best) / 2
            continue
        best, gain = weights, reached
        rise = _shapes(axis, factors, index + NUDGE) - _shapes(axis, factors, index - NUDGE)
        coef, hoped = extend(np.vstack([here, coef @ rise / (2 * NUDGE) * lines]))
        if hoped < least / 2 or hoped - gain < 3:
            break
        weights = weights + coef[len(here) :]
    return best, gain

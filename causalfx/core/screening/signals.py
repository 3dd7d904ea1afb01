"""Statistics that show what residuals still hold."""

import numpy as np

from causalfx.rows import Array


def z_statistics(left: Array, right: Array) -> Array:
    """Self-normalised sums of products of each pair of lines, which heavy tails cannot inflate."""
    return np.abs(left @ right.T) / np.sqrt(left**2 @ (right**2).T + 1e-300)


def chance_bound(candidates: int) -> float:
    """A size that the largest of so many null statistics seldom reaches."""
    return np.sqrt(2 * np.log(candidates + 1)) + 0.6


def z_excess(z: Array) -> float:
    """How far a block's statistics together exceed chance, for the column in which they do most."""
    return float(np.max(np.sum(z**2 - 1, axis=0), initial=0) / np.sqrt(2 * max(len(z), 1)))


def sharpest_step(values: Array, residuals: Array) -> tuple[float, float]:
    """The squared z statistic of the greatest break in the residuals along `values`, and its place.

    A smooth fit to a step leaves residuals of opposite signs just before and just after it.
    """
    order = np.argsort(values)
    ordered = values[order]
    edges = np.r_[0, np.flatnonzero(np.diff(ordered) > 1e-6) + 1, len(values)]
    if len(edges) == 2:
        return 0.0, 0.0
    sums = np.zeros((2, len(residuals), len(values) + 1))
    np.cumsum([residuals[:, order], residuals[:, order] ** 2], axis=2, out=sums[:, :, 1:])
    cuts, reach = edges[1:-1], max(len(values) // 12, 10)
    start = edges[np.searchsorted(edges, np.maximum(cuts - reach, 0), side="right") - 1]
    end = edges[np.searchsorted(edges, np.minimum(cuts + reach, len(values)))]
    change = sums[0][:, end] + sums[0][:, start] - 2 * sums[0][:, cuts]
    size = np.sum(change**2 / (sums[1][:, end] - sums[1][:, start] + 1e-300), axis=0)
    best = cuts[np.argmax(size)]
    return float(size.max()) - len(residuals), float(ordered[best - 1] + ordered[best]) / 2


def ranked(strength: Array) -> Array:
    return np.argsort(-strength.round(6), kind="stable")

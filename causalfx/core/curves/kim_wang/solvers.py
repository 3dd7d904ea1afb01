"""Kernel ridge regression, exact or in low rank.

Each solver takes (kernel, points, target, weight, penalty, rank, rng), where the penalty is
n times lambda, and returns a fit that can be averaged over rows at given doses.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalfx.core.model import ridge
from causalfx.data.rows import Array
from causalfx.errors import CausalfxError, DataError

MOST_EXACT_ROWS = 10_000  # 800 MB for each copy of the matrix
MOST_RANK = 5000
BATCH = 128  # rows whose kernel values stay in the cache


def _batches(count: int, size: int = BATCH) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def _solve(matrix: Array, target: Array, penalty: float) -> Array:
    """By Cholesky, with jitter only when it fails."""
    size = np.diag(matrix).mean()
    for jitter in (0, 1e-10, 1e-8, 1e-6):
        with suppress(DataError):
            return ridge.solve(matrix, target, np.full(len(target), 1 / (penalty + jitter * size)))
    raise CausalfxError(
        "The kernel is not positive definite. Use a named kernel, or correct yours."
    )


@dataclass(frozen=True)
class Expansion:
    """A weighted sum of kernels at centres."""

    kernel: Any
    centres: Array
    coef: Array

    def averaged(self, covariates: Array, share: Array, doses: Array) -> Array:
        parts = _batches(len(share))
        means = (self.kernel.averaged(covariates[p], share[p], doses, self.centres) for p in parts)
        return np.sum([mean @ self.coef for mean in means], axis=0)


@dataclass(frozen=True)
class Waves:
    """A weighted sum of cosines."""

    frequencies: Array
    phases: Array
    coef: Array

    def averaged(self, covariates: Array, share: Array, doses: Array) -> Array:
        angles = ((share[p], covariates[p] @ self.frequencies[:-1]) for p in _batches(len(share)))
        mean = sum(weight @ np.exp(1j * (angle + self.phases)) for weight, angle in angles)
        return np.real(np.exp(1j * np.outer(doses, self.frequencies[-1])) * mean) @ self.coef


def exact(
    kernel: Any, points: Array, target: Array, weight: Array, penalty: float, *_: Any
) -> Expansion:
    root = np.sqrt(weight)
    matrix = np.vstack([kernel(points[p], points) * root for p in _batches(len(points))])
    matrix *= root[:, None]
    return Expansion(kernel, points, root * _solve(matrix, root * target, penalty))


def _feature_ridge(
    features: Callable[[Array], Array], points: Array, target: Array, weight: Array, penalty: float
) -> Array:
    gram: Any = 0.0
    cross: Any = 0.0
    for part in _batches(len(points), 2048):
        root = np.sqrt(weight[part])
        values = features(points[part]) * root[:, None]
        gram, cross = gram + values.T @ values, cross + values.T @ (root * target[part])
    return _solve(gram, cross, penalty)


def nystrom(
    kernel: Any, points: Array, target: Array, weight: Array, penalty: float, rank: int, rng: Any
) -> Expansion:
    centres = points[rng.permutation(len(points))[:rank]]
    values, vectors = np.linalg.eigh(kernel(centres, centres))
    kept = values > 1e-10 * values.max()
    whiten = vectors[:, kept] / np.sqrt(values[kept])
    coef = _feature_ridge(
        lambda some: kernel(some, centres) @ whiten, points, target, weight, penalty
    )
    return Expansion(kernel, centres, whiten @ coef)


def fourier(
    kernel: Any, points: Array, target: Array, weight: Array, penalty: float, rank: int, rng: Any
) -> Waves:
    frequencies = kernel.frequencies(points.shape[1], rank, rng)
    phases, size = rng.uniform(0, 2 * np.pi, rank), np.sqrt(2 / rank)
    coef = _feature_ridge(
        lambda some: size * np.cos(some @ frequencies + phases), points, target, weight, penalty
    )
    return Waves(frequencies, phases, size * coef)


SOLVERS: dict[str, Callable[..., Expansion | Waves]] = {
    "exact": exact,
    "nystrom": nystrom,
    "fourier": fourier,
}


def check_exact_fits(rows: int) -> None:
    if rows > MOST_EXACT_ROWS:
        raise DataError(
            f"The exact solver needs a {rows:,} by {rows:,} matrix ({8e-9 * rows**2:,.1f} GB), and "
            f"its limit is {MOST_EXACT_ROWS:,} rows. Use KimWang(solver='nystrom')."
        )


def leave_one_out_penalty(kernel: Any, points: Array, target: Array, weight: Array) -> float:
    """The penalty with the least leave-one-out error, on at most about 1,500 rows."""
    some = slice(None, None, len(points) // 1500 + 1)
    root = np.sqrt(weight[some])
    values, vectors = np.linalg.eigh(root[:, None] * kernel(points[some], points[some]) * root)
    penalties = np.geomspace(1e-4, 100, 25)
    left = penalties / (np.maximum(values, 0)[:, None] + penalties)
    errors = vectors @ (left * (vectors.T @ (root * target[some]))[:, None]) / (vectors**2 @ left)
    return float(penalties[np.argmin(np.sum(errors**2, axis=0))])

"""Intervals, bands and tests, for any estimates whose errors are jointly normal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from causalfx.core.model.families import Family
from causalfx.data.rows import Array
from causalfx.errors import CausalfxError

DRAWS = 4000


def check_level(level: float) -> None:
    if not isinstance(level, Real) or not 0.5 <= level < 1:
        small = isinstance(level, Real) and 0 < level < 0.5
        hint = f" It is not alpha: for alpha={level:g} pass level={1 - level:g}." if small else ""
        raise CausalfxError(
            f"level is the coverage, at least 0.5 and under 1, as in level=0.95; not {level!r}."
            + hint
        )


def matrix_root(covariance: Array) -> Array:
    """A root that moves smoothly with the covariance, so that simulations from it do too."""
    scale = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
    return scale[:, None] * (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T


def shortfall(own: Array, other: Array, scale: Array | None = None) -> Array:
    """What must be added to one covariance for it to be at least another in every direction.

    Directions are compared by the covariance `scale`, or else by the sum of the two.
    """
    root = matrix_root(own + other if scale is None else scale)
    inverse = np.linalg.pinv(root)
    excess, axes = np.linalg.eigh(inverse @ (other - own) @ inverse.T)
    return root @ (axes * np.maximum(excess, 0)) @ (root @ axes).T


@dataclass(frozen=True)
class Estimates:
    """Values whose errors are `loading` times independent standard normals."""

    value: Array
    loading: Array
    df: float | Array = np.inf  # as if no value were missing
    imputations: int = 0  # so many first columns of the loading are the spread between them

    def __getitem__(self, which: Any) -> Estimates:
        df = np.broadcast_to(self.df, self.value.shape)[which]
        return Estimates(self.value[which], self.loading[which], df, self.imputations)

    def __sub__(self, other: Estimates) -> Estimates:
        df = np.minimum(self.df, other.df)
        return Estimates(
            self.value - other.value, self.loading - other.loading, df, self.imputations
        )

    @staticmethod
    def stack(parts: Sequence[Estimates]) -> Estimates:
        df = np.concatenate([np.broadcast_to(part.df, part.value.shape) for part in parts])
        values = np.concatenate([part.value for part in parts])
        loading = np.vstack([part.loading for part in parts])
        return Estimates(values, loading, df, parts[0].imputations)

    @staticmethod
    def side_by_side(parts: Sequence[Estimates]) -> Estimates:
        """For one table of estimates that are not to be compared with each other."""
        apart = Estimates.stack(
            [Estimates(part.value, part.std_error[:, None], part.freedom) for part in parts]
        )
        return replace(apart, loading=np.diag(apart.loading[:, 0]))

    def combine(self, matrix: Array) -> Estimates:
        """One weighted sum of the values for each row of `matrix`."""
        df = float(np.min(self.df))
        return Estimates(matrix @ self.value, matrix @ self.loading, df, self.imputations)

    def mapped(self, value: Array, derivative: Array) -> Estimates:
        """A function of each value, by the delta method."""
        return replace(self, value=value, loading=self.loading * derivative[:, None])

    def through(self, family: Family) -> Estimates:
        mean = family.mean(self.value)
        return self.mapped(mean, family.variance(mean))

    def with_independent(self, variance: Array) -> Estimates:
        return replace(self, loading=np.hstack([self.loading, np.diag(np.sqrt(variance))]))

    @property
    def std_error(self) -> Array:
        return np.linalg.norm(self.loading, axis=1)

    @property
    def freedom(self) -> float | Array:
        """The degrees of freedom, less what any imputations cost (Barnard and Rubin)."""
        if not self.imputations:
            return self.df
        between = np.sum(self.loading[:, : self.imputations] ** 2, axis=1)
        lost, df = between / (self.std_error**2 + 1e-300), np.minimum(self.df, 1e9)
        observed = np.maximum(df * (df + 1) / (df + 3) * (1 - lost), 1)
        return 1 / (lost**2 / (self.imputations - 1) + 1 / observed)

    def standard_draws(self) -> Array:
        """What `loading` multiplies, with the t distribution's tails. Always the same draws."""
        rng = np.random.default_rng(0)
        df = min(float(np.min(self.freedom)), 1e9)
        spread = (
            np.sqrt(special.chdtri(df, (np.arange(DRAWS) + 0.5) / DRAWS) / df) if df < 500 else 1
        )
        return rng.standard_normal((self.loading.shape[1], DRAWS)) / spread

    def critical(self, level: float, uniform: bool = False) -> Array:
        """How many standard errors an interval, or a band for all the values, must reach."""
        check_level(level)
        pointwise = special.stdtrit(self.freedom, (1 + level) / 2)
        if not uniform or len(self.value) == 1:
            return pointwise
        directions = self.loading / np.maximum(self.std_error, 1e-100)[:, None]
        draws, largest = self.standard_draws(), np.zeros(DRAWS)
        for some in np.array_split(directions, len(directions) // 500 + 1):
            largest = np.maximum(largest, np.abs(some @ draws).max(0))
        return np.maximum(np.quantile(largest, level), pointwise)

    def interval(self, level: float, uniform: bool = False) -> tuple[Array, Array]:
        margin = self.critical(level, uniform) * self.std_error
        return self.value - margin, self.value + margin

    def p_values(self) -> Array:
        """Of the null that each value is zero."""
        statistic = np.abs(self.value) / np.maximum(self.std_error, 1e-300)
        return 2 * special.stdtr(self.freedom, -statistic)


def rubins_rules(parts: Sequence[Estimates]) -> Estimates:
    """Pool the same estimates from each imputation. One alone is left as it is."""
    if (count := len(parts)) == 1:
        return parts[0]
    values = np.array([part.value for part in parts])
    between = (values - values.mean(0)).T * np.sqrt((1 + 1 / count) / (count - 1))
    within = np.hstack([part.loading for part in parts]) / np.sqrt(count)
    df = np.min([np.broadcast_to(part.df, part.value.shape) for part in parts], axis=0)
    return Estimates(values.mean(0), np.c_[between, within], df, count)


def wald_test(estimates: Estimates, negligible: float = 0.0) -> tuple[float, float]:
    """The F statistic and p-value of the null that every value is zero (Hotelling's form).

    Directions with a standard error under `negligible` are fixed by the model and not tested.
    """
    directions, sizes, _ = np.linalg.svd(estimates.loading, full_matrices=False)
    tested = sizes > max(negligible, 1e-7 * sizes.max())
    count, df = int(tested.sum()), min(float(np.min(estimates.freedom)), 1e9)
    if count == 0 or df - count < 0:
        return np.nan, np.nan
    statistic = np.sum((estimates.value @ directions[:, tested] / sizes[tested]) ** 2) / count
    statistic *= (df - count + 1) / df
    return float(statistic), float(special.fdtrc(count, df - count + 1, statistic))


def ladder_test(rungs: Sequence[Estimates], negligible: float) -> tuple[float, float]:
    """Test ever wider departures from a null, spending most of the level on the simplest."""
    results = [wald_test(rung, negligible) for rung in rungs]
    results = [result for result in dict.fromkeys(results) if not np.isnan(result[1])]
    # A rung that adds nothing to the last, as under a parametric model, costs nothing.
    results = [r for i, r in enumerate(results) if not i or not np.allclose(r, results[i - 1])]
    if not results:
        return np.nan, np.nan
    shares = 1 / np.arange(1, len(results) + 1) ** 1.5
    adjusted = np.array([p for _, p in results]) * shares.sum() / shares
    best = int(np.argmin(adjusted))
    return results[best][0], min(float(adjusted[best]), 1.0)

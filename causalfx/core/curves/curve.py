"""What every method returns: a curve, and the covariance of its error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import linalg

from causalfx.core.families import Family
from causalfx.core.inference import Estimates, matrix_root
from causalfx.core.sandwich import Noise
from causalfx.rows import Array

# The weight of squared biases that arise only if the cautious prior is right and the fitted one
# wrong. With a half, a 95% interval about an unbiased cautious fit covers 91% at the very worst.
BIAS_SHARE = 0.5


@dataclass(frozen=True)
class Trace:
    """The inside of a two-stage fit, for teaching and checking."""

    doses: Array
    pseudo_outcomes: Array
    candidates: dict[str, Any]  # the columns of a table with a row for each


@dataclass(frozen=True)
class Curve:
    """The link of the mean outcome is `basis(doses) @ coef`.

    `cautious` holds the coefficients of a fit that is shrunk much less. The error of the curve
    is that fit's noise, the bias that may remain in it, and the gap between the two.
    """

    basis: Callable[[Array], Array]
    coef: Array
    cautious: Array
    noise: Noise
    link: Family
    label: str
    bias: Array | float = 0.0
    leak: Array | float = 0.0  # the part of the bias that is there even if the curve is flat
    notes: tuple[str, ...] = ()
    trace: Trace | None = None
    domain: tuple[float, float] = (-np.inf, np.inf)  # the doses that the method has estimated
    adjusted: bool = True
    borrowed: bool = False  # whether the cautious fit is another method's
    raw_doses: bool = False  # whether `basis` takes the user's units, and not the core's

    @property
    def gap(self) -> Array:
        """The part of the error that is due to the estimate's distance from the cautious fit."""
        return (self.coef - self.cautious) * (1 if self.borrowed else np.sqrt(BIAS_SHARE))

    def recentred(self, mean: Callable[[Array], Array], label: str) -> "Curve":
        """Another estimate of the same curve, whose intervals widen by its gap from this one."""

        def padded(matrix: Any) -> Any:
            return linalg.block_diag(0.0, matrix) if np.ndim(matrix) else matrix

        by_cluster = self.noise.by_cluster
        if by_cluster is not None:
            by_cluster = by_cluster[0], np.pad(by_cluster[1], ((0, 0), (1, 0)))
        return replace(
            self,
            basis=_Prefixed(mean, self.basis, self.link),
            coef=np.r_[1.0, 0 * self.coef],
            cautious=np.r_[0.0, self.cautious],
            noise=Noise(padded(self.noise.covariance), self.noise.df, by_cluster),
            bias=padded(self.bias),
            leak=padded(self.leak),
            label=label,
            borrowed=True,
        )


@dataclass(frozen=True)
class _Prefixed:
    mean: Callable[[Array], Array]
    basis: Callable[[Array], Array]
    link: Family

    def __call__(self, doses: Array) -> Array:
        return np.c_[self.link.link(self.mean(doses)), self.basis(doses)]


@dataclass(frozen=True)
class CurveSet:
    """One curve for each level of `by`, with their errors in one space so that they compare."""

    curves: tuple[Curve, ...]
    roots: list[Array] = field(repr=False)
    null_roots: list[Array] = field(repr=False)

    @staticmethod
    def of(curves: Sequence[Curve]) -> "CurveSet":
        noise = np.block([[_covariance(a.noise, b.noise) for b in curves] for a in curves])
        edges = np.cumsum([len(curve.coef) for curve in curves])[:-1]

        def root(part: str) -> Array:
            blocks = [getattr(c, part) + np.zeros_like(c.noise.covariance) for c in curves]
            return matrix_root(noise + linalg.block_diag(*blocks))

        gaps = linalg.block_diag(*(curve.gap[:, None] for curve in curves))
        light = tuple(replace(c, noise=replace(c.noise, by_cluster=None)) for c in curves)
        return CurveSet(
            light, np.split(np.c_[root("bias"), gaps], edges), np.split(root("leak"), edges)
        )

    def scores(self, level: int, doses: Array, for_test: bool = False) -> Estimates:
        """The curve on its link's scale. A test uses the cautious fit, which nulls do not bias."""
        curve = self.curves[level]
        basis = curve.basis(doses)
        coef, roots = (curve.cautious, self.null_roots) if for_test else (curve.coef, self.roots)
        return Estimates(basis @ coef, basis @ roots[level], curve.noise.df)

    def slopes(
        self, level: int, below: Array, above: Array, step: Array, for_average: bool = False
    ) -> Estimates:
        """The derivative of the mean, between close doses that are `step` apart.

        An average cancels noise but not shrinkage, so it is taken of the cautious fit.
        """
        curve, coef, root = self.curves[level], self.curves[level].coef, self.roots[level]
        if for_average and not curve.borrowed:
            coef, root = curve.cautious, root[:, : -len(self.curves)]  # the last columns are gaps
        low, high = curve.basis(below), curve.basis(above)
        middle, change = (low + high) / 2, (high - low) / step[:, None]
        rise, mean = change @ coef, curve.link.mean(middle @ coef)
        stretch = curve.link.variance(mean)
        gradient = change + (curve.link.variance_slope(mean) * rise)[:, None] * middle
        return Estimates(stretch * rise, stretch[:, None] * gradient @ root, curve.noise.df)


def _covariance(first: Noise, second: Noise) -> Array:
    """Curves on separate rows are related only through the clusters that they share."""
    if first is second:
        return first.covariance
    if first.by_cluster is None or second.by_cluster is None:
        return np.zeros((len(first.covariance), len(second.covariance)))
    _, i, j = np.intersect1d(first.by_cluster[0], second.by_cluster[0], return_indices=True)
    return first.by_cluster[1][i].T @ second.by_cluster[1][j]

"""What every method returns: a curve, and the covariance of its error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import linalg

from causalfx.core.curves.coefficients import Coefficients
from causalfx.core.inference.estimates import Estimates, matrix_root
from causalfx.core.inference.sandwich import Noise, Shared
from causalfx.core.model.covariates import variables_of
from causalfx.core.model.families import Family
from causalfx.core.model.fit import Model
from causalfx.data.rows import Array


@dataclass(frozen=True)
class Trace:
    """The inside of a two-stage fit, for teaching and checking."""

    doses: Array
    pseudo_outcomes: Array
    candidates: dict[str, Any]  # the columns of a table with a row for each


@dataclass(frozen=True)
class Leftover:
    """How far confounding that is too fine for the model may still move the average effect."""

    shift: float
    std_error: float  # of that effect, before the shift is allowed for
    correction: float  # what was added to that effect, where the confounding could be measured
    variables: tuple[int, ...]  # of the rough terms that confound

    @staticmethod
    def of(model: Model, shifts: Array, variances: Array) -> Leftover | None:
        """For the effect that moved most. None if nothing is thought to be left."""
        if not shifts.any():
            return None
        worst, variables = np.argmax(shifts**2 / variances), sorted(variables_of(model.rough))
        share = model.leftover
        correction = -shifts[worst] * share.mean / share.spread if share else 0.0
        return Leftover(shifts[worst], np.sqrt(variances[worst]), correction, tuple(variables))


@dataclass(frozen=True)
class Curve:
    """The link of the mean outcome is `basis(doses) @ coef`.

    Its error is the undersmoothed fit's noise and bias, and the gap between the two fits.
    """

    basis: Callable[[Array], Array]
    coef: Array
    undersmoothed: Array
    noise: Noise
    family: Family
    label: str
    bias: Array | float = 0.0
    null_bias: Array | float = 0.0  # the part of the bias that is there even if the curve is flat
    notes: tuple[str, ...] = ()
    trace: Trace | None = None
    slopes: Estimates | None = None  # of the partially linear model, one for each dose
    leftover: Leftover | None = None
    coefficients: Coefficients | None = None  # of a regression as written
    pretrend: tuple[float, float] | None = None  # a test of the untreated rows, and its p-value
    domain: tuple[float, float] = (-np.inf, np.inf)  # the doses that the method has estimated
    adjusted: bool = True
    as_written: bool = False  # whether it is the formula's own shape, in the user's units

    @property
    def gap(self) -> Array:
        return self.coef - self.undersmoothed

    def recentred(self, mean: Callable[[Array], Array], label: str) -> Curve:
        """Another estimate of the same curve, whose intervals widen by its gap from this one."""

        def padded(matrix: Any) -> Any:
            return linalg.block_diag(0.0, matrix) if np.ndim(matrix) else matrix

        return replace(
            self,
            basis=_Prefixed(mean, self.basis, self.family),
            coef=np.r_[1.0, 0 * self.coef],
            undersmoothed=np.r_[0.0, self.undersmoothed],
            noise=self.noise.mapped(np.eye(len(self.coef) + 1, len(self.coef), -1)),
            bias=padded(self.bias),
            null_bias=padded(self.null_bias),
            label=label,
        )


@dataclass(frozen=True)
class _Prefixed:
    mean: Callable[[Array], Array]
    basis: Callable[[Array], Array]
    family: Family

    def __call__(self, doses: Array) -> Array:
        return np.c_[self.family.link(self.mean(doses)), self.basis(doses)]


@dataclass(frozen=True)
class CurveSet:
    """One curve for each level of `by`, with their errors in one space so that they compare."""

    curves: tuple[Curve, ...]
    roots: list[Array] = field(repr=False)
    null_roots: list[Array] = field(repr=False)

    @staticmethod
    def of(curves: Sequence[Curve]) -> CurveSet:
        noise = np.block([[_covariance(a.noise, b.noise) for b in curves] for a in curves])
        edges = np.cumsum([len(curve.coef) for curve in curves])[:-1]

        def root(part: str) -> Array:
            blocks = [getattr(c, part) + np.zeros_like(c.noise.covariance) for c in curves]
            return matrix_root(noise + linalg.block_diag(*blocks))

        gaps = linalg.block_diag(*(curve.gap[:, None] for curve in curves))
        light = tuple(replace(c, noise=replace(c.noise, shared=())) for c in curves)
        return CurveSet(
            light, np.split(np.c_[root("bias"), gaps], edges), np.split(root("null_bias"), edges)
        )

    def on_link_scale(self, level: int, doses: Array, *, for_test: bool = False) -> Estimates:
        """The curve on its link's scale. A test uses the undersmoothed fit."""
        curve = self.curves[level]
        basis = curve.basis(doses)
        coef, roots = (
            (curve.undersmoothed, self.null_roots) if for_test else (curve.coef, self.roots)
        )
        return Estimates(basis @ coef, basis @ roots[level], curve.noise.df)

    def slopes(self, level: int, below: Array, above: Array, step: Array) -> Estimates:
        """The derivative of the mean, between close doses that are `step` apart."""
        curve, coef, root = self.curves[level], self.curves[level].coef, self.roots[level]
        low, high = curve.basis(below), curve.basis(above)
        middle, change = (low + high) / 2, (high - low) / step[:, None]
        rise, mean = change @ coef, curve.family.mean(middle @ coef)
        stretch = curve.family.variance(mean)
        gradient = change + (curve.family.variance_slope(mean) * rise)[:, None] * middle
        return Estimates(stretch * rise, stretch[:, None] * gradient @ root, curve.noise.df)


def _covariance(first: Noise, second: Noise) -> Array:
    """Curves on separate rows are related only through the clusters or strata that they share."""
    if first is second:
        return first.covariance
    none = np.zeros((len(first.covariance), len(second.covariance)))
    return sum(map(Shared.covariance, first.shared, second.shared), none)

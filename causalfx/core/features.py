"""The first-stage kernel, as features: functions of the covariates times functions of the dose.

Feature matrices have a line for each feature and a column for each row, so that every
operation runs along memory.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalfx.core.axes import Axis
from causalfx.core.dose_basis import ConstantBasis, DoseBasis
from causalfx.rows import Array, Layout, Rows


@dataclass(frozen=True)
class Lines:
    """The covariates, standardised, then what wild values exceed, then the factors' dummies."""

    layout: Layout
    centre: Array
    scale: Array

    @staticmethod
    def fit(rows: Rows, layout: Layout) -> "Lines":
        tame = np.clip(rows.numeric, *layout.limits.T)
        spread = tame.std(0)
        width = layout.limits[:, 1] - layout.limits[:, 0]
        return Lines(layout, tame.mean(0), np.where(spread > 1e-9 * width, spread, width + 1.0))

    @cached_property
    def families(self) -> Array:
        """0 for a numeric covariate, and a number of its own for each excess and each factor."""
        sizes = [len(self.centre), *[1] * self.layout.wild.sum(), *self.layout.factor_sizes]
        return np.repeat(np.arange(len(sizes)), sizes)

    def __call__(self, rows: Rows, out: Array | None = None) -> Array:
        out = np.empty((len(self.families), len(rows))) if out is None else out
        line = len(self.centre)
        np.subtract(rows.numeric.T, self.centre[:, None], out=out[:line])
        out[:line] /= self.scale[:, None]
        for column in np.flatnonzero(self.layout.wild):
            limits = (self.layout.limits[column] - self.centre[column]) / self.scale[column]
            tame = np.clip(out[column], *limits)
            out[line], out[column] = out[column] - tame, tame
            line += 1
        out[line:] = 0
        for codes, size in zip(rows.codes.T, self.layout.factor_sizes):
            out[line + codes, np.arange(len(rows))] = 2.0  # as far apart as a balanced 0/1 column
            line += size
        return out


@dataclass(frozen=True)
class Combinations:
    """Weighted sums of the features so far, such as the prediction of the dose."""

    weights: Array

    @property
    def size(self) -> int:
        return len(self.weights)

    def fill(self, known: Array, rows: Rows, out: Array) -> None:
        np.matmul(self.weights, known[: self.weights.shape[1]], out=out)


@dataclass(frozen=True)
class Bends:
    """Smooth functions of one earlier feature."""

    source: int
    axis: Axis

    @property
    def size(self) -> int:
        return self.axis.rank

    def fill(self, known: Array, rows: Rows, out: Array) -> None:
        self.axis.look_up(known[self.source], out=out)


@dataclass(frozen=True)
class Cutoff:
    """Whether an earlier feature is above a threshold."""

    source: int
    threshold: float
    size = 1

    def fill(self, known: Array, rows: Rows, out: Array) -> None:
        out[0] = 2.0 * (known[self.source] > self.threshold)


@dataclass(frozen=True)
class Rule:
    """Whether each of some earlier features, times its sign, is above its threshold."""

    sources: Array
    signs: Array
    thresholds: Array
    size = 1

    def fill(self, known: Array, rows: Rows, out: Array) -> None:
        out[0] = 2.0 * np.all(known[self.sources].T * self.signs > self.thresholds, axis=1)


@dataclass(frozen=True)
class Products:
    """Products of pairs of earlier features."""

    left: Array
    right: Array

    @property
    def size(self) -> int:
        return len(self.left)

    def fill(self, known: Array, rows: Rows, out: Array) -> None:
        np.multiply(known[self.left], known[self.right], out=out)


@dataclass(frozen=True)
class Steps:
    """Indicators of groups of rows, such as a tree's leaves."""

    group: Callable[[Rows], Array]
    size: int

    def fill(self, known: Array, rows: Rows, out: Array) -> None:
        out[:] = self.group(rows) == np.arange(self.size)[:, None]


Stage = Combinations | Bends | Cutoff | Rule | Products | Steps


@dataclass(frozen=True)
class Covariates:
    """Centred functions of the covariates: the lines, and stages that each build on the last."""

    lines: Lines
    stages: tuple[Stage, ...]
    means: Array

    def __call__(self, rows: Rows, out: Array | None = None) -> Array:
        out = np.empty((len(self.means), len(rows))) if out is None else out
        end = len(self.lines.families)
        self.lines(rows, out[:end])
        out[:end] -= self.means[:end, None]
        for stage in self.stages:
            start, end = end, end + stage.size
            stage.fill(out[:start], rows, out[start:end])
            out[start:end] -= self.means[start:end, None]
        return out


@dataclass(frozen=True)
class Features:
    """The dose's functions, the covariates' functions, and chosen products of the two."""

    doses: DoseBasis
    covariates: Covariates
    left: Array  # each product's covariate function
    right: Array  # and its dose function, where one past the last is the shape
    block: Array  # features in one block share a prior variance
    roles: Array  # what each feature is for
    shape: Array  # a rough curve, as weights on the leading functions of the dose

    @cached_property
    def dose_count(self) -> int:
        return len(self.doses.kinds)

    def for_treatment(self) -> "Features":
        """The covariates' features, short of those that were fitted to the treatment itself."""
        roles = self.roles[self.covariate_part]
        size = int(np.argmax(np.r_[np.isin(roles, ["curved index", "steps"]), True]))
        old = self.covariates
        ends = len(old.lines.families) + np.cumsum([stage.size for stage in old.stages])
        covariates = Covariates(old.lines, old.stages[: np.sum(ends <= size)], old.means[:size])
        block = np.unique(np.r_[0, self.block[self.covariate_part][:size]], return_inverse=True)[1]
        roles = np.r_[["line"], np.where(roles == "index", "hidden", roles)[:size]]
        none = self.left[:0]
        return Features(ConstantBasis(), covariates, none, none, block, roles, none)

    @property
    def covariate_part(self) -> slice:
        return slice(self.dose_count, self.dose_count + len(self.covariates.means))

    def __call__(self, rows: Rows) -> Array:
        out = np.empty((len(self.block), len(rows)))
        self.doses(rows.dose, out[: self.dose_count])
        covariates = self.covariates(rows, out[self.covariate_part])
        products = out[self.covariate_part.stop :]
        np.take(covariates, self.left, axis=0, out=products, mode="clip")
        edges = np.flatnonzero(np.diff(self.right, prepend=-1, append=-1))
        for start, end in zip(edges, edges[1:]):
            products[start:end] *= self._factor(self.right[start], out)
        return out

    def _factor(self, number: int, doses: Array) -> Array:
        return doses[number] if number < self.dose_count else self.shape @ doses[: len(self.shape)]

    def slopes(self, coef: Array) -> Array:
        """The coefficients on the covariates' features, with a line for each function of the dose,
        up to the last that multiplies any."""
        slopes = np.zeros((self.dose_count + 1, len(self.covariates.means)))
        slopes[0] = coef[self.covariate_part]
        slopes[self.right, self.left] = coef[self.covariate_part.stop :]
        slopes[: len(self.shape)] += np.outer(self.shape, slopes[-1])
        last = self.right[self.right < self.dose_count].max(initial=0)
        return slopes[: max(last + 1, len(self.shape))]

    def averaged(self, doses: Array, share: Array, covariates: Array) -> Array:
        """Features summed over rows with weights `share`, which has a line for each dose."""
        means = share @ covariates.T
        factors = np.c_[doses.T, self._factor(self.dose_count, doses)]
        products = means[:, self.left] * factors[:, self.right]
        return np.hstack([doses.T * share.sum(1)[:, None], means, products])

"""Ridge regression from sums of squares, with a prior variance for each block of coefficients.

Design matrices have the shape (columns, rows) throughout the core, so that building them runs
along memory. A `ratio` is a coefficient's prior variance over the noise's variance.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from causalfx.data.rows import Array
from causalfx.errors import DataError

FREE = 1e9  # a block with this many times one row's noise in it is as good as unpenalised
FAINT = 1e-2  # and one this faint is as good as absent


def gram(design: Array, weight: Array) -> Array:
    """X'WX, as one symmetric update."""
    if len(weight) and np.all(weight == weight[0]):
        return weight[0] * (design @ design.T)
    scaled = design * np.sqrt(weight)
    return scaled @ scaled.T


def lower_times(lower: Array, design: Array, *, transposed: bool = False) -> Array:
    """A lower triangular matrix times a design, in half the work of a full product."""
    return linalg.blas.dtrmm(1.0, lower, design.T, side=1, lower=1, trans_a=not transposed).T


@dataclass(frozen=True)
class Sums:
    """X'WX, X'Wy, y'Wy and the number of rows. Those of separate chunks add up."""

    gram: Array
    cross: Array
    square: float
    count: float
    absorbed: float = 0.0  # how much of the count fixed effects have used

    @staticmethod
    def of(design: Array, target: Array, weight: Array, count: float) -> Sums:
        weighted = weight * target
        return Sums(gram(design, weight), design @ weighted, target @ weighted, count)

    def among(self, columns: Array) -> Sums:
        return replace(self, gram=self.gram[np.ix_(columns, columns)], cross=self.cross[columns])

    def __add__(self, other: Sums) -> Sums:
        return Sums(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))


def cholesky(matrix: Array) -> Array:
    """The lower factor of a symmetric matrix, which is overwritten."""
    factor, failed = linalg.lapack.dpotrf(matrix.T, lower=1, overwrite_a=1)
    if failed:
        raise DataError(
            "The fit lost its precision, since values differ by too many orders of magnitude. "
            "Look for codes for missing values, or take logarithms of the most skewed columns."
        )
    return factor


def _factor(gram: Array, ratio: Array) -> tuple[Array, Array]:
    """In units of the prior, so that a ratio of zero switches a column off."""
    root = np.sqrt(ratio)
    inner = gram * root
    inner *= root[:, None]
    inner.flat[:: len(root) + 1] += 1
    return cholesky(inner), root


def solve(gram: Array, cross: Array, ratio: Array) -> Array:
    """The ridge coefficients, for one target or for a column each of several."""
    factor, root = _factor(gram, ratio)
    return (root * linalg.lapack.dpotrs(factor, (root * cross.T).T, lower=1)[0].T).T


def whitener(columns: Array) -> Array:
    """Weights that turn `columns` into uncorrelated ones of unit size, less any redundant."""
    size = np.maximum(np.sqrt(np.mean(columns**2, axis=1)), 1e-300)
    scaled = columns / size[:, None]
    values, vectors = np.linalg.eigh(scaled @ scaled.T / scaled.shape[1])
    kept = values > 1e-11 * values.max(initial=0)
    return (vectors[:, kept] / np.sqrt(values[kept])).T / size


@dataclass(frozen=True)
class Likelihood:
    """Of one block, once the others are partialled out, along the axes of its information."""

    information: Array
    score: Array  # in units of the noise

    @staticmethod
    def of(information: Array, score: Array) -> Likelihood:
        values, vectors = np.linalg.eigh(information)
        return Likelihood(np.maximum(values, 0), score @ vectors)

    def log_bayes_factors(self, ratios: Array, rows: float | None = None) -> Array:
        """How much likelier the data are with the block, at each of `ratios`, than without it.

        If the noise was estimated from some `rows` without the block, it falls by what that fits.
        """
        spread = np.outer(ratios, self.information)
        fitted = np.sum(np.outer(ratios, self.score**2) / (1 + spread), axis=1)
        if rows is not None:
            fitted = -rows * np.log1p(-np.minimum(fitted / rows, 1 - 1e-12))
        return (fitted - np.sum(np.log1p(spread), axis=1)) / 2

    def df(self, ratios: Array) -> Array:
        spread = np.outer(ratios, self.information)
        return np.sum(spread / (1 + spread), axis=1)


@dataclass(frozen=True)
class Posterior:
    """The coefficients' distribution under one prior."""

    ratio: Array
    root: Array  # lower triangular, and R'R is the inverse of the penalised Gram matrix
    coef: Array
    noise: float

    @staticmethod
    def of(sums: Sums, ratio: Array, noise: float | None = None) -> Posterior:
        factor, scale = _factor(sums.gram, ratio)
        root = linalg.lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]
        root *= scale
        return Posterior._from_root(sums, ratio, root, noise)

    def extended(self, sums: Sums, ratio: Array) -> Posterior:
        """With the last columns of `sums`, which are new and have these ratios."""
        old = len(self.ratio)
        known = self.root @ sums.gram[:old, old:]
        factor, scale = _factor(sums.gram[old:, old:] - known.T @ known, ratio)
        own = linalg.lapack.dtrtri(factor, lower=1, overwrite_c=1)[0] * scale
        root = np.block([[self.root, 0 * known], [-own @ (known.T @ self.root), own]])
        return Posterior._from_root(sums, np.r_[self.ratio, ratio], root, None)

    @staticmethod
    def _from_root(sums: Sums, ratio: Array, root: Array, noise: float | None) -> Posterior:
        coef = root.T @ (root @ sums.cross)
        if noise is None:
            unexplained = max(sums.square - coef @ sums.cross, 1e-12 * sums.square, 1e-300)
            unpenalised = np.sum(ratio * np.diag(sums.gram) > 1e-3 * FREE)
            noise = unexplained / max(sums.count - sums.absorbed - unpenalised, 1)
        return Posterior(ratio, root, coef, noise)

    def without(self, off: Array, sums: Sums) -> Posterior:
        """With some columns switched off, and the others refitted."""
        kept = Posterior.of(sums.among(~off), self.ratio[~off])
        root, coef = np.zeros_like(self.root), np.zeros_like(self.coef)
        root[np.ix_(~off, ~off)], coef[~off] = kept.root, kept.coef
        return Posterior(self.ratio * ~off, root, coef, kept.noise)

    def df(self) -> Array:
        """The degrees of freedom that each coefficient uses."""
        return 1 - np.einsum("ij,ij->j", self.root, self.root) / self.ratio

    def likelihood(self, block: Array | slice) -> Likelihood:
        """A block's posterior, with its own prior taken out again."""
        precision = np.linalg.inv(self.root[:, block].T @ self.root[:, block])
        score = precision @ self.coef[block] / np.sqrt(self.noise)
        return Likelihood.of(precision - np.diag(1 / self.ratio[block]), score)


@dataclass(frozen=True)
class Blocks:
    """Coefficients that share a prior variance.

    A block's `signal` is the variance that it adds to a row's prediction, over the noise's.
    """

    index: Array  # of each coefficient's block
    free: Array  # whether each block is unpenalised
    sparsity: Array  # above 1, a block stays off unless the data clearly ask for it

    def unit(self, sums: Sums) -> Array:
        """For each block, the ratio that gives it a signal of 1."""
        size = np.bincount(self.index, np.diag(sums.gram))
        return sums.count / np.maximum(size, 1e-8 * size[0])

    def ratio(self, sums: Sums, signal: Array) -> Array:
        bounded = np.where(self.free, FREE, np.clip(signal * sums.count, FAINT, FREE))
        return (bounded / sums.count * self.unit(sums))[self.index]


def tune(sums: Sums, blocks: Blocks, signal: Array, noise: float | None, steps: int) -> Array:
    """The signals that maximise the marginal likelihood, by MacKay's fixed point from `signal`."""
    for _ in range(steps):
        fit = Posterior.of(sums, blocks.ratio(sums, signal), noise)
        used = np.maximum(np.bincount(blocks.index, fit.df()), 1e-9)
        ratio = np.bincount(blocks.index, fit.coef**2) / (used * fit.noise * blocks.sparsity)
        before, signal = signal, np.maximum(ratio / blocks.unit(sums), FAINT / sums.count)
        change = np.abs(np.log(signal / before)) * np.minimum(used, 1)
        if change[~blocks.free].max(initial=0) < 0.1:
            break
    return signal

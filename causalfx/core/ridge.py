"""Ridge regression from sums of squares, with a prior variance for each block of features."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from causalfx.errors import DataError
from causalfx.rows import Array

FREE = 1e9  # a block this many times the noise of one coefficient is as good as unpenalised
FAINT = 1e-2  # and one this faint is as good as absent


def gram(features: Array, weight: Array) -> Array:
    """Weighted sums of products, as one symmetric update."""
    if len(weight) and np.all(weight == weight[0]):
        return weight[0] * (features @ features.T)
    scaled = features * np.sqrt(weight)
    return scaled @ scaled.T


@dataclass(frozen=True)
class Moments:
    """All that a ridge fit needs from the rows. Moments of separate chunks add up."""

    gram: Array
    cross: Array
    square: float
    count: float

    @staticmethod
    def of(features: Array, target: Array, weight: Array, count: float) -> "Moments":
        """`features` has a line for each feature and a column for each row."""
        weighted = weight * target
        return Moments(gram(features, weight), features @ weighted, target @ weighted, count)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))

    def __sub__(self, other: "Moments") -> "Moments":
        return Moments(*(a - b for a, b in zip(vars(self).values(), vars(other).values())))


@dataclass(frozen=True)
class Prior:
    """The noise variance, and each coefficient's prior variance as a multiple of it."""

    ratio: Array
    noise: float


def _factor(gram: Array, ratio: Array) -> tuple[Array, Array]:
    root = np.sqrt(ratio)
    inner = gram * root
    inner *= root[:, None]
    inner.flat[:: len(root) + 1] += 1
    factor, failed = linalg.lapack.dpotrf(inner.T, lower=1, overwrite_a=1)
    if failed:
        raise DataError(
            "The fit lost its precision, since values differ by too many orders of magnitude. "
            "Look for codes for missing values, or take logarithms of the most skewed columns."
        )
    return factor, root


def solve(gram: Array, cross: Array, ratio: Array) -> Array:
    """The ridge coefficients, for one target or for a column each of several."""
    factor, root = _factor(gram, ratio)
    return (root * linalg.lapack.dpotrs(factor, (root * cross.T).T, lower=1)[0].T).T


def inverse_root(gram: Array, ratio: Array) -> Array:
    """R such that R'R is the inverse of the penalised Gram matrix."""
    factor, root = _factor(gram, ratio)
    return linalg.lapack.dtrtri(factor, lower=1, overwrite_c=1)[0] * root


def unit_ratio(gram: Array, block: Array) -> Array:
    """The ratio at which each feature's block holds as much signal as one row holds noise."""
    strength = np.bincount(block, np.diag(gram))
    return 1 / np.maximum(strength, 1e-8 * strength.max())[block]


def tune(
    moments: Moments,
    block: Array,
    noise: float | None = None,
    start: Prior | None = None,
    steps: int = 20,
    thrift: Array | float = 1.0,
) -> Prior:
    """Maximise the marginal likelihood by MacKay's fixed point. Block 0 is left unpenalised.

    A block's `thrift` above 1 is a charge on each degree of freedom that it uses, so that it
    stays off unless the data clearly ask for it.
    """
    unit = unit_ratio(moments.gram, block)
    ratio = unit * 0.1 * moments.count if start is None else start.ratio
    least, most = np.where(block == 0, FREE, FAINT) * unit, FREE * unit
    ratio = np.minimum(np.maximum(ratio / np.where(np.isinf(thrift), np.inf, 1), least), most)
    for _ in range(steps):
        root = inverse_root(moments.gram, ratio)
        coef = root.T @ (root @ moments.cross)
        used = np.bincount(block, 1 - np.einsum("ij,ij->j", root, root) / ratio)[block]
        unexplained = max(moments.square - coef @ moments.cross, 1e-12 * moments.square, 1e-300)
        variance = noise or unexplained / max(moments.count - np.sum(block == 0), 1)
        better = np.bincount(block, coef**2)[block] / np.maximum(used, 1e-9) / variance / thrift
        better = np.minimum(np.maximum(better, least), most)
        change = np.abs(np.log(better / ratio)) * np.minimum(used, 1)
        ratio = better
        if change.max() < 0.1:
            break
    return Prior(ratio, variance)

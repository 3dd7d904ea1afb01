"""Kernels on points whose last column is the dose, for the published algorithm."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist, pdist

from causalfx.data.rows import Array
from causalfx.errors import CausalfxError

# Each named kernel's smoothness, as a Matern kernel's.
SMOOTHNESS = {"gaussian": np.inf, "laplace": 0.5, "matern12": 0.5, "matern32": 1.5, "matern52": 2.5}
type KernelChoice = str | Callable[[Array, Array], Array]


def median_distance(points: Array) -> float:
    distances = pdist(points[:: max(len(points) // 500, 1)])
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


@dataclass(frozen=True)
class Kernel:
    """A named kernel, or the user's function, of points that are divided by `length`."""

    shape: KernelChoice
    length: float

    def __call__(self, left: Array, right: Array) -> Array:
        if isinstance(self.shape, str):
            return self.of_squares(cdist(left, right, "sqeuclidean"))
        matrix = np.asarray(self.shape(left / self.length, right / self.length), dtype=float)
        if matrix.shape != (len(left), len(right)) or not np.isfinite(matrix).all():
            raise CausalfxError(
                "A kernel function takes arrays of m and n points, a row for each, and must "
                "return a finite m-by-n matrix."
            )
        return matrix

    def of_squares(self, squares: Array) -> Array:
        """From squared distances, which are overwritten."""
        smoothness = SMOOTHNESS[str(self.shape)]
        if smoothness == np.inf:
            return np.exp(np.multiply(squares, -0.5 / self.length**2, out=squares), out=squares)
        distance = np.sqrt(
            np.multiply(squares, 2 * smoothness / self.length**2, out=squares), out=squares
        )
        decay = np.exp(-distance)
        if smoothness > 1:
            decay *= 1 + (distance if smoothness < 2 else distance + distance**2 / 3)
        return decay

    def averaged(self, covariates: Array, share: Array, doses: Array, centres: Array) -> Array:
        """The mean over rows of the kernel between each centre and the row at each dose."""
        if not isinstance(self.shape, str):
            at = (np.c_[covariates, np.full(len(share), dose)] for dose in doses)
            return np.array([share @ self(points, centres) for points in at])
        apart = cdist(covariates, centres[:, :-1], "sqeuclidean")
        return np.array([share @ self.of_squares(apart + (a - centres[:, -1]) ** 2) for a in doses])

    def frequencies(self, size: int, count: int, rng: np.random.Generator) -> Array:
        """Draws from the kernel's spectrum, which is a t distribution."""
        if not isinstance(self.shape, str):
            raise CausalfxError("solver='fourier' needs a named kernel. Use solver='nystrom'.")
        df = 2 * SMOOTHNESS[self.shape]
        spread = 1.0 if df == np.inf else np.sqrt(rng.chisquare(df, count) / df)
        return rng.standard_normal((size, count)) / spread / self.length


@dataclass(frozen=True)
class ProductKernel:
    """One kernel in the covariates times one in the dose."""

    covariates: Kernel
    dose: Kernel

    def __call__(self, left: Array, right: Array) -> Array:
        matrix = self.covariates(left[:, :-1], right[:, :-1])
        matrix *= self.dose(left[:, -1:], right[:, -1:])
        return matrix

    def averaged(self, covariates: Array, share: Array, doses: Array, centres: Array) -> Array:
        mean = share @ self.covariates(covariates, centres[:, :-1])
        return self.dose(doses[:, None], centres[:, -1:]) * mean

    def frequencies(self, size: int, count: int, rng: np.random.Generator) -> Array:
        own = self.covariates.frequencies(size - 1, count, rng)
        return np.vstack([own, self.dose.frequencies(1, count, rng)])

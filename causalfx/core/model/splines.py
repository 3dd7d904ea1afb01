"""Smooth functions of one variable: the leading eigenfunctions of a cubic spline kernel."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from causalfx.data.rows import Array

BINS = 96  # for each function, in a table to look the basis up in
COARSE_BINS = 256  # of the histogram that shapes it
MARGIN = 0.1  # the share of its range by which a spline reaches past the data
WARP_GAIN = 0.08  # the log likelihood a row that a warp must gain to be used
UNIFORM = 0.05  # weight spread evenly over the range, so that thin stretches can still bend
WIDTHS = (0.25, 0.5, 1.0, 2.0)  # of a warp's straight middle, in interquartile ranges


@dataclass(frozen=True)
class Warp:
    """A monotone map: linear, or an inverse hyperbolic sine, which is a logarithm in the tails."""

    origin: float
    width: float
    bent: bool

    def __call__(self, values: Array) -> Array:
        scaled = (values - self.origin) / self.width
        return np.arcsinh(scaled) if self.bent else scaled

    def inverse(self, warped: Array) -> Array:
        return self.origin + self.width * (np.sinh(warped) if self.bent else warped)

    @staticmethod
    def fit(values: Array) -> Warp:
        """The warp under which `values` look most nearly normal."""
        points = np.sort(values)[((np.arange(128) + 0.5) / 128 * len(values)).astype(int)]
        straight = Warp(float(values.mean()), float(values.std()) or 1.0, bent=False)
        distinct = np.unique(points)
        if len(distinct) < 3:
            return straight
        spread = distinct[3 * len(distinct) // 4] - distinct[len(distinct) // 4]
        origins = np.repeat([points[0], (points[63] + points[64]) / 2, points[-1]], len(WIDTHS))
        widths = np.tile(WIDTHS, 3) * spread
        scaled = (points - origins[:, None]) / widths[:, None]
        stretch = np.log(widths) + np.log1p(scaled**2).mean(1) / 2
        gain = np.log(points.std()) - np.log(np.arcsinh(scaled).std(1)) - stretch
        best = np.argmax(gain)
        return Warp(origins[best], widths[best], True) if gain[best] > WARP_GAIN else straight


def _waves(place: Array, count: int) -> Array:
    """A root of the cubic spline kernel on [0, 1]: sines that fade with frequency squared."""
    frequency = np.arange(1, count + 1)[:, None]
    return np.sin(np.pi * frequency * place) / frequency**2


def _terms(place: Array, waves: int) -> Array:
    return np.vstack([np.ones_like(place), place, _waves(np.clip(place, 0, 1), waves)])


@cache
def _tabulated_terms(waves: int, bins: int) -> Array:
    return _terms(np.linspace(0, 1, bins), waves)


@dataclass(frozen=True)
class Spline:
    """Functions of one variable, smoothest first, with no constant or linear part.

    Their sizes fall as a spline's prior does, and together they have unit variance.
    """

    warp: Warp
    start: float
    span: float
    mixing: Array  # from a constant, a line and the sines to the basis
    table: Array  # the basis at evenly spaced places, to look up while fitting

    @staticmethod
    def fit(values: Array, limits: Array, rank: int) -> Spline:
        values = np.clip(values, *limits)
        warp = Warp.fit(values)
        low, high = warp(limits)
        # The uneven factor keeps whole numbers away from the edges of the bins.
        start, span = low - MARGIN * (high - low), (1 + 2.0137 * MARGIN) * (high - low)
        index = ((warp(values) - start) / span * (COARSE_BINS - 1) + 0.5).astype(np.intp)
        density = np.bincount(index, minlength=COARSE_BINS) / len(values) + UNIFORM / COARSE_BINS
        waves = 2 * rank + 4
        terms = _tabulated_terms(waves, COARSE_BINS)
        gram = (terms * density) @ terms.T / density.sum()
        beyond_line = np.hstack([-np.linalg.solve(gram[:2, :2], gram[:2, 2:]).T, np.eye(waves)])
        sizes, shapes = np.linalg.eigh(beyond_line @ gram @ beyond_line.T)
        mixing = shapes[:, : -rank - 1 : -1].T @ beyond_line / np.sqrt(sizes.sum())
        mixing *= np.where(mixing @ terms[:, -1:] < 0, -1, 1)  # eigenvectors have no sign
        return Spline(
            warp, start, span, mixing, mixing @ _tabulated_terms(waves, BINS * max(rank, 12))
        )

    @property
    def rank(self) -> int:
        return len(self.table)

    def place(self, values: Array) -> Array:
        return (self.warp(values) - self.start) / self.span

    def look_up(self, values: Array, table: Array | None = None) -> Array:
        """The basis, or other tabulated functions, at the nearest tabulated place."""
        index = (self.place(values) * (self.table.shape[1] - 1) + 0.5).astype(np.intp)
        return (self.table if table is None else table).take(index, axis=1, mode="clip")

    def exact(self, values: Array) -> Array:
        """The basis itself, which goes on as straight lines past the ends."""
        return self.mixing @ _terms(self.place(values), self.mixing.shape[1] - 2)

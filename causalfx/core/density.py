"""The density of a dose given the covariates.

On its warped scale the dose has a mean and a spread that depend on the covariates, and a shape
that is estimated freely. A mass at the lowest dose has a probability of its own.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from causalfx.core.dose_basis import Dose
from causalfx.core.families import BERNOULLI, Family
from causalfx.core.features import Features
from causalfx.core.predictors import RidgePredictor
from causalfx.rows import Array, Rows, Sample

GRID = np.linspace(-12, 12, 961)
TAIL = 0.001  # a dose is unsupported for a row if it lies in a tail this thin


def _warped(dose: Dose, rows: Rows) -> Array:
    return dose.scales(np.clip(rows.dose[:, dose.column], *dose.limits))[-1]


def _on_atom(dose: Dose, rows: Rows) -> Array:
    return 1.0 * (rows.dose[:, dose.column] <= (-np.inf if dose.atom is None else dose.atom))


def _above_atom(dose: Dose, rows: Rows) -> Array:
    return _on_atom(dose, rows) == 0


@dataclass(frozen=True)
class Conditional:
    """The dose's distribution for each of some rows."""

    mean: Array
    spread: Array
    atom: Array

    def standardise(self, warped: Array) -> Array:
        return (warped - self.mean) / self.spread


@dataclass(frozen=True)
class DoseDensity:
    dose: Dose
    location: RidgePredictor
    atom: RidgePredictor | None
    shape: Array  # the density of the standardised residual, on GRID

    @staticmethod
    def fit(sample: Sample, features: Features, dose: Dose) -> "DoseDensity":
        atom, above = None, sample
        if dose.atom is not None:
            atom = RidgePredictor.fit(sample, features, BERNOULLI, partial(_on_atom, dose))
            above = sample.where(partial(_above_atom, dose))
        location = RidgePredictor.fit(above, features, Family(), partial(_warped, dose))
        rows = above.pilot
        given = DoseDensity(dose, location, atom, GRID).given(rows)
        residuals = np.clip(given.standardise(_warped(dose, rows)), GRID[0], GRID[-1])
        step = GRID[1] - GRID[0]
        mass = np.bincount(
            np.rint((residuals - GRID[0]) / step).astype(int), rows.weight, len(GRID)
        )
        middle = np.subtract(*np.quantile(residuals, [0.75, 0.25])) / 1.35
        width = 0.9 * min(residuals.std(), middle or np.inf) * len(rows) ** -0.2
        shape = np.convolve(
            mass, np.exp(-0.5 * np.minimum((GRID / max(width, step)) ** 2, 100)), "same"
        )
        return DoseDensity(dose, location, atom, shape / shape.sum() / step + 1e-12)

    def given(self, rows: Rows) -> Conditional:
        model = self.location.model
        values = model.features(rows)
        spread = np.full(len(rows), model.scale * max(np.sqrt(model.prior.noise), 1e-4))
        if model.spread is not None:
            spread /= np.sqrt(model.spread.precision(values))
        mean = self.location.from_covariates(values[1:], rows, None, True)[0]
        atom = np.zeros(len(rows)) if self.atom is None else self.atom.predict(rows)[0]
        return Conditional(mean, spread, atom)

    def at(self, doses: Array, given: Conditional) -> Array:
        """The density of `doses`, which are one for each row, or a column to try on every row."""
        warped = self.dose.axis.warp(self.dose.gaps.close(doses))
        warped = (warped - self.dose.centre[1]) / self.dose.scale[1]
        density = np.interp(given.standardise(warped), GRID, self.shape) / given.spread
        on_atom = self.dose.atom is not None and doses <= self.dose.atom
        return np.where(on_atom, given.atom, density * (1 - given.atom))

    def weights(self, rows: Rows) -> Array:
        """Stabilised weights: each dose's overall density, over that at its row's covariates."""
        given, doses = self.given(rows), rows.dose[:, self.dose.column]
        some = slice(None, None, max(len(rows) // 2000, 1))
        typical = Conditional(given.mean[some], given.spread[some], given.atom[some])
        grid = np.unique(
            np.r_[
                np.quantile(doses, np.linspace(0, 1, 100)), self.dose.spread(np.linspace(0, 1, 100))
            ]
        )
        overall = np.average(self.at(grid[:, None], typical), axis=1, weights=rows.weight[some])
        return np.interp(doses, grid, overall) / self.at(doses, given)

    def unsupported(self, doses: Array, given: Conditional) -> Array:
        """For each of `doses` and each row, whether rows like it hardly ever get that dose."""
        below = np.cumsum(self.shape) / self.shape.sum()
        warped = self.dose.scales(doses)[-1][:, None]
        rank = np.interp(given.standardise(warped), GRID, below)
        rare = (np.minimum(rank, 1 - rank) < TAIL) | (given.atom > 1 - 2 * TAIL)
        on_atom = self.dose.atom is not None and doses[:, None] <= self.dose.atom
        return np.where(on_atom, given.atom < 2 * TAIL, rare)

"""The density of a dose given the covariates.

On its warped scale the dose has a mean and a spread that depend on the covariates, and a shape
that is estimated freely. A mass at the lowest dose has a probability of its own.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from causalfx.core.model.covariates import Table
from causalfx.core.model.dose import Dose
from causalfx.core.model.fit import Model, Start, Target, fit_model, of_covariates
from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array, Rows

GRID = np.linspace(-12, 12, 961)
TAIL = 0.001  # a dose is unsupported for a row if it lies in a tail this thin


def _on_atom(dose: Dose, rows: Rows) -> Array:
    return 1.0 * dose.on_atom(rows.dose[:, dose.column])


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
    location: Model
    atom: Model | None
    shape: Array  # the density of the standardised residual, on GRID

    @staticmethod
    def fit(study: Study, table: Table, start: Start, dose: Dose) -> DoseDensity:
        """On the subsample, from the `start` of a model of the warped dose."""
        sample, rows, atom = study.sample, table.rows, None
        if dose.atom is not None:
            target = Target(study.chance, partial(_on_atom, dose))
            atom = fit_model(sample.of(rows), table, Start.blank(start.design, target))
            rows = rows[_on_atom(dose, rows) == 0]
            table = Table(rows)
        location = fit_model(sample.of(rows), table, start, weigh_by=of_covariates)
        residuals = location.held_out_residuals(table) / _spread(location, table)
        residuals = np.clip(residuals, GRID[0], GRID[-1])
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

    def given(self, table: Table) -> Conditional:
        atom = np.zeros(len(table.rows))
        if self.atom is not None:
            atom = np.clip(self.atom.predict(table)[0], 1e-9, 1 - 1e-9)
        return Conditional(self.location.predict(table)[0], _spread(self.location, table), atom)

    def at(self, doses: Array, given: Conditional) -> Array:
        """The density of `doses`, which are one for each row, or a column to try on every row."""
        warped = self.dose.scales(doses)[-1]
        density = np.interp(given.standardise(warped), GRID, self.shape) / given.spread
        return np.where(self.dose.on_atom(doses), given.atom, density * (1 - given.atom))

    def weights(self, rows: Rows) -> Array:
        """Stabilised weights: each dose's overall density, over that at its row's covariates."""
        given, doses = self.given(Table(rows)), rows.dose[:, self.dose.column]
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
        return np.where(self.dose.on_atom(doses[:, None]), given.atom < 2 * TAIL, rare)


def _spread(location: Model, table: Table) -> Array:
    return np.sqrt(np.maximum(location.noise(table), 1e-8))

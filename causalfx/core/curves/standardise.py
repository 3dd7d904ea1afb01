"""Standardisation: the outcome model's mean over the rows at each treatment, and its error."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from causalfx.core.curves.curve import Curve
from causalfx.core.inference.estimates import shortfall
from causalfx.core.inference.sandwich import Meat
from causalfx.core.inference.undersmoothed import Functionals, undersmooth
from causalfx.core.model.covariates import Table
from causalfx.core.model.fit import Model
from causalfx.core.model.treatment import GridBasis, coefficients
from causalfx.data.rows import Array, Rows, Sample

type Mass = Callable[[Table], Array]


def everyone(table: Table) -> Array:
    return np.ones(len(table.rows))


def mean_on(model: Model, table: Table, doses: Array) -> Array:
    return np.average(model.predict(table, doses), axis=1, weights=table.rows.weight)


@dataclass(frozen=True)
class Standardiser:
    """The mean on the subsample, and what a pass over all the rows needs to complete it."""

    model: Model  # with the coefficients that are reported
    errors: Functionals  # of the curve's coefficients
    on_grid: Array  # the treatment's basis
    projection: Array  # from the linear predictor on the grid to the curve's coefficients
    mean: Array  # on the grid, in the subsample
    mass: Mass  # how much each row counts in the population
    total_mass: float
    known_departures: Callable[[Rows], Array] | None

    @staticmethod
    def of(
        sample: Sample,
        table: Table,
        model: Model,
        coef: Array,
        *,
        mass: Mass = everyone,
        known_departures: Callable[[Rows], Array] | None = None,
    ) -> Standardiser:
        """`known_departures` are each row's from the curve on the grid, where an earlier model has
        taken them out of the outcome. They are part of the error of averaging over rows."""
        basis, family, reported = model.design.treatment, model.family, replace(model, coef=coef)
        assert isinstance(basis, GridBasis)
        on_grid, projection = basis.exact(basis.grid()), basis.projection()
        weight = table.rows.weight * mass(table)
        share = weight / weight.sum()
        means = _means(reported, on_grid, reported.departures(table))
        mean = means @ share
        # Without a link every dose shares one set of weights.
        slope = share[None] if family.linear else family.variance(means) * share
        averaged = model.design.averaged(table, on_grid.T, slope)
        jacobian = projection / family.variance(mean) @ averaged.T
        errors = Functionals.of(undersmooth(model), jacobian, sample)
        total = weight.sum() / table.rows.weight.sum() * model.sums.count / model.weight_scale
        return Standardiser(
            reported, errors, on_grid, projection, mean, mass, total, known_departures
        )

    def measure(self, table: Table) -> tuple[Array, float, Meat]:
        """The rows' total departure from the subsample's mean, their weight and influence."""
        model, rows = self.model, table.rows
        weight = rows.weight * self.mass(table)
        departures = model.departures(table)
        to_coef = self.projection / model.family.variance(self.mean)
        share = weight / self.total_mass
        if model.family.linear:  # the rows' own coefficients will do, which are far fewer
            average = _means(model, self.on_grid, np.zeros((1, 1)))
            direct = to_coef @ (average - self.mean[:, None]) * share
            direct[: len(departures)] += departures * share
            total = self.on_grid @ direct.sum(1) * self.total_mass
        else:
            apart = _means(model, self.on_grid, departures) - self.mean[:, None]
            total, direct = apart @ weight, to_coef @ apart * share
        if self.known_departures is not None:
            direct += to_coef @ self.known_departures(rows) * share
        return total, weight.sum(), self.errors.measure(table, direct)[1]

    def curve(
        self,
        sums: tuple[Array, float, Meat],
        label: str,
        *,
        floor: bool,
        corners: Array | None = None,
    ) -> Curve:
        """With `floor`, the sampling variance is at least what the model assumes.

        `corners` holds curves that might be the true one, as `Functionals.rounding` takes them.
        """
        total, weight, meat = sums
        errors, family, basis = self.errors, self.model.family, self.model.design.treatment
        assert isinstance(basis, GridBasis)
        estimate = coefficients(self.projection, family.link(self.mean + total / weight))
        estimate = estimate - errors.correction
        undersmoothed = estimate + errors.jacobian @ (errors.model.coef - self.model.coef)
        noise = errors.noise(meat)
        unseen = np.outer(errors.leftover, errors.leftover)
        if floor:  # a sandwich of few events or clusters can be far too thin
            # The spread of any fixed effects is in the constant, and must not reach a contrast.
            own = (slice(int(errors.schema.panel is not None), None),) * 2
            unseen[own] += shortfall(noise.covariance[own], errors.assumed_noise()[own])
        bias = unseen + errors.shrinkage()
        if corners is not None:  # which the prior, being smooth, does not allow for
            bias = bias + errors.rounding(corners)
        null_bias = unseen + errors.shrinkage(slice(basis.size, None))
        return Curve(basis.exact, estimate, undersmoothed, noise, family, label, bias, null_bias)


def _means(model: Model, on_grid: Array, departures: Array) -> Array:
    shared = model.offset + on_grid @ model.coef[: on_grid.shape[1]]
    return model.family.mean(shared[:, None] + on_grid[:, : len(departures)] @ departures)

"""Averages over groups of what a model with fixed effects says of each row, and their errors.

The error has three sources: the rows that are averaged, the coefficients and the fixed effects.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from causalfx.core.inference.estimates import Estimates, matrix_root
from causalfx.core.inference.sandwich import Meat, Noise, UnitSums
from causalfx.core.inference.undersmoothed import Functionals
from causalfx.core.inference.within import WithinInfluence
from causalfx.core.model.absorption import LevelEffects, level_sums
from causalfx.core.model.covariates import Table
from causalfx.core.model.fit import Model
from causalfx.data.rows import Array, Rows, Sample


class Quantity(NamedTuple):
    """A value for each row, and its derivatives."""

    value: Array
    by_outcome: Array
    by_level: Array
    by_coef: Array

    @staticmethod
    def fitted(model: Model, table: Table, dose: Array | None = None) -> Quantity:
        matrix = model.design(table, dose)
        mean = model.family.mean(model.offsets(table.rows) + model.coef @ matrix)
        slope = model.family.variance(mean)
        return Quantity(mean, 0 * mean, slope, matrix * slope)

    def less(self, other: Quantity, scale: float = 1.0) -> Quantity:
        return Quantity(*((own - others) / scale for own, others in zip(self, other)))


class Parts(NamedTuple):
    """A row's influence on each average is `weights * residual + direct`."""

    weights: Array
    direct: Array
    variation: Array  # the square of the weight that its outcome has in each
    residual: Array
    overshoot: Array


type Quantities = Callable[[Model, Table], list[Quantity]]
type Members = Callable[[Table], Array]  # a row of zeros and ones for each group


@dataclass(frozen=True)
class Averages:
    """One for each quantity and, within that, each group."""

    errors: Functionals
    quantities: Quantities
    members: Members
    in_fit: Callable[[Rows], Array] | None  # which rows the model was fitted to, if not all
    values: Array
    mass: Array
    through_levels: LevelEffects  # the weight of a row's outcome, by way of its fixed effects

    @staticmethod
    def of(
        sample: Sample,
        model: Model,
        quantities: Quantities,
        members: Members,
        in_fit: Callable[[Rows], Array] | None = None,
    ) -> Averages:
        assert model.level_offsets is not None
        totals, by_level = sample.total(partial(_totals, model, quantities, members))
        mass, absorber = totals[:, 0], model.level_offsets.absorber
        jacobian = totals[:, 2:] / mass[:, None]
        jacobian[:, 0] = 0  # the constant is among the fixed effects
        through_levels = absorber.solve(absorber.gathered(by_level) / mass)
        errors = Functionals.of(model, jacobian, sample)
        return Averages(
            errors, quantities, members, in_fit, totals[:, 1] / mass, mass, through_levels
        )

    def parts(self, table: Table) -> Parts:
        model, regression, rows = self.errors.model, self._regression, table.rows
        matrix = model.design(table)
        response, weight = model.working(rows, matrix)
        weight = weight if self.in_fit is None else weight * self.in_fit(rows)
        clusters = self.errors.schema.clusters(rows)
        restored = regression.restored(matrix, weight, response - model.coef @ matrix, clusters)
        in_model = (regression.bread @ matrix + self.through_levels(rows)) * weight
        inside, each = self.members(table) * rows.weight, self.quantities(model, table)
        share = np.vstack([inside] * len(each)) / self.mass[:, None]
        values = np.repeat([own.value for own in each], len(inside), axis=0)
        by_outcome = np.repeat([own.by_outcome for own in each], len(inside), axis=0)
        slope = model.family.variance(model.family.mean(model.offsets(rows) + model.coef @ matrix))
        direct = share * (values - self.values[:, None])
        return Parts(in_model, direct, (in_model / slope + share * by_outcome) ** 2, *restored)

    @property
    def _regression(self) -> WithinInfluence:
        assert isinstance(self.errors.influence, WithinInfluence)
        return self.errors.influence

    def _meat(self, rows: Rows) -> Meat:
        return WithinInfluence.meat_of(*self.parts(Table(rows)), self.errors.schema.clusters(rows))

    def noise(self, sample: Sample) -> Noise:
        return self.errors.noise(sample.total(self._meat))

    @property
    def bias(self) -> Array:
        """Its covariance."""
        return self.errors.shrinkage() + np.outer(self.errors.leftover, self.errors.leftover)

    def estimates(self, sample: Sample) -> Estimates:
        noise, values = self.noise(sample), self.values - self.errors.correction
        return Estimates(values, matrix_root(noise.covariance + self.bias), noise.df)


def _totals(
    model: Model, quantities: Quantities, members: Members, rows: Rows
) -> tuple[Array, UnitSums]:
    table = Table(rows)
    inside, each = members(table) * rows.weight, quantities(model, table)
    totals = [inside @ np.vstack([np.ones(len(rows)), own.value, own.by_coef]).T for own in each]
    return np.vstack(totals), level_sums(rows, np.vstack([inside * own.by_level for own in each]))

"""Draw missing covariates in keeping with the models of the outcome and the treatment.

A regression on the other covariates offers some values, and the row's own outcome and
treatment choose among those by their likelihood. So a bend or a modifier in the models is kept.
Each value is thus some row's observed one, and is known by that row: its donor.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalfx.core.inference.sandwich import sum_by
from causalfx.core.model.choose_family import choose_family
from causalfx.core.model.covariates import Table
from causalfx.core.model.fit import Model, Start, fit_model
from causalfx.core.model.treatment import reporting_basis
from causalfx.core.nuisance.donors import Covariate, offers
from causalfx.core.nuisance.predictors import Predictors, predicted, select_terms
from causalfx.core.nuisance.study import Study
from causalfx.core.selection.select import Selection
from causalfx.data.rows import Array, Rows, Sample

IMPUTATIONS = 10
BURN_IN = 5  # sweeps after each of two choices of terms
THINNING = 3  # sweeps from one imputation to the next

type Encode = Callable[[Array, Array], Rows]  # from each column's donors, and the rows' positions


def _drawn(sample: Sample, start: Start, rng: np.random.Generator) -> Model:
    """With coefficients from their posterior, so that imputations differ by what is not known."""
    model = fit_model(sample, Table(sample.subsample), start)
    fit = model.posterior
    error = rng.standard_normal(len(fit.coef)) @ fit.root * np.sqrt(fit.noise)
    return replace(model, coef=model.coef + error)


@dataclass(frozen=True)
class Shocks:
    """What each cluster adds to the outcome's linear predictor, lest a covariate be blamed."""

    units: Array
    values: Array  # with a last one of zero, for clusters that have no outcome
    share: float  # of the noise that is left within the clusters

    @staticmethod
    def draw(model: Model, rows: Rows, rng: np.random.Generator) -> Shocks:
        """From their posterior as random intercepts, whose variance is found by moments."""
        mean = predicted(model, rows)
        precision = model.family.variance(mean)
        units, sums = sum_by(rows.unit, np.c_[precision, rows.outcome - mean])
        size, total = sums.T
        within = np.sum((rows.outcome - mean) ** 2) / precision.sum()
        pairs = size @ size - precision @ precision
        between = max(total @ total - within * size.sum(), 0) / pairs if pairs > len(rows) else 0
        share = max(1 - between * np.average(precision, weights=precision) / within, 0.05)
        spread = between / (share * within + between * size)
        values = spread * total + np.sqrt(spread * share * within) * rng.standard_normal(len(size))
        return Shocks(units, np.r_[values, 0], share)

    def __call__(self, rows: Rows) -> Array:
        known = np.isin(rows.unit, self.units)
        return self.values[np.where(known, np.searchsorted(self.units, rows.unit), -1)]


def _log_likelihood(model: Model, table: Table, shocks: Shocks | None = None) -> Array:
    """The family's own keeps each covariance that the model rests on, however skewed the noise."""
    family, mean, noise = model.family, model.predict(table)[0], model.posterior.noise
    if shocks is not None:
        mean = family.mean(family.link(mean) + shocks(table.rows))
        noise = family.dispersion or noise * shocks.share
    return -family.half_deviance(model.target.values(table.rows), mean) / noise


class Chain:
    """A Gibbs sampler. `values` and `absent` have an entry for each covariate, by position."""

    def __init__(
        self, sample: Sample, observed: Array, values: list[Array], absent: Array, encode: Encode
    ) -> None:
        rows = sample.gather()
        self.sample, self.encode, self.position = sample, encode, rows.position
        self.weight, self.basis = rows.weight, reporting_basis(sample)
        self.observed = observed[rows.position]
        self.rng = np.random.default_rng([sample.seed, rows.position[0]])
        self.covariates = [
            Covariate.of(own[rows.position], gaps[rows.position])
            for own, gaps in zip(values, absent)
        ]
        self.donors = np.tile(np.arange(len(rows)), (len(values), 1))
        for donors, each in zip(self.donors, self.covariates):
            donors[each.gaps] = self.rng.choice(each.ranked, len(each.gaps))

    def __iter__(self) -> Iterator[Array]:
        """For each imputation, the positions of the donors of each covariate and row."""
        for _ in range(2):  # the first values are at random, and blur the terms
            seen = self._samples()[0]
            selection = select_terms(Study(seen, choose_family("auto", seen)), self.basis)
            for _ in range(BURN_IN):
                self._sweep(selection)
        for _ in range(IMPUTATIONS):
            for _ in range(THINNING):
                self._sweep(selection)
            yield self.position[self.donors]

    def _samples(self) -> tuple[Sample, Sample]:
        """The rows that have an outcome, and all of them, as they now stand."""
        rows = self.encode(self.position[self.donors], self.position)
        return self.sample.holding(rows[self.observed]), self.sample.holding(rows)

    def _sweep(self, selection: Selection) -> None:
        seen, everyone = self._samples()
        outcome = _drawn(seen, selection.outcome, self.rng)
        treatment = tuple(_drawn(everyone, start, self.rng) for start in selection.treatment)
        shocks = Shocks.draw(outcome, seen.gather(), self.rng) if seen.schema.clustered else None
        likelihoods = partial(self._likelihoods, Predictors(outcome, outcome, treatment), shocks)
        for column, offered in offers(self.covariates, self.donors, self.weight, self.rng):
            gaps = self.covariates[column].gaps
            offered = np.vstack([self.donors[column, gaps], offered])
            donors, rows = np.tile(self.donors[:, gaps], len(offered)), np.tile(gaps, len(offered))
            donors[column] = offered.ravel()
            tried = self.encode(self.position[donors], self.position[rows])
            of_outcome, of_treatment = np.hstack(list(map(likelihoods, tried.batches())))
            logs = (of_outcome * self.observed[rows] + of_treatment).reshape(offered.shape)
            chosen = np.argmax(logs + self.rng.gumbel(size=logs.shape), axis=0)  # in proportion
            self.donors[column, gaps] = np.choose(chosen, offered)

    def _likelihoods(self, fit: Predictors, shocks: Shocks | None, rows: Rows) -> Array:
        """The logarithms of those of the outcome and of the treatment."""
        table, schema = Table(rows), self.sample.schema
        exposure = rows.weight * fit.model.weight_scale if schema.rate else 1
        of_outcome = exposure * _log_likelihood(fit.model, table, shocks)
        if schema.arms:
            return np.array([of_outcome, np.log(np.choose(rows.arm, fit.propensities(table)))])
        doses: Any = fit.treatment
        of_doses = sum((_log_likelihood(dose, table) for dose in doses), 0 * of_outcome)
        return np.array([of_outcome, of_doses])

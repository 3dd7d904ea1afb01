"""Draw missing covariates in keeping with the models of the outcome and the treatment.

A regression on the other covariates offers some values, and the row's own outcome and
treatment choose among those by their likelihood. So a bend or a modifier in the models is kept.
Each value is thus some row's observed one, and is known by that row: its donor.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from causalfx.core.model.choose_family import choose_family
from causalfx.core.model.covariates import Table
from causalfx.core.model.fit import Model, Start, fit_model
from causalfx.core.model.treatment import reporting_basis
from causalfx.core.nuisance.donors import Covariate, offers
from causalfx.core.nuisance.predictors import Predictors, select_terms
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


def _log_likelihood(model: Model, table: Table) -> Array:
    """The family's own keeps each covariance that the model rests on, however skewed the noise."""
    value, mean = model.target.values(table.rows), model.predict(table)[0]
    return -model.family.half_deviance(value, mean) / model.posterior.noise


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
        likelihoods = partial(self._likelihoods, Predictors(outcome, outcome, treatment))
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

    def _likelihoods(self, fit: Predictors, rows: Rows) -> Array:
        """The logarithms of those of the outcome and of the treatment."""
        table, schema = Table(rows), self.sample.schema
        exposure = rows.weight * fit.model.weight_scale if schema.rate else 1
        of_outcome = exposure * _log_likelihood(fit.model, table)
        if schema.arms:
            return np.array([of_outcome, np.log(np.choose(rows.arm, fit.propensities(table)))])
        doses: Any = fit.treatment
        of_doses = sum((_log_likelihood(dose, table) for dose in doses), 0 * of_outcome)
        return np.array([of_outcome, of_doses])

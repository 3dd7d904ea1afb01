"""Draw missing covariates in keeping with the models of the outcome and the treatment.

Rows that are alike in their other covariates offer their values, and the row's own outcome and
treatment choose among those by their likelihood. So a bend or a modifier in the models is kept.
Each value is thus some row's observed one, and is known by that row: its donor.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from causalfx.core.model import ridge
from causalfx.core.model.choose_family import choose_family
from causalfx.core.model.covariates import Table
from causalfx.core.model.fit import Model, Start, fit_model
from causalfx.core.model.treatment import reporting_basis
from causalfx.core.nuisance.density import GRID, kernel_density
from causalfx.core.nuisance.predictors import Predictors, select_terms
from causalfx.core.nuisance.study import Study
from causalfx.core.selection.select import Selection
from causalfx.data.rows import Array, Rows, Sample

IMPUTATIONS = 10
BURN_IN = 4  # sweeps after each of two choices of terms
THINNING = 3  # sweeps from one imputation to the next
OFFERS = 8
MOST_DUMMIES = 50

type Encode = Callable[[Array, Array], Rows]  # from each column's donors, and the rows' positions


def _features(values: Array, present: Array) -> Array:
    """The commonest labels' dummies, or a number's normal score and its square."""
    if values.dtype.kind != "f":
        return 1.0 * (values == np.argsort(-np.bincount(values[present]))[:MOST_DUMMIES, None])
    ordered = np.sort(values[present])
    rank = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")
    score = special.ndtri((rank + 1) / (2 * len(ordered) + 2))
    return np.array([score, score**2 / 4])


@dataclass(frozen=True)
class Likelihood:
    """Of one target, under coefficients that are drawn from their posterior."""

    model: Model
    shape: Array | None  # with no link, the density of the standardised residual

    @staticmethod
    def draw(sample: Sample, start: Start, rng: np.random.Generator) -> Likelihood:
        table = Table(sample.subsample)
        model = fit_model(sample, table, start, weigh_by=lambda term: True)
        fit, shape = model.posterior, None
        if model.family.linear:
            residuals = model.held_out_residuals(table) / np.sqrt(model.noise(table))
            shape = kernel_density(residuals, table.rows.weight)
            stretch = np.sqrt(np.average(GRID**2, weights=shape))  # which smoothing has added
            shape = np.interp(GRID * stretch, GRID, shape)
        error = rng.standard_normal(len(fit.coef)) @ fit.root * np.sqrt(fit.noise)
        return Likelihood(replace(model, coef=model.coef + error), shape)

    def __call__(self, table: Table, exposure: Array | float = 1.0) -> Array:
        """Its logarithm, less whatever does not depend on the covariates."""
        model = self.model
        value, mean = model.target.values(table.rows), model.predict(table)[0]
        if self.shape is None:
            return -exposure * model.family.half_deviance(value, mean) / model.posterior.noise
        spread = np.sqrt(model.noise(table))
        return np.log(np.interp((value - mean) / spread, GRID, self.shape) / spread)


class Chain:
    """A Gibbs sampler. `values` and `absent` have an entry for each covariate, by position."""

    def __init__(
        self, sample: Sample, observed: Array, values: list[Array], absent: Array, encode: Encode
    ) -> None:
        rows = sample.gather()
        self.sample, self.encode, self.position = sample, encode, rows.position
        self.weight, self.basis = rows.weight, reporting_basis(sample)
        self.observed, self.absent = observed[rows.position], absent[:, rows.position]
        self.rng = np.random.default_rng([sample.seed, rows.position[0]])
        self.features = [_features(own[rows.position], ~a) for own, a in zip(values, self.absent)]
        self.donors = np.tile(np.arange(len(rows)), (len(values), 1))
        for donors, gaps in zip(self.donors, self.absent):
            donors[gaps] = self.rng.choice(np.flatnonzero(~gaps), gaps.sum())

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
        outcome = Likelihood.draw(seen, selection.outcome, self.rng)
        treatment = [Likelihood.draw(everyone, start, self.rng) for start in selection.treatment]
        weight = self.weight * self.rng.exponential(size=len(self.weight))  # a Bayesian bootstrap
        for column, predicted in self._predictions(weight):
            gaps = np.flatnonzero(self.absent[column])
            offering = np.vstack([gaps, self._neighbours(predicted, gaps)])
            donors, rows = (
                np.tile(self.donors[:, gaps], len(offering)),
                np.tile(gaps, len(offering)),
            )
            donors[column] = self.donors[column, offering.ravel()]
            tried = self.encode(self.position[donors], self.position[rows])
            logs = np.hstack(
                [self._log_likelihood(outcome, treatment, Table(each)) for each in tried.batches()]
            )
            logs = (logs[0] * self.observed[rows] + logs[1]).reshape(offering.shape)
            chosen = np.argmax(
                logs + np.log(weight[offering]) + self.rng.gumbel(size=logs.shape), 0
            )
            self.donors[column, gaps] = self.donors[column, np.choose(chosen, offering)]

    def _log_likelihood(
        self, outcome: Likelihood, treatment: list[Likelihood], table: Table
    ) -> Array:
        rows, schema = table.rows, self.sample.schema
        of_outcome = outcome(table, rows.weight * outcome.model.weight_scale if schema.rate else 1)
        if not schema.arms:
            return np.array([of_outcome, sum((own(table) for own in treatment), 0 * of_outcome)])
        fits = Predictors(outcome.model, outcome.model, tuple(own.model for own in treatment))
        return np.array([of_outcome, np.log(np.choose(rows.arm, fits.propensities(table)))])

    def _predictions(self, weight: Array) -> Iterator[tuple[int, Array]]:
        """For each covariate with gaps, a ridge regression's prediction of it from the others."""
        features = np.vstack([own[:, d] for own, d in zip(self.features, self.donors)])
        features -= np.average(features, axis=1, weights=weight, keepdims=True)
        gram = ridge.gram(features, weight * weight.sum() / (weight @ weight))
        precision = np.linalg.inv(gram + len(gram) / 4 * np.eye(len(gram)))
        ends = np.cumsum([len(own) for own in self.features])
        for column in np.flatnonzero(self.absent.any(1)).tolist():
            own = slice(ends[column] - len(self.features[column]), ends[column])
            left = np.linalg.solve(precision[own, own], precision[own]) @ features
            predicted = features[own] - left
            yield column, np.linalg.eigh(predicted @ predicted.T)[1][:, -1] @ predicted

    def _neighbours(self, predicted: Array, gaps: Array) -> Array:
        """For each of the rows `gaps`, a few rows whose predictions lie near its own."""
        count, reach = len(predicted), int(np.sqrt(len(predicted))) + 1
        order = np.lexsort([self.rng.random(count), predicted.round(9)])
        steps = self.rng.integers(-reach, reach + 1, (OFFERS, len(gaps)))
        return np.pad(order, reach, mode="symmetric")[np.argsort(order)[gaps] + reach + steps]

"""Moment conditions: for the mean under each arm, for a slope, and for the outcome's own mean.

Each gives rows a score and a mass. A group's estimate is its sum of scores over its sum of masses.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from causalfx.core.model.covariates import Table
from causalfx.core.model.terms import TreatmentBasis
from causalfx.core.model.treatment import ArmBasis, LineBasis
from causalfx.core.nuisance.cross_fitting import CrossFit
from causalfx.core.nuisance.predictors import Predictors
from causalfx.core.nuisance.study import Study
from causalfx.core.nuisance.weighting import Weighting
from causalfx.data.rows import BATCH_ROWS, Array, Rows


class Scores(NamedTuple):
    """The last axis of each array is the rows. The first five have one for the arms before it."""

    score: Array
    predicted: Array  # the outcome model's value of what the score measures
    extra_variance: Array  # that the scores lack where propensities were trimmed
    outcome_weight: Array  # in the score
    propensities: Array
    mass: Array
    residual: Array
    precision: Array  # of the outcome, up to a constant

    @staticmethod
    def join(parts: list[Scores]) -> Scores:
        return Scores(*map(np.hstack, zip(*parts)))


class Moment:
    """The outcome's own mean, from which the other moments differ in both methods."""

    def predicted(self, fit: Predictors, table: Table) -> Array:
        return fit.outcome.predict(table)

    def scores(self, fit: Predictors, table: Table) -> Scores:
        outcome, means = table.rows.outcome, fit.outcome.predict(table)
        ones = np.ones_like(means)
        return Scores(
            outcome[None], means, 0 * ones, ones, ones, ones[0], outcome - means[0], ones[0]
        )


def _outcome_variance(fit: Predictors, table: Table, means: Array) -> Array:
    """As a function of the covariates alone, and never far below its typical size."""
    family = fit.model.family
    typical = family.variance(family.mean(np.array(fit.model.offset)))
    return fit.model.noise(table) * np.maximum(family.variance(means).mean(0), typical / 5)


@dataclass(frozen=True)
class ArmMeans(Moment):
    """Augmented inverse propensity weighting."""

    weighting: Weighting
    count: int

    def predicted(self, fit: Predictors, table: Table) -> Array:
        return fit.outcome.predict(
            table, np.arange(len(self.weighting.shares), dtype=float)[:, None]
        )

    def scores(self, fit: Predictors, table: Table) -> Scores:
        rows, weighting = table.rows, self.weighting
        means, propensities = self.predicted(fit, table), fit.propensities(table)
        own = rows.arm == np.arange(len(means))[:, None]
        residual = rows.outcome - np.sum(means * own, axis=0)
        mass = weighting.mass(propensities, rows)
        weights, variance = weighting.weights(propensities), _outcome_variance(fit, table, means)
        return Scores(
            score=mass * means + own * weights * residual,
            predicted=means,
            extra_variance=variance * weighting.hidden_variance(propensities, self.count),
            outcome_weight=own * weights,
            propensities=propensities,
            mass=mass,
            residual=residual,
            precision=1 / variance,
        )


@dataclass(frozen=True)
class Slope(Moment):
    """The partially linear model's: the outcome's residual on the dose's."""

    basis: LineBasis

    def _probed(self, fit: Predictors, table: Table) -> tuple[Array, Array]:
        """The means at two doses within the fences, and the slope between them."""
        centre, scale = self.basis.centre, self.basis.scale
        doses = np.clip([centre - scale / 2, centre + scale / 2], *self.basis.fences)
        means = fit.outcome.predict(table, doses)
        return means, np.diff(means, axis=0) / np.ptp(doses)

    def predicted(self, fit: Predictors, table: Table) -> Array:
        return self._probed(fit, table)[1]

    def scores(self, fit: Predictors, table: Table) -> Scores:
        rows, (means, slope) = table.rows, self._probed(fit, table)
        residual = rows.outcome - fit.outcome.predict(table)[0]
        # An outlying dose would decide the slope alone, so its row has a mean of its own.
        usual = self.basis.winsorised(rows).T == rows.dose.T
        surprise = (rows.dose.T - fit.treatment[0].predict(table)) * usual
        unit = self.basis.scale**2
        return Scores(
            score=surprise * (surprise * slope + residual) / unit,
            predicted=slope,
            extra_variance=np.zeros_like(slope),
            outcome_weight=np.zeros_like(slope),
            propensities=np.ones_like(slope),
            mass=surprise[0] ** 2 / unit,
            residual=residual,
            precision=1 / _outcome_variance(fit, table, means),
        )


def moment_for(study: Study, basis: TreatmentBasis) -> Moment:
    if isinstance(basis, ArmBasis):
        return ArmMeans(Weighting.of(study), study.sample.count)
    return Slope(basis) if isinstance(basis, LineBasis) else Moment()


@dataclass(frozen=True)
class Scorer:
    """A moment condition, and the cross-fitted models that it needs."""

    moment: Moment
    cross_fit: CrossFit
    event_size: float  # 0 unless the outcome is made of events
    known: tuple[Array, Scores] | None = None  # every row's position and scores, if they are few

    @staticmethod
    def of(study: Study, basis: TreatmentBasis, cross_fit: CrossFit) -> Scorer:
        return Scorer(moment_for(study, basis), cross_fit, study.event_size)

    def remembering(self, rows: Rows) -> Scorer:
        """For when these are all the rows, and will be asked about again."""
        return replace(self, known=(rows.position, self(rows)))

    def __call__(self, rows: Rows) -> Scores:
        if self.known is not None:
            places = np.searchsorted(self.known[0], rows.position)
            return Scores(*(each[..., places] for each in self.known[1]))
        batches = rows.batches(len(self.cross_fit.folds) * BATCH_ROWS)
        return Scores.join(
            [Scores(*self.cross_fit.apply(batch, self.moment.scores)) for batch in batches]
        )

"""A treatment with a few levels: the mean under each."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalfx.core.curves.curve import Curve, Leftover
from causalfx.core.curves.standardise import Standardiser, everyone
from causalfx.core.inference.moments import (
    MomentSums,
    continuity_correction,
    event_sums,
)
from causalfx.core.inference.sandwich import Noise
from causalfx.core.model.covariates import Table, totals
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.outside import learner_name
from causalfx.core.nuisance.predictors import Predictors
from causalfx.core.nuisance.scores import Scorer
from causalfx.core.nuisance.study import Study
from causalfx.core.nuisance.weighting import Weighting
from causalfx.data.rows import Array, Rows, Sample, Schema


def indicators(arms: int, doses: Array) -> Array:
    return np.eye(arms)[doses[:, 0].astype(int)]


def _with_arm_df(noise: Noise, sample: Sample) -> Noise:
    """A mean is known no better than its arm's own units allow."""
    rows = sample.subsample
    fewest = min(len(np.unique(rows.unit[rows.arm == arm])) for arm in range(sample.schema.arms))
    return replace(noise, df=min(noise.df, max(fewest - 1, 1)))


def _mass(weighting: Weighting, predictors: Predictors, table: Table) -> Array:
    return weighting.mass(predictors.propensities(table), table.rows)


def _events(arms: int, table: Table) -> Array:
    rows = table.rows
    return event_sums((rows.arm == np.arange(arms)[:, None]) * rows.weight, rows.outcome)


def _unmatched(study: Study, nuisances: Nuisances, table: Table) -> Array:
    """A regression only extrapolates to rows that hardly ever get an arm.

    They add the variance that weighting would have, but at most that of being wrong about all of
    them by the size of the noise.
    """
    weighting = Weighting.of(study)
    propensities, weight = nuisances.predictors.propensities(table), table.rows.weight
    hidden = weighting.hidden_variance(propensities, study.sample.count)
    tilt = weighting.tilt(propensities)
    weighted = hidden @ weight**2 * len(weight) / study.sample.count
    noise = np.average(nuisances.residuals(table) ** 2, weights=weight)
    return (
        noise * np.minimum(weighted, ((hidden > 0) @ (weight * tilt)) ** 2) / (weight @ tilt) ** 2
    )


def by_regression(study: Study, nuisances: Nuisances) -> Curve:
    """Standardise the outcome model. Its terms in the propensity make it doubly robust."""
    sample, model, arms = study.sample, nuisances.model, study.sample.schema.arms
    mass = study.comparisons or everyone
    if study.population != "all" and not study.comparisons:
        mass = partial(_mass, Weighting.of(study), nuisances.predictors)
    table = Table(sample.subsample)
    standardiser = Standardiser.of(sample, table, model, model.coef, mass=mass)
    sums, events = totals(sample, table, standardiser.measure, partial(_events, arms))
    label = "The doubly robust means of a regression on the covariates and the propensity"
    if study.comparisons:
        label = "The means of a regression within levels"
    linked = standardiser.curve(sums, label, floor=False)

    # Arms are compared on the outcome's own scale, which holds even if one has no events.
    means = model.family.mean(standardiser.on_grid @ linked.coef)
    jacobian = model.family.variance(means)[:, None] * standardiser.on_grid
    bias = jacobian @ linked.bias @ jacobian.T
    if not study.comparisons:  # within levels no arm has a mean or a propensity of its own
        missed_events = continuity_correction(events, study.event_size) / events[0] ** 2
        bias += np.diag(missed_events + _unmatched(study, nuisances, table))
    noise = _with_arm_df(linked.noise.mapped(jacobian), sample)
    contrasts = np.eye(arms)[1:] - np.eye(arms)[0]
    shifts = contrasts @ jacobian @ standardiser.errors.leftover
    leftover = Leftover.of(model, shifts, np.diag(contrasts @ noise.covariance @ contrasts.T))
    return Curve(
        partial(indicators, arms),
        means,
        means - jacobian @ linked.gap,
        noise,
        study.family.unlinked(),
        label,
        bias,
        bias,
        leftover=leftover,
    )


@dataclass(frozen=True)
class _ScoreSums:
    scorer: Scorer
    centre: Array
    schema: Schema

    def __call__(self, rows: Rows) -> MomentSums:
        scores = self.scorer(rows)
        events = event_sums(scores.outcome_weight * rows.weight, rows.outcome)[..., None]
        return MomentSums.of(
            self.centre,
            scores.score,
            scores.mass,
            rows.weight,
            clusters=self.schema.clusters(rows),
            extra_variance=scores.extra_variance,
            events=events,
        )


def by_scores(study: Study, nuisances: Nuisances) -> Curve:
    """Average the cross-fitted scores of augmented inverse propensity weighting."""
    sample, arms = study.sample, study.sample.schema.arms
    scorer = Scorer.of(study, nuisances.basis, nuisances.cross_fitted(study))
    centre = np.full(arms, sample.subsample.outcome.mean())
    means, noise, _ = sample.total(_ScoreSums(scorer, centre, sample.schema)).solve(
        scorer.event_size
    )
    label = "Cross-fitted doubly robust means, by augmented inverse propensity weighting"
    if study.learner is not None:
        label += f", on {learner_name(study.learner)}"
    return Curve(
        partial(indicators, arms),
        means,
        means,
        _with_arm_df(noise, sample),
        study.family.unlinked(),
        label,
    )

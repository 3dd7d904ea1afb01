"""The effects in groups: as means of held-out scores, or within the levels of fixed effects.

Estimates are for each group in turn, and within it for each arm against the control.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from causalfx.core.curves import arms
from causalfx.core.curves.curve import CurveSet, Leftover
from causalfx.core.curves.slope import partial_slope
from causalfx.core.inference.estimates import Estimates, rubins_rules
from causalfx.core.inference.moments import MomentSums, event_sums
from causalfx.core.nuisance.cross_fitting import CrossFit
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.scores import Scorer
from causalfx.core.nuisance.study import Study
from causalfx.core.panel import imputation
from causalfx.core.panel.groups import Label, group_averages, one_label, proportional_slopes
from causalfx.core.trees.contrasts import Contrast, contrasts, estimated_contrasts
from causalfx.core.trees.search import Search, within_contrasts
from causalfx.data.rows import Array, Rows, Sample, Schema

type Weights = Callable[[Rows], Array]  # of each row in each of some means


class Overall(NamedTuple):
    effect: Estimates
    leftover: Leftover | None = None
    pretrend: tuple[float, float] | None = None


def _by_regression(study: Study, nuisances: Nuisances) -> Overall:
    """The average effect as `dose_response` gives it."""
    if not (count := study.sample.schema.arms):
        if study.comparisons and not study.family.linear:
            return Overall(proportional_slopes(study, nuisances.model))
        return Overall(*partial_slope(study.sample, nuisances.model))
    if study.imputes:
        curve = imputation.fit(study, nuisances.model)
    else:
        curve = arms.by_regression(study, nuisances)
    means = CurveSet.of([curve]).on_link_scale(0, np.arange(count)[:, None])
    return Overall(estimated_contrasts(means, count, study.scale), curve.leftover, curve.pretrend)


def _members(label: Label, count: int, rows: Rows) -> Array:
    return label(rows) == np.arange(count)[:, None]


def _sums(
    scorer: Scorer, weights: Weights, centre: float, schema: Schema, rows: Rows
) -> MomentSums:
    scores, inside = scorer(rows), weights(rows)
    weight = np.repeat(inside * rows.weight, len(scores.score), axis=0)
    score, extra, outcome_weight = (
        np.tile(each, (len(inside), 1))
        for each in (scores.score, scores.extra_variance, scores.outcome_weight)
    )
    events = event_sums(weight * outcome_weight, rows.outcome) if scorer.event_size else None
    return MomentSums.of(
        np.full(len(weight), centre),
        score,
        scores.mass,
        weight,
        clusters=schema.clusters(rows),
        extra_variance=extra,
        events=None if events is None else events[..., None],
    )


@dataclass(frozen=True)
class Correction:
    """What every group takes from the overall effect, where a rough term confounds.

    The scores' models leave more of that term than the regression does.
    """

    shift: Array  # of each contrast
    error: Array  # the overall effect's, beyond that of the scores

    @staticmethod
    def between(by_scores: Estimates, overall: Estimates) -> Correction:
        further = overall.std_error**2 - by_scores.std_error**2
        return Correction(overall.value - by_scores.value, np.sqrt(np.maximum(further, 0)))

    def __call__(self, groups: Estimates) -> Estimates:
        count = len(groups.value) // len(self.shift)
        loading = np.c_[groups.loading, np.tile(np.diag(self.error), (count, 1))]
        return replace(groups, value=groups.value + np.tile(self.shift, count), loading=loading)


@dataclass(frozen=True)
class ByScores:
    study: Study
    scorer: Scorer
    correction: Correction | None = None
    others: tuple[ByScores, ...] = ()  # of any further imputations

    @staticmethod
    def fit(
        study: Study, nuisances: Nuisances, folds: CrossFit, search: Search
    ) -> tuple[ByScores, Overall]:
        scorer = Scorer.of(study, nuisances.basis, folds)
        plain = ByScores(study, scorer.remembering(search.rows) if search.whole else scorer)
        if not (study.built_in and study.sample.subsample.dose.size):
            return plain, Overall(plain.groups(one_label, 1))
        overall = _by_regression(study, nuisances)
        if overall.leftover is None:
            return plain, overall
        correction = Correction.between(plain.groups(one_label, 1), overall.effect)
        return replace(plain, correction=correction), overall

    def contrasts(self, search: Search) -> list[Contrast]:
        return contrasts(self.scorer(search.rows), search.rows, self.study.scale)

    def groups(self, label: Label, count: int) -> Estimates:
        return self.weighted(partial(_members, label, count))

    def weighted(self, weights: Weights) -> Estimates:
        return rubins_rules([each._weighted(weights) for each in (self, *self.others)])

    def _weighted(self, weights: Weights) -> Estimates:
        sample = self.study.sample
        slope = sample.subsample.dose.size and not sample.schema.arms
        centre = 0.0 if slope else float(sample.subsample.outcome.mean())
        sums = sample.total(partial(_sums, self.scorer, weights, centre, sample.schema))
        means = sums.estimates(self.scorer.event_size)
        effects = estimated_contrasts(means, sample.schema.arms, self.study.scale)
        return effects if self.correction is None else self.correction(effects)


@dataclass(frozen=True)
class WithinLevels:
    study: Study
    nuisances: Nuisances

    @staticmethod
    def fit(study: Study, nuisances: Nuisances) -> tuple[WithinLevels, Overall]:
        return WithinLevels(study, nuisances), _by_regression(study, nuisances)

    def contrasts(self, search: Search) -> list[Contrast]:
        return within_contrasts(search.study, self.nuisances.predictors)

    def groups(self, label: Label, count: int) -> Estimates:
        study = self.study.among(self.study.sample.where(partial(_in_a_group, label)))
        return group_averages(study, self.nuisances.model, label, count).estimates(study.sample)


def _in_a_group(label: Label, rows: Rows) -> Array:
    return label(rows) >= 0


def count_rows(sample: Sample, label: Label, count: int) -> Array:
    """In each group and arm."""
    return sample.total(partial(_counts, sample.schema.arms, label, count))


def _counts(arms: int, label: Label, count: int, rows: Rows) -> Array:
    group, width = label(rows), max(arms, 1)
    cells = group * width + (rows.arm if arms else 0)
    return np.bincount(cells[group >= 0], minlength=count * width).reshape(count, width)

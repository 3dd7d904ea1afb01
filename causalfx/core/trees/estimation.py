"""The effects in groups: as means of cross-fitted scores, or within the levels of fixed effects."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from causalfx.core.curves import arms
from causalfx.core.curves.curve import CurveSet, Leftover
from causalfx.core.curves.slope import partial_slope
from causalfx.core.inference.estimates import Estimates
from causalfx.core.inference.moments import MomentSums, event_sums
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.scores import Scorer, Scores
from causalfx.core.nuisance.study import Study
from causalfx.core.panel import imputation
from causalfx.core.panel.groups import Label, group_averages, proportional_slopes, within_scores
from causalfx.core.trees.search import Halves, Search
from causalfx.core.trees.tree import Tree
from causalfx.data.rows import Array, Rows, Sample, Schema


class Overall(NamedTuple):
    effect: Estimates
    leftover: Leftover | None = None
    pretrend: tuple[float, float] | None = None


def _by_regression(study: Study, nuisances: Nuisances) -> Overall:
    """The average effect as `dose_response` gives it."""
    if not study.sample.schema.arms:
        if study.comparisons and not study.family.linear:
            return Overall(proportional_slopes(study, nuisances.model))
        return Overall(*partial_slope(study.sample, nuisances.model))
    curve = (
        imputation.fit(study, nuisances.model)
        if study.imputes
        else arms.by_regression(study, nuisances)
    )
    means = CurveSet.of([curve]).on_link_scale(0, np.array([[0.0], [1.0]]))
    return Overall(means[1:] - means[:1], curve.leftover, curve.pretrend)


class Leaves(NamedTuple):
    """What a tree's rows say."""

    overall: Overall
    groups: Estimates | None  # from the estimation rows
    counts: Array  # of all the rows of each leaf, by arm
    scores: Scores  # of the searched rows
    std_error: float  # of the mean of all the rows' scores


def _counts(arms: int, member: Callable[[Rows], Array], rows: Rows) -> Array:
    own = rows.arm[:, None] == np.arange(arms) if arms else np.ones((len(rows), 1))
    return member(rows) @ (1.0 * own)


@dataclass(frozen=True)
class _Measure:
    """Sums for the groups that `member` defines, with a flag for each group and row."""

    scorer: Scorer
    member: Callable[[Rows], Array]
    centre: float
    schema: Schema
    keep: Callable[[Rows], Array] | None = None

    def __call__(self, rows: Rows) -> tuple[MomentSums, Array, list[Scores]]:
        scores, inside = self.scorer(rows).effect(), self.member(rows)
        weight = inside * rows.weight
        events = None
        if self.scorer.event_size:
            events = event_sums(weight[:, None] * scores.outcome_weight, rows.outcome)
        sums = MomentSums.of(
            np.full(len(inside), self.centre),
            scores.score,
            scores.mass,
            weight,
            clusters=self.schema.clusters(rows),
            extra_variance=scores.extra_variance,
            events=events,
        )
        return (
            sums,
            _counts(self.schema.arms, lambda _: inside, rows),
            [] if self.keep is None else [scores.among(self.keep(rows))],
        )


def _tree_members(tree: Tree, halves: Halves, rows: Rows) -> Array:
    """Every row, then each leaf's estimation rows, then all of each leaf's rows."""
    leaves = tree.assign(rows) == np.arange(len(tree.leaves()))[:, None]
    estimation = ~halves.discovery(rows) | (tree.cut is None)
    return np.vstack([np.ones(len(rows), bool), leaves & estimation, leaves])


def _label_members(label: Callable[[Rows], Array], count: int, rows: Rows) -> Array:
    return label(rows) == np.arange(count)[:, None]


@dataclass(frozen=True)
class Correction:
    """What every group takes from the overall effect, where a rough term confounds.

    The scores' models are tuned to predict, so they leave more of that term than the regression.
    """

    shift: float = 0.0
    error: float = 0.0  # the overall effect's, beyond that of the scores

    @staticmethod
    def between(by_scores: Estimates, overall: Estimates) -> Correction:
        further = overall.std_error[0] ** 2 - by_scores.std_error[0] ** 2
        return Correction(overall.value[0] - by_scores.value[0], np.sqrt(max(further, 0)))

    def __call__(self, groups: Estimates) -> Estimates:
        loading = np.c_[groups.loading, np.full(len(groups.value), self.error)]
        return replace(groups, value=groups.value + self.shift, loading=loading)


def _measure(sample: Sample, scorer: Scorer, member: Any, keep: Any = None) -> _Measure:
    centre = 0.0 if sample.subsample.dose.size else float(sample.subsample.outcome.mean())
    return _Measure(scorer, member, centre, sample.schema, keep)


@dataclass(frozen=True)
class ByScores:
    sample: Sample
    scorer: Scorer  # cross-fitted on all the rows
    correction: Correction

    @staticmethod
    def fit(study: Study, nuisances: Nuisances, search: Search) -> tuple[ByScores, Leaves]:
        sample, size = study.sample, len(search.tree.leaves())
        scorer = Scorer.of(study, nuisances.basis, nuisances.cross_fitted(study))
        member = partial(_tree_members, search.tree, search.halves)
        sums, counts, scores = sample.total(
            _measure(sample, scorer, member, search.halves.searched)
        )
        estimates = sums.estimates(scorer.event_size)
        overall = Overall(estimates[:1])
        if study.built_in and sample.subsample.dose.size:
            overall = _by_regression(study, nuisances)
        correction = Correction()
        if overall.leftover:
            correction = Correction.between(estimates, overall.effect)
        groups = correction(estimates[1 : 1 + size])
        leaves = Leaves(
            overall, groups, counts[1 + size :], Scores.join(scores), estimates.std_error[0]
        )
        return ByScores(sample, scorer, correction), leaves

    def groups(self, label: Label, count: int) -> Estimates:
        member = partial(_label_members, label, count)
        sums = self.sample.total(_measure(self.sample, self.scorer, member))[0]
        return self.correction(sums.estimates(self.scorer.event_size))


@dataclass(frozen=True)
class WithinLevels:
    study: Study
    nuisances: Nuisances

    @staticmethod
    def fit(study: Study, nuisances: Nuisances, search: Search) -> tuple[WithinLevels, Leaves]:
        estimator, tree = WithinLevels(study, nuisances), search.tree
        overall, size = _by_regression(study, nuisances), len(tree.leaves())
        groups = None
        if tree.cut is not None:
            groups = estimator.groups(partial(_estimating_leaf, tree, search.halves), size)
        searched = study.among(study.sample.holding(search.rows))
        scores = within_scores(searched, nuisances.model)
        counts = count_rows(study.sample, tree.assign, size)
        return estimator, Leaves(overall, groups, counts, scores, overall.effect.std_error[0])

    def groups(self, label: Label, count: int) -> Estimates:
        study = self.study.among(self.study.sample.where(partial(_in_a_group, label)))
        return group_averages(study, self.nuisances.model, label, count).estimates(study.sample)


def count_rows(sample: Sample, label: Label, count: int) -> Array:
    """In each group and arm."""
    member = partial(_label_members, label, count)
    return sample.total(partial(_counts, sample.schema.arms, member))


def _estimating_leaf(tree: Tree, halves: Halves, rows: Rows) -> Array:
    return np.where(halves.discovery(rows), -1, tree.assign(rows))


def _in_a_group(label: Label, rows: Rows) -> Array:
    return label(rows) >= 0

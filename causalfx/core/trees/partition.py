"""From rows to groups: split the rows, grow a tree on one part, and estimate on the other."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from causalfx.core.curves import arms
from causalfx.core.curves.curve import CurveSet, Leftover
from causalfx.core.curves.slope import partial_slope
from causalfx.core.inference.estimates import Estimates
from causalfx.core.inference.moments import MomentSums, event_sums
from causalfx.core.model.treatment import effect_basis
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.scores import Scorer, Scores
from causalfx.core.nuisance.study import Study
from causalfx.core.trees.conformal import Calibration
from causalfx.core.trees.effects import EffectModel
from causalfx.core.trees.honest import LEAST_ARM_ROWS, LEAST_ROWS
from causalfx.core.trees.search import Halves, Search, any_difference
from causalfx.core.trees.tree import Tree
from causalfx.data.rows import Array, Rows, Sample, Schema
from causalfx.errors import DataError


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
        weight, arms = inside * rows.weight, self.schema.arms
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
        own = rows.arm[:, None] == np.arange(arms) if arms else np.ones((len(rows), 1))
        return (
            sums,
            inside @ (1.0 * own),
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


@dataclass(frozen=True)
class Partition:
    study: Study
    nuisances: Nuisances
    settings: Any
    level_counts: tuple[int, ...]
    search: Search
    tree: Tree
    scorer: Scorer  # cross-fitted on all the rows
    model: EffectModel
    overall: Estimates
    leftover: Leftover | None
    correction: Correction
    groups: Estimates
    counts: Array  # of each group's rows, by arm
    test: tuple[float, float]  # the largest z statistic of a cut, and the p-value of no difference
    missable: float  # the least difference between two halves that is found four times in five

    @staticmethod
    def fit(study: Study, settings: Any, level_counts: tuple[int, ...]) -> Partition:
        sample = study.sample
        search = Search.run(study, settings, level_counts)
        tree, basis = search.tree, effect_basis(sample)
        nuisances = Nuisances.fit(study, basis)
        scorer = Scorer.of(study, basis, nuisances.cross_fitted(study))
        member = partial(_tree_members, tree, search.halves)
        sums, counts, scores = sample.total(
            _measure(sample, scorer, member, search.halves.searched)
        )
        estimates, size = sums.estimates(scorer.event_size), len(tree.leaves())
        test = any_difference(search, Scores.join(scores), sample)
        overall, leftover = _by_regression(study, nuisances) or (estimates[:1], None)
        correction = Correction.between(estimates, overall) if leftover else Correction()
        groups = correction(estimates[1 : 1 + size])
        counts = counts[[0, *range(1 + size, 1 + 2 * size)]]
        if tree.cut is None or (settings.tested and not test[1] <= settings.alpha):
            tree, groups, counts = Tree(), overall, counts[[0, 0]]
        folds = scorer.cross_fit.folds
        model = EffectModel(scorer.moment, folds)
        if study.learner is None:  # the fit to all the rows counts as much as the folds together
            weights = (*[1] * len(folds), len(folds))
            model = EffectModel(scorer.moment, (*folds, nuisances.predictors), weights)
        critical = special.ndtri(0.8) - special.ndtri(
            settings.alpha / 4 / max(len(level_counts), 1)
        )
        missable = float(2 * critical * estimates.std_error[0] / np.sqrt(search.halves.share))
        return Partition(
            study=study,
            nuisances=nuisances,
            settings=settings,
            level_counts=level_counts,
            search=search,
            tree=tree,
            scorer=scorer,
            model=model if settings.tested else search.model or model,
            overall=overall,
            leftover=leftover,
            correction=correction,
            groups=groups,
            counts=counts[1:].round().astype(int),
            test=test,
            missable=missable,
        )

    def means_by(self, label: Callable[[Rows], Array], names: list[Any]) -> tuple[Estimates, Array]:
        """The effect and the number of rows in each group. A label of -1 is in none."""
        sample = self.study.sample
        member = partial(_label_members, label, len(names))
        sums, counts, _ = sample.total(_measure(sample, self.scorer, member))
        for name, by_arm in zip(names, counts):
            if by_arm.min() < LEAST_ARM_ROWS:
                raise DataError(
                    f"The group {name!r} has {by_arm.min():.0f} rows"
                    f"{' in an arm' * (len(by_arm) > 1)}, and an effect needs {LEAST_ARM_ROWS}. "
                    "Use fewer, larger groups."
                )
        estimates = self.correction(sums.estimates(self.scorer.event_size))
        return estimates, counts.sum(1).round().astype(int)

    @property
    def discovery_model(self) -> EffectModel:
        if self.search.model is None:
            raise DataError(
                f"There are too few rows to hold half of them out: each half needs {LEAST_ROWS} "
                f"rows, and {LEAST_ARM_ROWS} in each arm. Use average_effect()."
            )
        return self.search.model

    @property
    def held(self) -> Rows:
        """Estimation rows that are in memory."""
        return self.search.rows[~self.search.halves.discovery(self.search.rows)]

    def benefit_label(self, count: int) -> Callable[[Rows], Array]:
        """Ranks estimation rows by the discovery model's predicted effect."""
        edges = np.quantile(self.discovery_model.effects(self.held), np.arange(1, count) / count)
        return partial(_benefit_label, self.discovery_model, self.search.halves, edges)

    def conformal(self) -> Calibration:
        return Calibration.of(self.discovery_model, self.tree, self.held)

    def regrown(self, seed: int) -> Tree:
        """The tree from another split of the rows. The test on all of them does not change."""
        if self.settings.tested and not self.test[1] <= self.settings.alpha:
            return Tree()
        study = replace(self.study, sample=replace(self.study.sample, seed=seed))
        return Search.run(study, self.settings, self.level_counts).tree


def _benefit_label(model: EffectModel, halves: Halves, edges: Array, rows: Rows) -> Array:
    return np.where(halves.discovery(rows), -1, np.searchsorted(edges, model.effects(rows)))


def _measure(sample: Sample, scorer: Scorer, member: Any, keep: Any = None) -> _Measure:
    centre = 0.0 if sample.subsample.dose.size else float(sample.subsample.outcome.mean())
    return _Measure(scorer, member, centre, sample.schema, keep)


def _by_regression(study: Study, nuisances: Nuisances) -> tuple[Estimates, Leftover | None] | None:
    """The average effect as `dose_response` gives it, where that does not use scores too."""
    if not study.built_in or not study.sample.subsample.dose.size:
        return None
    if not study.sample.schema.arms:
        return partial_slope(study.sample, nuisances.model)
    curve = arms.by_regression(study, nuisances)
    means = CurveSet.of([curve]).on_link_scale(0, np.array([[0.0], [1.0]]))
    return means[1:] - means[:1], curve.leftover

"""From rows to groups: test for any difference, grow a tree, and estimate its leaves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from causalfx.core.inference.estimates import Estimates, rubins_rules
from causalfx.core.model.treatment import effect_basis
from causalfx.core.nuisance.cross_fitting import CrossFit
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.scores import moment_for
from causalfx.core.nuisance.study import LEAST_UNITS, Study, informative_units
from causalfx.core.panel.groups import Label
from causalfx.core.trees.conformal import Calibration
from causalfx.core.trees.contrasts import Contrast
from causalfx.core.trees.effects import EffectModel
from causalfx.core.trees.estimation import ByScores, Overall, WithinLevels, count_rows
from causalfx.core.trees.honest import LEAST_ARM_ROWS, LEAST_ROWS, margin_of
from causalfx.core.trees.search import Halves, Search
from causalfx.core.trees.tested import after_selection, merged
from causalfx.core.trees.tree import Tree
from causalfx.data.chunks import one_blas_thread
from causalfx.data.rows import Array, Rows, Sample, scramble
from causalfx.errors import DataError

REGROWN_SHARE = 0.8  # of the units, from which a tree on all the rows is grown again
REGROWN_STREAM = 4


class Scored(NamedTuple):
    """What is known of the effect before any tree is grown."""

    search: Search
    nuisances: Nuisances
    estimator: ByScores | WithinLevels
    overall: Overall
    scores: list[Contrast]
    test: tuple[float, float]

    @staticmethod
    def of(study: Study, settings: Any, level_counts: tuple[int, ...]) -> Scored:
        search = Search.of(study, level_counts)
        nuisances = Nuisances.fit(study, effect_basis(study.sample))
        estimator: ByScores | WithinLevels
        if study.comparisons:
            estimator, overall = WithinLevels.fit(study, nuisances)
        else:
            folds = (nuisances.cross_fitted if settings.halves else nuisances.held_out)(study)
            estimator, overall = ByScores.fit(study, nuisances, folds, search)
        scores = estimator.contrasts(search)
        return Scored(search, nuisances, estimator, overall, scores, search.any_difference(scores))

    def pooled(self, others: list[Scored]) -> Scored:
        """With the estimates of further imputations, and the median of all their tests."""
        if not others:
            return self
        estimators: Any = tuple(each.estimator for each in others)
        effect = rubins_rules([each.overall.effect for each in (self, *others)])
        statistic, p_value = np.median([each.test for each in (self, *others)], axis=0)
        assert isinstance(self.estimator, ByScores)
        return self._replace(
            estimator=replace(self.estimator, others=estimators),
            overall=self.overall._replace(effect=effect),
            test=(statistic, p_value),
        )


@dataclass(frozen=True)
class Partition:
    study: Study
    nuisances: Nuisances
    settings: Any
    level_counts: tuple[int, ...]
    search: Search
    estimator: ByScores | WithinLevels
    overall: Overall
    test: tuple[float, float]  # the largest z statistic of a cut, and the p-value of no difference
    tree: Tree
    groups: Estimates
    counts: Array  # of each group's rows, by arm
    allowance: Array  # how far each estimate was moved, since the same rows chose the groups

    @staticmethod
    def fit(
        study: Study, settings: Any, level_counts: tuple[int, ...], imputed: Sequence[Sample] = ()
    ) -> Partition:
        """The tree is grown on `study`. Any further imputations share in testing and estimating."""
        first = Scored.of(study, settings, level_counts)
        others = [Scored.of(study.among(sample), settings, level_counts) for sample in imputed]
        search, nuisances, estimator, overall, scores, test = first.pooled(others)
        tree = Tree()
        if not settings.tested or test[1] <= settings.alpha:
            everyone = np.ones(len(search.rows), bool)
            tree = (
                _half_tree(search, settings)
                if settings.halves
                else search.tree(everyone, scores, settings)
            )
        groups = plain = overall.effect
        if tree.cut is not None and settings.halves:
            label = partial(_of_held_rows, tree.assign, search.halves)
            groups = plain = estimator.groups(label, len(tree.leaves()))
        elif tree.cut is not None:
            tree, plain = _distinct(tree, estimator, overall)
            groups = after_selection(tree, plain, margin_of(test[1], settings.alpha))
        counts = count_rows(study.sample, tree.assign, len(tree.leaves()))
        found = estimator, overall, test, tree, groups, counts, groups.value - plain.value
        return Partition(study, nuisances, settings, level_counts, search, *found)

    @property
    def missable(self) -> float:
        """The least difference between two halves that is found four times in five."""
        tests = max(len(self.level_counts), 1) * len(self.overall.effect.value)
        critical = special.ndtri(0.8) - special.ndtri(self.settings.alpha / 4 / tests)
        error = self.overall.effect.std_error.max()
        return float(2 * critical * error / np.sqrt(self.search.halves.share))

    def estimates(self, rows: Rows) -> Array:
        """Whether each row is among those that estimate its group."""
        return ~(
            self.search.halves.discovery(rows) & (self.settings.halves and bool(self.tree.cut))
        )

    @cached_property
    def cross_fit(self) -> CrossFit:
        """Models that choose their terms, too, without the rows that they predict."""
        if isinstance(self.estimator, ByScores) and self.settings.halves:
            return self.estimator.scorer.cross_fit
        with one_blas_thread():
            return self.nuisances.cross_fitted(self.search.study)

    @cached_property
    def model(self) -> EffectModel:
        """Of each row's effect. The fit to all the rows counts as much as the folds together."""
        study, whole = self.search.study, self.nuisances.predictors
        if not self.settings.tested and self._discovery_model:
            return self._discovery_model
        moment = moment_for(self.study, self.nuisances.basis)
        if study.learner is not None:
            return EffectModel(moment, self.cross_fit.folds)
        if study.comparisons or not self.study.sample.small:
            return EffectModel.of(study, whole)
        folds = self.cross_fit.folds
        return EffectModel(moment, (*folds, whole), (*[1] * len(folds), len(folds)))

    def means_by(self, label: Label, names: list[Any]) -> tuple[Estimates, Array]:
        """The effect and the number of rows in each group. A label of -1 is in none."""
        counts = count_rows(self.study.sample, label, len(names))
        for name, by_arm in zip(names, counts):
            if (
                fewest := by_arm[self.study.treated_arm] if self.study.imputes else by_arm.min()
            ) < LEAST_ARM_ROWS:
                raise DataError(
                    f"The group {name!r} has {fewest} rows"
                    f"{' in an arm' * (len(by_arm) > 1)}, and an effect needs {LEAST_ARM_ROWS}. "
                    "Use fewer, larger groups."
                )
        for name, units in zip(names, informative_units(self.study, label, len(names))):
            if units < LEAST_UNITS:
                raise DataError(
                    f"The effect in the group {name!r} rests on {units} independent units, and "
                    f"its error needs {LEAST_UNITS}. Use fewer, larger groups."
                )
        return self.estimator.groups(label, len(names)), counts.sum(1)

    @cached_property
    def _discovery_model(self) -> EffectModel | None:
        with one_blas_thread():
            return None if self.search.discovery is None else EffectModel.of(*self.search.discovery)

    @property
    def discovery_model(self) -> EffectModel:
        if self._discovery_model is None:
            raise DataError(
                f"There are too few rows to hold half of them out: each half needs {LEAST_ROWS} "
                f"rows, and {LEAST_ARM_ROWS} in each arm. Use average_effect()."
            )
        return self._discovery_model

    @property
    def held(self) -> Rows:
        """Rows in memory that the discovery model has not seen."""
        return self.search.rows[~self.search.halves.discovery(self.search.rows)]

    def benefit_label(self, count: int) -> Label:
        """Ranks the other rows by the discovery model's predicted effect."""
        rank = partial(self.discovery_model.effects, scale=self.study.scale)
        edges = np.quantile(rank(self.held), np.arange(1, count) / count)
        return partial(_of_held_rows, partial(_between, edges, rank), self.search.halves)

    def conformal(self) -> Calibration:
        return Calibration.of(self.discovery_model, self.tree, self.held)

    def regrown(self, seed: int) -> Tree:
        """From another half of the rows, or for a tree on all of them from most of them."""
        if not self.settings.halves:
            rows, study = self.search.rows, self.search.study
            kept = rows[scramble(rows.unit, seed, REGROWN_STREAM) < REGROWN_SHARE]
            fewer = study.among(study.sample.holding(kept))
            return Partition.fit(fewer, self.settings, self.level_counts).tree
        if self.settings.tested and not self.test[1] <= self.settings.alpha:
            return Tree()
        study = replace(self.study, sample=replace(self.study.sample, seed=seed))
        return _half_tree(Search.of(study, self.level_counts), self.settings)


def _half_tree(search: Search, settings: Any) -> Tree:
    if not len(search.bins) or search.discovery is None:
        return Tree()
    if settings.tested:
        return search.honest_tree(*search.discovery, settings)
    return search.r2p_tree(EffectModel.of(*search.discovery), settings)


def _distinct(
    tree: Tree, estimator: ByScores | WithinLevels, overall: Overall
) -> tuple[Tree, Estimates]:
    """Merge groups until their own estimates tell them apart."""
    while tree.cut is not None:
        groups = estimator.groups(tree.assign, len(tree.leaves()))
        if (smaller := merged(tree, groups)) == tree:
            return tree, groups
        tree = smaller
    return tree, overall.effect


def _of_held_rows(label: Label, halves: Halves, rows: Rows) -> Array:
    return np.where(halves.discovery(rows), -1, label(rows))


def _between(edges: Array, rank: Label, rows: Rows) -> Array:
    return np.searchsorted(edges, rank(rows))

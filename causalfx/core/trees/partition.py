"""From rows to groups: split the rows, grow a tree on one part, and estimate on the other."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from causalfx.core.curves.curve import Leftover
from causalfx.core.inference.estimates import Estimates
from causalfx.core.model.treatment import effect_basis
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.study import LEAST_UNITS, Study, informative_units
from causalfx.core.trees.conformal import Calibration
from causalfx.core.trees.effects import EffectModel
from causalfx.core.trees.estimation import ByScores, WithinLevels, count_rows
from causalfx.core.trees.honest import LEAST_ARM_ROWS, LEAST_ROWS
from causalfx.core.trees.search import Halves, Search, any_difference
from causalfx.core.trees.tree import Tree
from causalfx.data.rows import Array, Rows
from causalfx.errors import DataError


@dataclass(frozen=True)
class Partition:
    study: Study
    nuisances: Nuisances
    settings: Any
    level_counts: tuple[int, ...]
    search: Search
    tree: Tree
    estimator: ByScores | WithinLevels
    model: EffectModel
    overall: Estimates
    leftover: Leftover | None
    pretrend: tuple[float, float] | None
    groups: Estimates
    counts: Array  # of each group's rows, by arm
    test: tuple[float, float]  # the largest z statistic of a cut, and the p-value of no difference
    missable: float  # the least difference between two halves that is found four times in five

    @staticmethod
    def fit(study: Study, settings: Any, level_counts: tuple[int, ...]) -> Partition:
        search = Search.run(study, settings, level_counts)
        nuisances = Nuisances.fit(study, effect_basis(study.sample))
        kind = WithinLevels if study.comparisons else ByScores
        estimator, leaves = kind.fit(study, nuisances, search)
        tree, groups, counts = search.tree, leaves.groups, leaves.counts
        overall, test = leaves.overall, any_difference(search, leaves.scores, study.sample)
        if (
            groups is None
            or tree.cut is None
            or (settings.tested and not test[1] <= settings.alpha)
        ):
            tree, groups, counts = Tree(), overall.effect, counts.sum(0, keepdims=True)
        if isinstance(estimator, WithinLevels):
            model = EffectModel.of(
                study.among(study.sample.holding(search.rows)), nuisances.predictors
            )
        elif study.learner is None:  # the fit to all the rows counts as much as the folds together
            moment, folds = estimator.scorer.moment, estimator.scorer.cross_fit.folds
            model = EffectModel(
                moment, (*folds, nuisances.predictors), (*[1] * len(folds), len(folds))
            )
        else:
            model = EffectModel(estimator.scorer.moment, estimator.scorer.cross_fit.folds)
        critical = special.ndtri(0.8) - special.ndtri(
            settings.alpha / 4 / max(len(level_counts), 1)
        )
        return Partition(
            study=study,
            nuisances=nuisances,
            settings=settings,
            level_counts=level_counts,
            search=search,
            tree=tree,
            estimator=estimator,
            model=model if settings.tested else search.model or model,
            overall=overall.effect,
            leftover=overall.leftover,
            pretrend=overall.pretrend,
            groups=groups,
            counts=counts.round().astype(int),
            test=test,
            missable=float(2 * critical * leaves.std_error / np.sqrt(search.halves.share)),
        )

    def means_by(self, label: Callable[[Rows], Array], names: list[Any]) -> tuple[Estimates, Array]:
        """The effect and the number of rows in each group. A label of -1 is in none."""
        sample = self.study.sample
        counts = count_rows(sample, label, len(names))
        for name, by_arm in zip(names, counts):
            if (fewest := by_arm[-1] if self.study.imputes else by_arm.min()) < LEAST_ARM_ROWS:
                raise DataError(
                    f"The group {name!r} has {fewest:.0f} rows"
                    f"{' in an arm' * (len(by_arm) > 1)}, and an effect needs {LEAST_ARM_ROWS}. "
                    "Use fewer, larger groups."
                )
        for name, units in zip(names, informative_units(self.study, label, len(names))):
            if units < LEAST_UNITS:
                raise DataError(
                    f"The effect in the group {name!r} rests on {units} independent units, and "
                    f"its error needs {LEAST_UNITS}. Use fewer, larger groups."
                )
        return self.estimator.groups(label, len(names)), counts.sum(1).round().astype(int)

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

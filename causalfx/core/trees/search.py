"""Gather the rows to search, test them for any difference, and grow a tree by any method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from causalfx.core.model.covariates import Table
from causalfx.core.model.fit import LeaveOneOut
from causalfx.core.model.treatment import effect_basis
from causalfx.core.nuisance.cross_fitting import CrossFit, fit_predictors
from causalfx.core.nuisance.predictors import Predictors
from causalfx.core.nuisance.scores import Scorer
from causalfx.core.nuisance.study import Study
from causalfx.core.panel.comparisons import Comparisons
from causalfx.core.panel.groups import within_scores
from causalfx.core.trees.contrasts import Contrast, contrasts
from causalfx.core.trees.effects import EffectModel
from causalfx.core.trees.honest import LEAST_ARM_ROWS, LEAST_ROWS, HonestSearch, roomy_cuts
from causalfx.core.trees.r2p import R2PSearch
from causalfx.core.trees.scan import Evidence, Scan
from causalfx.core.trees.tree import Binning, Cut, Tree, grow
from causalfx.data.rows import Array, Rows, Sample, scramble

SPLIT_STREAM = 2
MOST_SEARCHED_ROWS = 200_000
MOST_SEARCHED_CELLS = 10_000_000
GATE_SHARE = 0.05  # the smallest side of a cut in the test for any difference


@dataclass(frozen=True)
class Halves:
    """Which rows are gathered for the search, and which half of those is for discovery."""

    seed: int
    share: float

    @staticmethod
    def of(sample: Sample) -> Halves:
        width = sample.subsample.numeric.shape[1] + sample.subsample.codes.shape[1] + 1
        most = min(MOST_SEARCHED_ROWS, max(MOST_SEARCHED_CELLS // width, 20_000))
        # Whole clusters are drawn, and a search needs enough of them.
        return Halves(sample.seed, min(max(most / sample.count, 100 / sample.units), 1.0))

    def searched(self, rows: Rows) -> Array:
        return scramble(rows.unit, self.seed, SPLIT_STREAM) < self.share

    def discovery(self, rows: Rows) -> Array:
        return scramble(rows.unit, self.seed, SPLIT_STREAM) < self.share / 2


@dataclass(frozen=True)
class Search:
    """The searched rows, which are in memory."""

    study: Study  # of those rows alone
    halves: Halves
    rows: Rows
    binning: Binning
    bins: Array

    @staticmethod
    def of(study: Study, level_counts: tuple[int, ...]) -> Search:
        sample, halves = study.sample, Halves.of(study.sample)
        rows = (sample if halves.share == 1 else sample.where(halves.searched)).gather()
        binning = Binning.fit(rows.splitters, level_counts)
        own = study if sample.small else study.among(sample.holding(rows))
        return Search(own, halves, rows, binning, binning(rows.splitters))

    @property
    def whole(self) -> bool:
        """Whether every row is here."""
        return self.halves.share == 1

    def _counted(self, which: Array) -> Rows:
        """Some rows, without covariates, and without weight if they lack a comparison."""
        none = self.rows.numeric[:, :0]
        rows = replace(self.rows, numeric=none, splitters=none)[which]
        if not (self.study.comparisons and len(rows)):
            return rows
        comparisons = Comparisons.of(self.study.sample.of(rows), self.study.imputes)
        return replace(rows, weight=rows.weight * comparisons(Table(rows)))

    def _evidence(self, which: Array, contrast: Contrast) -> Evidence:
        clusters, weight = self.study.sample.schema.clusters(self.rows), self.rows.weight[which]
        own = contrast.score, contrast.mass, weight * contrast.precision, clusters[which]
        return Evidence(self.bins[:, which], *own)

    def any_difference(self, found: list[Contrast]) -> tuple[float, float]:
        """The largest z statistic of a cut, and the p-value of no difference, on all the rows."""
        everyone, schema = np.ones(len(self.rows), bool), self.study.sample.schema
        rows, tests = self._counted(everyone), []
        for each in found if len(self.bins) else ():
            apart = each.score - each.mass * each.score.sum() / each.mass.sum()
            spread = (
                rows.dose.std(0).prod() / rows.outcome.std() if self.study.scale != "ratio" else 1
            )
            if apart.std() * spread < 1e-6:  # rounding shows nothing
                tests.append((0.0, 1.0))
                continue
            scan = Scan(self._evidence(everyone, each), self.binning.labelled)
            least = GATE_SHARE * len(rows)
            allowed = roomy_cuts(scan.histogram, rows, schema.arms, least, schema.clustered)
            if allowed.any():
                tests.append((float(np.abs(scan.z[allowed]).max()), scan.any_difference(allowed)))
        if not tests:
            return np.nan, np.nan
        statistics, p_values = zip(*tests)
        return max(statistics), min(min(p_values) * len(tests), 1.0)

    @property
    def can_halve(self) -> bool:
        first, arms = self.halves.discovery(self.rows), self.study.sample.schema.arms
        return all(_can_fit(self._counted(half), arms) for half in (first, ~first))

    @cached_property
    def discovery(self) -> tuple[Study, Predictors] | None:
        """The discovery half and its models, unless the rows are too few to halve."""
        if not self.can_halve:
            return None
        first = self.halves.discovery(self.rows)
        study = self.study.among(self.study.sample.holding(self.rows[first]))
        return study, fit_predictors(study, effect_basis(study.sample))

    def honest_tree(self, discovery: Study, fit: Predictors, settings: Any) -> Tree:
        first = self.halves.discovery(self.rows)
        rows, basis = self.rows[first], fit.model.design.treatment
        if discovery.comparisons:
            found = within_contrasts(discovery, fit)
        else:
            # These scores only propose cuts, so the terms need not be chosen again.
            folds = CrossFit((replace(fit, outcome=LeaveOneOut(fit.model)),), 0)
            folds = folds if discovery.learner is None else CrossFit.fit(discovery, basis)
            found = contrasts(Scorer.of(discovery, basis, folds)(rows), rows, discovery.scale)
        return self.tree(first, found, settings)

    def tree(self, first: Array, found: list[Contrast], settings: Any) -> Tree:
        """From the scores of the `first` rows. Any others are to estimate its groups."""
        order = np.argsort(~first, kind="stable")
        counted = Rows.stack([self._counted(half) for half in (first, ~first)])
        settings = replace(settings, alpha=settings.alpha / len(found))
        searches = [
            HonestSearch(
                settings,
                self.binning,
                counted,
                self.bins[:, order],
                self._evidence(first, each),
                each.predicted,
                self.study.sample.schema.arms,
            )
            for each in found
        ]

        def choose(members: Array) -> Cut | None:
            cuts = filter(None, (search(members) for search in searches))
            return max(cuts, key=lambda cut: cut.strength, default=None)

        tree = grow(self.rows.splitters[order], choose, settings.max_depth)
        firm = tree.tested_part()
        leaves = firm.assign(self.rows)[first]
        trusted = firm.cut is None or any(search.trusts_model(leaves) for search in searches)
        return tree if trusted else firm

    def r2p_tree(self, model: EffectModel, settings: Any) -> Tree:
        second = ~self.halves.discovery(self.rows)
        held = self.rows[second]
        arm = held.arm if model.arms > 1 else np.zeros(len(held), int)
        errors = model.effects(held), model.residuals(held)
        choose = R2PSearch(settings, self.binning, self.bins[:, second], *errors, arm, model.arms)
        return grow(held.splitters, choose, settings.max_depth)


def within_contrasts(study: Study, fit: Predictors) -> list[Contrast]:
    """With fixed effects, for rows in memory."""
    score, mass = within_scores(study, fit.model)
    predicted = EffectModel.of(study, fit).effects(study.sample.gather())
    return [Contrast(score, mass, np.ones(len(mass)), predicted)]


def _can_fit(half: Rows, arms: int) -> bool:
    fewest = np.bincount(half.arm, minlength=arms).min() if arms else LEAST_ARM_ROWS
    enough = np.count_nonzero(half.weight) >= LEAST_ROWS and fewest >= LEAST_ARM_ROWS
    return bool(enough and np.ptp(half.outcome) > 0)

"""Gather the rows to search, halve them, and grow a tree by either method."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalfx.core.model.covariates import Table
from causalfx.core.model.fit import LeaveOneOut
from causalfx.core.model.treatment import effect_basis
from causalfx.core.nuisance.cross_fitting import CrossFit, fit_predictors
from causalfx.core.nuisance.scores import Scorer, Scores
from causalfx.core.nuisance.study import Study
from causalfx.core.panel.comparisons import Comparisons
from causalfx.core.panel.groups import within_scores
from causalfx.core.trees.effects import EffectModel
from causalfx.core.trees.honest import LEAST_ARM_ROWS, LEAST_ROWS, HonestSearch, roomy_cuts
from causalfx.core.trees.r2p import R2PSearch
from causalfx.core.trees.scan import Evidence, Scan
from causalfx.core.trees.tree import Binning, Tree, grow
from causalfx.data.rows import Array, Rows, Sample, Schema, scramble

SPLIT_STREAM = 2
MOST_SEARCHED_ROWS = 200_000  # half of them choose the cuts; every other row estimates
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
    """The searched rows, the models of their discovery half, and the tree that they suggest."""

    halves: Halves
    rows: Rows
    binning: Binning
    bins: Array
    informative: Array  # which rows have a comparison within their own half
    model: EffectModel | None  # None if the rows are too few to halve
    tree: Tree

    @staticmethod
    def run(study: Study, settings: Any, level_counts: tuple[int, ...]) -> Search:
        sample, arms = study.sample, study.sample.schema.arms
        halves = Halves.of(sample)
        rows = (sample if halves.share == 1 else sample.where(halves.searched)).gather()
        binning = Binning.fit(rows.splitters, level_counts)
        first, informative = halves.discovery(rows), np.ones(len(rows), bool)
        for half in filter(np.any, (first, ~first)) if study.comparisons else ():
            own = Comparisons.of(sample.of(rows[half]), study.imputes)
            informative[half] = own(Table(rows[half]))
        search = Search(halves, rows, binning, binning(rows.splitters), informative, None, Tree())
        if not all(_can_fit(rows[half], informative[half], arms) for half in (first, ~first)):
            return search
        discovery = study.among(sample.holding(rows[first]))
        basis = effect_basis(discovery.sample)
        fit = fit_predictors(discovery, basis)
        model = EffectModel.of(discovery, fit)
        search = replace(search, model=model)
        if not level_counts:
            return search
        if not settings.tested:
            return replace(search, tree=search._r2p_tree(model, settings))
        if study.comparisons:
            scores = within_scores(discovery, fit.model)
            scores = scores._replace(predicted=model.effects(rows[first])[None])
        elif study.learner is None:
            # These scores only propose cuts, so the terms need not be chosen again.
            held_out = replace(fit, outcome=LeaveOneOut(fit.model))
            scores = Scores.join(
                [model.moment.scores(held_out, Table(b)) for b in rows[first].batches()]
            )
        else:
            scores = Scorer.of(discovery, basis, CrossFit.fit(discovery, basis))(rows[first])
        tree = search._honest_tree(sample.schema, scores.effect(), settings)
        return replace(search, tree=tree)

    def _honest_tree(self, schema: Schema, scores: Scores, settings: Any) -> Tree:
        first = self.halves.discovery(self.rows)
        order = np.argsort(~first, kind="stable")
        slim = replace(self.rows, numeric=self.rows.numeric[:, :0])[order]
        evidence = _evidence(self.bins[:, first], slim[: first.sum()], scores, schema)
        weight = slim.weight * self.informative[order]
        counted = replace(slim, splitters=slim.splitters[:, :0], weight=weight)
        choose = HonestSearch(
            settings,
            self.binning,
            counted,
            self.bins[:, order],
            evidence,
            scores.predicted[0],
            schema.arms,
        )
        tree = grow(slim.splitters, choose, settings.max_depth)
        firm = tree.tested_part()
        trusted = firm.cut is None or choose.trusts_model(firm.assign(slim[: first.sum()]))
        return tree if trusted else firm

    def _r2p_tree(self, model: EffectModel, settings: Any) -> Tree:
        second = ~self.halves.discovery(self.rows)
        held = self.rows[second]
        arm = held.arm if model.arms > 1 else np.zeros(len(held), int)
        errors = model.effects(held), model.residuals(held)
        choose = R2PSearch(settings, self.binning, self.bins[:, second], *errors, arm, model.arms)
        return grow(held.splitters, choose, settings.max_depth)


def _can_fit(half: Rows, informative: Array, arms: int) -> bool:
    fewest = np.bincount(half.arm, minlength=arms).min() if arms else LEAST_ARM_ROWS
    return bool(
        informative.sum() >= LEAST_ROWS and fewest >= LEAST_ARM_ROWS and np.ptp(half.outcome) > 0
    )


def _evidence(bins: Array, rows: Rows, scores: Scores, schema: Schema) -> Evidence:
    return Evidence(
        bins, scores.score[0], scores.mass, rows.weight * scores.precision, schema.clusters(rows)
    )


def any_difference(search: Search, scores: Scores, sample: Sample) -> tuple[float, float]:
    """The largest z statistic of a cut, and the p-value of no difference, on all searched rows."""
    if not len(search.bins):
        return np.nan, np.nan
    schema, rows = sample.schema, search.rows
    apart = scores.score[0] - scores.mass * scores.score.sum() / scores.mass.sum()
    if apart.std() * rows.dose.std(0).prod() < 1e-6 * rows.outcome.std():  # rounding shows nothing
        return 0.0, 1.0
    scan = Scan(_evidence(search.bins, rows, scores, schema), search.binning.labelled)
    counted = replace(rows, weight=rows.weight * search.informative)
    allowed = roomy_cuts(
        scan.histogram, counted, schema.arms, GATE_SHARE * len(rows), schema.clustered
    )
    if not allowed.any():
        return np.nan, np.nan
    return float(np.abs(scan.z[allowed]).max()), scan.any_difference(allowed)

"""Gather the rows to search, halve them, and grow a tree by either method."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalfx.chunks import Chunks
from causalfx.core.problem import Problem
from causalfx.core.scores import Scored, Scorer
from causalfx.core.trees.honest import LEAST_ARM_ROWS, LEAST_ROWS, HonestSearch, roomy_cuts
from causalfx.core.trees.r2p import R2PSearch
from causalfx.core.trees.scan import Evidence, Scan
from causalfx.core.trees.tree import Binning, Tree, grow
from causalfx.rows import Array, Rows, Sample, scramble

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
    def of(sample: Sample) -> "Halves":
        width = sample.pilot.numeric.shape[1] + sample.pilot.codes.shape[1] + 1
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
    scorer: Scorer | None  # None if the rows are too few to halve
    tree: Tree

    @staticmethod
    def run(problem: Problem, settings: Any, level_counts: tuple[int, ...]) -> "Search":
        sample, arms = problem.sample, problem.sample.layout.arms
        halves = Halves.of(sample)
        rows = (sample if halves.share == 1 else sample.where(halves.searched)).gather()
        binning = Binning.fit(rows.splitters, level_counts)
        search = Search(halves, rows, binning, binning(rows.splitters), None, Tree())
        first = halves.discovery(rows)
        if not (_can_fit(rows[first], arms) and _can_fit(rows[~first], arms)):
            return search
        discovery = _in_memory(sample, rows[first])
        scorer = Scorer.fit(
            discovery, problem.link, problem.learner, problem.classifier, problem.target
        )
        if not level_counts:
            return replace(search, scorer=scorer)
        grower = search._honest_tree if settings.tested else search._r2p_tree
        return replace(search, scorer=scorer, tree=grower(discovery, scorer, settings))

    def _honest_tree(self, discovery: Sample, scorer: Scorer, settings: Any) -> Tree:
        first, layout = self.halves.discovery(self.rows), discovery.layout
        order = np.argsort(~first, kind="stable")
        slim = replace(self.rows, numeric=self.rows.numeric[:, :0])[order]
        scored = Scored.join(discovery.chunks.map(scorer).collect()).effect()
        evidence = _evidence(self.bins[:, first], slim[: first.sum()], scored, layout.clustered)
        counted = replace(slim, splitters=slim.splitters[:, :0])
        choose = HonestSearch(
            settings,
            self.binning,
            counted,
            self.bins[:, order],
            evidence,
            scored.predicted[0],
            layout.arms,
        )
        tree = grow(slim.splitters, choose, settings.max_depth)
        firm = tree.tested_part()
        trusted = firm.cut is None or choose.trusts_model(firm.assign(slim[: first.sum()]))
        return tree if trusted else firm

    def _r2p_tree(self, discovery: Sample, scorer: Scorer, settings: Any) -> Tree:
        second, arms = ~self.halves.discovery(self.rows), discovery.layout.arms
        held = self.rows[second]
        scored = scorer(held, held_out=False).effect()
        arm = held.arm if arms else np.zeros(len(held), int)
        errors = scored.predicted[0], scored.residual
        choose = R2PSearch(settings, self.binning, self.bins[:, second], *errors, arm, arms or 1)
        return grow(held.splitters, choose, settings.max_depth)


def _can_fit(half: Rows, arms: int) -> bool:
    fewest = np.bincount(half.arm, minlength=arms).min() if arms else LEAST_ARM_ROWS
    return len(half) >= LEAST_ROWS and fewest >= LEAST_ARM_ROWS and np.ptp(half.outcome) > 0


def _in_memory(sample: Sample, rows: Rows) -> Sample:
    """A sample of gathered rows, with a pilot about as large as the original's."""
    pilot = rows[:: max(len(rows) // len(sample.pilot), 1)]
    return replace(sample.of(rows), pilot=pilot, chunks=Chunks(list(rows.batches(25_000))))


def _evidence(bins: Array, rows: Rows, scored: Scored, clustered: bool) -> Evidence:
    clusters = rows.unit if clustered else None
    return Evidence(bins, scored.score[0], scored.mass, rows.weight * scored.precision, clusters)


def any_difference(search: Search, scored: Scored, sample: Sample) -> tuple[float, float]:
    """The largest z statistic of a cut, and the p-value of no difference, on all searched rows."""
    if not len(search.bins):
        return np.nan, np.nan
    layout, rows = sample.layout, search.rows
    apart = scored.score[0] - scored.mass * scored.score.sum() / scored.mass.sum()
    if apart.std() * rows.dose.std(0).prod() < 1e-6 * rows.outcome.std():  # rounding shows nothing
        return 0.0, 1.0
    scan = Scan(_evidence(search.bins, rows, scored, layout.clustered), search.binning.labelled)
    allowed = roomy_cuts(
        scan.histogram, rows, layout.arms, GATE_SHARE * len(rows), layout.clustered
    )
    if not allowed.any():
        return np.nan, np.nan
    return float(np.abs(scan.z[allowed]).max()), scan.any_difference(allowed)

"""From rows to groups: split the rows, grow a tree on one part, and estimate on the other."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from causalfx.core.features import Steps
from causalfx.core.inference import Estimates
from causalfx.core.means import MeanSums
from causalfx.core.problem import Problem
from causalfx.core.scores import Scored, Scorer
from causalfx.core.trees.conformal import Calibration
from causalfx.core.trees.honest import LEAST_ARM_ROWS, LEAST_ROWS
from causalfx.core.trees.search import Halves, Search, any_difference
from causalfx.core.trees.tree import Tree
from causalfx.errors import DataError
from causalfx.rows import Array, Rows, Sample


@dataclass(frozen=True)
class _Measure:
    """Sums for the groups that `member` defines, with a line of flags for each."""

    scorer: Scorer
    member: Callable[[Rows], Array]
    centre: float
    clustered: bool
    keep: Callable[[Rows], Array] | None = None

    def __call__(self, rows: Rows) -> tuple[MeanSums, Array, list[Scored]]:
        scored, inside = self.scorer(rows).effect(), self.member(rows)
        clusters, centre = rows.unit if self.clustered else None, np.full(len(inside), self.centre)
        sums = MeanSums.of(
            centre,
            scored.score,
            scored.mass,
            scored.doubt,
            scored.reach[None],
            inside * rows.weight,
            clusters,
        )
        arms = np.arange(len(self.scorer.shares))
        own = rows.arm[:, None] == arms if len(arms) > 1 else np.ones((len(rows), 1))
        return sums, inside @ (1.0 * own), [] if self.keep is None else [scored[self.keep(rows)]]


def _tree_members(tree: Tree, halves: Halves, rows: Rows) -> Array:
    """Every row, then each leaf's estimation rows, then all of each leaf's rows."""
    leaves = tree.assign(rows) == np.arange(len(tree.leaves()))[:, None]
    estimation = ~halves.discovery(rows) | (tree.cut is None)
    return np.vstack([np.ones(len(rows), bool), leaves & estimation, leaves])


def _label_members(label: Callable[[Rows], Array], count: int, rows: Rows) -> Array:
    return label(rows) == np.arange(count)[:, None]


@dataclass(frozen=True)
class Partition:
    problem: Problem
    settings: Any
    level_counts: tuple[int, ...]
    search: Search
    tree: Tree
    scorer: Scorer  # cross-fitted on all the rows
    overall: Estimates
    groups: Estimates
    counts: Array  # of each group's rows, by arm
    test: tuple[float, float]  # the largest z statistic of a cut, and the p-value of no difference
    missable: float  # the least difference between two halves that is found four times in five

    @staticmethod
    def fit(problem: Problem, settings: Any, level_counts: tuple[int, ...]) -> "Partition":
        sample = problem.sample
        search = Search.run(problem, settings, level_counts)
        tree, firm = search.tree, search.tree.tested_part()
        steps = None if firm.cut is None else Steps(firm.assign, len(firm.leaves()))
        scorer = Scorer.fit(
            sample, problem.link, problem.learner, problem.classifier, problem.target, steps
        )
        member = partial(_tree_members, tree, search.halves)
        sums, counts, scored = sample.total(
            _measure(sample, scorer, member, search.halves.searched)
        )
        estimates, size = sums.estimates(), len(tree.leaves())
        test = any_difference(search, Scored.join(scored), sample)
        groups, counts = estimates[1 : 1 + size], counts[[0, *range(1 + size, 1 + 2 * size)]]
        if settings.tested and not test[1] <= settings.alpha:
            tree, groups, counts = Tree(), estimates[:1], counts[[0, 0]]
        reach = special.ndtri(0.8) - special.ndtri(settings.alpha / 4 / max(len(level_counts), 1))
        missable = float(2 * reach * estimates.std_error[0] / np.sqrt(search.halves.share))
        return Partition(
            problem,
            settings,
            level_counts,
            search,
            tree,
            scorer,
            estimates[:1],
            groups,
            counts[1:].round().astype(int),
            test,
            missable,
        )

    def means_by(self, label: Callable[[Rows], Array], names: list[Any]) -> tuple[Estimates, Array]:
        """The effect and the number of rows in each group. A label of -1 is in none."""
        sample = self.problem.sample
        member = partial(_label_members, label, len(names))
        sums, counts, _ = sample.total(_measure(sample, self.scorer, member))
        for name, by_arm in zip(names, counts):
            if by_arm.min() < LEAST_ARM_ROWS:
                raise DataError(
                    f"The group {name!r} has {by_arm.min():.0f} rows"
                    f"{' in an arm' * (len(by_arm) > 1)}, and an effect needs {LEAST_ARM_ROWS}. "
                    "Use fewer, larger groups."
                )
        return sums.estimates(), counts.sum(1).round().astype(int)

    @property
    def discovery_scorer(self) -> Scorer:
        if self.search.scorer is None:
            raise DataError(
                f"There are too few rows to hold half of them out: each half needs {LEAST_ROWS} "
                f"rows, and {LEAST_ARM_ROWS} in each arm. Use average_effect()."
            )
        return self.search.scorer

    @property
    def held(self) -> Rows:
        """Estimation rows that are in memory."""
        return self.search.rows[~self.search.halves.discovery(self.search.rows)]

    def benefit_label(self, count: int) -> Callable[[Rows], Array]:
        """Ranks estimation rows by the discovery model's predicted effect."""
        edges = np.quantile(self.discovery_scorer.effects(self.held), np.arange(1, count) / count)
        return partial(_benefit_label, self.discovery_scorer, self.search.halves, edges)

    @property
    def predictor(self) -> Scorer:
        """The model of individual effects. R2P has one root model."""
        return self.scorer if self.settings.tested else self.discovery_scorer

    @cached_property
    def conformal(self) -> Calibration:
        return Calibration.of(self.discovery_scorer, self.tree, self.held)

    def regrown(self, seed: int) -> Tree:
        """The tree from another split of the rows. The test on all of them does not change."""
        if self.settings.tested and not self.test[1] <= self.settings.alpha:
            return Tree()
        problem = replace(self.problem, sample=replace(self.problem.sample, seed=seed))
        return Search.run(problem, self.settings, self.level_counts).tree


def _benefit_label(scorer: Scorer, halves: Halves, edges: Array, rows: Rows) -> Array:
    return np.where(halves.discovery(rows), -1, np.searchsorted(edges, scorer.effects(rows)))


def _measure(sample: Sample, scorer: Scorer, member: Any, keep: Any = None) -> _Measure:
    centre = 0.0 if sample.pilot.dose.size else float(sample.pilot.outcome.mean())
    return _Measure(scorer, member, centre, sample.layout.clustered, keep)

"""What a rule gains, with an allowance for its having been fitted to the same rows."""

from dataclasses import replace

import numpy as np

from causalfx.core.inference.estimates import Estimates
from causalfx.core.inference.moments import MomentSums
from causalfx.core.nuisance.cross_fitting import fold_of
from causalfx.core.nuisance.predictors import Predictors
from causalfx.core.nuisance.scores import Scorer
from causalfx.core.policy.planner import Assignment, Planner
from causalfx.core.trees.effects import EffectModel
from causalfx.core.trees.partition import Partition
from causalfx.data.rows import Array


class Plans:
    """Rules for all the rows, and for each fold from the models and rows of the other folds."""

    def __init__(self, partition: Partition, cost: float, sign: int, depth: int) -> None:
        study, folds = partition.search.study, partition.cross_fit
        self.rows, self.depth = partition.search.rows, depth
        self.clusters = study.sample.schema.clusters(self.rows)
        scorer = Scorer.of(study, partition.nuisances.basis, folds)
        self.scores = scorer(self.rows)
        price = cost * (np.arange(len(self.scores.score)) > 0)[:, None]
        self.values = sign * (self.scores.score - self.scores.score[0]) - price * self.scores.mass
        self.fold = fold_of(self.rows, len(folds.folds), folds.seed)

        def planner(fits: tuple[Predictors, ...], which: Array) -> Planner:
            counted = which & (self.scores.mass > 0)
            rows = self.rows[counted]
            effects = sign * EffectModel(scorer.moment, fits).contrasts(rows)
            rows = replace(rows, weight=rows.weight * self.scores.mass[counted])
            return Planner(rows, np.pad(effects, ((1, 0), (0, 0))) - price, partition.level_counts)

        whole = folds.folds
        if study.learner is None:
            whole = (partition.nuisances.for_prediction(study),)
        self.planner = planner(whole, self.fold >= 0)
        self.planners = [planner((fit,), self.fold != k) for k, fit in enumerate(folds.folds)]

    def rule(self, budget: float) -> Assignment:
        return self.planner.best(self.depth, budget)

    def shares(self, arms: Array) -> Array:
        """Of the population that has each number, as of an arm."""
        weight = self.rows.weight * self.scores.mass
        return np.bincount(arms, weight, len(self.values)) / weight.sum()

    @property
    def best_arm(self) -> int:
        """If everyone is to have the same one, other than the control."""
        return 1 + int(np.argmax(self.planner.gains[1:].sum(1)))

    def gains(self, rules: dict[float, Assignment]) -> Estimates:
        """For each budget's rule, against treating no one, everyone, and as many at random."""
        own, held_out = [], []
        for budget, rule in rules.items():
            own.append(arms := rule(self.rows))
            if rule.tree.cut is not None:  # a rule with no cut cannot have fitted any noise
                each = [planner.best(self.depth, budget)(self.rows) for planner in self.planners]
                arms = np.choose(self.fold, each)
            held_out.append(arms)
        # Its own rows overstate a rule's gain, and rules from fewer rows understate it.
        both = self._against(own + held_out)
        inside, outside = both[: len(both.value) // 2], both[len(both.value) // 2 :]
        gap = inside - outside
        doubt = np.c_[gap.value, gap.loading] / 2
        return Estimates(outside.value + gap.value / 2, np.c_[outside.loading, doubt], outside.df)

    def _against(self, assignments: list[Array]) -> Estimates:
        arms, weight, mass = np.eye(len(self.values)), self.rows.weight, self.scores.mass
        # Less its own mean, an arm's value makes the error of the random shares cancel.
        centred = self.values - np.outer(self.values @ weight / (weight @ mass), mass)
        scores, extras = [], []
        for assigned in assignments:
            others = arms[0], arms[self.best_arm], self.shares(assigned)
            for other, values in zip(others, (self.values, self.values, centred)):
                change = arms[:, assigned] - other[:, None]
                scores.append(np.sum(change * values, axis=0))
                extras.append(np.sum(change**2 * self.scores.extra_variance, axis=0))
        centre, extra = np.zeros(len(scores)), np.array(extras)
        return MomentSums.of(
            centre, np.array(scores), mass, weight, clusters=self.clusters, extra_variance=extra
        ).estimates()

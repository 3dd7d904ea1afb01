"""A treatment with a few levels: the cross-fitted doubly robust mean under each."""

from dataclasses import dataclass, replace

import numpy as np

from causalfx.core.curves.curve import Curve
from causalfx.core.means import MeanSums
from causalfx.core.outside import learner_name
from causalfx.core.problem import Problem
from causalfx.core.scores import Scorer
from causalfx.rows import Array, Rows


@dataclass(frozen=True)
class _Indicators:
    arms: int

    def __call__(self, doses: Array) -> Array:
        return np.eye(self.arms)[doses[:, 0].astype(int)]


@dataclass(frozen=True)
class _Measure:
    scorer: Scorer
    centre: Array
    clustered: bool

    def __call__(self, rows: Rows) -> MeanSums:
        scored, clusters = self.scorer(rows), rows.unit if self.clustered else None
        return MeanSums.of(
            self.centre,
            scored.score,
            scored.mass,
            scored.doubt,
            scored.reach.reshape(len(self.centre), -1, len(rows)),
            rows.weight,
            clusters,
        )


def fit(problem: Problem) -> Curve:
    sample, layout = problem.sample, problem.sample.layout
    centre = np.full(layout.arms, sample.pilot.outcome.mean())
    means, noise, df = sample.total(_Measure(problem.scorer, centre, layout.clustered)).solve()
    # A mean is known no better than its arm's own units allow.
    pilot = sample.pilot
    fewest = min(len(np.unique(pilot.unit[pilot.arm == arm])) for arm in range(layout.arms))
    noise = replace(noise, df=min(df.min(), max(fewest - 1, 1)))
    label = "Cross-fitted doubly robust means (the treatment has levels, so nothing is smoothed)"
    if problem.learner is not None:
        label += f", on {learner_name(problem.learner)}"
    return Curve(_Indicators(layout.arms), means, means, noise, problem.link.unlinked(), label)

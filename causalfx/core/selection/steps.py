"""Steps in one covariate. A smooth fit leaves residuals of opposite signs around one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from causalfx.core.model.terms import ROUGH, Term
from causalfx.core.selection.rules import FEWEST_ROWS, Condition, Rule, cost_of_condition
from causalfx.core.selection.screening import NEARLY, evidence_of, standardised
from causalfx.core.selection.search import LEADING, Offer, Search, Stage, proposer
from causalfx.data.rows import Array

WINDOWS = 12  # that the rows would fill, on either side of a cut


@dataclass(frozen=True)
class Cuts:
    """Every cut of a covariate, and the rows on either side, by their places in `order`."""

    order: Array
    thresholds: Array
    start: Array
    cut: Array
    end: Array

    @staticmethod
    def of(values: Array) -> Cuts:
        order, window = np.argsort(values), max(len(values) // WINDOWS, FEWEST_ROWS)
        ordered = values[order]
        cut = np.flatnonzero(np.diff(ordered) > 1e-6) + 1
        edges = np.r_[0, cut, len(values)]
        start = edges[np.searchsorted(edges, np.maximum(cut - window, 0), side="right") - 1]
        end = edges[np.searchsorted(edges, np.minimum(cut + window, len(values)))]
        return Cuts(order, (ordered[cut - 1] + ordered[cut]) / 2, start, cut, end)

    def strength(self, scores: Array) -> Array:
        """The squared z statistic of the change at each cut, added over the standardised scores."""
        sums = np.pad(scores[:, self.order], ((0, 0), (1, 0))).cumsum(1)
        change = sums[:, self.end] + sums[:, self.start] - 2 * sums[:, self.cut]
        return np.sum(change**2, axis=0) / (self.end - self.start)


@proposer(Stage.JOINT)
def steps(search: Search) -> Iterator[Offer]:
    scores = standardised(search.scores())
    cost = cost_of_condition(search)
    for column in search.leading(LEADING).tolist():
        cuts = search.remember((Cuts, column), partial(Cuts.of, search.covariates[column]))
        evidence = evidence_of(cuts.strength(scores), len(scores))
        if len(evidence) > 1 and evidence.max() > NEARLY * cost:
            condition = Condition(column, 1, cuts.thresholds[np.argmax(evidence)])
            yield Offer(Term(Rule(search.standardised, (condition,)), prior=ROUGH), cost)

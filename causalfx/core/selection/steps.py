"""Steps in one covariate. A smooth fit leaves residuals of opposite signs around one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from causalfx.core.model.terms import ROUGH, Term
from causalfx.core.selection.rules import Condition, Rule
from causalfx.core.selection.search import Offer, Search, Stage, proposer, standardised
from causalfx.data.rows import Array

COVARIATES = 10
WINDOWS = 12  # that the rows would fill, on either side of a cut
PLACES = 50  # about how many distinct cuts a covariate has, for the cost of the search


@dataclass(frozen=True)
class Cuts:
    """Every cut of a covariate, and the rows on either side, by their places in `order`."""

    order: Array
    thresholds: Array
    start: Array
    cut: Array
    end: Array

    @staticmethod
    def of(values: Array) -> "Cuts":
        order, reach = np.argsort(values), max(len(values) // WINDOWS, 10)
        ordered = values[order]
        cut = np.flatnonzero(np.diff(ordered) > 1e-6) + 1
        edges = np.r_[0, cut, len(values)]
        start = edges[np.searchsorted(edges, np.maximum(cut - reach, 0), side="right") - 1]
        end = edges[np.searchsorted(edges, np.minimum(cut + reach, len(values)))]
        return Cuts(order, (ordered[cut - 1] + ordered[cut]) / 2, start, cut, end)

    def strength(self, scores: Array) -> Array:
        """The squared z statistic of the change at each cut, added over the standardised scores."""
        sums = np.pad(scores[:, self.order], ((0, 0), (1, 0))).cumsum(1)
        change = sums[:, self.end] + sums[:, self.start] - 2 * sums[:, self.cut]
        return np.sum(change**2, axis=0) / (self.end - self.start)


@proposer(Stage.JOINT)
def steps(search: Search) -> Iterator[Offer]:
    scores = standardised(search.scores())
    columns = search.leading(COVARIATES).tolist()
    cost = np.log(PLACES * max(len(columns), 1))
    for column in columns:
        cuts = search.remember((Cuts, column), partial(Cuts.of, search.covariates[column]))
        strength = cuts.strength(scores)
        if len(strength) > 1 and strength.max() > 2 * cost + 2:
            condition = Condition(column, 1, cuts.thresholds[np.argmax(strength)])
            yield Offer(Term(Rule(search.standardised, (condition,)), prior=ROUGH), cost + 2)

"""Waves in two covariates at once. Enough of them approach any function of the pair."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import fft

from causalfx.core.model.covariates import Basis, Combined, Table
from causalfx.core.model.terms import ROUGH, Term
from causalfx.core.selection.additive import BANDS, Waves, ranks_of
from causalfx.core.selection.screening import NEARLY, evidence_of, strongest
from causalfx.core.selection.search import LEADING, Offer, Search, Stage, proposer
from causalfx.data.rows import Array

CELLS = 48  # on each side of the grid in which the scores are summed
FREQUENCY = np.hypot(*np.indices((CELLS, CELLS)))  # of each product of two waves
HIGHEST = (4, 6, 9, 13)  # frequencies up to which a surface is tried
MOST_OFFERS = 2


@dataclass(frozen=True, eq=False)
class Surface(Combined):
    """The products of two covariates' waves whose joint frequency lies in a band."""

    kind = "waves"

    low: float
    high: float

    def evaluate(self, table: Table) -> Array:
        down, across = np.nonzero(_band(self.low, self.high))
        return table[self.parts[0]][down] * table[self.parts[1]][across]

    def finer(self, table: Table, coef: Array) -> list[Basis]:
        """About as many again."""
        return [replace(self, low=self.high, high=np.sqrt(2) * self.high)]


def _band(low: float, high: float) -> Array:
    return (low < FREQUENCY) & (high >= FREQUENCY)


@proposer(Stage.GENERAL)
def surfaces(search: Search) -> Iterator[Offer]:
    ranks, leading = ranks_of(search), search.leading(LEADING)
    cells = {
        place: ((bins + 0.5) * CELLS / len(knots)).astype(int)
        for place, (column, knots, bins) in enumerate(zip(ranks.columns, ranks.knots, ranks.bins))
        if column in leading and len(knots) > BANDS[1]
    }
    bands = np.array([_band(0, high).ravel() for high in HIGHEST])
    bands = bands[bands.sum(1) < len(search.share) / 2]
    if not (pairs := list(combinations(cells, 2))) or not len(bands):
        return
    scores = search.scores()
    power = np.array(
        [_power(cells[down] * CELLS + cells[across], scores) for down, across in pairs]
    )
    evidence = evidence_of(power @ bands.T, bands.sum(1) * len(scores))
    cost = np.log(evidence.size)
    for best in strongest(evidence.max(1), MOST_OFFERS, least=NEARLY * cost):
        high = HIGHEST[np.argmax(evidence[best])]
        sides = tuple(
            Waves((search.linear(ranks.columns[place]),), ranks.knots[place], np.arange(2 * high))
            for place in pairs[best]
        )
        yield Offer(Term(Surface(sides, 0, high), prior=ROUGH), cost, (Surface, pairs[best]))


def _power(cell: Array, scores: Array) -> Array:
    """Each frequency's squared z statistic, added over the scores, if the cells fill evenly."""
    sums = np.array([np.bincount(cell, score, CELLS**2) for score in scores])
    waves = fft.dctn(sums.reshape(-1, CELLS, CELLS), axes=(1, 2), norm="ortho") * CELLS
    return 1 / (np.sum(scores**2, axis=1) + 1e-300) @ waves.reshape(sums.shape) ** 2

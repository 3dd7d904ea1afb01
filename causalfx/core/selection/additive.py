"""Terms in one covariate: its own variance, a spline, waves of any fineness, and a cycle."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from causalfx.core.model.covariates import Basis, Combined, Table
from causalfx.core.model.terms import ROUGH, UNPENALISED, Term
from causalfx.core.selection.screening import (
    evidence_in,
    evidence_of,
    promising,
    squared,
    winsorised,
    z_statistics,
)
from causalfx.core.selection.search import SPLINE_RANK, Offer, Search, Stage, proposer
from causalfx.data.rows import Array

KNOTS = 512
BANDS = (1, 6, 14, 30, 62, 126, 254, KNOTS)  # the frequencies at which each run of waves starts
PHASES = 4096  # bins in which a cycle is sought
HARMONICS = 5


@proposer(Stage.LINEAR)
def own_variances(search: Search) -> Iterator[Offer]:
    """A few strong covariates among many should not be shrunk as the rest are."""
    count = len(search.standardised.centre)
    if count < 2:
        return
    squares = np.sum(z_statistics(search.covariates[:count], search.scores()) ** 2, axis=1)
    for fit in search.fits:
        pooled = next(term for term in fit.terms if term.covariates.variables())
        coef = fit.coef(pooled)
        squares += coef**2 / (np.mean(coef**2) + 1e-300)
    cost = np.log(count)
    for column in promising(evidence_of(squares, len(search.fits)), cost):
        yield Offer(Term(search.linear(column), prior=UNPENALISED), cost, ("linear", column))


@dataclass(frozen=True)
class Ranks:
    """The numeric covariates that have three or more values, each cut at up to `KNOTS` of them."""

    columns: list[int]
    knots: list[Array]
    bins: list[Array]

    @staticmethod
    def of(search: Search) -> Ranks:
        ranks = Ranks([], [], [])
        for column, values in enumerate(search.covariates[: len(search.standardised.centre)]):
            distinct, rank = np.unique(values, return_inverse=True)
            if (count := min(len(distinct), KNOTS)) > 2:
                ranks.columns.append(column)
                ranks.knots.append(
                    distinct[((np.arange(count) + 0.5) * len(distinct) / count).astype(int)]
                )
                ranks.bins.append(rank * count // len(distinct))
        return ranks

    def evidence(self, scores: Array) -> Array:
        """For each covariate and band of frequencies, a guess at the evidence for its waves."""
        spectrum, present = np.zeros((2, len(self.columns), KNOTS))
        for place, (bins, knots) in enumerate(zip(self.bins, self.knots)):
            sums = np.array([np.bincount(bins, score, len(knots)) for score in scores])
            squares = fft.dct(sums) ** 2 / (2 * np.sum(scores**2, axis=1, keepdims=True) + 1e-300)
            spectrum[place, : len(knots)], present[place, : len(knots)] = (
                squares.sum(0),
                len(scores),
            )
        return evidence_of(*np.add.reduceat([spectrum, present], BANDS[:-1], axis=2))


def ranks_of(search: Search) -> Ranks:
    return search.remember(Ranks, lambda: Ranks.of(search))


@proposer(Stage.ADDITIVE)
def splines(search: Search) -> Iterator[Offer]:
    ranks = ranks_of(search)
    if not ranks.columns:
        return
    values, scores = search.covariates[ranks.columns], search.scores()
    squares = squared(values)
    cubes = (squares - 2) * winsorised(values)
    polynomial = np.hstack([z_statistics(squares, scores), z_statistics(cubes, scores)])
    evidence = np.maximum(evidence_in(polynomial), ranks.evidence(scores)[:, 0])
    cost = np.log(len(values)) / 2
    for place in promising(evidence, cost / 2):  # a spline can gain well more than these guesses
        column = ranks.columns[place]
        if smooth := search.smooth(search.linear(column)):
            yield Offer(Term(smooth), cost, ("spline", column))


@dataclass(frozen=True, eq=False)
class Waves(Combined):
    """Cosines in a covariate's rank. Enough of them give each of its values a mean of its own."""

    kind = "waves"

    knots: Array
    frequencies: Array

    def evaluate(self, table: Table) -> Array:
        places = (np.arange(len(self.knots)) + 0.5) / len(self.knots)
        rank = np.interp(table[self.parts[0]][0], self.knots, places)
        return np.cos(np.float32(np.pi * self.frequencies[:, None] * rank)).astype(float)


@proposer(Stage.JOINT)
def waves(search: Search) -> Iterator[Offer]:
    ranks = ranks_of(search)
    if not ranks.columns:
        return
    evidence = ranks.evidence(search.scores())
    cost = np.log(evidence.size)
    for place in promising(evidence, cost):
        which, band = divmod(place, evidence.shape[1])
        knots, column = ranks.knots[which], ranks.columns[which]
        frequencies = np.arange(BANDS[band], min(BANDS[band + 1], len(knots)))
        basis = Waves((search.linear(column),), knots, frequencies)
        # A finer band is less likely, and would slow every pass.
        fineness = np.log(max(len(frequencies) / SPLINE_RANK, 1))
        yield Offer(Term(basis, prior=ROUGH), cost + fineness, ("waves", column, band))


@dataclass(frozen=True, eq=False)
class Cycle(Combined):
    """A periodic function of a covariate, such as the season or the weekday of a date."""

    kind = "cycle"

    frequency: float
    first: int = 1  # of its harmonics
    last: int = HARMONICS

    def finer(self, table: Table, coef: Array) -> list[Basis]:
        return [replace(self, first=self.last + 1, last=4 * self.last)]

    def evaluate(self, table: Table) -> Array:
        orders = np.arange(self.first, self.last + 1)[:, None]
        angles = self.frequency * orders * table[self.parts[0]]
        return np.vstack([np.cos(angles) / orders, np.sin(angles) / orders])


@proposer(Stage.JOINT)
def cycles(search: Search) -> Iterator[Offer]:
    """The highest peak of each covariate's periodogram."""
    ranks, scores = ranks_of(search), search.scores()
    scores = scores / (np.linalg.norm(scores, axis=1, keepdims=True) + 1e-300)
    columns = [c for c, knots in zip(ranks.columns, ranks.knots) if len(knots) > BANDS[3]]
    cost = np.log(PHASES * max(len(columns), 1))
    for column in columns:
        values = search.covariates[column]
        place = (values - values.min()) / np.ptp(values)
        sums = [np.bincount((place * (PHASES - 1)).astype(int), score, PHASES) for score in scores]
        power = np.sum(np.abs(fft.rfft(np.array(sums, np.float32), 2 * PHASES)) ** 2, axis=0)
        peak = BANDS[2] + np.argmax(power[BANDS[2] :])  # slower cycles are a spline's work
        if evidence_of(2 * power[peak], 2 * len(scores)) > cost:
            nearby = np.pi * (peak + np.linspace(-0.6, 0.6, 49)) / np.ptp(values)
            power = np.sum(np.abs(np.exp(1j * nearby[:, None] * values) @ scores.T) ** 2, axis=1)
            basis = Cycle((search.linear(column),), nearby[np.argmax(power)])
            yield Offer(Term(basis, prior=ROUGH), cost)

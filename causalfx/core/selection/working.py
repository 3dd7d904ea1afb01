"""A rough fit that grows a term at a time, and can say what a new term would add to it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from causalfx.core.inference.sandwich import sum_by
from causalfx.core.model import ridge
from causalfx.core.model.absorption import Absorber, absorber_of
from causalfx.core.model.fit import LONGEST_STEP, Target
from causalfx.core.model.terms import Term, blocks_of
from causalfx.core.model.variance import design_effect
from causalfx.data.rows import Array, Sample

SIGNALS = np.geomspace(1e-5, 1e3, 25)  # that a new term is tried at


@dataclass(frozen=True)
class Gain:
    """A new term's best log Bayes factor, and the signal at which it has that."""

    evidence: float
    signal: float


@dataclass(frozen=True)
class Partial:
    """New columns, given the terms that are in."""

    scaled: Array  # by the root of the weights
    known: Array  # their coordinates in what those terms span
    score: Array

    def information(self, other: Partial) -> Array:
        return self.scaled @ other.scaled.T - self.known.T @ other.known


class WorkingFit:
    """The least squares problem of one target's latest Newton step, on the subsample."""

    def __init__(self, target: Target, sample: Sample) -> None:
        rows = sample.subsample
        self.target, self.rows, self.sample = target, rows, sample.of(rows)
        self.clusters = sample.schema.clusters(rows)
        self.offset = target.offset(rows)
        self.terms: list[Term] = []
        self.widths: list[int] = []
        self.signal = np.zeros(0)
        self._store = np.empty((64, len(rows)))
        self.panel = sample.schema.panel
        self._absorber: Absorber | None = None
        self.predictor, self.fitted, self._of_levels = np.zeros((3, len(rows)))
        if self.panel is not None:
            self.predictor = target.first_guess(rows, self.offset)
        self.design_effect = 1.0
        self._linearise()

    @property
    def matrix(self) -> Array:
        return self._store[: sum(self.widths)]

    @property
    def blocks(self) -> ridge.Blocks:
        return blocks_of(self.terms, self.widths)

    def _linearise(self) -> None:
        residual, variance = self.target.working(self.rows, self.offset + self.predictor)
        weight = self.rows.weight * self.rows.weight.sum() / (self.rows.weight @ self.rows.weight)
        weight /= self.design_effect
        self.response, self.weight = self.predictor + residual, weight * variance
        spent = 0.0
        if self.panel is not None:
            self._absorber = absorber_of(self.rows, self.panel, self.weight)
            self.response, self.matrix[:] = (
                self._within(self.response[None])[0],
                self._within(self.matrix),
            )
            self._of_levels = self.predictor + residual - self.response
            spent = self._absorber.df * weight.mean()
        sums = ridge.Sums.of(self.matrix, self.response, self.weight, weight.sum())
        self.sums = replace(sums, absorbed=spent)

    def _within(self, columns: Array) -> Array:
        """What any fixed effects leave of `columns`. The constant stays, as every fit has one."""
        if self._absorber is None:
            return columns
        constant = np.all(columns == 1, axis=1, keepdims=True)
        return self._absorber.within(self.rows, self.weight, columns) + constant

    def append(self, term: Term, columns: Array, signal: float) -> None:
        """Add a term. Nothing else changes until `refit`."""
        old, size, columns = self.sums, len(self.matrix), self._within(columns)
        weighted = columns * self.weight
        shared = self.matrix @ weighted.T
        gram = np.block([[old.gram, shared], [shared.T, weighted @ columns.T]])
        self.sums = replace(old, gram=gram, cross=np.r_[old.cross, weighted @ self.response])
        if len(gram) > len(self._store):
            self._store = np.vstack([self.matrix, np.empty((len(gram), len(self.rows)))])
        self._store[size : len(gram)] = columns
        self.terms.append(term)
        self.widths.append(len(columns))
        self.signal = np.r_[self.signal, signal]

    def extend(self, term: Term, columns: Array, signal: float) -> None:
        """Add a term and solve again, with the prior variances as they are."""
        self.append(term, columns, signal)
        ratio = self.blocks.ratio(self.sums, self.signal)[-len(columns) :]
        self._adopt(self.posterior.extended(self.sums, ratio))

    def remove(self, term: Term) -> None:
        number, old = self.terms.index(term), self.sums
        kept = self.blocks.index != number
        self._store[: kept.sum()] = self.matrix[kept]
        self.sums = old.among(kept)
        self.signal = np.delete(self.signal, number)
        del self.terms[number], self.widths[number]

    def _solve(self) -> None:
        self._adopt(ridge.Posterior.of(self.sums, self.blocks.ratio(self.sums, self.signal)))

    def _adopt(self, posterior: ridge.Posterior) -> None:
        self.posterior = posterior
        self.fitted = self.posterior.coef @ self.matrix
        # Each row's part in a score, in units of the noise.
        self.score = self.weight * (self.response - self.fitted) / np.sqrt(self.posterior.noise)

    def refit(self) -> None:
        """Retune the prior variances, and take Newton steps until the weights settle."""
        if self.clusters.clustered:  # or else the terms would follow each cluster's own noise
            residual = (self.response - self.fitted) * np.sqrt(self.weight / self.rows.weight)
            self.design_effect = design_effect(self.sample, residual)
            self._linearise()
        for _ in range(8):
            self.signal = ridge.tune(self.sums, self.blocks, self.signal, None, steps=3)
            self._solve()
            step = self.fitted + self._of_levels - self.predictor
            if self.target.family.linear or np.abs(step).mean() < 0.1:
                return
            self.predictor = self.predictor + step / max(np.abs(step).max() / LONGEST_STEP, 1)
            self._linearise()
        self._solve()

    def coef(self, term: Term) -> Array:
        return self.posterior.coef[self.blocks.index == self.terms.index(term)]

    def without(self, terms: Sequence[Term]) -> WorkingFit:
        """A copy to read from, with these terms switched off and the others refitted."""
        if not terms:
            return self
        off = np.repeat([term in terms for term in self.terms], self.widths)
        other = copy(self)
        other._adopt(self.posterior.without(off, self.sums))
        return other

    def partial(self, columns: Array) -> Partial:
        return self._partial(self._within(columns))

    def _partial(self, columns: Array) -> Partial:
        root = np.sqrt(self.weight)
        scaled = columns * root
        known = self.posterior.root @ (self.matrix @ (scaled * root).T)
        return Partial(scaled, known, columns @ self.score)

    def squared_z(self, column: Array) -> float:
        own = self.partial(column[None])
        return float(own.score[0] ** 2 / max(own.information(own)[0, 0], 1e-300))

    def gain(self, columns: Array) -> Gain:
        columns = self._within(columns)
        own = self._partial(columns)
        squares = np.einsum("ij,ij->j", columns, columns)
        assumed = squares @ self.weight + 1e-300
        # Clusters, weights and heavy tails can make a score vary more than the model assumes.
        if self.clusters.clustered:
            parts = (columns * self.score).T
            robust = self.clusters.variance(lambda way: np.sum(sum_by(way, parts)[1] ** 2))
        else:
            robust = squares @ self.score**2
        excess = max(robust / assumed, 1 / self.design_effect)
        likelihood = ridge.Likelihood.of(own.information(own), own.score / np.sqrt(excess))
        rows = self.sums.count / excess if self.target.family.linear else None
        evidence = likelihood.log_bayes_factors(SIGNALS * self.sums.count / assumed, rows)
        best = np.argmax(evidence)
        return Gain(max(evidence[best], 0), SIGNALS[best])

    def worth(self, term: Term) -> float:
        """The log Bayes factor of a term that is in, given the others."""
        own = self.blocks.index == self.terms.index(term)
        ratio = self.posterior.ratio[own][:1]
        return max(self.posterior.likelihood(own).log_bayes_factors(ratio)[0], 0)

    def signal_of(self, term: Term) -> float:
        return self.signal[self.terms.index(term)] if term in self.terms else 0.0

"""Projection pursuit: the weighted sum of covariates along which some fits bend most."""

from dataclasses import dataclass

import numpy as np

from causalfx.core.model import ridge
from causalfx.core.model.covariates import Basis, Index, Stack
from causalfx.core.model.splines import Spline
from causalfx.core.model.terms import product
from causalfx.core.selection.screening import NEARLY
from causalfx.core.selection.search import POOL, SPLINE_RANK, Search
from causalfx.core.selection.working import SIGNALS, WorkingFit
from causalfx.data.rows import Array

RANK = 7
STEPS = 10
NUDGE = 0.02  # of the index's standard deviation, for the derivatives of its spline


@dataclass(frozen=True)
class Direction:
    weights: Array
    evidence: float
    information: Array  # about the weights


@dataclass(frozen=True)
class Space:
    """The leading covariates with any other bases, and uncorrelated sums of them to search in."""

    source: Basis
    whiten: Array
    inputs: Array

    @staticmethod
    def of(search: Search, *others: Basis) -> Space | None:
        columns = np.sort(search.leading(min(POOL // 2, len(search.share) // SPLINE_RANK)))
        if len(columns) < 2:
            return None
        parts = (search.linear(*columns), *others)
        source = search.remember((Stack, *parts), lambda: Stack(parts))
        values = search.table[source]
        whiten = search.remember((Space, source), lambda: ridge.whitener(values))
        return Space(source, whiten, whiten @ values)

    @property
    def cost(self) -> float:
        """About what pursuing pure noise gains."""
        return 1.5 * len(self.inputs) + 8

    def index(self, direction: Direction, search: Search) -> Index:
        return Index.fit([(self.source, _sparse(direction, self.whiten))], search.table)


def pursue(
    factors: dict[WorkingFit, Array], inputs: Array, weights: Array, cost: float, rank: int
) -> Direction | None:
    """Gauss-Newton steps, given up once the evidence is unlikely to reach `cost`."""
    best = Direction(weights, 0.0, np.zeros(0))
    for _ in range(STEPS):
        weights = weights / (np.linalg.norm(weights) + 1e-300)
        index = weights @ inputs
        if len(np.unique(index[:500].round(6))) < 3 * RANK:
            break
        spline = Spline.fit(index, np.array([index.min(), index.max()]), rank)
        here, ahead = (np.vstack([at, spline.look_up(at)]) for at in (index, index + NUDGE))
        slopes, across = (ahead - here) / NUDGE, inputs - np.outer(weights, index)
        parts = [
            _turning(fit, product(here, own), product(slopes, own), across)
            for fit, own in factors.items()
        ]
        evidence, information, score = (np.sum(each, axis=0) for each in zip(*parts))
        if evidence < best.evidence:  # the last step was too long
            weights = (weights + best.weights) / 2
            continue
        best = Direction(weights, float(evidence), information)
        step = ridge.solve(information, score, np.ones(len(score)))
        hoped = step @ score / 2
        if evidence + hoped < NEARLY * cost or hoped < 1:
            break
        weights = weights + step
    return best if best.evidence > NEARLY * cost else None


def _turning(
    fit: WorkingFit, here: Array, slopes: Array, across: Array
) -> tuple[float, Array, Array]:
    """What a curve in the index gains, and the information and the score for turning the index."""
    ratio = np.full(len(here), SIGNALS[-1] * fit.sums.count / fit.weight.sum())
    curve = fit.partial(here)
    own = curve.information(curve)
    coef = ridge.solve(own, curve.score, ratio)
    turn = fit.partial(coef @ slopes * across)
    shared = curve.information(turn)
    left = turn.information(turn) - shared.T @ ridge.solve(own, shared, ratio)
    return coef @ curve.score / 2, left, turn.score - coef @ shared


def _sparse(direction: Direction, whiten: Array) -> Array:
    """The covariates' weights, each with a prior variance of its own, so that idle ones go."""
    weights, size = direction.weights, whiten.shape[1]
    # Any multiple of the weights fits as well, so their length is held fixed.
    length = np.trace(direction.information) * np.outer(weights, weights)
    whitened = np.linalg.pinv(whiten)
    weighted = whitened @ (direction.information + length)
    sums = ridge.Sums(weighted @ whitened.T, weighted @ weights, square=1, count=1)
    blocks = ridge.Blocks(np.arange(size), np.zeros(size, bool), np.ones(size))
    signal = ridge.tune(sums, blocks, np.diag(sums.gram) + 1, noise=1.0, steps=STEPS)
    return ridge.solve(sums.gram, sums.cross, blocks.ratio(sums, signal))

"""Projection pursuit: a spline in the sum of covariates along which a target bends most."""

from collections.abc import Iterator

import numpy as np

from causalfx.core.model import ridge
from causalfx.core.model.covariates import Index, Smooth
from causalfx.core.model.splines import Spline
from causalfx.core.model.terms import MAIN, MODIFIER, ROUGH, Term, product
from causalfx.core.selection.search import Offer, Search, Stage, proposer, z_statistics
from causalfx.core.selection.working import WorkingFit
from causalfx.data.rows import Array

POOL = 40
RANK = 7
STEPS = 10
NUDGE = 0.02  # of the index's standard deviation, for the derivatives of its spline


@proposer(Stage.ADDITIVE)
def single_indices(search: Search) -> Iterator[Offer]:
    columns = np.sort(search.leading(min(POOL, len(search.share) // 12)))
    if len(columns) < 2:
        return
    source = search.linear(*columns)
    whiten = search.remember(("whitener", source), lambda: ridge.whitener(search.table[source]))
    inputs = whiten @ search.table[source]
    cost = 1.5 * len(inputs) + 8  # about what pursuing pure noise gains
    for fit in reversed(search.fits):
        # The outcome's curve may differ between arms.
        factors = search.doses[:1]
        if fit is search.outcome and len(search.modifiable) == 1:
            factors = np.vstack([factors, search.modifiable[0].weights[:1] @ search.doses])
        predictions = [
            inputs @ (each.fitted - each.fitted.mean())
            for each in search.fits[search.fits.index(fit) :][::-1]
        ]
        for start in (*predictions, _principal_hessian_direction(inputs, fit.score)):
            if _promise(inputs, start, fit.score) < 0.4 * cost:
                continue
            weights, evidence = _pursue(fit, inputs, factors, start, cost, RANK)
            if weights is None:
                continue
            offers = [(weights, 12, MAIN)]
            # A finer spline pins the direction down more exactly, if there is anything finer.
            finer = _pursue(fit, inputs, factors, weights, evidence + 10, 4 * RANK)[0]
            for own, rank, prior in offers + [(finer, 48, ROUGH)] * (finer is not None):
                index = Index.fit([(source, own @ whiten)], search.table)
                if smooth := Smooth.fit(index, search.table, rank):
                    yield Offer(Term(smooth, prior=prior), cost)
                    if len(factors) > 1:
                        functions = search.modifiable[0]
                        yield Offer(Term(smooth, functions, MODIFIER), cost, (smooth, functions))
            return


def _principal_hessian_direction(inputs: Array, score: Array) -> Array:
    """It finds a bend that leaves no linear trace."""
    winsorised = np.clip(inputs, -3, 3)
    curvatures, directions = np.linalg.eigh((winsorised * score) @ winsorised.T)
    return directions[:, np.argmax(np.abs(curvatures))]


def _promise(inputs: Array, start: Array, score: Array) -> float:
    """A cheap guess at the evidence that a pursuit would end with."""
    index = np.clip(start @ inputs / (np.linalg.norm(start) + 1e-300), -2.5, 2.5)
    return (
        float(np.sum(z_statistics(inputs, np.vstack([index, index**2 - 1]) * score) ** 2 - 1)) / 2
    )


def _pursue(
    fit: WorkingFit, inputs: Array, factors: Array, weights: Array, cost: float, rank: int
) -> tuple[Array | None, float]:
    """Gauss-Newton steps, given up once the evidence is unlikely to reach `cost`."""

    def extended(columns: Array) -> tuple[Array, float]:
        information, score = fit.partial(columns)
        coef = ridge.solve(
            information, score, np.full(len(score), 1e3 * fit.sums.count / fit.weight.sum())
        )
        return coef, coef @ score / 2

    best, evidence = weights, 0.0
    for _ in range(STEPS):
        weights = weights / (np.linalg.norm(weights) + 1e-300)
        index = weights @ inputs
        if len(np.unique(index[:500].round(6))) < 3 * RANK:
            break
        spline = Spline.fit(index, np.array([index.min(), index.max()]), rank)
        here = product(spline.look_up(index), factors)
        coef, reached = extended(here)
        if reached < evidence:  # the last step was too long
            weights = (weights + best) / 2
            continue
        best, evidence = weights, reached
        rise = spline.look_up(index + NUDGE) - spline.look_up(index - NUDGE)
        slope = coef @ product(rise, factors) / (2 * NUDGE)
        coef, hoped = extended(np.vstack([here, slope * (inputs - np.outer(weights, index))]))
        if hoped < 0.8 * cost or hoped - evidence < 1:
            break
        weights = weights + coef[len(here) :]
    return (best if evidence > 0.8 * cost else None), evidence

"""A spline in a weighted sum of covariates, or of curves in them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from causalfx.core.model.covariates import Smooth
from causalfx.core.model.terms import MAIN, ROUGH, Term
from causalfx.core.selection.pursuit import RANK, Space, pursue
from causalfx.core.selection.search import (
    SPLINE_RANK,
    Offer,
    Search,
    Stage,
    proposer,
    strongest,
    z_statistics,
)
from causalfx.data.rows import Array

STARTS = 2


@proposer(Stage.ADDITIVE)
def single_indices(search: Search) -> Iterator[Offer]:
    if (space := Space.of(search)) is None:
        return
    inputs = space.inputs
    cost = 1.5 * len(inputs) + 8  # about what pursuing pure noise gains
    factors, scores = dict.fromkeys(search.fits, search.doses[:1]), search.scores()
    starts = [inputs @ (fit.fitted - fit.fitted.mean()) for fit in search.fits]
    starts += [_principal_hessian_direction(inputs, score) for score in scores]
    promise = np.array([_promise(inputs, start, scores) for start in starts])
    pursuits = (
        pursue(factors, inputs, starts[place], cost, RANK)
        for place in strongest(promise, STARTS, least=0.4 * cost)
    )
    if (coarse := next(filter(None, pursuits), None)) is None:
        return
    # A finer spline pins the direction down more exactly, if there is anything finer.
    fine = pursue(factors, inputs, coarse.weights, coarse.evidence + 10, 4 * RANK)
    for direction, rank, prior in (coarse, 12, MAIN), (fine, 48, ROUGH):
        if direction is None:
            continue
        index = space.index(direction, search)
        if smooth := Smooth.fit(index, search.table, rank):
            yield Offer(Term(smooth, prior=prior), cost)


@proposer(Stage.JOINT)
def links(search: Search) -> Iterator[Offer]:
    """A curve of the outcome's additive prediction, as if its link function were unknown."""
    additive = search.prediction(search.outcome, "outcome", lambda term: not term.joint)
    if additive and (smooth := Smooth.fit(additive, search.table, 2 * SPLINE_RANK)):
        # Its straight part would stand in for the terms that made it, with their noise frozen in.
        curved = replace(smooth, table=smooth.spline.table)
        yield Offer(Term(curved, prior=ROUGH), np.log(curved.spline.rank), links)


def _principal_hessian_direction(inputs: Array, score: Array) -> Array:
    """It finds a bend that leaves no linear trace."""
    winsorised = np.clip(inputs, -3, 3)
    curvatures, directions = np.linalg.eigh((winsorised * score) @ winsorised.T)
    return directions[:, np.argmax(np.abs(curvatures))]


def _promise(inputs: Array, start: Array, scores: Array) -> float:
    """A cheap guess at the evidence that a pursuit would end with."""
    index = np.clip(start @ inputs / (np.linalg.norm(start) + 1e-300), -2.5, 2.5)
    bends = np.vstack([index, index**2 - 1])
    return max(np.sum(z_statistics(inputs, bends * score) ** 2 - 1) / 2 for score in scores)

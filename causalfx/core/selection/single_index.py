"""A spline in a weighted sum of covariates, or of curves in them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from causalfx.core.model.covariates import Index, Smooth
from causalfx.core.model.terms import MAIN, ROUGH, Prior, Term
from causalfx.core.model.treatment import SMOOTHEST
from causalfx.core.selection.pursuit import RANK, Direction, Space, pursue
from causalfx.core.selection.screening import NEARLY, squared, strongest, winsorised, z_statistics
from causalfx.core.selection.search import (
    CLEAR,
    LEADING,
    SPLINE_RANK,
    Offer,
    Search,
    Stage,
    proposer,
)
from causalfx.data.rows import Array

STARTS = 2
FINER = 4  # times the rank


@proposer(Stage.ADDITIVE)
def single_indices(search: Search) -> Iterator[Offer]:
    if (space := Space.of(search)) is None:
        return
    inputs, scores = space.inputs, search.scores()
    starts = [inputs @ (fit.fitted - fit.fitted.mean()) for fit in search.fits]
    starts += [_principal_hessian_direction(inputs, score) for score in scores]
    promise = np.array([_promise(inputs, start, scores) for start in starts])
    factors = dict.fromkeys(search.fits, search.doses[:1])
    for place in strongest(promise, STARTS, least=NEARLY * space.cost / 2):
        if coarse := pursue(factors, inputs, starts[place], space.cost, RANK):
            yield from _spline_along(coarse, space, search, SPLINE_RANK, MAIN)
            # A finer spline pins the direction down more exactly, if there is anything finer.
            if fine := pursue(
                factors, inputs, coarse.weights, coarse.evidence + CLEAR, FINER * RANK
            ):
                yield from _spline_along(fine, space, search, FINER * SPLINE_RANK, ROUGH)
            return


def _spline_along(
    direction: Direction, space: Space, search: Search, rank: int, prior: Prior
) -> Iterator[Offer]:
    if smooth := Smooth.fit(space.index(direction, search), search.table, rank):
        yield Offer(Term(smooth, prior=prior), space.cost)


@proposer(Stage.JOINT)
def links(search: Search) -> Iterator[Offer]:
    """A curve of the outcome's additive prediction, as if its link function were unknown."""
    additive = search.prediction(search.outcome, "outcome", lambda term: not term.joint)
    if additive is None:
        return
    if links not in search.keys:
        if smooth := Smooth.fit(additive, search.table, 2 * SPLINE_RANK):
            # Its straight part would stand in for the terms that made it, with their noise.
            curved = replace(smooth, table=smooth.spline.table)
            yield Offer(Term(curved, prior=ROUGH), np.log(curved.spline.rank), links)
    elif space := Space.of(search, *_additive_splines(search)):
        # The curve is there, and may be sharper along a nearby sum.
        rivals = [term for term in search.terms if _bends_a_prediction(term)]
        factors = {fit.without(rivals): search.doses[:1] for fit in search.fits}
        start = space.inputs @ search.table[additive][0]
        if fine := pursue(factors, space.inputs, start, space.cost, FINER * RANK):
            yield from _spline_along(fine, space, search, FINER * SPLINE_RANK, ROUGH)


def _additive_splines(search: Search) -> Iterator[Smooth]:
    for column in search.leading(LEADING):
        if ("spline", column) in search.keys and (
            smooth := search.smooth(search.linear(column), SMOOTHEST)
        ):
            yield smooth


def _bends_a_prediction(term: Term) -> bool:
    source = term.covariates.source if isinstance(term.covariates, Smooth) else None
    return isinstance(source, Index) and source.predicts is not None


def _principal_hessian_direction(inputs: Array, score: Array) -> Array:
    """It finds a bend that leaves no linear trace."""
    inputs = winsorised(inputs)
    curvatures, directions = np.linalg.eigh((inputs * score) @ inputs.T)
    return directions[:, np.argmax(np.abs(curvatures))]


def _promise(inputs: Array, start: Array, scores: Array) -> float:
    """A cheap guess at the evidence that a pursuit would end with."""
    index = start @ inputs / (np.linalg.norm(start) + 1e-300)
    slopes = np.vstack([winsorised(index), squared(index)])
    return max(np.sum(z_statistics(inputs, slopes * score) ** 2 - 1) / 2 for score in scores)

"""The outcome's own prediction as a modifier of the effect."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from causalfx.core.model.covariates import Index, Linear
from causalfx.core.model.terms import CLEAR, LIKELY_MODIFIER, Functions, Term
from causalfx.core.selection.pursuit import RANK, Space, pursue
from causalfx.core.selection.search import Offer, Search, Stage, proposer

FAINTEST_EFFECT = 5  # in squared z statistics, whose product with the prognosis costs 1


@proposer(Stage.JOINT)
def prognoses(search: Search) -> Iterator[Offer]:
    """The effect may grow with the prognosis, as in Tukey's test of additivity."""
    if not search.modifiable or prognoses in search.keys:
        return
    fit, space = search.outcome, Space.of(search)
    prediction = search.prediction(fit, "outcome")
    if space is None or prediction is None:
        return
    # Its straight part, since a spline of that can follow a curved one and not the other way round.
    start = space.inputs @ search.table[prediction][0]
    prognosis = Index.fit([(space.source, start @ space.whiten)], search.table, "outcome")
    effect, clarity = _effect(search)
    # An effect that is mostly noise would only lead the product to the outliers that made it.
    offer = Offer(Term(prognosis, effect, LIKELY_MODIFIER), FAINTEST_EFFECT / clarity, prognoses)
    if len(search.modifiable) == 1 and search.judge(offer).evidence > CLEAR / 2:
        # The prediction was made without the product, and is better with it. A curve's shape
        # would have to be learnt again too, so this is for arms and slopes alone.
        linear = [t for t in search.terms if isinstance(t.covariates, Linear) and not t.treatment]
        factors = np.vstack([search.doses[:1], effect.weights @ search.doses])
        if direction := pursue({fit.without(linear): factors}, space.inputs, start, 0, RANK):
            prognosis = replace(space.index(direction, search), predicts="outcome")
            offer = replace(offer, term=replace(offer.term, covariates=prognosis))
    yield offer


def _effect(search: Search) -> tuple[Functions, float]:
    """The smoothest part of the treatment's fitted effect, and its squared z statistic."""
    fit, size = search.outcome, search.treatment.size
    smoothest = np.vstack([np.eye(1, size), *(each.weights for each in search.modifiable)])
    fitted = fit.posterior.coef[:size] @ search.doses
    weights = np.linalg.lstsq((smoothest @ search.doses).T, fitted - fitted @ search.share)[0]
    effect = weights @ smoothest @ search.doses
    functions = Functions("effect", (weights @ smoothest)[None] / (effect.std() + 1e-300))
    return functions, fit.weight @ effect**2 / fit.posterior.noise + 1e-9

"""Products of the covariates' bases with the treatment's, which let its effect vary."""

from collections.abc import Iterator

import numpy as np

from causalfx.core.model import ridge
from causalfx.core.model.covariates import CONSTANT, Basis, Index, Linear, Smooth
from causalfx.core.model.terms import LIKELY_MODIFIER, MODIFIER, Functions, Term
from causalfx.core.selection.search import (
    LEAST_EVIDENCE,
    POOL,
    Offer,
    Search,
    Stage,
    proposer,
    strongest,
    z_statistics,
)

MOST_OFFERS = 5
MOST_COLUMNS = 400  # of one product
CLEAR = 10  # the squared z statistic from which a modifier is taken to be there
CLEAR_CURVE = 60  # likewise for the treatment's own effect


def _offer(basis: Basis, functions: Functions, cost: float) -> Offer:
    return Offer(Term(basis, functions, MODIFIER), cost, (basis, functions))


@proposer(Stage.JOINT)
def modifiers(search: Search) -> Iterator[Offer]:
    """Each covariate, and each basis that is already in the model."""
    pool, bases = search.leading(POOL), _admitted(search)
    singles, centred = search.covariates[pool], [search.columns(Term(basis)) for basis in bases]
    for rank, functions in enumerate(search.modifiable):
        scores, cost = search.modifying_scores(functions), np.log(len(pool) + 1) + rank
        strength = np.sum(z_statistics(singles, scores) ** 2 - 1, axis=1)
        for column in pool[strongest(strength, MOST_OFFERS, least=cost + rank + 3)]:
            yield _offer(search.linear(column), functions, cost)
        excess = [(z_statistics(values, scores) ** 2 - 1).ravel() for values in centred]
        # A basis comes smoothest first, so its leading columns may show what the whole hides.
        strength = np.array([np.max(e.cumsum() / np.sqrt(np.arange(len(e)) + 1)) for e in excess])
        for place in strongest(strength, MOST_OFFERS, least=2.5 + rank):
            if excess[place].size <= MOST_COLUMNS:
                yield _offer(bases[place], functions, np.log(len(bases)) + rank)


def _admitted(search: Search) -> list[Basis]:
    """The bases in the model, what any spline is a function of, and the spline of any modifier."""
    bases: list[Basis | None] = []
    numeric = len(search.standardised.centre)
    for term in search.terms:
        basis = term.covariates
        if basis == CONSTANT:
            continue
        if not (isinstance(basis, Linear) and basis.columns.max() < numeric):
            bases.append(basis)
        if isinstance(basis, Smooth):
            bases.append(basis.source)
        if term.treatment and len(search.table[basis]) == 1:
            bases.append(search.smooth(basis))
    return [basis for basis in dict.fromkeys(bases) if basis is not None]


@proposer(Stage.JOINT)
def relatives(search: Search) -> Iterator[Offer]:
    """A clear modifier seldom acts in a straight line, so its curved forms need no proof."""
    for term, signal in list(zip(search.terms, search.outcome.signal)):
        basis = term.covariates
        clear = term.treatment in search.modifiable and signal * len(search.share) > CLEAR
        if clear and basis != CONSTANT and len(search.table[basis]) == 1:
            source = basis.source if isinstance(basis, Smooth) else basis
            smooth = search.smooth(source)
            # A skewed modifier is tried on its log scale, which is its spline's first function.
            curved = smooth and search.smooth(source, rank=1 if smooth.spline.warp.bent else 3)
            for form in filter(None, (source, curved)):
                for functions in search.modifiable:
                    yield Offer(
                        Term(form, functions, LIKELY_MODIFIER),
                        0.1 - LEAST_EVIDENCE,
                        (form, functions),
                    )


@proposer(Stage.FAINT)
def weak_modifiers(search: Search) -> Iterator[Offer]:
    """All the covariates under one variance, once the strong ones have their own."""
    pool = np.sort(search.leading(POOL))
    for rank, functions in enumerate(search.modifiable[:2]):
        if 0 < len(pool) * len(functions.weights) <= MOST_COLUMNS:
            yield _offer(search.linear(*pool), functions, rank)


@proposer(Stage.JOINT)
def scaling(search: Search) -> Iterator[Offer]:
    """The effect may grow with the prognosis, as in Tukey's test of additivity."""
    fit, size = search.outcome, search.treatment.size
    if not search.modifiable or scaling in search.keys:
        return
    if (whole := search.prediction(fit, "outcome")) is None:
        return
    # Its straight part, since a spline of that can follow a curved one and not the other way round.
    pool = search.linear(*np.sort(search.leading(POOL)))
    values = search.table[pool]
    slopes = ridge.solve(values @ values.T, values @ search.table[whole][0], np.ones(len(values)))
    prognosis = Index.fit([(pool, slopes)], search.table, "outcome")
    smoothest = np.vstack([np.eye(1, size), *(each.weights for each in search.modifiable[:3])])
    functions, curve = smoothest @ search.doses, fit.posterior.coef[:size] @ search.doses
    weights = np.linalg.lstsq(functions @ functions.T, functions @ (curve - curve @ search.share))[
        0
    ]
    smoothed = weights @ functions
    shape = Functions("effect", (weights @ smoothest)[None] / (smoothed.std() + 1e-300))
    # A curve that is mostly noise would only lead the product to the outliers that made it.
    clarity = fit.weight @ smoothed**2 / fit.posterior.noise + 1e-9
    yield Offer(
        Term(prognosis, shape, LIKELY_MODIFIER), CLEAR_CURVE / clarity - LEAST_EVIDENCE, scaling
    )

"""Products of the covariates' bases with the treatment's, which let its effect vary."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from causalfx.core.model.covariates import CONSTANT, Basis, Index, Linear, Smooth
from causalfx.core.model.terms import (
    CLEAR,
    DOUBTFUL_MODIFIER,
    LIKELY_MODIFIER,
    MODIFIER,
    Functions,
    Term,
)
from causalfx.core.model.treatment import SMOOTHEST
from causalfx.core.selection.screening import evidence_in, evidence_of, promising, z_statistics
from causalfx.core.selection.search import POOL, Offer, Search, Stage, proposer
from causalfx.data.rows import Array

MOST_COLUMNS = 400  # of one product


def _offer(basis: Basis, functions: Functions, cost: float) -> Offer:
    return Offer(Term(basis, functions, MODIFIER), cost, (basis, functions))


@proposer(Stage.MODIFYING)
def modifiers(search: Search) -> Iterator[Offer]:
    """Each covariate, and each basis that is already in the model."""
    pool, bases = search.leading(POOL), _admitted(search)
    singles, centred = search.covariates[pool], [search.columns(Term(basis)) for basis in bases]
    for rank, functions in enumerate(search.modifiable):
        scores, cost = search.modifying_scores(functions), np.log(len(pool) + 1) + rank
        for column in pool[promising(evidence_in(z_statistics(singles, scores)), cost)]:
            yield _offer(search.linear(column), functions, cost)
        z, cost = (
            [z_statistics(values, scores) for values in centred],
            np.log(len(bases) or 1) + rank,
        )
        for place in promising(np.array([_leading_evidence(each) for each in z]), cost / 2):
            if z[place].size <= MOST_COLUMNS:
                yield _offer(bases[place], functions, cost)


def _leading_evidence(z: Array) -> float:
    """A basis comes smoothest first, so its leading columns may show what the whole hides."""
    return evidence_of(np.cumsum(z**2), np.arange(z.size) + 1).max()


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
    """A clear modifier seldom acts in a straight line, so its curved forms are likely too."""
    for term in list(search.terms):
        basis = term.covariates
        source = basis.source if isinstance(basis, Smooth) else basis
        single = isinstance(source, Linear | Index) and len(search.table[basis]) == 1
        clear = search.signal_to_noise(term)[0] > CLEAR
        if single and clear and term.treatment in search.modifiable:
            smooth = search.smooth(source)
            # A skewed modifier is tried on its log scale, which is its spline's first function.
            curved = smooth and search.smooth(
                source, rank=1 if smooth.spline.warp.bent else SMOOTHEST
            )
            for form, functions in product(filter(None, (source, curved)), search.modifiable):
                yield Offer(Term(form, functions, LIKELY_MODIFIER), 0.0, (form, functions))


@proposer(Stage.DIFFUSE)
def weak_modifiers(search: Search) -> Iterator[Offer]:
    """All the covariates under one variance, once the strong ones have their own."""
    pool = np.sort(search.leading(POOL))
    for rank, functions in enumerate(search.modifiable[:2]):
        if 0 < len(pool) * len(functions.weights) <= MOST_COLUMNS:
            basis = search.linear(*pool)
            yield Offer(Term(basis, functions, DOUBTFUL_MODIFIER), rank, (basis, functions))


@proposer(Stage.MODIFYING)
def main_effects(search: Search) -> Iterator[Offer]:
    """What modifies the effect is likely to matter by itself too."""
    for term in search.terms:
        basis = term.covariates
        alone = not any(other.covariates == basis and not other.treatment for other in search.terms)
        if alone and not isinstance(basis, Linear):
            yield Offer(Term(basis), 0.0, (basis, None))

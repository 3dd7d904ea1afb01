"""Products of two covariates, straight or curved."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from causalfx.core.model.covariates import Basis, Combined, Stack, Table
from causalfx.core.model.terms import ROUGH, Term, product
from causalfx.core.selection.screening import evidence_of, promising, squared, z_statistics
from causalfx.core.selection.search import LEADING, POOL, Offer, Search, Stage, proposer
from causalfx.data.rows import Array

RANKS = (3, 7)  # of each side's spline in a curved product, and then in a finer one


@dataclass(frozen=True, eq=False)
class Product(Combined):
    """Each side is measured from its median, so that it vanishes where a rare covariate does."""

    kind = "product"

    medians: tuple[Array, ...]

    @staticmethod
    def fit(parts: tuple[Basis, ...], table: Table) -> Product:
        medians = (np.median(table[part], axis=1, keepdims=True) for part in parts)
        return Product(parts, tuple(medians))

    def evaluate(self, table: Table) -> Array:
        return product(*(table[part] - median for part, median in zip(self.parts, self.medians)))


def _with_spline(search: Search, column: int, rank: int) -> Basis:
    linear = search.linear(column)
    smooth = search.smooth(linear, rank)
    return linear if smooth is None else Stack((linear, smooth))


@proposer(Stage.ADDITIVE)  # beside single indices, which would else take a product's signal
def products(search: Search) -> Iterator[Offer]:
    pool = search.leading(POOL)
    values = np.vstack([search.covariates[pool], squared(search.covariates[pool[:LEADING]])])
    owner, scores = np.r_[pool, pool[:LEADING]], search.scores()
    distinct = owner[:, None] < owner
    squares = np.sum([z_statistics(values * score, values) ** 2 for score in scores], axis=0)
    cost = np.log(distinct.sum() or 1)
    places = promising(evidence_of(squares * distinct, len(scores)), cost)
    found = {tuple(owner[list(divmod(place, len(owner)))].tolist()) for place in places}
    for pair in sorted(found):
        yield Offer(
            Term(Product.fit(tuple(map(search.linear, pair)), search.table)), cost, (pair, 0)
        )
    # A pair that is known to interact costs little more to find.
    bases = (term.covariates for term in search.terms)
    known = {tuple(sorted(basis.variables())) for basis in bases if isinstance(basis, Product)}
    for pair in sorted(found | known):
        rank = RANKS[(pair, RANKS[0]) in search.keys]
        basis = Product.fit(
            tuple(_with_spline(search, column, rank) for column in pair), search.table
        )
        yield Offer(Term(basis, prior=ROUGH), 1 if pair in known else cost, (pair, rank))

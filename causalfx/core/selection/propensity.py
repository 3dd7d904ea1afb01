"""Terms in the treatment's own prediction, where an effect is most easily mistaken for confounding.

They are always in the model. With poor overlap they can pass for the treatment's own curve, and
the intervals then widen by that much, even if the estimate leaves them out.
"""

from collections.abc import Iterator

from causalfx.core.model.covariates import Linear
from causalfx.core.model.terms import DOUBTFUL, MODIFIER, Term
from causalfx.core.selection.search import Offer, Search, Stage, proposer


def linear_propensity_terms(search: Search) -> list[Term]:
    """While the fits are still linear: their predictions, with splines and products."""
    terms, modifiable = [], search.modifiable
    for fit in search.fits[1:]:
        index = search.prediction(fit, "treatment")
        # A logit with a parameter for every other row can separate any labels (Cover 1965).
        separates = not fit.target.family.linear and 2 * fit.posterior.df().sum() > len(
            search.share
        )
        if index is None or separates:
            continue
        terms.append(Term(index, prior=DOUBTFUL))
        terms += [Term(index, each, MODIFIER) for each in modifiable]
        if smooth := search.smooth(index):
            coarse = search.smooth(index, rank=3) or smooth
            terms += [
                Term(smooth, prior=DOUBTFUL, confusable=True),
                Term(coarse, modifiable[0], MODIFIER),
            ]
    return terms


def curved_propensity_terms(search: Search) -> list[Term]:
    """What the predictions owe to the terms that were selected."""
    terms = []
    for fit in search.fits[1:]:
        if index := search.prediction(fit, "treatment", straight=False):
            terms.append(Term(index, search.modifiable[0], MODIFIER))
    return terms


@proposer(Stage.JOINT)
def propensity_splines(search: Search) -> Iterator[Offer]:
    """The outcome may follow the whole of the treatment's prediction, curves and all."""
    for fit in search.fits[1:]:
        if not all(isinstance(term.covariates, Linear) for term in fit.terms[1:]):
            index = search.prediction(fit, "treatment")
            if smooth := index and search.smooth(index):
                yield Offer(Term(smooth), 1.0, outcome_only=True)

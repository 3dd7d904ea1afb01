"""Terms in the treatment's own prediction, where an effect is most easily mistaken for confounding.

They are always in the model. With poor overlap they can pass for the treatment's own curve, and
the intervals then widen by that much, even if the estimate leaves them out.
"""

from causalfx.core.model.covariates import Linear
from causalfx.core.model.terms import DOUBTFUL, DOUBTFUL_MODIFIER, Term
from causalfx.core.model.treatment import SMOOTHEST
from causalfx.core.selection.search import Search


def linear_propensity_terms(search: Search) -> list[Term]:
    """While the fits are still linear: their predictions, with splines and products."""
    terms, modifiable = [], search.modifiable
    for fit in search.fits[1:]:
        index = search.prediction(fit, "treatment")
        # A logit with a parameter for every other row can separate any labels (Cover 1965).
        separates = 2 * fit.posterior.df().sum() > len(search.share)
        if index is None or (separates and not fit.target.family.linear):
            continue
        terms.append(Term(index, prior=DOUBTFUL, confusable=True))
        terms += [Term(index, each, DOUBTFUL_MODIFIER) for each in modifiable]
        if smooth := search.smooth(index):
            coarse = search.smooth(index, rank=SMOOTHEST) or smooth
            terms += [
                Term(smooth, prior=DOUBTFUL, confusable=True),
                Term(coarse, modifiable[0], DOUBTFUL_MODIFIER),
            ]
    return terms


def curved_propensity_terms(search: Search) -> list[Term]:
    """Likewise for what the predictions owe to the terms that were selected."""
    # Arms have no curve that a product could pass for, and their logits run off where one is rare.
    terms, slope = [], [] if search.sample.schema.arms else search.modifiable[:1]
    for fit in search.fits[1:]:
        if curved := search.prediction(fit, "treatment", _is_curved):
            terms += [Term(curved, each, DOUBTFUL_MODIFIER, confusable=True) for each in slope]
            if smooth := search.smooth(search.prediction(fit, "treatment") or curved):
                terms.append(Term(smooth, prior=DOUBTFUL, confusable=True))
    return terms


def _is_curved(term: Term) -> bool:
    return not isinstance(term.covariates, Linear)

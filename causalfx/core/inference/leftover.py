"""Confounding that is too fine for the model, as a share of what its curved terms adjust for.

The direction of that whole adjustment is far better known than the direction of its last part.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from causalfx.core.model.fit import FIRST_SIGNAL, Model, Share
from causalfx.data.rows import Array

STEPS_LEFT = 3.0  # what is left of a slow approximation, in units of its last step
SHARES = np.geomspace(1e-4, 30, 250)  # of the whole adjustment
USUAL_STEP = 0.1  # the prior median of the last step's share
REVERSAL = 0.03  # the prior probability that a share goes against the whole


@dataclass(frozen=True)
class Adjustment:
    """What a model's curved terms do to some estimates, which are linear in its coefficients."""

    model: Model
    whole: Array  # how the estimates would change without those terms
    along: Array  # from a change in the coefficients to its share of the whole

    @staticmethod
    def of(model: Model, jacobian: Array) -> Adjustment:
        fit, design = model.posterior, model.design
        # Straight terms that the curved ones have made idle would wake without them.
        least = [FIRST_SIGNAL * (term.treatment is None) for term in design.terms]
        woken = replace(
            fit, ratio=design.blocks().ratio(model.sums, np.maximum(model.signal, least))
        )
        straight = woken.without(design.columns_where(lambda term: term.curved), model.sums)
        whole = jacobian @ (straight.coef - fit.coef)
        spread = jacobian @ fit.root.T
        along = np.linalg.pinv(spread @ spread.T, rtol=1e-10, hermitian=True) @ whole
        return Adjustment(model, whole, along @ jacobian / max(along @ whole, 1e-300))

    def beyond_last_step(self) -> float:
        """The share that is left, judged by what the finest terms would do without their noise."""
        design, sums, fine = self.model.design, self.model.sums, self.model.posterior
        coarse = fine.without(design.columns_where(lambda term: term.finest), sums)
        bread = coarse.root @ self.along @ coarse.root - fine.root @ self.along @ fine.root
        seen, by_chance = bread @ sums.cross, fine.noise * bread @ sums.gram @ bread
        step = posterior_share(seen, by_chance, lomax(USUAL_STEP, shape=1))
        return STEPS_LEFT * float(np.hypot(step.mean, step.spread))


def lomax(scale: float, shape: float) -> Array:
    """Prior probabilities of the `SHARES`."""
    mass = SHARES / (SHARES + scale) ** (shape + 1)
    return mass / mass.sum()


def posterior_share(
    seen: float, variance: float, prior: Array, parts: Array | float = 1.0
) -> Share:
    """If a measurement shows one of some equally likely `parts` of it."""
    shares, prior = np.r_[SHARES, -SHARES], np.outer([1 - REVERSAL, REVERSAL], prior).ravel()
    misfit = (seen - np.outer(parts, shares)) ** 2 / max(2 * variance, 1e-12)
    weights = softmax(np.log(prior) - misfit).sum(0)
    mean = weights @ shares
    return Share(mean, np.sqrt(weights @ (shares - mean) ** 2))


def leftover_bias(model: Model, jacobian: Array) -> tuple[Array, Array]:
    """For each estimate, the bias that was measured, and how much more or less there may be."""
    if model.leftover is None and not model.design.refined:
        return np.zeros(len(jacobian)), np.zeros(len(jacobian))
    adjustment = Adjustment.of(model, jacobian)
    share = model.leftover or Share(0.0, adjustment.beyond_last_step())
    return share.mean * adjustment.whole, share.spread * adjustment.whole

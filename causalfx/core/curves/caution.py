"""The cautious fit, in which no block is ruled out. A curve's intervals are sized by it."""

from dataclasses import dataclass

import numpy as np

from causalfx.core import ridge
from causalfx.core.curves.curve import BIAS_SHARE
from causalfx.core.learner import Ridge
from causalfx.rows import Array

MARGIN = 6.0  # a variance that is estimated from a few coefficients may be this much too small
# The least signal that a block is allowed, in units of one row's noise at 1,000 rows.
FLOORS = {"bend": 20.0, "wiggle": 0.5, "hidden": 0.0}
USUAL_FLOOR = 1.0
# Where the dose follows the covariates closely, each of these groups can pass for the others.
RIVALS = (["bend"], ["index curve"], ["index modifier", "scaling"])
CORNER_MARGIN = 2.5  # fits with a corner are shrunk too, and share their weight with smooth ones


@dataclass(frozen=True)
class CautiousFit:
    model: Ridge
    ratio: Array
    whiten: Array  # a root of the inverse of the penalised Gram matrix
    coef: Array
    to_curve: Array  # from a small change in the coefficients to one in the curve's
    response: Array  # from the features' sums of products with the outcome, likewise

    @staticmethod
    def of(model: Ridge, to_curve: Array) -> "CautiousFit":
        ratio = _cautious_ratio(model)
        whiten = ridge.inverse_root(model.moments.gram, ratio)
        coef = whiten.T @ (whiten @ model.moments.cross)
        return CautiousFit(model, ratio, whiten, coef, to_curve, to_curve @ whiten.T @ whiten)

    @property
    def residual_df(self) -> float:
        used = np.sum(1 - np.sum(self.whiten**2, axis=0) / self.ratio)
        return max(self.model.moments.count - used, 5)

    def biases(self, cornered: Array) -> tuple[Array, Array]:
        """The covariance of the bias that may remain, and of the part that a flat curve has too.

        `cornered` has a column of coefficients for each plausible curve with a corner.
        """
        # What is still shrunk is wrong by as much as the prior allows.
        shrunk = self.response * np.sqrt(self.model.prior.noise / self.ratio)
        beyond = self._beyond_products()
        bias = np.c_[np.sqrt(BIAS_SHARE) * shrunk, beyond, self._rounding() @ cornered]
        leak = np.c_[shrunk[:, self.model.features.dose_count :], beyond]
        return bias @ bias.T, leak @ leak.T

    def _rounding(self) -> Array:
        """From a curve with a corner to what this fit rounds off it.

        Part is lost to shrinkage. The part beyond the basis is about as large as what only its
        finer half can fit, since a corner's coefficients fall as the square of their frequency.
        """
        kinds, gram = self.model.features.doses.kinds, self.model.moments.gram
        wiggles = np.flatnonzero(kinds == "wiggle")
        finer = wiggles[(len(wiggles) - 3) // 2 :]
        coarser = np.setdiff1d(np.arange(len(kinds)), finer)
        own, shared = gram[np.ix_(coarser, coarser)], gram[np.ix_(coarser, finer)]
        lost = CORNER_MARGIN * self.response / self.ratio
        lost[finer, finer] += self.model.scale
        lost[np.ix_(coarser, finer)] -= self.model.scale * np.linalg.lstsq(own, shared)[0]
        return lost

    def _beyond_products(self) -> Array:
        """Finer products than there are might move the curve as much as the finest ones did."""
        fine, moments = self.model.features.roles == "fine product", self.model.moments
        if not fine.any():
            return np.zeros(len(self.to_curve))
        coarse = ridge.solve(moments.gram, moments.cross, self.ratio * ~fine)
        return self.to_curve @ (coarse - self.coef)


def _cautious_ratio(model: Ridge) -> Array:
    """Each coefficient's prior variance, as a multiple of the noise's."""
    roles, moments = model.features.roles, model.moments
    unit = ridge.unit_ratio(moments.gram, model.features.block)
    everything = unit * moments.square / model.prior.noise
    floor = unit * [FLOORS.get(role, USUAL_FLOOR) for role in roles.tolist()]
    # What the rows cannot tell apart stays in doubt however many of them there are.
    floor *= max(moments.count / 1000, 1) ** np.where(roles == "wiggle", 0.5, 1)
    # Whatever is credited to the dose may be due to its prediction, and the other way round.
    floor = np.where(np.isin(roles, ["line", "index", "curved index"]), everything, floor)
    ratio = np.max([floor, MARGIN * model.prior.ratio, _claims(model, everything)], axis=0)
    return np.minimum(ratio, ridge.FREE * unit)


def _claims(model: Ridge, loose: Array) -> Array:
    """How large each rival's coefficients would be if it had first claim on the fitted values."""
    roles, gram = model.features.roles, model.moments.gram
    lines, pull = np.isin(roles, ["line", "linear"]), gram @ model.coef
    claims, loose = np.zeros(len(roles)), np.where(lines, 1e3 * loose, loose)
    for rival in (np.isin(roles, group) for group in RIVALS):
        own = rival | lines
        claims[rival] = ridge.solve(gram[np.ix_(own, own)], pull[own], loose[own])[rival[own]]
    return claims**2 / model.prior.noise

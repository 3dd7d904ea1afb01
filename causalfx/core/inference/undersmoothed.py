"""The fit that sizes the intervals.

A fitted prior variance is only a best guess, and one near zero claims that a term is known to be
absent. So an estimate's error is its mean square under the posterior of a wider prior, in which
each term's variance is its own posterior mean, and is never near its fitted value.
"""

from dataclasses import dataclass

import numpy as np

from causalfx.core.inference.sandwich import RegressionInfluence
from causalfx.core.model import ridge
from causalfx.core.model.fit import Model
from causalfx.core.model.terms import UNPENALISED
from causalfx.data.rows import Array, Sample

UNDERSMOOTHING = 3.0  # of a term that is clearly there
CONFUSABLE = 0.2  # the share of the outcome's variance that such a term is always allowed
SIZES = np.geomspace(1e-5, 3, 60)  # of a term, as shares of the outcome's standard deviation
STEPS_LEFT = 2.0  # what is left of a slow approximation, in units of its last step
LEVERAGE_UNITS = 10_000  # past this many, no one unit has leverage worth its cost


def undersmooth(model: Model) -> Model:
    sums, design = model.sums, model.design
    total = sums.square / (sums.count * model.posterior.noise)
    signals = SIZES**2 * total
    confusable = np.array([term.confusable for term in design.terms])
    model = model.with_signal(
        np.where(confusable, np.maximum(model.signal, CONFUSABLE * total), model.signal)
    )
    fit = model.posterior
    units, wider = design.blocks().unit(sums), model.signal.copy()
    for number, (term, own) in enumerate(zip(design.terms, design.columns)):
        if term.prior == UNPENALISED:
            continue
        logs = ridge.log_bayes_factors(*fit.likelihood(own), signals * units[number])
        prior = SIZES * np.exp(-SIZES / term.prior.scale)
        prior *= (1 - term.prior.absent) / prior.sum()
        prior[0] += term.prior.absent
        posterior = prior * np.exp(logs - logs.max())
        wider[number] = max(UNDERSMOOTHING * wider[number], np.average(signals, weights=posterior))
    return model.with_signal(wider)


@dataclass(frozen=True)
class Functionals:
    """Estimates that are linear in an undersmoothed model's coefficients, and their errors."""

    model: Model
    jacobian: Array
    influence: RegressionInfluence

    @staticmethod
    def of(model: Model, jacobian: Array, sample: Sample) -> "Functionals":
        root = model.posterior.root
        leverage = root if sample.units <= LEVERAGE_UNITS else root[:0]
        return Functionals(model, jacobian, RegressionInfluence(jacobian @ root.T @ root, leverage))

    @property
    def residual_df(self) -> float:
        return max(self.model.sums.count - self.model.posterior.df().sum(), 5)

    def shrinkage(self, columns: slice = slice(None)) -> Array:
        """The covariance of the bias from what is still shrunk, if it is as large as its prior."""
        fit = self.model.posterior
        bias = (self.influence.bread * np.sqrt(fit.noise / fit.ratio))[:, columns]
        return bias @ bias.T

    def assumed_noise(self) -> Array:
        """The sampling covariance if the family's variance function is right."""
        bread = self.influence.bread
        return self.model.posterior.noise * bread @ self.model.sums.gram @ bread.T

    def leftover(self) -> Array:
        """The bias from confounding too fine for the model, judged by what its last step did."""
        design, sums = self.model.design, self.model.sums
        finest = np.repeat([term.finest for term in design.terms], design.widths)
        if not finest.any():
            return np.zeros(len(self.jacobian))
        coarse = ridge.solve(sums.gram, sums.cross, self.model.posterior.ratio * ~finest)
        return STEPS_LEFT * self.jacobian @ (coarse - self.model.coef)

"""The fit that sizes the intervals.

A fitted prior variance is only a best guess, and one near zero claims that a term is known to be
absent. So an estimate's error is its mean square under the posterior of a wider prior, in which
each term has the degrees of freedom that it has on average over its variance's own posterior.
"""

from dataclasses import dataclass

import numpy as np

from causalfx.core.inference.leftover import leftover_bias
from causalfx.core.inference.sandwich import Meat, Noise, RegressionInfluence
from causalfx.core.inference.within import WithinInfluence
from causalfx.core.model.covariates import Table
from causalfx.core.model.fit import Model
from causalfx.core.model.terms import CLEAR, ROUGH, UNPENALISED
from causalfx.data.rows import Array, Sample, Schema

UNDERSMOOTHING = 3.0  # the least multiple of a term's fitted variance
CONFUSABLE = 0.5  # the share of the effect's variance that such a term is always allowed
SIZES = np.geomspace(1e-5, 3, 60)  # of a term, as shares of the outcome's standard deviation
LEAST_EFFECT = 0.01  # the share of the outcome's variance that an effect might have, unseen
LEVERAGE_UNITS = 10_000  # past this many, no one unit has leverage worth its cost


def undersmooth(model: Model) -> Model:
    sums, design, fit = model.sums, model.design, model.posterior
    total, effect = sums.square / (sums.count * fit.noise), _effect_signal(model)
    signals, units = SIZES**2 * total, design.blocks().unit(sums)
    # A small effect is unlikely to have large bends.
    effect_size = np.sqrt(effect / total + LEAST_EFFECT)
    wider = UNDERSMOOTHING * model.signal
    floored = np.broadcast_to(model.floor, len(wider)) > 0
    for number, (term, own) in enumerate(zip(design.terms, design.columns)):
        if term.prior == UNPENALISED or floored[number]:
            continue
        likelihood, ratios = fit.likelihood(own), signals * units[number]
        logs, df = likelihood.log_bayes_factors(ratios), likelihood.df(ratios)
        prior = term.prior.probabilities(SIZES / (effect_size if term.treatment else 1))
        average = np.average(df, weights=prior * np.exp(logs - logs.max()))
        if term.treatment and term.prior == ROUGH and 2 * logs.max() < CLEAR:
            wider[number] = 0  # more room for wiggles that may be chance only scallops the band
        least = CONFUSABLE * effect * term.confusable
        wider[number] = max(wider[number], np.interp(average, df, signals), least)
    return model.with_signal(wider)


def _effect_signal(model: Model) -> float:
    """The variance of the predictions' terms in the treatment, over the noise's."""
    design, gram = model.design, model.sums.gram
    coef = model.coef * design.columns_where(lambda term: term.treatment is not None)
    spread = coef @ gram @ coef - (gram[0] @ coef) ** 2 / gram[0, 0]
    return max(spread, 0) / (model.sums.count * model.posterior.noise)


@dataclass(frozen=True)
class Functionals:
    """Estimates that are linear in an undersmoothed model's coefficients, and their errors."""

    model: Model
    jacobian: Array
    influence: RegressionInfluence
    correction: Array  # to take from the estimates, for confounding too fine for the model
    leftover: Array  # the bias that such confounding may still cause
    schema: Schema

    @staticmethod
    def of(model: Model, jacobian: Array, sample: Sample) -> Functionals:
        root = model.posterior.root
        leverage = root if sample.units <= LEVERAGE_UNITS else root[:0]
        if (panel := sample.schema.panel) is None or model.level_offsets is None:
            influence = RegressionInfluence(jacobian @ root.T @ root, leverage)
        else:
            # Rounding in an absorbed covariate would be magnified by its unbounded prior.
            treated = model.design.columns_where(lambda term: term.treatment is not None)
            jacobian = jacobian * (treated | (np.diag(model.sums.gram) > 0))
            focus = np.eye(max(sample.schema.arms - 1, 1), len(root), 1)
            absorber = model.level_offsets.absorber
            influence = WithinInfluence(jacobian @ root.T @ root, leverage, absorber, panel, focus)
        correction, leftover = leftover_bias(model, jacobian)
        return Functionals(model, jacobian, influence, correction, leftover, sample.schema)

    def measure(self, table: Table, direct: Array | float = 0.0) -> tuple[Array, Meat]:
        """The rows' X'Wr, and their influence. `direct` is any that bypasses the coefficients."""
        matrix, rows = self.model.design(table), table.rows
        response, weight = self.model.working(rows, matrix)
        residual = response - self.model.coef @ matrix
        meat = self.influence.meat(matrix, weight, residual, direct, self.schema.clusters(rows))
        return matrix @ (weight * residual), meat

    def noise(self, meat: Meat, share: float = 1.0) -> Noise:
        """`share` is the part of the rows that the model was fitted to."""
        return self.influence.noise(meat, self.residual_df / share).at_least_one_way()

    @property
    def residual_df(self) -> float:
        sums = self.model.sums
        return max(sums.count - sums.absorbed - self.model.posterior.df().sum(), 5)

    def shrinkage(self, columns: slice = slice(None)) -> Array:
        """The covariance of the bias from what is still shrunk, if it is as large as its prior."""
        fit = self.model.posterior
        bias = (self.influence.bread * np.sqrt(fit.noise / fit.ratio))[:, columns]
        return bias @ bias.T

    def rounding(self, curves: Array) -> Array:
        """Likewise, if the truth is one of `curves`, each scaled by the root of its probability."""
        bias = self.influence.bread / self.model.posterior.ratio @ curves
        return bias @ bias.T

    def assumed_noise(self) -> Array:
        """The sampling covariance if the family's variance function is right."""
        bread = self.influence.bread
        return self.model.posterior.noise * bread @ self.model.sums.gram @ bread.T

"""The slope of the partially linear model, y = slope * dose + g(covariates)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalfx.core.curves.curve import Leftover
from causalfx.core.inference.estimates import Estimates, matrix_root
from causalfx.core.inference.sandwich import Meat
from causalfx.core.inference.undersmoothed import Functionals, undersmooth
from causalfx.core.model.covariates import CONSTANT, Table, totals
from causalfx.core.model.families import Family
from causalfx.core.model.fit import Model, Start, Target, fit_model, restricted
from causalfx.core.model.terms import Specification, Term, TreatmentBasis
from causalfx.core.model.treatment import LineBasis
from causalfx.data.rows import Array, Sample


def _adjusts(term: Term) -> bool:
    return term.treatment is None and term.covariates != CONSTANT


def partially_linear(
    outcome: Model, basis: TreatmentBasis, table: Table, added: Sequence[Term] = ()
) -> Start:
    """The treatment's own terms and any `added` ones, beside `outcome`'s in the covariates."""
    kept = list(map(_adjusts, outcome.design.terms))
    own = [*basis.terms(), *added]
    terms = own + [term for term, keep in zip(outcome.design.terms, kept) if keep]
    signal, floor = (
        np.r_[np.ones(len(own)), np.broadcast_to(each, len(kept))[kept]]
        for each in (outcome.signal, outcome.floor)
    )
    start = Start.blank(Specification.of(basis, terms, table), Target(Family()))
    return replace(start, signal=signal, floor=floor, leftover=outcome.leftover)


def _on_all_rows(sample: Sample, table: Table, start: Start, outcome: Model) -> Model:
    """From the outcome model's own sums, if its basis spans the dose's line."""
    old, new = outcome.design, start.design
    tails = sample.schema.dose_tails
    doses = np.vstack([tails, np.linspace(tails[0], tails[-1], 200), table.rows.dose[:2000]])
    line, basis = new.treatment(doses), old.treatment(doses)
    weights = np.linalg.lstsq(basis.T, line.T)[0].T
    if not outcome.family.linear or np.abs(weights @ basis - line).max() > 1e-10:
        return fit_model(sample, table, start)
    kept = old.columns_where(_adjusts)
    own = np.pad(weights, ((0, 0), (0, len(kept) - len(basis))))
    return restricted(outcome, start, np.vstack([own, np.eye(len(kept))[kept]]))


@dataclass(frozen=True)
class PartialSlope:
    """A fit to the subsample, which one Newton step on all the rows completes."""

    errors: Functionals

    @staticmethod
    def of(sample: Sample, table: Table, outcome: Model) -> PartialSlope:
        """g has the outcome model's terms in the covariates."""
        basis = LineBasis.fit(sample)
        start = partially_linear(outcome, basis, table)
        if sample.schema.panel is None:
            model = undersmooth(fit_model(sample.of(table.rows), table, start))
        else:  # one step cannot complete a fit whose subsample lacks most of the fixed effects
            model = undersmooth(_on_all_rows(sample, table, start, outcome))
        jacobian = np.eye(len(basis.scale), len(model.coef), 1) / basis.scale[:, None]
        return PartialSlope(Functionals.of(model, jacobian, sample))

    def measure(self, table: Table) -> tuple[Array, float, Meat]:
        score, meat = self.errors.measure(table)
        return score, self.errors.model.weight_scale * table.rows.weight.sum(), meat

    def solve(self, sums: tuple[Array, float, Meat]) -> tuple[Estimates, Leftover | None]:
        score, count, meat = sums
        errors, fit = self.errors, self.errors.model.posterior
        share = errors.model.sums.count / count
        step = errors.influence.bread @ (score - fit.coef / fit.ratio) * share
        noise = errors.noise(meat, share)
        # The step's own error is of the second order, and shows only in very large data.
        second_order = (1 / share - 1) * fit.df().sum() / errors.model.sums.count
        covariance = noise.covariance * share**2 * (1 + second_order) + errors.shrinkage() * share
        shift = errors.leftover
        slopes = Estimates(
            errors.jacobian @ fit.coef + step - errors.correction,
            matrix_root(covariance + np.outer(shift, shift)),
            noise.df,
        )
        return slopes, Leftover.of(errors.model, shift, np.diag(covariance))


def partial_slope(sample: Sample, outcome: Model) -> tuple[Estimates, Leftover | None]:
    table = Table(sample.subsample)
    slope = PartialSlope.of(sample, table, outcome)
    return slope.solve(*totals(sample, table, slope.measure))

"""Bias from an omitted confounder (Cinelli and Hazlett 2020; Chernozhukov et al. 2022).

A confounder's strength is two shares. One is of the outcome's residual variance. The other is of
the mean square of the weights that the estimate should put on the outcomes (its Riesz representer):
for a slope that is the share of the dose's residual variance, and for arms it is not. The bias is
at most `scale` times `bias_factor` of those.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalfx.core.diagnostics.overlap import standardised_covariates
from causalfx.core.model.absorption import within
from causalfx.core.model.covariates import Table
from causalfx.core.model.fit import Start, fit_model
from causalfx.core.model.regression import least_squares, multinomial_logit
from causalfx.core.model.ridge import whitener
from causalfx.core.model.treatment import LineBasis
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.predictors import treatment_targets
from causalfx.core.nuisance.study import Study
from causalfx.core.nuisance.weighting import Weighting
from causalfx.data.rows import Array, Rows

MOST_YARDSTICKS = 40
MOST_SHARE = 0.99

type Shares = dict[str, tuple[float, float]]


def bias_factor(treatment_share: Array, outcome_share: Array) -> Array:
    return np.sqrt(outcome_share * treatment_share / (1 - treatment_share))


def robustness_value(effect: Array, scale: Array) -> Array:
    """The share of both at which a confounder could bias an estimate by `effect`."""
    ratio = np.maximum(effect, 0) / np.maximum(scale, 1e-300)
    return 2 * ratio / (ratio + np.hypot(ratio, 2))


@dataclass(frozen=True)
class Estimand:
    """The rows of the subsample that an estimate is for, and any two arms that it compares."""

    study: Study
    nuisances: Nuisances
    inside: Array | slice
    arms: tuple[int, int] = (1, 0)

    @property
    def weighted(self) -> bool:
        """Whether the estimate is as if by inverse propensities, and not a regression's slope."""
        return bool(self.study.sample.schema.arms) and self.study.comparisons is None

    def _weight_square(self, propensities: Array) -> float:
        weight = self.study.sample.subsample.weight[self.inside]
        return Weighting.of(self.study).mean_square(propensities, weight, self.arms)

    def scale(self) -> float:
        """The outcome's residual size times that of the weights: of a slope, or of a difference."""
        sample, table = self.study.sample, Table(self.study.sample.subsample)
        weight = table.rows.weight[self.inside]
        outcome = np.average(self.nuisances.residuals(table)[self.inside] ** 2, weights=weight)
        if self.weighted:
            return np.sqrt(
                outcome * self._weight_square(self.nuisances.propensities(table)[:, self.inside])
            )
        treatment: Any = self.nuisances.predictors.treatment[0]
        if not sample.schema.arms:
            start = Start.blank(
                replace(self.nuisances.densities[0].location.design, level_means=None),
                treatment_targets(self.study, LineBasis.fit(sample))[0],
            )
            treatment = fit_model(sample, table, start)
        dose = treatment.held_out_residuals(table)
        return np.sqrt(outcome / np.average(dose[self.inside] ** 2, weights=weight))

    def yardsticks(self, terms: list[str]) -> Shares:
        rows, panel = self.study.sample.subsample, self.study.sample.schema.panel
        covariates = standardised_covariates(self.study.sample)
        curved = np.flatnonzero(
            [len(np.unique(each[self.inside][:500].round(9))) > 2 for each in covariates]
        )
        columns = np.vstack([covariates, covariates[curved] ** 2])
        if panel is not None:
            outcome, dose, *left = within(
                rows, panel, np.vstack([rows.outcome, rows.dose.T, columns])
            )
            rows, columns = (
                replace(rows, outcome=outcome, dose=dose[:, None]),
                np.reshape(left, columns.shape),
            )
        return _yardsticks(
            rows[self.inside],
            columns.T[self.inside],
            np.r_[terms, np.array(terms)[curved]],
            self._weight_square if self.weighted else None,
        )


def _yardsticks(
    rows: Rows, columns: Array, owner: Array, weight_square: Callable[[Array], float] | None
) -> Shares:
    """The shares of a confounder as strong as each term, from regressions with squares.

    `owner` names the term of each of `columns`. For arms, `weight_square` gives the mean square
    of the estimate's weights from the propensities.
    """
    if not 0 < len(owner) < len(rows) / 2:
        return {}
    shares = _strongest(_slope_shares(rows, columns, owner))
    if weight_square is None:
        return shares
    full = _arm_fit(rows, columns, weight_square)
    for term in shares:
        without = _arm_fit(rows, columns[:, owner != term], weight_square)
        gains = full[0] / without[0] - 1, without[1] / full[1] - 1
        shares[term] = tuple(np.clip(gains, 0, [MOST_SHARE, 1]))
    return _strongest(shares)


def _strongest(shares: Shares) -> Shares:
    order = sorted(shares, key=lambda term: -bias_factor(*np.array(shares[term])))
    return {term: shares[term] for term in order[:MOST_YARDSTICKS]}


def _slope_shares(rows: Rows, columns: Array, owner: Array) -> Shares:
    """Cinelli and Hazlett's bounds, from the partial R-squared of each term."""
    spread = np.cov(np.c_[columns, rows.dose[:, 0], rows.outcome].T, aweights=rows.weight)
    size = np.sqrt(np.maximum(np.diag(spread), 1e-300))
    correlation = spread / size / size[:, None] + 1e-9 * np.eye(len(spread))
    inverses = np.linalg.inv(correlation[:-1, :-1]), np.linalg.inv(correlation)
    shares = {}
    for term in dict.fromkeys(owner.tolist()):
        own = np.flatnonzero(owner == term)
        # The partial R-squared of the last variable with a block, from the inverse matrix.
        dose, outcome = (
            m[-1, own] @ np.linalg.solve(m[np.ix_(own, own)], m[own, -1]) / m[-1, -1]
            for m in inverses
        )
        shared = min(dose / (1 - dose), MOST_SHARE)
        inflation = (1 + shared) / (1 - shared)  # conditioning on the treatment links the two
        shares[term] = (shared, min(inflation * outcome / (1 - outcome), 1.0))
    return shares


def _arm_fit(
    rows: Rows, columns: Array, weight_square: Callable[[Array], float]
) -> tuple[float, float]:
    """The weights' mean square under a logit, and the residual variance of a fit in each arm."""
    centred = columns - columns.mean(0)
    design = np.c_[np.ones(len(rows)), centred @ whitener(centred.T).T]
    logs = multinomial_logit(rows.arm, design, rows.weight, penalty=0.1 / len(rows))
    squares = df = 0.0
    for arm in np.unique(rows.arm):
        own = rows[rows.arm == arm]
        terms = design[rows.arm == arm]
        residual = own.outcome - terms @ least_squares(own.outcome, terms, own.weight)
        squares += own.weight @ residual**2
        df += own.weight.mean() * max(len(own) - terms.shape[1], 0)
    return weight_square(np.exp(logs).T), squares / df + 1e-300

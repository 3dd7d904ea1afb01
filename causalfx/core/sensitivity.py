"""Bias from an omitted confounder (Cinelli and Hazlett 2020; Chernozhukov et al. 2022).

A confounder's strength is two shares: of the treatment's variation that the covariates leave
unexplained, and of the outcome's. The bias is at most `scale` times `bias_factor` of those.
"""

import numpy as np

from causalfx.core.overlap import standardised_covariates
from causalfx.rows import Array, Sample

MOST_YARDSTICKS = 40


def bias_factor(treatment_share: Array, outcome_share: Array) -> Array:
    return np.sqrt(outcome_share * treatment_share / (1 - treatment_share))


def robustness_value(effect: Array, scale: Array) -> Array:
    """The share of both at which a confounder could bias an estimate by `effect`."""
    ratio = np.maximum(effect, 0) / np.maximum(scale, 1e-300)
    return 2 * ratio / (ratio + np.hypot(ratio, 2))


def yardsticks(sample: Sample, terms: list[str]) -> dict[str, tuple[float, float]]:
    """The shares of a confounder as strong as each term, from linear fits with squares."""
    rows, lines = sample.pilot, standardised_covariates(sample)
    squared = np.flatnonzero([len(np.unique(line[:500].round(9))) > 2 for line in lines])
    values, owner = np.vstack([lines, lines[squared] ** 2]), np.r_[terms, np.array(terms)[squared]]
    if not 0 < len(values) < len(rows) / 2:
        return {}
    treatment = 1.0 * (rows.arm > 0) if sample.layout.arms else rows.dose[:, 0]
    both = np.vstack([values, treatment, rows.outcome])
    spread = np.cov(both, aweights=rows.weight)
    size = np.sqrt(np.maximum(np.diag(spread), 1e-300))
    correlation = spread / size / size[:, None] + 1e-9 * np.eye(len(both))
    inverses = np.linalg.inv(correlation[:-1, :-1]), np.linalg.inv(correlation)
    shares = {}
    for term in dict.fromkeys(terms):
        own = np.flatnonzero(owner == term)
        # The partial R-squared of the last variable with a block, from the inverse matrix.
        dose, outcome = (
            m[-1, own] @ np.linalg.solve(m[np.ix_(own, own)], m[own, -1]) / m[-1, -1]
            for m in inverses
        )
        shared = min(dose / (1 - dose), 0.99)
        inflation = (1 + shared) ** 2 / (
            1 - shared**2
        )  # conditioning on the treatment links the two
        shares[term] = (shared, min(inflation * outcome / (1 - outcome), 1.0))
    strongest = sorted(shares, key=lambda term: -bias_factor(*np.array(shares[term])))
    return {term: shares[term] for term in strongest[:MOST_YARDSTICKS]}

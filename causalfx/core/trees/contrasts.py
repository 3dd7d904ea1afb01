"""Each arm against the control, as a difference or a ratio: for rows, and for estimates."""

from typing import NamedTuple

import numpy as np

from causalfx.core.inference.estimates import Estimates
from causalfx.core.nuisance.scores import Scores
from causalfx.data.rows import Array, Rows

LEAST_RISK = 0.02  # times the mean, below which a predicted risk is no use as a denominator


def predicted_contrasts(means: Array, scale: str, typical: float) -> Array:
    """From a row for each arm. One row alone, of slopes or outcomes, is left as it is."""
    if len(means) == 1:
        return means
    if scale == "difference":
        return means[1:] - means[0]
    means = np.maximum(means, LEAST_RISK * typical)
    return means[1:] / means[0]


def estimated_contrasts(means: Estimates, arms: int, scale: str) -> Estimates:
    """From each group's arms in turn to each group's contrasts. A ratio is on the log scale."""
    if arms < 2:
        return means
    if scale == "ratio":
        value = np.maximum(means.value, means.std_error / 2)  # an arm may have no events
        means = means.mapped(np.log(value), 1 / value)
    places = np.arange(len(means.value)).reshape(-1, arms)
    return means[places[:, 1:].ravel()] - means[places[:, 0].repeat(arms - 1)]


class Contrast(NamedTuple):
    """Scores to search with. If the effect is constant, they are that times `mass` on average."""

    score: Array
    mass: Array
    precision: Array
    predicted: Array


def contrasts(scores: Scores, rows: Rows, scale: str) -> list[Contrast]:
    """Arms are compared as a dose is, by the residual of the treatment.

    That needs no inverse propensity, and a row with no match in the other arm says nothing.
    """
    if len(scores.score) == 1:
        return [Contrast(scores.score[0], scores.mass, scores.precision, scores.predicted[0])]
    typical, baseline = rows.outcome.mean(), scores.predicted[0]
    found = []
    for arm, predicted in enumerate(predicted_contrasts(scores.predicted, scale, typical), 1):
        treated, control = rows.arm == arm, rows.arm == 0
        chance = scores.propensities[arm] / scores.propensities[[0, arm]].sum(0)
        surprise = (treated - chance) * (treated | control)
        mass = surprise**2
        score = surprise * scores.residual + mass * (scores.predicted[arm] - baseline)
        precision = scores.precision
        if scale == "ratio":
            risk = np.maximum(baseline, LEAST_RISK * typical)
            untreated = mass * baseline - surprise * control * scores.residual
            excess = (rows.weight @ score) / max(rows.weight @ untreated, 1e-300)
            mass, precision = mass * risk, precision * risk
            score = score - excess * untreated + (1 + excess) * mass
        found.append(Contrast(score / mass.mean(), mass / mass.mean(), precision, predicted))
    return found

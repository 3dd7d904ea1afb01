"""Rules such as "over 65 and poor and rural", which smooth functions and pairs cannot follow."""

import numpy as np

from causalfx.core.features import Rule
from causalfx.rows import Array

BEAM = 6
MOST_CONDITIONS = 6
WORTHWHILE = 4.0  # what a further condition must add to a rule's strength
PROMISING = 25.0  # the strength, at rough thresholds, from which they are worth refining


def _strength(sums: Array, squares: Array, share: Array) -> Array:
    """Squared z statistics of standardised residuals inside some sets, added over the targets.

    A set where the noise is small gets no credit for that, since a misfit there confounds little.
    """
    variance = np.maximum(squares, share) * np.maximum(1 - share, 0.2)
    return np.sum(sums**2 / (variance + 1e-30), axis=0)


def strongest_rule(values: Array, columns: Array, residuals: Array) -> tuple[Rule | None, float]:
    """A beam search over conditions on the quartiles of `columns`, and then exact thresholds."""
    lines = values[columns]
    residuals = residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-300)
    cuts = np.c_[np.quantile(lines, [0.25, 0.75], axis=1).T + 1e-6, lines.mean(1)].ravel()
    sources, signs = np.tile(np.repeat(columns, 3), 2), np.repeat([1.0, -1.0], len(cuts))
    above = np.repeat(lines, 3, axis=0) > cuts[:, None]
    holds = np.vstack([above, ~above]).astype(np.float32)
    weights = np.vstack([residuals, residuals**2, np.ones(len(lines.T))]).astype(np.float32)

    rules, inside = np.arange(len(holds))[:, None], holds
    best, reached = rules[0], 0.0
    for _ in range(MOST_CONDITIONS - 1):
        totals = (weights[:, None] * inside) @ holds.T
        sums, squares = np.split(totals[:-1], 2)
        strength = _strength(sums, squares, totals[-1] / len(lines.T))
        parent, condition = np.divmod(np.argsort(-strength, axis=None)[: 2 * BEAM], len(holds))
        if strength.max() < reached + WORTHWHILE:
            break
        rules = np.c_[rules[parent], condition]
        inside, best, reached = inside[parent] * holds[condition], rules[0], strength.max()
    if reached < PROMISING:
        return None, 0.0
    rough = Rule(sources[best], signs[best], signs[best] * np.tile(cuts, 2)[best])
    return _refined(rough, values, residuals)


def _refined(rule: Rule, values: Array, residuals: Array) -> tuple[Rule, float]:
    """Move each threshold in turn to its best place, which may be past every row."""
    signed, thresholds = rule.signs[:, None] * values[rule.sources], rule.thresholds.copy()
    for moving in np.tile(np.arange(len(thresholds)), 2):
        thresholds[moving] = -np.inf
        rows = np.flatnonzero(np.all(signed > thresholds[:, None], axis=0))
        rows = rows[np.argsort(-signed[moving, rows])]
        ordered, own = np.r_[signed[moving, rows], -np.inf], residuals[:, rows]
        share = np.arange(1, len(rows) + 1) / len(values.T)
        strength = _strength(own.cumsum(1), np.cumsum(own**2, axis=1), share)
        last = np.argmax(np.where(np.diff(ordered) < -1e-6, strength, -1))
        thresholds[moving] = ordered[last : last + 2].mean()
    return Rule(rule.sources, rule.signs, thresholds), float(strength[last])

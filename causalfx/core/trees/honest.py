"""Choose cuts by the discovery rows' scores. Any other rows are only counted."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalfx.core.trees.scan import Evidence, Scan
from causalfx.core.trees.tree import BINS, Binning, Cut, Histogram
from causalfx.data.rows import Array, Rows

LEAST_ROWS = 20  # in each half of the data, for each group
LEAST_ARM_ROWS = 5
LEAST_CLUSTERS = 4
NEARLY_BEST = 4.0  # in squared standard errors
LEAST_GAIN = 0.01  # of the predicted effects' variance, for a tested cut
MODEL_GAIN = 0.02  # likewise, for a cut that the model proposes
PLAUSIBLE = 0.3  # once a node is to split, the model chooses among splitters with this p-value


def margin_of(p_value: float, level: float) -> float:
    """About how far a test's squared z statistic lies above the least that passes."""
    return float(2 * np.log(level / max(p_value, 1e-300)))


def roomy_cuts(histogram: Histogram, rows: Rows, arms: int, least: float, clustered: bool) -> Array:
    """The cuts that leave enough of `rows`, which are the histogram's, on both sides.

    A row with no weight has no effect to show, and counts only as a member of its arm.
    """
    counted = 1.0 * (rows.weight > 0)
    allowed = histogram.smaller_side(None) >= max(least, LEAST_ROWS)
    if not counted.all():
        allowed &= histogram.smaller_side(counted) >= LEAST_ROWS
    for arm in range(arms):
        allowed &= histogram.smaller_side(1.0 * (rows.arm == arm)) >= LEAST_ARM_ROWS
    for way in (rows.unit, *rows.crossed.T) if clustered else ():
        cluster = np.unique(way, return_inverse=True)[1]
        sizes = np.maximum(np.bincount(cluster, counted), 1)
        allowed &= histogram.smaller_side(counted / sizes[cluster]) >= LEAST_CLUSTERS
    return allowed


@dataclass(frozen=True)
class HonestSearch:
    """Rows are numbered discovery first. `evidence` and `predicted` are for those alone."""

    settings: Any
    binning: Binning
    rows: Rows  # without their covariates
    bins: Array
    evidence: Evidence
    predicted: Array
    arms: int

    def __call__(self, members: Array) -> Cut | None:
        found = len(self.predicted)
        own, others = members[members < found], members[members >= found]
        others = others if found < len(self.rows) else own
        if min(len(own), len(others)) < 2 * max(LEAST_ROWS, self.settings.min_share * found):
            return None
        scan = Scan(self.evidence[own], self.binning.labelled)
        clustered, least = self.evidence.clusters.clustered, self.settings.min_share * found
        # Only the rows that estimate a group's effect must hold enough of each arm.
        arms = self.arms if others is own else 0
        allowed = roomy_cuts(scan.histogram, self.rows[own], arms, least, clustered)
        if others is not own:
            held = Histogram(self.bins[:, others], scan.histogram.order)
            allowed &= roomy_cuts(held, self.rows[others], self.arms, least, clustered)
        allowed &= scan.sizes > 0
        if not allowed.any():
            return None

        singles, pair_p, pair = scan.test(allowed)
        level = self.settings.alpha * len(own) / found
        margin = margin_of(min(singles.min(), pair_p), level)
        tested = margin >= 0
        root = len(own) == found  # whether to split it at all is decided by a test on every row
        if pair_p < singles.min() and (tested or root):
            return self._cut(scan, pair[0], _crossing(scan, pair, allowed), margin, False)
        model_gain = self._gain(scan, own, self.predicted[own])
        if tested or root:
            passing = allowed & (singles <= max(singles.min(), PLAUSIBLE))[:, None]
            strength = scan.left**2 / (
                scan.share * (1 - scan.share) * np.sum(scan.residual**2) + 1e-300
            )
            near = passing & (strength >= np.max(strength * passing, axis=1)[:, None] - NEARLY_BEST)
            best = np.argmax(np.where(near, model_gain + 1e-9 * strength, -1))
            score_gain = self._gain(scan, own, self.evidence.score[own], self.evidence.mass[own])
            if near.any() and (root or score_gain.flat[best] >= LEAST_GAIN):
                modelled = bool(model_gain.flat[best] >= MODEL_GAIN)
                return self._cut(scan, *divmod(int(best), BINS), margin, modelled)
        best = np.argmax(model_gain * allowed)
        expected = scan.histogram.left(scan.size * self.predicted[own]).flat[best]
        expected -= scan.share.flat[best] * scan.size @ self.predicted[own]
        backed = expected * scan.left.flat[best] > 0
        if allowed.flat[best] and backed and model_gain.flat[best] >= MODEL_GAIN:
            return self._cut(scan, *divmod(int(best), BINS), -np.inf, True)
        return None

    def trusts_model(self, leaves: Array) -> bool:
        """Whether, within these groups of the discovery rows, the scores follow the predictions.

        A smooth model sees a ramp where the truth is a step, and would go on cutting it. So the
        scores' slope on the predictions must be nearer to 1 than to 0.
        """
        size = self.evidence.weight * self.evidence.mass
        means = np.bincount(leaves, size * self.predicted) / np.bincount(leaves, size)
        apart = self.predicted - means[leaves]
        return bool((self.evidence.weight * self.evidence.score) @ apart > size @ apart**2 / 2)

    def _gain(self, scan: Scan, own: Array, values: Array, mass: Array | float = 1.0) -> Array:
        """Each cut's between-group variance, as a share of the predicted effects'."""
        everyone = self.rows.weight[: len(self.predicted)]
        centred = self.predicted - np.average(self.predicted, weights=everyone)
        total = everyone @ centred**2 + 1e-12 * everyone @ self.predicted**2 + 1e-300
        weight = everyone[own]
        size = weight * mass
        share = np.clip(scan.histogram.left(size) / size.sum(), 1e-12, 1 - 1e-12)
        left = scan.histogram.left(weight * values - size * (weight @ values) / size.sum())
        between = left**2 / (share * (1 - share) * size.sum()) * weight.sum() / size.sum()
        return np.minimum(between, 1e12 * total) / total

    def _cut(self, scan: Scan, column: int, place: int, strength: float, modelled: bool) -> Cut:
        cut = self.binning.cut(int(column), scan.histogram.order[column, : place + 1])
        return replace(cut, strength=strength, z=float(scan.z[column, place]), modelled=modelled)


def _crossing(scan: Scan, pair: tuple[int, int], allowed: Array) -> int:
    """Look two cuts ahead: the first splitter's cut in the strongest two-by-two interaction."""
    first, second = scan.histogram.places()[list(pair)]
    cells = np.bincount(first * BINS + second, scan.residual, BINS**2).reshape(BINS, BINS)
    left = cells.cumsum(0).cumsum(1)
    down, across = scan.share[pair[0]][:, None], scan.share[pair[1]]
    interaction = left - down * left[-1] - across * left[:, -1:]
    strength = interaction**2 / (down * (1 - down) * across * (1 - across))
    return (
        int(np.argmax(np.where(allowed[pair[0]][:, None] & allowed[pair[1]], strength, -1))) // BINS
    )

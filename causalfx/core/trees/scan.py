"""Tests of whether scores differ across the cuts of a node."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalfx.core.inference.sandwich import sum_by
from causalfx.core.trees.tree import BINS, Histogram
from causalfx.data.clusters import Clusters
from causalfx.data.rows import Array

MOST_PAIRED = 40  # splitters whose products are tested
PAIR_SHARE = 0.15  # of a test's level that goes to those products
JOINT_SHARE = 0.3  # of the test for any difference that goes to all the trends together


@dataclass(frozen=True)
class Evidence:
    """Rows' binned splitters and scores. `weight` includes each score's precision."""

    bins: Array
    score: Array
    mass: Array
    weight: Array
    clusters: Clusters

    def __getitem__(self, rows: Array) -> Evidence:
        own = self.score[rows], self.mass[rows], self.weight[rows], self.clusters[rows]
        return Evidence(self.bins[:, rows], *own)


def _two_sided(z: Array) -> Array:
    return 2 * special.ndtr(-np.abs(z))


class Scan:
    """Every cut's z statistic. They are self-normalised, so heavy tails cannot inflate them."""

    def __init__(self, evidence: Evidence, labelled: Array) -> None:
        self.labelled, self.clusters = labelled, evidence.clusters
        self.size = evidence.weight * evidence.mass
        mean = evidence.weight @ evidence.score / self.size.sum()
        self.residual = evidence.weight * evidence.score - self.size * mean
        self.histogram = histogram = Histogram(evidence.bins)
        histogram.sort_levels(labelled, self.residual, self.size)
        self.sizes = histogram.by_bin(self.size) / self.size.sum()
        self.share = np.clip(self.sizes.cumsum(1), 1e-12, 1 - 1e-12)
        self.sums = histogram.by_bin(self.residual)
        self.left = self.sums.cumsum(1)
        # Each bin's middle rank, from -1/2 to 1/2.
        self.rank = self.share - self.sizes / 2 - 0.5
        variance, self.trend_variance = self._variances()
        self.z = self.left / np.sqrt(np.maximum(variance, 1e-300))

    def _variances(self) -> tuple[Array, Array]:
        """Of each cut's sum, and of each splitter's trend."""
        if self.clusters.clustered:
            both = self.clusters.variance(self._clustered_variances)
            return both[:, :-1], both[:, -1]
        squares = self.histogram.by_bin(self.residual**2)
        left = squares.cumsum(1)
        cuts = (1 - self.share) ** 2 * left + self.share**2 * (left[:, -1:] - left)
        return cuts, np.sum(squares * self.rank**2, axis=1)

    def _clustered_variances(self, way: Array) -> Array:
        cluster = np.unique(way, return_inverse=True)[1] * BINS
        both = np.empty((len(self.share), BINS + 1))
        for column, places in enumerate(self.histogram.places()):
            sums = np.bincount(cluster + places, self.residual, cluster.max() + BINS)
            sums = sums.reshape(-1, BINS)
            left = sums.cumsum(1)
            both[column, :-1] = np.sum((left - self.share[column] * left[:, -1:]) ** 2, axis=0)
            both[column, -1] = np.sum((sums @ self.rank[column]) ** 2)
        return both

    def single_p_values(self, allowed: Array) -> Array:
        """For each splitter, allowing for the search over its `allowed` cuts."""
        allowed = allowed & (self.sizes > 0)
        largest, cuts = np.max(np.abs(self.z) * allowed, axis=1), allowed.sum(1)
        # Hunter and Worsley's bound, from the angles between successive cuts' statistics.
        odds = self.share / (1 - self.share)
        angles = np.arccos(np.sqrt(np.minimum(odds[:, :-1] / odds[:, 1:], 1)))
        path = np.sum(angles * (allowed[:, 1:] & (allowed.cumsum(1)[:, 1:] > 1)), axis=1)
        scan = _two_sided(largest) + np.exp(-(largest**2) / 2) / np.pi * path
        trend = np.sum(self.sums * self.rank, axis=1) / np.sqrt(self.trend_variance + 1e-300)
        numeric = np.where(cuts > 1, 2 * np.minimum(scan, _two_sided(trend)), scan)
        free = np.maximum(np.sum(self.sizes > 0, axis=1) - 1, 1)
        levels = np.minimum(special.chdtrc(free, largest**2), (2.0**free - 1) * _two_sided(largest))
        return np.where(cuts > 0, np.where(self.labelled, levels, numeric), 1.0).clip(max=1)

    def _row_ranks(self, columns: Array) -> Array:
        by_bin = np.take_along_axis(self.rank, np.argsort(self.histogram.order, axis=1), axis=1)
        return np.take_along_axis(by_bin[columns], self.histogram.bins[columns], axis=1)

    def _ordered(self, usable: Array) -> Array:
        """Splitters whose order owes nothing to the scores, up to its direction."""
        return np.flatnonzero(usable & (~self.labelled | (np.sum(self.sizes > 0, axis=1) == 2)))

    def joint_trend(self, usable: Array) -> float:
        """The p-value of all the splitters' trends together, which finds many weak ones."""
        influence = (self._row_ranks(self._ordered(usable)) * self.residual).T
        if influence.shape[1] < 2:
            return 1.0
        # Two ways' covariances are added, since a difference of noisy matrices may not invert.
        sums = [sum_by(way, influence)[1] for way in self.clusters.ways[:2]] or [influence]
        covariance = sum(each.T @ each for each in sums)
        weights, _, rank, _ = np.linalg.lstsq(covariance, influence.sum(0), rcond=1e-10)
        return float(special.chdtrc(max(rank, 1), max(weights @ influence.sum(0), 0)))

    def best_pair(self, usable: Array) -> tuple[float, tuple[int, int]]:
        """The p-value of the strongest product of two splitters, allowing for the search."""
        columns = self._ordered(usable)[:MOST_PAIRED]
        if len(columns) < 2:
            return 1.0, (0, 0)
        ranks = self._row_ranks(columns)
        means = (ranks * self.size) @ ranks.T / self.size.sum()
        sums, squares = (ranks * self.residual) @ ranks.T, self.residual**2

        def clustered(way: Array) -> Array:
            products = (
                ((ranks * column).T - mean) * self.residual[:, None]
                for column, mean in zip(ranks, means)
            )
            return np.array([np.sum(sum_by(way, each)[1] ** 2, axis=0) for each in products])

        if self.clusters.clustered:
            variance = self.clusters.variance(clustered)
        else:
            variance = (ranks**2 * squares) @ (ranks**2).T
            variance += means * (means * squares.sum() - 2 * (ranks * squares) @ ranks.T)
        z = np.triu(np.abs(sums) / np.sqrt(np.maximum(variance, 1e-300)), 1)
        first, second = np.unravel_index(np.argmax(z), z.shape)
        pairs = len(columns) * (len(columns) - 1) / 2
        return min(float(_two_sided(z.max())) * pairs, 1.0), (columns[first], columns[second])

    def test(self, allowed: Array) -> tuple[Array, float, tuple[int, int]]:
        """P-values for each splitter and for the best pair, adjusted for all the others."""
        usable = np.asarray(allowed.any(1))
        pair_p, pair = self.best_pair(usable)
        singles = self.single_p_values(allowed) * max(usable.sum(), 1)
        if pair == (0, 0):
            return singles, 1.0, pair
        return singles / (1 - PAIR_SHARE), pair_p / PAIR_SHARE, pair

    def any_difference(self, allowed: Array) -> float:
        """The p-value of the null that the scores have the same mean everywhere."""
        singles, pair_p, _ = self.test(allowed)
        joint = self.joint_trend(np.asarray(allowed.any(1))) / JOINT_SHARE
        return float(min(min(singles.min(), pair_p) / (1 - JOINT_SHARE), joint, 1))

"""How the noise differs between rows: in size, and in what a cluster shares."""

from dataclasses import dataclass

import numpy as np

from causalfx.core.model import ridge
from causalfx.data.rows import Array, Sample

LEAST_RANGE = np.log(1.5)  # of the noise's size, for it to be worth a model


@dataclass(frozen=True)
class VarianceFunction:
    """A log-linear model of the noise's size, relative to its typical size."""

    columns: Array  # of the design matrix
    coef: Array
    limits: Array

    @staticmethod
    def fit(
        design: Array, columns: Array, blocks: ridge.Blocks, residual: Array, weight: Array
    ) -> VarianceFunction | None:
        """None if the noise is even. Absolute residuals resist heavy tails better than squares."""
        design, size = design[columns], np.abs(residual) / (np.abs(residual).mean() + 1e-300)
        gram, predictor = ridge.gram(design, weight), np.zeros(len(size))
        signal = np.full(len(blocks.free), 0.01)
        for _ in range(3):
            working = predictor + np.minimum(size * np.exp(-predictor), 6) - 1
            sums = ridge.Sums(gram, design @ (weight * working), weight @ working**2, weight.sum())
            signal = ridge.tune(sums, blocks, signal, None, steps=3)
            coef = ridge.solve(gram, sums.cross, blocks.ratio(sums, signal))
            predictor = coef @ design
            limits = np.quantile(predictor, [0.02, 0.5, 0.98])
            if np.ptp(limits) < LEAST_RANGE:
                return None
        coef[0] -= limits[1]
        return VarianceFunction(columns, coef, limits[[0, 2]] - limits[1])

    def precision(self, design: Array) -> Array:
        return np.exp(-2 * np.clip(self.coef @ design[self.columns], *self.limits))


def design_effect(sample: Sample, residual: Array) -> float:
    """Moulton's factor: how many clustered rows say as much about the dose as one lone row."""
    ways = sample.schema.clusters(sample.subsample).ways[:2]
    return 1 + sum(_moulton(sample, way, residual) - 1 for way in ways)


def _moulton(sample: Sample, way: Array, residual: Array) -> float:
    cluster = np.unique(way, return_inverse=True)[1]
    mates = np.mean(np.bincount(cluster)[cluster] - 1)
    if mates == 0:
        return 1.0

    def correlation(series: Array) -> float:
        series = series - series.mean()
        between = np.sum(np.bincount(cluster, series) ** 2) / (series @ series + 1e-300) - 1
        return float(np.clip(between / mates, 0, 1))

    shared_dose = max(map(correlation, sample.subsample.dose.T), default=1.0)
    return 1 + mates * sample.count / len(cluster) * correlation(residual) * shared_dose

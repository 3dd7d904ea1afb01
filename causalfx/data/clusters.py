"""How rows were sampled: alone, in clusters of one or two kinds, and perhaps within strata."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

SIGNS = (1, 1, -1)  # of each way's variance: what two ways share would else be counted twice


@dataclass(frozen=True)
class Clusters:
    """Of some rows. A unit's number, divided by the number of strata, leaves its stratum's."""

    unit: np.ndarray
    crossed: np.ndarray  # a column for a second way of clustering, or none
    clustered: bool  # or else each unit is one row
    strata: np.ndarray  # the units in each, or nothing
    absorbed: np.ndarray  # the levels whose fixed effects tie the rows' residuals together

    def __getitem__(self, rows: np.ndarray) -> Clusters:
        own = {name: getattr(self, name)[rows] for name in ("unit", "crossed", "absorbed")}
        return replace(self, **own)

    @property
    def ways(self) -> list[np.ndarray]:
        """Each row's cluster by each way, and with two ways also by both at once."""
        if not self.crossed.shape[1]:
            return [self.unit] * self.clustered
        return [self.unit, self.crossed[:, 0], self.unit << 32 | self.crossed[:, 0]]

    def variance(self, one_way: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """From variances by each way. For a choice among many, so never less than either way's."""
        each = list(map(one_way, self.ways))
        return np.max([sum(sign * own for sign, own in zip(SIGNS, each)), *each[:2]], axis=0)

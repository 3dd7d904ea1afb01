"""The published criterion (Lee et al. 2020): narrow conformal intervals, and alike predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalfx.core.trees.tree import BINS, Binning, Cut, Histogram
from causalfx.data.rows import Array

MOST_ROWS = 4000  # of a node, that are searched


@dataclass(frozen=True)
class R2PSearch:
    """The rows are the calibration half, with one root model's predictions and residuals."""

    settings: Any
    binning: Binning
    bins: Array
    predicted: Array
    residual: Array
    arm: Array
    arms: int  # 1 if there is no treatment

    def __call__(self, members: Array) -> Cut | None:
        members = members[:: len(members) // MOST_ROWS + 1]
        members = members[np.lexsort((np.abs(self.residual[members]), self.arm[members]))]
        histogram = Histogram(self.bins[:, members])
        centred = self.predicted[members] - self.predicted[members].mean()
        histogram.sort_levels(self.binning.labelled, centred, np.ones(len(members)))
        allowed = histogram.by_bin(None) > 0
        for arm in range(self.arms):
            allowed &= (
                histogram.smaller_side(1.0 * (self.arm[members] == arm)) >= self.settings.min_rows
            )
        if not allowed.any():
            return None
        impurity = np.full(allowed.shape, np.inf)
        for column, places in enumerate(histogram.places()):
            cuts = np.flatnonzero(allowed[column])
            left = places <= cuts[:, None]
            impurity[column, cuts] = self._impurity(members, left) + self._impurity(members, ~left)
        parent = self._impurity(members, np.ones((1, len(members)), bool))[0]
        if not impurity.min() < (1 - self.settings.gamma) * parent:
            return None
        column, place = divmod(int(np.argmin(impurity)), BINS)
        return self.binning.cut(column, histogram.order[column, : place + 1])

    def _impurity(self, members: Array, inside: Array) -> Array:
        """For each group in `inside`, that group's criterion, weighted by its rows."""
        predicted, sizes = self.predicted[members], np.abs(self.residual[members])
        wide, narrow = np.zeros((2, len(inside)))
        for arm in range(self.arms):
            own = self.arm[members] == arm
            ranks = inside[:, own].cumsum(1, dtype=np.int16)
            for radius, alpha in (
                (wide, self.settings.alpha),
                (narrow, self.settings.homogeneity_alpha),
            ):
                # A small group's quantile is clipped to its largest residual, in the search only.
                rank = np.ceil((ranks[:, -1] + 1) * (1 - alpha) ** (1 / self.arms) - 1e-9)
                radius += sizes[own][
                    np.sum(ranks < np.minimum(rank, ranks[:, -1])[:, None], axis=1)
                ]
        count = inside.sum(1)
        distance = np.abs((inside @ predicted / count)[:, None] - predicted) - narrow[:, None]
        outside = np.sum(np.maximum(distance, 0), axis=1, where=inside)
        return self.settings.lam * 2 * wide * count + (1 - self.settings.lam) * outside

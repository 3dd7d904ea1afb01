"""Wide gaps in the doses. The curve is not estimated inside one, and may jump across it."""

from dataclasses import dataclass

import numpy as np

from causalfx.data.rows import Array

WIDE_SHARE = 0.25  # of the range that the wider gaps leave
WIDE_SPACINGS = 10  # times the median distance between distinct doses
MOST_GAPS = 8
REACH = 0.1  # how far a curve is reported past the data, as a share of their range


@dataclass(frozen=True)
class Gaps:
    """The gaps divide the doses into segments, which are numbered from 0."""

    starts: Array  # the last dose before each gap
    ends: Array  # the first dose after it
    reach: Array  # how far into it, from either side, the curve is still reported
    sizes: Array  # the rows that were seen in each segment

    @staticmethod
    def find(doses: Array) -> Gaps:
        distinct = np.unique(doses)
        spacing = np.diff(distinct)
        widest = np.argsort(-spacing)[: min(MOST_GAPS, len(spacing) - 2)]
        widths = spacing[widest]
        left_over = spacing.sum() - np.cumsum(widths) + widths
        wide = (widths > WIDE_SHARE * left_over) & (widths > WIDE_SPACINGS * np.median(spacing))
        # Two like gaps hide each other, so all are wide that are wider than a wide one.
        chosen = np.sort(widest[: np.flatnonzero(wide).max(initial=-1) + 1])
        covered = np.delete(spacing, chosen).sum()
        starts, ends = distinct[chosen], distinct[chosen + 1]
        sizes = np.bincount(np.searchsorted(starts, doses))
        return Gaps(starts, ends, REACH * np.minimum(ends - starts, covered), sizes)

    @property
    def main(self) -> int:
        return int(np.argmax(self.sizes))

    def __len__(self) -> int:
        return len(self.starts)

    def inside(self, doses: Array) -> Array:
        """For each dose and each gap, whether the dose lies deep within it."""
        doses = doses[:, None]
        return (doses > self.starts + self.reach) & (doses < self.ends - self.reach)

    def segment(self, doses: Array) -> Array:
        """A dose inside a gap goes with the outer segment, where it cannot bend the main one."""
        below_main = np.arange(len(self)) < self.main
        edges = np.where(below_main, self.ends - self.reach, self.starts + self.reach)
        return np.searchsorted(edges, doses)

    def close(self, doses: Array) -> Array:
        """The doses, with the outer segments moved up to the main one."""
        if not len(self):
            return doses
        low, high = self.starts + self.reach, self.ends - self.reach
        inner_edge = np.where(np.arange(len(self)) < self.main, high, low)
        nearest = np.clip(doses[..., None], low, high)
        return doses - np.sum(nearest - inner_edge, axis=-1)

    def reopen(self, closed: Array) -> Array:
        """The inverse of `close`."""
        widths = self.ends - self.starts - 2 * self.reach
        passed = closed[:, None] > self.close(self.starts + self.reach)
        return closed + (passed - 1.0 * (np.arange(len(self)) < self.main)) @ widths

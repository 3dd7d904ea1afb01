"""One continuous treatment: its scales, the places where a curve may jump, and its spline."""

from dataclasses import dataclass

import numpy as np

from causalfx.core.model.gaps import Gaps
from causalfx.core.model.splines import Spline
from causalfx.data.rows import Array, Rows, with_tails

ATOM_SHARE = 0.05  # the share of rows at the lowest dose from which the curve may jump there


@dataclass(frozen=True)
class Dose:
    column: int
    spline: Spline
    limits: Array
    centre: Array  # of the raw and the warped dose
    scale: Array
    atom: float | None  # the lowest dose, if many rows have exactly that
    gaps: Gaps

    @staticmethod
    def fit(column: int, values: Array, tails: Array, fences: Array, rank: int) -> Dose:
        gaps, limits, lowest = Gaps.find(with_tails(values, tails)), tails[[0, -1]], fences[0]
        # Where every value is common, as with whole numbers, the lowest is not a special one.
        usual = np.median(np.unique(values, return_counts=True)[1])
        heaped = np.sum(values == lowest) >= max(ATOM_SHARE * len(values), 2 * usual, 10)
        atom = lowest if heaped and lowest not in gaps.starts else None
        closed = gaps.close(values)
        spline = Spline.fit(
            closed if atom is None else closed[values > atom], gaps.close(limits), rank
        )
        both = np.vstack([closed, spline.warp(closed)])
        return Dose(column, spline, limits, both.mean(1), both.std(1), atom, gaps)

    def scales(self, values: Array) -> Array:
        """The standardised dose, and after it the warped one if that differs."""
        closed = self.gaps.close(values)
        both = [closed, self.spline.warp(closed)] if self.spline.warp.bent else [closed]
        return np.array([(v - c) / s for v, c, s in zip(both, self.centre, self.scale)])

    def warped(self, rows: Rows) -> Array:
        return self.scales(rows.dose[:, self.column])[-1]

    def on_atom(self, values: Array) -> Array:
        return values <= (-np.inf if self.atom is None else self.atom)

    def jumps(self, values: Array) -> Array:
        """Indicators of the atom, and of each segment beyond a gap."""
        outer = np.delete(np.arange(len(self.gaps) + 1), self.gaps.main)
        segments = self.gaps.segment(values) == outer[:, None]
        return 1.0 * (
            segments if self.atom is None else np.vstack([self.on_atom(values), segments])
        )

    def smooth(self, values: Array, *, exact: bool) -> Array:
        return (self.spline.exact if exact else self.spline.look_up)(self.gaps.close(values))

    def edges(self) -> list[float]:
        """The doses on either side of each jump."""
        return [*([] if self.atom is None else [self.atom]), *self.gaps.starts, *self.gaps.ends]

    def spread(self, places: Array) -> Array:
        """Doses at `places` between 0 and 1 along the warped range, above any atom."""
        low, high = self.spline.warp(self.gaps.close(self.limits))
        closed = self.spline.warp.inverse(low + (high - low) * np.maximum(places, 1e-6))
        return self.gaps.reopen(closed)

"""The doses at which one curve is reported: those the user asks for, or well-supported ones."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from causalfx.core.model.gaps import Gaps
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.data.rows import Array, Rows
from causalfx.errors import DataError, listing
from causalfx.formula.treatment import Treatment, each_apart

TAIL = 0.025  # of the observed doses, left out of the default range at each end
LEAST_ROWS = 5  # between two gaps, for a curve to be reported there
NODES = 256  # at which an average over the observed doses is taken


def by_name(at: Any) -> bool:
    return isinstance(at, Mapping) or hasattr(at, "columns")


def round_values(low: float, high: float, most: int, whole: bool = False) -> Array:
    """Up to `most` evenly spaced round numbers from `low` to `high`."""
    exponent = int(np.floor(np.log10((high - low) / most)))
    for step in np.array([1, 2, 2.5, 5, 10, 20]) * 10.0**exponent:
        multiples = np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1)
        if len(multiples) <= most and not (whole and step % 1):
            break
    return np.array([round(value, 1 - exponent) + 0.0 for value in (multiples * step).tolist()])


def _whole(doses: Array) -> bool:
    return not np.any(doses % 1)


def _spaced(seen: Array, low: float, high: float, count: int, *, rounded: bool) -> Array:
    if not rounded:
        return np.linspace(low, high, count)
    # A dose that takes few values, such as a count, is shown at those.
    inside = np.unique(seen[(seen >= low) & (seen <= high)])
    if len(inside) <= count:
        return inside
    return round_values(low, high, count, whole=_whole(seen))


@dataclass(frozen=True)
class Doses:
    """Matrices of doses have a column for each treatment, in the user's units."""

    treatments: tuple[Treatment, ...]
    weight: Array  # of the subsample's rows
    atom: float | None  # the lowest dose, if the curve may jump there
    raw: bool = False  # whether the curve takes the user's units
    context: str = ""  # which level of `by` this is, for errors
    gaps: tuple[Gaps, ...] = ()  # of each dose, on the core's scale
    domain: tuple[float, float] = (-np.inf, np.inf)  # likewise, where the method gives a curve

    @staticmethod
    def of(treatments: tuple[Treatment, ...], rows: Rows, nuisances: Nuisances) -> Doses:
        first, doses = treatments[0], [density.dose for density in nuisances.densities]
        jumps = bool(doses) and doses[0].atom == first.to_core(np.array([first.low]))[0]
        return Doses(
            treatments,
            rows.weight,
            first.low if jumps else None,
            gaps=tuple(dose.gaps for dose in doses),
        )

    @property
    def first(self) -> Treatment:
        return self.treatments[0]

    def read(self, at: Any) -> Array:
        if self.first.crossed and by_name(at):
            each = replace(self, treatments=self.first.crossed).read(at).astype(int)
            sizes = [len(part.levels) for part in self.first.crossed]
            return 1.0 * np.ravel_multi_index(tuple(each.T), sizes)[:, None]
        names = [treatment.name for treatment in self.treatments]
        if isinstance(at, Mapping) and (others := [key for key in at if key not in names]):
            raise DataError(
                f"Give values for {listing(names)} only. The curve averages over "
                f"{listing(others)}, and by= gives one for each level of a column."
            )
        if by_name(at):
            if absent := [name for name in names if name not in at]:
                raise DataError(
                    f"The doses lack {listing(absent)}. Give a value for each treatment."
                )
            columns = [at[name] for name in names]
        elif len(names) == 1:
            columns = [at]
        else:
            example = ", ".join(f"{name!r}: [...]" for name in names)
            raise DataError(f"With several doses, pass a DataFrame or a dict: {{{example}}}.")
        try:
            values = [each.read(column) for each, column in zip(self.treatments, columns)]
        except DataError as error:
            raise DataError(f"{self.context}{error}") from None
        if len({len(column) for column in values} - {1}) > 1:
            raise DataError("Give the same number of values for each dose, or one value.")
        doses = np.column_stack(np.broadcast_arrays(*values))
        for treatment, asked, lacking in zip(self.treatments, doses.T, self.unsupported(doses).T):
            if lacking.any() and not self.raw:  # a formula as written says what lies between
                raise DataError(self.context + self._no_estimate(treatment, asked[lacking][0]))
        return doses

    def unsupported(self, doses: Array) -> Array:
        """For each entry, whether it lies in a gap, among too few rows, or beyond the method."""
        lacking = np.zeros(doses.shape, bool)
        for column, gaps in enumerate(self.gaps):
            treatment = self.treatments[column]
            asked = treatment.to_core(doses[:, column])
            lacking[:, column] = (asked < self.domain[0]) | (asked > self.domain[1])
            if len(gaps):
                few = gaps.sizes < LEAST_ROWS
                lacking[:, column] |= gaps.inside(asked).any(1) | few[gaps.segment(asked)]
        return lacking

    def _no_estimate(self, treatment: Treatment, dose: float) -> str:
        start, (low, high) = f"There is no estimate at {treatment.name} = {dose:g}", self.domain
        if not low <= treatment.to_core(np.array([dose]))[0] <= high:
            return f"{start}, since sampling= runs from {low:g} to {high:g} only. Widen it."
        return (
            f"{start}, which lies in a wide gap between the observed doses, or among fewer than "
            f"{LEAST_ROWS} rows beyond one. Ask for doses that rows received."
        )

    def segments(self, doses: Array) -> Array:
        """Which stretch between gaps each of the first treatment's `doses` belongs to."""
        return self.gaps[0].segment(self.first.to_core(doses))

    def to_curve(self, doses: Array) -> Array:
        return doses if self.raw else self.to_core(doses)

    def to_core(self, doses: Array) -> Array:
        return np.column_stack([t.to_core(column) for t, column in zip(self.treatments, doses.T)])

    def keys(self, doses: Array) -> dict[str, Any]:
        pairs = each_apart(self.treatments, doses)
        return {treatment.name: treatment.show(own) for treatment, own in pairs}

    @cached_property
    def observed(self) -> Array:
        columns = [
            t.observed if t.levels else np.clip(t.observed, t.low, t.high) for t in self.treatments
        ]
        return np.column_stack(columns).astype(float)

    @cached_property
    def smooth_rows(self) -> Array:
        """The rows on a smooth part of the curve: not at a jump, and not at an outlying dose."""
        recorded = np.column_stack([treatment.observed for treatment in self.treatments])
        outlying = np.any((recorded != self.observed) | self.unsupported(self.observed), axis=1)
        return ~outlying & (self.observed[:, 0] > (-np.inf if self.atom is None else self.atom))

    def stretches(self, column: int) -> list[tuple[float, float]]:
        """The well-supported ranges of one dose, of which there is one unless it has gaps."""
        doses = self.observed[self.smooth_rows, column]
        low, high = np.quantile(doses, [TAIL, 1 - TAIL], method="nearest")
        inner = doses if low == high else doses[(doses >= low) & (doses <= high)]
        segment = self.gaps[column].segment(self.treatments[column].to_core(inner))
        parts = (inner[segment == number] for number in np.unique(segment))
        return sorted((part.min(), part.max()) for part in parts)

    @cached_property
    def ranges(self) -> list[list[tuple[float, float]]]:
        return [self.stretches(column) for column in range(len(self.treatments))]

    def grid(self, count: int, rounded: bool = False) -> Array:
        """About `count` doses across the supported ranges, after any at which the curve jumps."""
        if self.first.levels:
            return np.arange(len(self.first.levels), dtype=float)[:, None]
        side = max(round(count ** (1 / len(self.treatments))), 3)
        sides = []
        for seen, ranges in zip(self.observed.T, self.ranges):
            widths = np.diff(ranges)[:, 0]
            counts = np.maximum(np.round(side * widths / (widths.sum() or 1)), 3).astype(int)
            parts = [_spaced(seen, *ends, n, rounded=rounded) for ends, n in zip(ranges, counts)]
            sides.append(np.unique(np.concatenate(parts)))
        if self.atom is not None and len(sides) == 1:
            sides[0] = np.r_[self.atom, sides[0][sides[0] > self.atom]]
        return np.array(list(product(*sides)))

    def between(self, low: float, high: float, count: int) -> Array:
        """Up to `count` round values of the first dose."""
        return _spaced(self.observed[:, 0], low, high, count, rounded=True)

    @property
    def whole(self) -> bool:
        return _whole(self.observed)

    def mesh(self, side: int) -> Array:
        """A square grid over several doses, gaps and all."""
        sides = [np.linspace(np.min(ranges), np.max(ranges), side) for ranges in self.ranges]
        return np.array(list(product(*sides)))

    @cached_property
    def typical(self) -> Array:
        """Doses spread as the data are, for tests."""
        if self.first.levels:
            return self.grid(0)
        observed = self.observed[~self.unsupported(self.observed).any(1)]
        if len(self.treatments) > 1:
            ordered = observed[np.lexsort(observed.T)]
            return ordered[np.linspace(0, len(ordered) - 1, 300).astype(int)]
        return np.quantile(observed, np.linspace(0.01, 0.99, 50), axis=0, method="nearest")

    @cached_property
    def nodes(self) -> tuple[Array, Array]:
        """Mean doses of small sets of the rows above any jump, and each such row's set."""
        doses, weight = self.observed[self.smooth_rows], self.weight[self.smooth_rows]
        distinct, node = np.unique(
            doses, axis=0 if doses.shape[1] > 1 else None, return_inverse=True
        )
        if doses.shape[1] > 1 or len(distinct) <= NODES:
            return distinct.reshape(len(distinct), -1), node.ravel()
        node = node.ravel() * NODES // len(distinct) + NODES * self.segments(doses[:, 0])
        node = np.unique(node, return_inverse=True)[1]
        return (np.bincount(node, weight * doses[:, 0]) / np.bincount(node, weight))[:, None], node

    def around(self, doses: Array, column: int) -> tuple[Array, Array, Array]:
        """Doses just below and above, on the same side of any jump, and the step between."""
        treatment, values = self.treatments[column], doses[:, column]
        step = np.full(
            len(values), 1e-4 * (np.diff(self.ranges[column]).sum() or np.ptp(self.observed))
        )
        if treatment.transform is not None:
            step = np.where(values == 0, step, np.minimum(step, 1e-4 * np.abs(values)))
        below, above = doses.copy(), doses.copy()
        # At the lowest dose, where a curve may jump or a transform end, the slope is to its right.
        edge = (values >= treatment.low) & (values - step <= treatment.low)
        below[:, column] = np.where(edge, values + step / 100, values - step)
        above[:, column] = np.where(values == treatment.high, values, values + step)
        return below, above, (above - below)[:, column]

"""The doses at which one curve is reported: those the user asks for, or well-supported ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from causalfx.errors import DataError, listing
from causalfx.formula.treatment import Treatment
from causalfx.rows import Array

TAIL = 0.025  # of the observed doses, left out of the default range at each end
NODES = 256  # at which an average over the observed doses is taken


def round_values(low: float, high: float, most: int) -> Array:
    """Up to `most` evenly spaced round numbers from `low` to `high`."""
    exponent = int(np.floor(np.log10((high - low) / most)))
    for step in np.array([1, 2, 2.5, 5, 10, 20]) * 10.0**exponent:
        multiples = np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1)
        if len(multiples) <= most:
            break
    return np.array([round(value, 1 - exponent) + 0.0 for value in (multiples * step).tolist()])


@dataclass(frozen=True)
class Doses:
    """Matrices of doses have a column for each treatment, in the user's units."""

    treatments: tuple[Treatment, ...]
    weight: Array  # of the pilot's rows
    unit: Array
    atom: float | None  # the lowest dose, if the curve may jump there
    raw: bool  # whether the curve takes the user's units
    context: str = ""  # which level of `by` this is, for errors

    @property
    def first(self) -> Treatment:
        return self.treatments[0]

    def read(self, at: Any) -> Array:
        names = [treatment.name for treatment in self.treatments]
        if isinstance(at, Mapping) and (others := [key for key in at if key not in names]):
            raise DataError(
                f"Give values for {listing(names)} only. The curve averages over "
                f"{listing(others)}, and by= gives one for each level of a column."
            )
        if isinstance(at, Mapping) or hasattr(at, "columns"):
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
        return np.column_stack(np.broadcast_arrays(*values))

    def to_curve(self, doses: Array) -> Array:
        return doses if self.raw else self.to_core(doses)

    def to_core(self, doses: Array) -> Array:
        return np.column_stack([t.to_core(column) for t, column in zip(self.treatments, doses.T)])

    def keys(self, doses: Array) -> dict[str, Any]:
        return {t.name: t.show(column) for t, column in zip(self.treatments, doses.T)}

    @cached_property
    def observed(self) -> Array:
        columns = [
            t.observed if t.levels else np.clip(t.observed, t.low, t.high) for t in self.treatments
        ]
        return np.column_stack(columns).astype(float)

    @cached_property
    def ranges(self) -> Array:
        """For each treatment, where the smooth part of the curve is well supported."""
        columns = [self.observed[self.smooth_rows, 0], *self.observed.T[1:]]
        inner = np.array([np.quantile(c, [TAIL, 1 - TAIL], method="nearest") for c in columns])
        return np.array(
            [(c.min(), c.max()) if a == b else (a, b) for c, (a, b) in zip(columns, inner)]
        )

    @cached_property
    def smooth_rows(self) -> Array:
        return self.observed[:, 0] > (-np.inf if self.atom is None else self.atom)

    def grid(self, count: int, rounded: bool = False) -> Array:
        """About `count` doses across the supported range, after any at which the curve jumps."""
        if self.first.levels:
            return np.arange(len(self.first.levels), dtype=float)[:, None]
        side = max(round(count ** (1 / len(self.treatments))), 3)
        spaced = round_values if rounded else np.linspace
        sides = [spaced(low, high, side) for low, high in self.ranges]
        if rounded:  # a dose that takes few values, such as a count, is shown at those
            seen = [np.unique(column) for column in self.observed.T]
            inside = [v[(v >= low) & (v <= high)] for v, (low, high) in zip(seen, self.ranges)]
            whole = [np.unique(s.round()) if not np.any(v % 1) else s for v, s in zip(seen, sides)]
            sides = [v if len(v) <= side else s for v, s in zip(inside, whole)]
        if self.atom is not None and len(sides) == 1:
            sides[0] = np.r_[self.atom, sides[0][sides[0] > self.atom]]
        return np.array(list(product(*sides)))

    @cached_property
    def typical(self) -> Array:
        """Doses spread as the data are, for tests."""
        if self.first.levels:
            return self.grid(0)
        if len(self.treatments) > 1:
            ordered = self.observed[np.lexsort(self.observed.T)]
            return ordered[np.linspace(0, len(ordered) - 1, 300).astype(int)]
        return np.quantile(self.observed, np.linspace(0.01, 0.99, 50), axis=0, method="nearest")

    @cached_property
    def nodes(self) -> tuple[Array, Array]:
        """Mean doses of small sets of the rows above any jump, and each such row's set."""
        doses, weight = self.observed[self.smooth_rows], self.weight[self.smooth_rows]
        distinct, node = np.unique(
            doses, axis=0 if doses.shape[1] > 1 else None, return_inverse=True
        )
        if doses.shape[1] > 1 or len(distinct) <= NODES:
            return distinct.reshape(len(distinct), -1), node.ravel()
        node = node.ravel() * NODES // len(distinct)
        return (np.bincount(node, weight * doses[:, 0]) / np.bincount(node, weight))[:, None], node

    def around(self, doses: Array, column: int) -> tuple[Array, Array, Array]:
        """Doses just below and above, on the same side of any jump, and the step between."""
        treatment, values = self.treatments[column], doses[:, column]
        step = np.full(len(values), 1e-4 * np.ptp(self.ranges[column]))
        if treatment.transform is not None:
            step = np.where(values == 0, step, np.minimum(step, 1e-4 * np.abs(values)))
        below, above = doses.copy(), doses.copy()
        # At the lowest dose, where a curve may jump or a transform end, the slope is to its right.
        edge = (values >= treatment.low) & (values - step <= treatment.low)
        below[:, column] = np.where(edge, values + step / 100, values - step)
        above[:, column] = np.where(values == treatment.high, values, values + step)
        return below, above, (above - below)[:, column]

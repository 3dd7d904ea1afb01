"""A treatment in the user's terms: its levels or its range, and the way to the core's scale."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from causalfx.data.rows import Array
from causalfx.errors import DataError, FormulaError, listing, suggestion
from causalfx.formula.factors import Factor
from causalfx.formula.terms import Columns

MOST_ARMS = 30
LEAST_ARM_ROWS = 5
REACH = 0.1  # how far past the observed doses, as a share of their range, a curve is reported
UNTREATED = {"control", "ctrl", "placebo", "untreated", "unexposed", "none", "no", "false"}


def _alphabetical(label: Any) -> tuple[float, str]:
    return getattr(label, "left", 0), str(label).casefold()  # intervals go by their left ends


def ordered_levels(counts: Counter, declared: list[Any] | None) -> list[Any]:
    """Sorted, unless the user declared an order. Unused levels are left out."""
    if declared is not None:
        return [label for label in declared if label in counts]
    comparable = all(isinstance(label, int | float) for label in counts)
    levels = sorted(counts, key=None if comparable else _alphabetical)
    whole = all(isinstance(label, float) and label.is_integer() for label in levels)
    return [int(label) for label in levels] if whole else levels


def check_arms(name: str, counts: Counter, least: int) -> None:
    if len(counts) > MOST_ARMS:
        raise DataError(
            f"The treatment {name} has {len(counts):,} levels, and the limit is {MOST_ARMS}. If it "
            "is a dose, store it as numbers and drop any C(). If not, merge levels."
        )
    levels = ordered_levels(counts, None)
    if thin := [f"{level!r} ({counts[level]})" for level in levels if counts[level] < least]:
        raise DataError(
            f"Each level of {name} needs at least {least} complete rows, but these have "
            f"fewer: {listing(thin)}. Merge them with another level or leave them out. If "
            "one is a code for missing, replace it with NaN."
        )


def control_first(factor: Factor, levels: list[Any]) -> list[Any]:
    """The arms, with the reference level moved to the front."""
    name = factor.columns[0]
    if factor.control is None:
        named = [level for level in levels if str(level).strip().casefold() in UNTREATED]
        control = named[0] if len(named) == 1 else levels[0]
    else:
        matches = [lv for lv in levels if lv == factor.control or str(lv) == str(factor.control)]
        if not matches:
            raise DataError(
                f"No complete row has {name} = {factor.control!r}, so that arm is empty. "
                + suggestion(factor.control, levels)
            )
        control = matches[0]
    return [control, *(level for level in levels if level != control)]


class Cell(tuple):
    """A level of each of several treatments."""

    def __str__(self) -> str:
        return f"({', '.join(map(str, self))})"


@dataclass(frozen=True)
class Treatment:
    """`observed` holds the subsample's values in the user's units, or its arms' numbers."""

    name: str
    observed: Array
    levels: tuple[Any, ...] = ()
    low: float = np.nan
    high: float = np.nan
    transform: Columns | None = None
    crossed: tuple[Treatment, ...] = ()  # the treatments whose cells are its levels, if any

    @staticmethod
    def of_cells(parts: tuple[Treatment, ...]) -> Treatment:
        name, sizes = listing(part.name for part in parts), [len(part.levels) for part in parts]
        if (count := np.prod(sizes)) > MOST_ARMS:
            raise DataError(
                f"{name} make {count} cells, and the limit is {MOST_ARMS}. Merge levels."
            )
        cells = tuple(map(Cell, product(*(part.levels for part in parts))))
        observed = np.ravel_multi_index([part.observed for part in parts], sizes)
        return Treatment(name, observed, cells, crossed=parts)

    def apart(self, values: Array) -> list[tuple[Treatment, Array]]:
        """Each treatment that the user named, and its values."""
        if not self.crossed:
            return [(self, values)]
        sizes = [len(part.levels) for part in self.crossed]
        return list(zip(self.crossed, np.unravel_index(values.astype(int), sizes)))

    @property
    def fences(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def written(self) -> str:
        """What stands inside treat()."""
        return self.name if self.transform is None else self.transform.names[0]

    def among(self, rows: Array) -> Treatment:
        """The same treatment in some of the subsample's rows."""
        observed = self.observed[rows]
        low, high = np.clip([observed.min(), observed.max()], self.low, self.high)
        return replace(self, observed=observed, low=low, high=high)

    def read(self, at: Any) -> Array:
        """The user's doses as floats, or levels as their numbers, checked against the data."""
        if self.crossed and isinstance(at, tuple) and not isinstance(at[0], tuple):
            at = [at]
        asked = list(at) if pd.api.types.is_list_like(at) else [at]
        if not asked:
            raise DataError(f"No value of {self.name} was given. Pass at least one.")
        if self.levels:
            return np.array([self._level_number(value) for value in asked], dtype=float)
        try:
            doses = np.array(asked, dtype=float).reshape(len(asked))
        except TypeError, ValueError:
            raise DataError(f"Values of {self.name} must be numbers, as in [1, 2].") from None
        if np.isnan(doses).any():
            raise DataError(f"A value of {self.name} is missing. Leave it out.")
        margin = REACH * (self.high - self.low) * (1 + 1e-9)
        inside = (doses >= self.low - margin) & (doses <= self.high + margin)
        if not inside.all():
            raise DataError(
                f"{self.name} = {doses[~inside][0]:g} is far outside the data, which run from "
                f"{self.low:.6g} to {self.high:.6g}, so the data say nothing about it. Ask for "
                "doses in that range."
            )
        return doses

    def _level_number(self, value: Any) -> int:
        for number, level in enumerate(self.levels):
            both_numbers = isinstance(level, float) and isinstance(value, float | np.floating)
            if np.isclose(level, value, 1e-6, 0) if both_numbers else level == value:
                return number
        raise DataError(
            f"{self.name} is taken as levels, and has no level {value!r}. Choose from "
            f"{listing(map(repr, self.levels), MOST_ARMS, 'or')}."
        )

    def show(self, values: Array) -> Any:
        """What `read` was given."""
        return [self.levels[int(number)] for number in values] if self.levels else values

    def to_core(self, values: Array) -> Array:
        if self.transform is None:
            return values
        return self.transform({self.transform.variables[0]: values})[:, 0]


def check_single_column(columns: Columns, role: str, remedy: str) -> None:
    if columns.width != 1:
        raise FormulaError(f"The {role} {columns.label} gives {columns.width} columns. {remedy}")


def each_apart(treatments: Iterable[Treatment], doses: Array) -> list[tuple[Treatment, Array]]:
    """Each treatment that the user named, and its values. `doses` has a column for each given."""
    return [pair for each, own in zip(treatments, doses.T) for pair in each.apart(own)]

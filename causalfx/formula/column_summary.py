"""The first pass: which rows are complete, and what each column holds in them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from causalfx.data.rows import Array, tails
from causalfx.errors import DataError
from causalfx.formula.factors import Variable
from causalfx.formula.frames import as_codes, as_numbers

MOST_LEVELS = 2000
FEW_VALUES = 5  # a treatment with no more values than this is taken as levels
MOST_REASONS = 12
TEXT_KINDS = ("text", "category", "ordered")


@dataclass(frozen=True)
class Coded:
    """A column of labels within one partition."""

    codes: Array
    labels: list[Any]

    def __getitem__(self, rows: Any) -> Coded:
        return Coded(self.codes[rows], self.labels)

    def counts(self) -> Counter:
        """In the order of first appearance."""
        counts = np.bincount(self.codes, minlength=len(self.labels)).tolist()
        return Counter({self.labels[code]: counts[code] for code in pd.unique(self.codes).tolist()})


@dataclass(frozen=True)
class Reader:
    """Reads the variables of a partition, and applies the one row filter."""

    variables: tuple[Variable, ...]
    kinds: dict[str, str]
    weights: Variable | None = None

    def labelled(self, variable: Variable) -> bool:
        return variable.as_levels or self.kinds[variable.column] in TEXT_KINDS

    def read(self, table: pd.DataFrame) -> tuple[dict[Variable, Any], Array, Counter]:
        """The complete rows' values, which rows those are, and why the others are not."""
        values: dict[Variable, Any] = {}
        absent: dict[str, Array] = {}
        for variable in self.variables:
            series = table[variable.column]
            if self.labelled(variable):
                values[variable] = Coded(*as_codes(series))
                gaps = values[variable].codes < 0
            else:
                values[variable] = as_numbers(series, self.kinds[variable.column])
                gaps = np.isnan(values[variable])
            if gaps.any():
                absent[variable.column] = gaps
        reasons = {f"{column} missing": gaps for column, gaps in absent.items()}
        if len(absent) == len(self.kinds) > 1:
            empty = np.all(list(absent.values()), axis=0)
            reasons = {"empty": empty} | {why: gaps & ~empty for why, gaps in reasons.items()}
        if self.weights is not None and not values[self.weights].all():
            reasons["zero weight"] = values[self.weights] == 0
        if not reasons:
            return values, np.ones(len(table), bool), Counter()
        kept = ~np.any(list(reasons.values()), axis=0)
        dropped = Counter({why: int(rows.sum()) for why, rows in reasons.items() if rows.any()})
        return {variable: column[kept] for variable, column in values.items()}, kept, dropped


@dataclass(frozen=True)
class ColumnSummary:
    """What one partition, or all of them, holds."""

    rows: int
    kept: int
    dropped: Counter
    low: dict[Variable, float]
    high: dict[Variable, float]
    weight: float  # in total
    orders: dict[str, list[list[Any]]]  # of the categories, in each partition
    tails: dict[Variable, Array]  # of each watched number
    nonzero: Counter  # rows of each watched number
    counts: dict[Variable, Counter]  # of labels, and of the watched numbers while they are few
    moments: dict[Variable, list[Array]] = field(default_factory=dict)  # in each partition
    lost_moments: dict[Variable, list[Array]] = field(default_factory=dict)  # of incomplete rows
    lost_counts: dict[Variable, Counter] = field(default_factory=dict)

    @staticmethod
    def of(
        reader: Reader, watched: set[Variable], unlimited: set[Variable], table: pd.DataFrame
    ) -> ColumnSummary:
        values, kept, dropped = reader.read(table)
        weight = kept.sum() if reader.weights is None else values[reader.weights].sum()
        summary = ColumnSummary(
            len(table), int(kept.sum()), dropped, {}, {}, weight, {}, {}, Counter(), {}
        )
        for variable, column in values.items() if summary.kept else ():
            if isinstance(column, Coded):
                if variable not in unlimited:  # a few levels past the limit are enough to refuse it
                    column = column[column.codes <= 2 * MOST_LEVELS]
                summary.counts[variable] = column.counts()
                if reader.kinds[variable.column] in ("category", "ordered"):
                    summary.orders[variable.column] = [
                        table[variable.column].cat.categories.tolist()
                    ]
                continue
            summary.low[variable], summary.high[variable] = column.min(), column.max()
            if np.isinf([summary.low[variable], summary.high[variable]]).any():
                raise DataError(
                    f"{variable.column} has infinite values, perhaps from a division by zero. "
                    "Correct them, or mark them as missing with "
                    "df.replace([np.inf, -np.inf], np.nan)."
                )
            summary.moments[variable] = [_moments(column)]
            if variable in watched:
                summary.tails[variable] = tails(column)
                summary.nonzero[variable] = int(np.count_nonzero(column))
                many = len(np.unique(column[:200])) > FEW_VALUES
                distinct, counts = np.unique(column[:200] if many else column, return_counts=True)
                summary.counts[variable] = Counter(
                    dict(zip(distinct[:50].tolist(), counts.tolist()))
                )
        if dropped:
            summary._add_lost(reader, table[~kept])
        return summary

    def _add_lost(self, reader: Reader, table: pd.DataFrame) -> None:
        if reader.weights is not None:  # a row with no weight was never part of the population
            table = table[as_numbers(table[reader.weights.column], "number") != 0]
        for variable in reader.variables:
            column = Reader((variable,), reader.kinds).read(table)[0][variable]
            if isinstance(column, Coded):
                self.lost_counts[variable] = column.counts()
            elif len(column := column[np.isfinite(column)]):
                self.lost_moments[variable] = [_moments(column)]

    @staticmethod
    def merge(parts: list[ColumnSummary]) -> ColumnSummary:
        rows, kept = sum(part.rows for part in parts), sum(part.kept for part in parts)
        weight = sum(part.weight for part in parts)
        whole = ColumnSummary(rows, kept, Counter(), {}, {}, weight, {}, {}, Counter(), {})
        for part in parts:
            whole.dropped.update(part.dropped)
            for column, orders in part.orders.items():
                whole.orders.setdefault(column, []).extend(orders)
            for variable, ends in part.tails.items():
                whole.tails[variable] = tails(np.r_[whole.tails.get(variable, []), ends])
            whole.nonzero.update(part.nonzero)
            for variable in part.low:
                whole.low[variable] = min(part.low[variable], whole.low.get(variable, np.inf))
                whole.high[variable] = max(part.high[variable], whole.high.get(variable, -np.inf))
            for variable, counts in part.counts.items():
                whole.counts.setdefault(variable, Counter()).update(counts)
            for variable, counts in part.lost_counts.items():
                whole.lost_counts.setdefault(variable, Counter()).update(counts)
            for own, added in (
                (whole.moments, part.moments),
                (whole.lost_moments, part.lost_moments),
            ):
                for variable, moments in added.items():
                    own.setdefault(variable, []).extend(moments)
        return whole

    def declared_order(self, variable: Variable) -> list[Any]:
        """Dask may not know a column's categories, but each partition knows some of them."""
        sorter: TopologicalSorter = TopologicalSorter()
        for order in self.orders[variable.column]:
            for place, label in enumerate(order):
                sorter.add(label, *order[max(place - 1, 0) : place])
        try:
            return list(sorter.static_order())
        except CycleError:
            raise DataError(
                f"The partitions order the categories of {variable.column} in different ways. "
                "Give them one order, with .cat.set_categories()."
            ) from None

    @cached_property
    def complete(self) -> set[Variable]:
        """The variables that hold labels, and are known to have no others than were counted."""
        counted = (v for v, counts in self.counts.items() if counts.total() == self.kept)
        return {
            v
            for v in counted
            if v not in self.low and (v.as_levels or len(self.counts[v]) <= MOST_LEVELS)
        }

    @cached_property
    def reasons(self) -> str:
        """Why rows were dropped, such as "bmi missing in 31, 2 empty"."""
        return reasons_in_words(self.dropped)


def _moments(column: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):  # such sizes are refused later
        return np.array([len(column), column.mean(), column.var()])


def reasons_in_words(counts: Mapping[str, int]) -> str:
    found = +Counter(counts)
    return ", ".join(
        f"{why} in {count:,}" if why != "empty" else f"{count:,} empty"
        for why, count in found.most_common(MOST_REASONS)
    ) + (", and others" if len(found) > MOST_REASONS else "")

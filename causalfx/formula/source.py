"""The caller's data as a result remembers it, to answer row by row or by another column."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from causalfx.data.rows import Array, Rows
from causalfx.errors import DataError
from causalfx.formula.encoder import Encoder
from causalfx.formula.factors import Variable, no_such_column
from causalfx.formula.frames import Frame, as_codes, as_numbers, column_names
from causalfx.formula.text_checks import check_spellings
from causalfx.formula.treatment import ordered_levels

MOST_GROUPS = 50


@dataclass(frozen=True)
class Source:
    data: Any
    frame: Frame
    encoder: Encoder

    @cached_property
    def kept(self) -> Array:
        read = self.encoder.levels.reader.read
        return np.concatenate(self.frame.partitions().map(lambda part: read(part)[1]).collect())

    def grouping(self, by: Any) -> tuple[str, list[Any], Callable[[Rows], Array]]:
        """The name and labels of groups, and a function that gives each row's number among them."""
        self._check_baseline(by if isinstance(by, str) else getattr(by, "name", None))
        if self.frame.lazy:
            for column, variable in enumerate(self.encoder.splitters):
                if (
                    isinstance(by, str)
                    and by == variable.column
                    and variable in self.encoder.levels.labels
                ):
                    return (
                        by,
                        _few(by, list(self.encoder.levels.labels[variable])),
                        partial(_level, column),
                    )
            raise DataError("With Dask, by= names a column that the formula has as text or in C().")
        series = self._series(by)
        codes, labels = as_codes(series[self.kept])
        if np.any(codes < 0):
            raise DataError(
                f"{series.name} is missing in {np.sum(codes < 0):,} of the fitted rows. Give those "
                "rows a label of their own, for instance with fillna."
            )
        check_spellings(str(series.name), [v for v in labels if isinstance(v, str)])
        declared = (
            series.dtype.categories.tolist() if getattr(series.dtype, "ordered", False) else None
        )
        ordered = ordered_levels(Counter(_few(series.name, labels)), declared)
        numbers = np.array([ordered.index(label) for label in labels])[codes]
        return str(series.name), ordered, lambda rows: numbers[rows.position]

    def numbers(self, column: str) -> Callable[[Rows], Array] | None:
        """A function that gives each row's value in a column, or None if it holds labels."""
        if not isinstance(column, str):
            raise DataError("Name a column of the data, as in effect_curve('age').")
        self._check_baseline(column)
        if column not in (names := column_names(self.data)):
            raise DataError(no_such_column(column, names))
        if (kind := Frame.of(self.data, [column]).kind(column)) in ("date", "duration"):
            raise DataError(f"{column} holds {kind}s. Add it to the data as a number of days.")
        if kind != "number" or Variable(column, as_levels=True) in self.encoder.splitters:
            return None
        if Variable(column) in self.encoder.splitters:
            return partial(_splitter, self.encoder.splitters.index(Variable(column)))
        if self.frame.lazy:
            raise DataError("With Dask, the column must be one that may define groups.")
        values = as_numbers(self._series(column), kind)[self.kept]
        if gaps := np.sum(~np.isfinite(values)):
            raise DataError(
                f"{column} is missing or infinite in {gaps:,} of the fitted rows. Fill it in, or "
                "fit without those rows."
            )
        return lambda rows: values[rows.position]

    def is_column(self, by: Any) -> bool:
        """Whether `by` is a column that the fitted data had, or bears the name of one."""
        return isinstance(by, str) or getattr(by, "name", None) in column_names(self.data)

    def _check_baseline(self, name: Any) -> None:
        roles: list[Any] = [self.encoder.outcome, *self.encoder.doses]
        columns = {v.column for role in roles for v in getattr(role, "variables", [role])}
        if name in {*columns, *self.frame.outcomes}:
            raise DataError(
                f"{name} is the outcome or the treatment, so it cannot also define groups. Group "
                "by something measured before treatment."
            )

    def _series(self, by: Any) -> pd.Series:
        series, origin = self._given(by), self.frame.origin
        return series if origin is None else series.iloc[origin]

    def _given(self, by: Any) -> pd.Series:
        if isinstance(by, str):
            if by not in (names := column_names(self.data)):
                raise DataError(no_such_column(by, names))
            return Frame.of(self.data, [by]).table[by]
        index = Frame.of(self.data, column_names(self.data)[:1]).table.index
        if (
            np.ndim(by) != 1
            or len(by) != len(index)
            or (isinstance(by, pd.Series) and not by.index.equals(index))
        ):
            raise DataError(
                f"by= takes a column's name, or one label for each of the data's {len(index):,} "
                "rows, on the same index."
            )
        return pd.Series(by, name=getattr(by, "name", None) or "group")


def _few(name: Any, labels: list[Any]) -> list[Any]:
    if len(labels) > MOST_GROUPS:
        raise DataError(
            f"{name} has {len(labels):,} values, and the limit is {MOST_GROUPS} groups. Group it "
            f"first, as in effects(pd.qcut(df[{name!r}], 4))."
        )
    return labels


def _splitter(column: int, rows: Rows) -> Array:
    return rows.splitters[:, column]


def _level(column: int, rows: Rows) -> Array:
    return rows.splitters[:, column].astype(int)

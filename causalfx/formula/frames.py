"""The caller's data as pandas partitions, and its columns as floats or labels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from causalfx.chunks import Chunks
from causalfx.errors import DataError, listing
from causalfx.rows import Array

PARTITION_ROWS = 50_000
PARTITION_CELLS = 2_000_000
EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
_INFERRED_KINDS = {
    "boolean": "flag",
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "empty"], "number"),
    **dict.fromkeys(["date", "datetime", "datetime64"], "date"),
    **dict.fromkeys(["timedelta", "timedelta64"], "duration"),
    **dict.fromkeys(["string", "mixed", "mixed-integer", "period", "interval"], "text"),
}


def _library(data: Any) -> str:
    return type(data).__module__.split(".")[0]


def is_dask(data: Any) -> bool:
    return hasattr(data, "to_delayed") and hasattr(data, "columns")


def column_names(data: Any) -> list[str]:
    if isinstance(data, Mapping):
        return [str(name) for name in data]
    eager_polars = _library(data) == "polars" and hasattr(data, "get_column")
    if not (isinstance(data, pd.DataFrame) or is_dask(data) or eager_polars):
        remedy = "Call .collect() on it first." if _library(data) == "polars" else ""
        raise DataError(
            "data must be a pandas, Polars or Dask data frame, or a dict of columns, not "
            f"{type(data).__name__}. {remedy or 'Read a file with pandas, and pass it second.'}"
        )
    return [str(name) for name in data.columns]


@dataclass(frozen=True)
class Frame:
    """The columns that a fit uses. Nothing is copied unless it has to be converted."""

    table: Any  # pandas or Dask

    @staticmethod
    def of(data: Any, columns: list[str]) -> "Frame":
        names = column_names(data)
        if twice := [name for name, n in Counter(names).items() if n > 1 and name in columns]:
            raise DataError(f"Two columns are named {listing(twice)}. Rename or drop one of them.")
        keys = dict(zip(names, data if isinstance(data, Mapping) else data.columns))
        if is_dask(data):
            return Frame(data[[keys[c] for c in columns]].rename(columns=str))
        if isinstance(data, pd.DataFrame):
            arrays = {column: data[keys[column]] for column in columns}
            return Frame(pd.DataFrame(arrays, copy=False))
        return Frame(_from_columns({column: data[keys[column]] for column in columns}))

    @property
    def lazy(self) -> bool:
        return is_dask(self.table)

    def partitions(self) -> Chunks:
        if self.lazy:
            return Chunks(self.table.to_delayed(), lazy=True)
        rows, width = self.table.shape
        count = -(-rows // min(PARTITION_ROWS, PARTITION_CELLS // width))
        count += count % 2 if rows > 20_000 else 0  # an even number keeps two cores busy
        edges = np.linspace(0, rows, max(count, 1) + 1).astype(int)
        return Chunks([self.table.iloc[start:end] for start, end in zip(edges, edges[1:])])

    def kind(self, column: str) -> str:
        """One of number, flag, date, duration, text, category and ordered."""
        series = self.table[column].head(0, compute=False) if self.lazy else self.table[column]
        dtype = series.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return "ordered" if dtype.ordered else "category"
        if types.is_object_dtype(dtype):
            kind = _INFERRED_KINDS.get("string" if self.lazy else types.infer_dtype(series))
        else:
            numbers = "number" if types.is_numeric_dtype(dtype) else "text"
            kind = {"b": "flag", "M": "date", "m": "duration", "c": None}.get(dtype.kind, numbers)
        if kind is None:
            raise DataError(
                f"{column} holds values of a kind that cannot be modelled. Convert it to real "
                "numbers, dates or text."
            )
        return kind


def _from_columns(columns: dict[str, Any]) -> pd.DataFrame:
    for name, values in columns.items():
        if _library(values) == "polars":
            columns[name] = values.to_numpy()
            if type(values.dtype).__name__ == "Enum":
                levels = values.dtype.categories.to_list()
                columns[name] = pd.Categorical(columns[name], levels, ordered=True)
            elif type(values.dtype).__name__ == "Categorical":
                columns[name] = pd.Categorical(columns[name])
    try:
        return pd.DataFrame(columns, copy=False)
    except (ValueError, TypeError) as error:
        raise DataError(
            f"The columns do not form a table ({error}). Give each as a one-dimensional "
            "sequence of the same length."
        ) from None


def as_numbers(series: pd.Series, kind: str) -> Array:
    """Float64, so that no small integer overflows. Dates and durations count days."""
    if kind in ("date", "duration"):
        values = series.astype(object) if isinstance(series.dtype, pd.ArrowDtype) else series
        elapsed = pd.to_datetime(values, utc=True) - EPOCH if kind == "date" else values
        series = pd.to_timedelta(elapsed) / pd.Timedelta(days=1)
    if series.dtype == np.float64:
        return series.to_numpy()
    return series.to_numpy(dtype=np.float64, na_value=np.nan)


def as_codes(series: pd.Series) -> tuple[Array, list[Any]]:
    """Each row's number among the labels, or -1 if it is missing, and the labels."""
    try:
        codes, labels = series.factorize()
    except (TypeError, NotImplementedError):
        raise DataError(
            f"{series.name} holds lists or other compound values. Give one value in each cell."
        ) from None
    if series.dtype == np.float32:  # 0.1 is to be called 0.1
        return codes, [float(str(label)) for label in labels.to_numpy()]
    return codes, labels.tolist()

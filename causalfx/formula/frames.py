"""The caller's data as pandas partitions, and its columns as floats or labels."""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals import dependencies
from pandas.api import types

from causalfx.data.chunks import Chunks
from causalfx.data.rows import Array
from causalfx.errors import DataError, listing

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


def is_dask(data: Any) -> bool:
    return dependencies.is_dask_dataframe(data)


def column_names(data: Any) -> list[str]:
    if isinstance(data, Mapping):
        return [str(name) for name in data]
    if isinstance(data, pd.DataFrame) or is_dask(data) or dependencies.is_polars_dataframe(data):
        return [str(name) for name in data.columns]
    remedy = "Call .collect() on it first." if dependencies.is_polars_lazyframe(data) else ""
    raise DataError(
        "data must be a pandas, Polars or Dask data frame, or a dict of columns, not "
        f"{type(data).__name__}. {remedy or 'Read a file with pandas, and pass it second.'}"
    )


def snapshot(data: Any) -> Any:
    """A copy that no later edit of `data`, or of the arrays beneath it, can reach."""
    column_names(data)
    if isinstance(data, Mapping):
        return {name: deepcopy(_as_array(values)) for name, values in data.items()}
    if dependencies.is_polars_dataframe(data):
        return data[np.arange(len(data))]  # its clone would share NumPy's memory
    return data.copy()


@dataclass(frozen=True)
class Frame:
    """The columns that a fit uses. Nothing is copied unless it has to be converted."""

    table: Any  # pandas or Dask
    origin: Array | None = None  # the caller's row for each row, if cells were taken apart
    outcomes: tuple[str, ...] = ()  # the caller's columns, if the outcome was made from them
    imputed: bool = False  # whether some covariates are not the caller's own

    @staticmethod
    def of(data: Any, columns: list[str]) -> Frame:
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


def _as_array(values: Any) -> Any:
    """Whole numbers stay whole beside a gap, since as floats long IDs would merge."""
    if isinstance(values, list | tuple) and any(value is None for value in values):
        return np.array(values, dtype=object)
    if not dependencies.is_polars_series(values):
        return values
    series = nw.from_native(values, series_only=True)
    if series.dtype.is_integer() and series.null_count():
        return pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    if isinstance(series.dtype, nw.Enum):
        return pd.Categorical(series.to_numpy(), list(series.dtype.categories), ordered=True)
    is_category = series.dtype == nw.Categorical
    return pd.Categorical(series.to_numpy()) if is_category else series.to_numpy()


def _from_columns(columns: dict[str, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame({name: _as_array(columns[name]) for name in columns}, copy=False)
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
    except TypeError, NotImplementedError:
        raise DataError(
            f"{series.name} holds lists or other compound values. Give one value in each cell."
        ) from None
    if series.dtype == np.float32:  # 0.1 is to be called 0.1
        return codes, [float(str(label)) for label in labels.to_numpy()]
    return codes, labels.tolist()

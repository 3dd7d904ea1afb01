"""The frozen recipe that turns a partition, or new data, into the core's rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalfx.data.rows import Array, Rows
from causalfx.errors import DataError, listing
from causalfx.formula.column_summary import TEXT_KINDS, Coded, Reader
from causalfx.formula.factors import Variable, no_such_column
from causalfx.formula.frames import Frame, column_names
from causalfx.formula.terms import Columns, Values


@dataclass(frozen=True)
class Levels:
    """Imposes one list of levels on a variable in every partition."""

    reader: Reader
    labels: dict[Variable, pd.Index]

    def read(self, table: pd.DataFrame) -> tuple[Values, Array]:
        values, kept, _ = self.reader.read(table)
        return {v: self.impose(v, column) for v, column in values.items()}, kept

    def impose(self, variable: Variable, column: Any) -> Any:
        if not isinstance(column, Coded):
            return column
        known = self.labels[variable]
        codes = known.get_indexer(pd.Index(column.labels, dtype=object))[column.codes]
        if np.any(codes < 0):
            unknown = [repr(column.labels[code]) for code in np.unique(column.codes[codes < 0])]
            raise DataError(
                f"{variable.column} has {listing(unknown)}, which the fitted data did not. Its "
                f"levels are {listing(map(repr, known), 12)}. Recode or leave out those rows."
            )
        dtype = pd.CategoricalDtype(known, self.reader.kinds[variable.column] == "ordered")
        return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


def _numbers(column: Any) -> Array:
    return column.codes if isinstance(column, pd.Categorical) else column


def _side_by_side(columns: list[Array], count: int, dtype: type) -> Array:
    """One matrix whose columns are contiguous, which is how the core reads them."""
    parts = [np.atleast_2d(column.T) for column in columns]
    return np.concatenate([np.empty((0, count), dtype), *parts], dtype=dtype, casting="unsafe").T


@dataclass(frozen=True)
class Encoder:
    """A variable in place of `Columns` stands for its level numbers."""

    levels: Levels
    outcome: Columns | Variable | None
    doses: tuple[Columns | Variable, ...]
    numeric: tuple[Columns | Variable, ...]
    factors: tuple[Variable, ...]
    splitters: tuple[Variable, ...] = ()
    weights: Variable | None = None
    clusters: tuple[Variable, ...] = ()
    strata: Variable | None = None
    absorbed: tuple[Variable, ...] = ()
    by: Variable | None = None
    propensity: tuple[Variable | float, ...] = ()
    weight_scale: float = 1.0
    event: Variable | None = None

    def sizes(self, variables: tuple[Variable, ...]) -> tuple[int, ...]:
        return tuple(len(self.levels.labels[variable]) for variable in variables)

    def encode(self, values: Values, position: Array) -> Rows:
        count = len(position)

        def evaluate(part: Any, default: float = 0.0) -> Array:
            if isinstance(part, Columns):
                return part(values)
            if isinstance(part, Variable):
                return _numbers(values[part])
            return np.full(count, default if part is None else part)

        def matrix(parts: Any, dtype: type = np.float64) -> Array:
            return _side_by_side([evaluate(part) for part in parts], count, dtype)

        unit = evaluate(self.clusters[0]).astype(np.int64) if self.clusters else position
        if self.strata is not None:  # surveys number their clusters afresh in each stratum
            unit = unit * len(self.levels.labels[self.strata]) + evaluate(self.strata)
        dose, arms = matrix(self.doses), tuple(d for d in self.doses if isinstance(d, Variable))
        if len(arms) > 1:  # the core sees each cell as one arm
            dose = 1.0 * np.ravel_multi_index(tuple(dose.T.astype(int)), self.sizes(arms))[:, None]
        starts = np.cumsum([0, *self.sizes(self.absorbed)], dtype=np.int32)[:-1]
        return Rows(
            outcome=matrix([self.outcome])[:, 0],
            event=matrix([self.event] if self.event else []),
            dose=dose,
            numeric=matrix(self.numeric),
            codes=matrix(self.factors, np.int32),
            weight=evaluate(self.weights, 1.0) / self.weight_scale,
            unit=unit,
            crossed=matrix(self.clusters[1:], np.int64),
            absorbed=matrix(self.absorbed, np.int32) + starts,
            position=position,
            level=evaluate(self.by).astype(np.int32),
            splitters=matrix(self.splitters),
            propensity=matrix(self.propensity),
        )

    def partition_rows(self, part: tuple[pd.DataFrame, int]) -> Rows:
        """`part` is a partition, and how many complete rows come before it."""
        values, kept = self.levels.read(part[0])
        return self.encode(values, part[1] + np.arange(kept.sum()))

    def restricted(self, splitters: list[int] | None, with_propensity: bool) -> Encoder:
        """An encoder for new data, which needs only the covariates, or only some splitters."""
        bare = Encoder(self.levels, None, (), self.numeric, self.factors, self.splitters)
        if splitters is not None:
            chosen = [v if i in splitters else None for i, v in enumerate(self.splitters)]
            bare = replace(bare, numeric=(), factors=(), splitters=tuple(chosen))  # type: ignore[arg-type]
        if with_propensity:
            bare = replace(bare, propensity=self.propensity)
        parts = [*bare.numeric, *bare.factors, *bare.splitters, *bare.propensity]
        parts = [part for part in parts if isinstance(part, Columns | Variable)]
        needed = tuple(dict.fromkeys(v for p in parts for v in getattr(p, "variables", [p])))
        kinds = {v.column: self.levels.reader.kinds[v.column] for v in needed}
        labels = {v: known for v, known in self.levels.labels.items() if v in needed}
        return replace(bare, levels=Levels(Reader(needed, kinds), labels))

    def new_rows(self, data: Any) -> tuple[Rows, Array, pd.Index]:
        """The complete rows of new data, which rows they are, and the data's index."""
        names, kinds = column_names(data), self.levels.reader.kinds
        for column in kinds:
            if column not in names:
                raise DataError(no_such_column(column, names))
        frame = Frame.of(data, list(kinds) or names[:1])
        for variable in self.levels.reader.variables:
            _check_same_kind(variable, self.levels.reader, frame)
        values, kept = self.levels.read(frame.table)
        rows = self.encode(values, np.arange(kept.sum()))
        for variable, column in values.items():
            if np.isinf(_numbers(column)).any():
                raise DataError(f"{variable.column} has infinite values. Replace them with NaN.")
        return rows, kept, frame.table.index


def _check_same_kind(variable: Variable, reader: Reader, frame: Frame) -> None:
    fitted, given = reader.kinds[variable.column], frame.kind(variable.column)
    if reader.labelled(variable) or fitted == given or {fitted, given} == {"number", "flag"}:
        return
    if frame.table[variable.column].notna().any():
        raise DataError(
            f"{variable.column} held {fitted}s when the model was fitted, but now holds "
            f"{'labels' if given in TEXT_KINDS else given + 's'}. Convert it, for instance with "
            "pd.to_numeric or pd.to_datetime."
        )

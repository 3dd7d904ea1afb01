"""The gaps that missing="adjust" fills: in the covariates, and in the outcome."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from causalfx.data.rows import Array, Rows
from causalfx.errors import DataError
from causalfx.formula.column_summary import Reader, reasons_in_words
from causalfx.formula.encoder import Encoder
from causalfx.formula.frames import Frame
from causalfx.formula.roles import Roles
from causalfx.formula.terms import Values

LEAST_PRESENT = 10  # values of a column, for the others to be imputed


@dataclass(frozen=True)
class Incomplete:
    """Rows are numbered by their positions among those that are used."""

    frame: Frame
    used: Array  # the table's rows that lack nothing else
    absent: dict[str, Array]  # for each column that may have gaps
    covariates: list[str]
    observed: Array  # whether each row has its outcome

    @staticmethod
    def of(roles: Roles, frame: Frame) -> Incomplete:
        if frame.lazy:
            raise DataError(
                "missing='adjust' needs all the rows in memory. Call .compute() on the columns "
                "that you need, or on a sample."
            )
        kinds = {variable.column: frame.kind(variable.column) for variable in roles.variables}
        needed = {variable.column for variable in roles.indispensable}
        reader = Reader(
            tuple(v for v in roles.variables if v.column in needed), kinds, roles.weights
        )
        used = np.flatnonzero(reader.read(frame.table)[1])
        absent = {
            v.column: ~Reader((v,), kinds).read(frame.table)[1][used]
            for v in roles.variables
            if v.column not in needed
        }
        outcome = [absent[c] for c in roles.parsed.outcome.columns if c in absent]
        adjusted = {c for term in roles.parsed.covariates for f in term for c in f.columns}
        observed = ~np.any([np.zeros(len(used), bool), *outcome], axis=0)
        found = Incomplete(frame, used, absent, sorted(adjusted), observed)
        found.check(np.arange(len(used)), "")
        if frame.origin is not None and found.count:
            raise DataError(
                "missing='adjust' cannot fill gaps in the cells of cbind(). Give one row for each "
                "trial, or pass missing='drop'."
            )
        return found

    def check(self, position: Array, where: str) -> None:
        for column, gaps in self.absent.items():
            if gaps[position].any() and (present := np.sum(~gaps[position])) < LEAST_PRESENT:
                raise DataError(
                    f"{column} has {present} values{where}, and {LEAST_PRESENT} are needed to "
                    "adjust for its gaps. Leave that column out, or pass missing='drop'."
                )

    @property
    def count(self) -> int:
        """Of the rows with a gap."""
        return int(np.any(list(self.absent.values()), axis=0).sum())

    @property
    def reasons(self) -> str:
        return reasons_in_words({f"{c} missing": gaps.sum() for c, gaps in self.absent.items()})

    @cached_property
    def covariate_gaps(self) -> Array:
        none = np.zeros(len(self.used), bool)
        gaps = [self.absent.get(column, none) for column in self.covariates]
        return np.reshape(gaps, (len(gaps), len(none))).astype(bool)

    def filled(self, donors: Array | None = None) -> Frame:
        """With the covariates of `donors`. Other gaps get stand-ins, to keep their rows."""
        given, columns = dict(zip(self.covariates, () if donors is None else donors)), {}
        for column, gaps in self.absent.items():
            if gaps.any():
                rows, series = np.arange(len(self.frame.table)), self.frame.table[column]
                stand_ins = np.resize(np.flatnonzero(~gaps), len(gaps))
                rows[self.used[gaps]] = self.used[given.get(column, stand_ins)[gaps]]
                columns[column] = series.take(rows).set_axis(series.index)
        table = self.frame.table.assign(**columns)
        return replace(self.frame, table=table, imputed=donors is not None)


@dataclass(frozen=True)
class Recoder:
    """Encodes some rows, with other rows' covariates in the place of their own."""

    encoder: Encoder
    values: Values
    covariates: list[str]

    def columns(self) -> list[Array]:
        """Each covariate, as floats or as its levels' numbers."""
        own = {variable.column: column for variable, column in self.values.items()}
        found = (own[name] for name in self.covariates)
        return [each.codes if isinstance(each, pd.Categorical) else each for each in found]

    def __call__(self, donors: Array, position: Array) -> Rows:
        rows = dict(zip(self.covariates, donors))
        values = {v: own[rows.get(v.column, position)] for v, own in self.values.items()}
        return self.encoder.encode(values, position)

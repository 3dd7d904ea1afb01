"""Bases of the covariates. Each turns rows into an array of the shape (columns, rows)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal

import numpy as np

from causalfx.core.model.splines import Spline
from causalfx.data.rows import Array, Rows, Sample, Schema


class Table:
    """Some rows, and the bases that have been evaluated on them, each only once."""

    def __init__(self, rows: Rows, given: dict[Basis, Array] | None = None) -> None:
        self.rows, self._values = rows, given or {}

    def __getitem__(self, basis: Basis) -> Array:
        if basis not in self._values:
            self._values[basis] = basis.evaluate(self)
        return self._values[basis]


def totals(sample: Sample, table: Table, *measures: Callable[[Table], Any]) -> tuple:
    """Several measures of all the rows, in one pass. `table` is the subsample's."""
    if sample.small:
        return _measured(measures, table)
    return sample.total(partial(_measured_rows, measures))


def _measured(measures: tuple[Callable[[Table], Any], ...], table: Table) -> tuple:
    return tuple(measure(table) for measure in measures)


def _measured_rows(measures: tuple[Callable[[Table], Any], ...], rows: Rows) -> tuple:
    return _measured(measures, Table(rows))


class Basis:
    """Subclasses are frozen dataclasses with `eq=False`, so that a table knows them by identity."""

    kind: ClassVar[str]  # how model() describes it

    def evaluate(self, table: Table) -> Array:
        raise NotImplementedError

    def variables(self) -> set[int]:
        """The covariates that it depends on, by their places among the numbers and dummies."""
        raise NotImplementedError

    def finer(self, table: Table, coef: Array) -> list[Basis]:
        """If it only approximates, bases that take up some of what it leaves at this fit."""
        return []


@dataclass(frozen=True)
class Constant(Basis):
    kind = "constant"

    def evaluate(self, table: Table) -> Array:
        return np.ones((1, len(table.rows)))

    def variables(self) -> set[int]:
        return set()


CONSTANT = Constant()


@dataclass(frozen=True, eq=False)
class Standardised(Basis):
    """The numeric covariates, then the factors' dummies, then how far any outlier lies out."""

    kind = "linear"

    schema: Schema
    centre: Array
    scale: Array
    shares: Array  # of the factors' levels

    @staticmethod
    def fit(rows: Rows, schema: Schema) -> Standardised:
        winsorised = np.clip(rows.numeric, *schema.limits.T)
        spread, width = winsorised.std(0), schema.limits[:, 1] - schema.limits[:, 0]
        scale = np.where(spread > 1e-9 * width, spread, width + 1.0)
        counts = [np.bincount(c, minlength=n) for c, n in zip(rows.codes.T, schema.factor_sizes)]
        return Standardised(schema, winsorised.mean(0), scale, np.r_[[], *counts] / len(rows))

    @cached_property
    def origins(self) -> Array:
        """The covariate behind each column."""
        own = np.arange(len(self.centre) + len(self.shares))
        return np.r_[own, np.flatnonzero(self.schema.outlying)]

    @cached_property
    def owners(self) -> Array:
        """Likewise, but with one number for all of a factor's dummies."""
        sizes = [1] * len(self.centre) + list(self.schema.factor_sizes)
        return np.repeat(np.arange(len(sizes)), sizes)[self.origins]

    def evaluate(self, table: Table) -> Array:
        rows, end = table.rows, len(self.centre)
        out = np.empty((len(self.origins), len(rows)))
        np.subtract(rows.numeric.T, self.centre[:, None], out=out[:end])
        out[:end] /= self.scale[:, None]
        out[end : end + len(self.shares)] = -2 * self.shares[:, None]
        for codes, size in zip(rows.codes.T, self.schema.factor_sizes):
            out[end + codes, np.arange(len(rows))] += 2  # as far apart as a balanced 0/1 column
            end += size
        for excess, column in enumerate(np.flatnonzero(self.schema.outlying), end):
            limits = (self.schema.limits[column] - self.centre[column]) / self.scale[column]
            winsorised = np.clip(out[column], *limits)
            out[excess], out[column] = out[column] - winsorised, winsorised
        return out

    def variables(self) -> set[int]:
        return set(self.origins.tolist())


@dataclass(frozen=True, eq=False)
class Linear(Basis):
    """Some of the standardised columns."""

    kind = "linear"

    source: Standardised
    columns: Array

    def evaluate(self, table: Table) -> Array:
        return table[self.source][self.columns]

    def variables(self) -> set[int]:
        return set(self.source.origins[self.columns].tolist())


@dataclass(frozen=True, eq=False)
class Indicators(Basis):
    """Of some values of a label that is no covariate, such as a row's group."""

    kind = "indicators"

    label: Callable[[Rows], Array]
    values: Array

    def evaluate(self, table: Table) -> Array:
        return 1.0 * (self.label(table.rows) == self.values[:, None])

    def variables(self) -> set[int]:
        return set()


@dataclass(frozen=True, eq=False)
class Smooth(Basis):
    """A spline basis in another basis of one column."""

    kind = "spline"

    source: Basis
    spline: Spline
    table: Array  # the functions that are used, at the spline's evenly spaced places

    @staticmethod
    def fit(source: Basis, table: Table, rank: int) -> Smooth | None:
        """None if the column has too few values to bend."""
        values = table[source][0]
        distinct = len(np.unique(values[:: len(values) // 2000 + 1].round(9)))
        if distinct < 3:
            return None
        spline = Spline.fit(values, np.array([values.min(), values.max()]), min(rank, distinct - 2))
        functions = spline.table
        if spline.warp.bent:  # an effect may be straight on the warped scale
            places, own = np.linspace(0, 1, functions.shape[1]), spline.place(values)
            functions = np.vstack([(places - own.mean()) / own.std(), functions])
        return Smooth(source, spline, functions)

    def evaluate(self, table: Table) -> Array:
        return self.spline.look_up(table[self.source][0], self.table)

    def variables(self) -> set[int]:
        return self.source.variables()

    def finer(self, table: Table, coef: Array) -> list[Basis]:
        """The next functions in the series, and for an index the change from moving its weights."""
        bases: list[Basis] = []
        both = Smooth.fit(self.source, table, 2 * len(self.table))
        if both and len(both.table) > len(self.table) + 1:
            bases.append(replace(both, table=both.table[len(self.table) :]))
        if isinstance(self.source, Index):
            slope = np.gradient(coef @ self.table)
            bases.append(
                Tangent((replace(self, table=slope[None] / slope.std()), *self.source.parts))
            )
        return bases


@dataclass(frozen=True, eq=False)
class Combined(Basis):
    """What the bases that are made of other bases share."""

    parts: tuple[Basis, ...]

    def variables(self) -> set[int]:
        return variables_of(self.parts)


@dataclass(frozen=True, eq=False)
class Stack(Combined):
    """Several bases under one prior variance."""

    kind = "spline"

    def evaluate(self, table: Table) -> Array:
        return np.vstack([table[part] for part in self.parts])


@dataclass(frozen=True, eq=False)
class Index(Combined):
    """A weighted sum of the columns of other bases, with mean 0 and variance 1."""

    kind = "index"

    weights: tuple[Array, ...]
    centre: float = 0.0
    predicts: Literal["outcome", "treatment", None] = None

    @staticmethod
    def fit(
        parts: Iterable[tuple[Basis, Array]],
        table: Table,
        predicts: Literal["outcome", "treatment", None] = None,
    ) -> Index:
        bases, weights = zip(*parts)
        values = Index(bases, weights).evaluate(table)
        scale = values.std() or 1.0
        return Index(bases, tuple(w / scale for w in weights), values.mean() / scale, predicts)

    def evaluate(self, table: Table) -> Array:
        total = sum(weights @ table[part] for part, weights in zip(self.parts, self.weights))
        return np.atleast_2d(total - self.centre)


@dataclass(frozen=True, eq=False)
class Tangent(Combined):
    """A curve's slope times each column of its index. Fitting it is a Gauss-Newton step."""

    kind = "tangent"

    def evaluate(self, table: Table) -> Array:
        slope, *inputs = (table[part] for part in self.parts)
        return slope * np.vstack(inputs)


def variables_of(bases: Iterable[Basis]) -> set[int]:
    return set().union(*(basis.variables() for basis in bases))

"""The numbers that the formula layer hands to the core."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from causalfx.data.chunks import Chunks, add

type Array = np.ndarray
TAIL_ROWS = 100
BATCH_ROWS = 4096  # the features of this many rows stay in the processor's cache


def scramble(ids: Array, seed: int, stream: int) -> Array:
    """A uniform number for each id (SplitMix64), the same however the rows are partitioned."""
    start = np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)
    bits = start + ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return (bits >> np.uint64(11)) / 2.0**53


def tails(values: Array) -> Array:
    """The lowest and the highest few of each column, in order, which a subsample would miss."""
    if len(values) <= 2 * TAIL_ROWS:
        return np.sort(values, axis=0)
    parted = np.partition(values, [TAIL_ROWS, -TAIL_ROWS], axis=0)
    return np.sort(np.concatenate([parted[:TAIL_ROWS], parted[-TAIL_ROWS:]]), axis=0)


def with_tails(values: Array, ends: Array) -> Array:
    """A subsample of one column, with its ends replaced by the `tails` of all the rows."""
    if len(ends) < 2 * TAIL_ROWS:
        return ends
    inner = (values > ends[TAIL_ROWS - 1]) & (values < ends[TAIL_ROWS])
    at_edge = np.isin(values, ends[TAIL_ROWS - 1 : TAIL_ROWS + 1])
    return np.r_[ends, values[inner | (at_edge & (np.sum(at_edge) > TAIL_ROWS))]]


@dataclass(frozen=True)
class Rows:
    """Some complete rows. Every array is read-only and has one entry for each row."""

    outcome: Array
    dose: Array  # a column for each treatment; an arm is its level's number
    numeric: Array  # covariates
    codes: Array  # level numbers of the covariates with three or more levels
    weight: Array
    unit: Array  # what is sampled independently: the cluster's number, or else the row's
    position: Array  # the row's place in the caller's data
    level: Array  # of `by`
    splitters: Array  # raw values or level numbers of the columns that may define subgroups
    propensity: Array  # one column if it is known, else none

    def __post_init__(self) -> None:
        for array in vars(self).values():
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.outcome)

    def __getitem__(self, which: Any) -> Rows:
        return Rows(**{name: array[which] for name, array in vars(self).items()})

    @property
    def arm(self) -> Array:
        return self.dose[:, 0].astype(np.intp)

    def batches(self, size: int = BATCH_ROWS) -> Iterator[Rows]:
        return (self[start : start + size] for start in range(0, len(self), size))

    @staticmethod
    def stack(parts: Sequence[Rows]) -> Rows:
        names = [field.name for field in fields(Rows)]
        return Rows(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@dataclass(frozen=True)
class Schema:
    """What the columns of `Rows` hold."""

    arms: int  # 0 for a continuous treatment
    binary: bool  # whether every outcome is 0 or 1
    outcome_limits: tuple[float, float]
    factor_sizes: tuple[int, ...]
    limits: Array  # lowest and highest value of each numeric covariate, outliers aside
    outlying: Array  # which of them have values beyond those limits
    dose_tails: Array  # the lowest and highest doses of all the rows, with a column for each dose
    dose_fences: Array  # the range of each dose, less lone outliers and likely codes for missing
    clustered: bool

    def clusters(self, rows: Rows) -> Array | None:
        return rows.unit if self.clustered else None


@dataclass(frozen=True)
class Sample:
    """All the rows, wherever they live, and a random subsample of them that is in memory.

    The subsample fixes every choice of features. With a few thousand rows it is the whole sample.
    """

    chunks: Chunks
    subsample: Rows
    schema: Schema
    count: int
    units: int
    seed: int

    @property
    def small(self) -> bool:
        return len(self.subsample) == self.count

    def total(self, measure: Callable[[Rows], Any]) -> Any:
        """One pass: the sum of `measure` over batches of rows."""
        return self.chunks.map(partial(_sum_over_batches, measure)).total()

    def gather(self) -> Rows:
        """Every row in memory, for the methods that need them so."""
        return self.subsample if self.small else Rows.stack(self.chunks.collect())

    def where(self, keep: Callable[[Rows], Array]) -> Sample:
        """The rows for which `keep` is true. A large sample's counts are estimated."""
        subsample = self.subsample[keep(self.subsample)]
        if self.small:
            return self.of(subsample)
        units = len(np.unique(subsample.unit)) / len(np.unique(self.subsample.unit)) * self.units
        count = max(round(self.count * len(subsample) / len(self.subsample)), len(subsample) + 1)
        chunks = self.chunks.map(partial(_filter, keep))
        return replace(self, chunks=chunks, subsample=subsample, count=count, units=round(units))

    def without_covariates(self) -> Sample:
        old = self.schema
        schema = replace(old, factor_sizes=(), limits=old.limits[:0], outlying=old.outlying[:0])
        chunks = self.chunks.map(_without_covariates)
        subsample = _without_covariates(self.subsample)
        return replace(self, chunks=chunks, subsample=subsample, schema=schema)

    def of(self, rows: Rows) -> Sample:
        """A sample like this one that holds `rows` alone."""
        units = len(np.unique(rows.unit)) if self.schema.clustered else len(rows)
        return replace(self, chunks=Chunks([rows]), subsample=rows, count=len(rows), units=units)


def _sum_over_batches(measure: Callable[[Rows], Any], rows: Rows) -> Any:
    return reduce(add, map(measure, rows.batches()), None)


def _filter(keep: Callable[[Rows], Array], rows: Rows) -> Rows:
    return rows[keep(rows)]


def _without_covariates(rows: Rows) -> Rows:
    return replace(rows, numeric=rows.numeric[:, :0], codes=rows.codes[:, :0])

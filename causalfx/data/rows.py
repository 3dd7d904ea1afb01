"""The numbers that the formula layer hands to the core."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from causalfx.data.chunks import Chunks, add
from causalfx.data.clusters import Clusters

type Array = np.ndarray
TAIL_ROWS = 100
LEAST_DRAWN_LEVELS = 50
BATCH_ROWS = 4096  # the features of this many rows stay in the processor's cache


def scramble(ids: Array, seed: int, stream: int) -> Array:
    """A uniform number for each id (SplitMix64), the same however the rows are partitioned."""
    start = np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)
    bits = start + ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return (bits >> np.uint64(11)) / 2.0**53


def draws_levels(levels: int, share: float) -> bool:
    """Whether a sample is drawn by whole levels of fixed effects. Large ones can spare rows."""
    return levels * share >= LEAST_DRAWN_LEVELS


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
    event: Array  # if the outcome is a time, one column that is 0 where it was censored
    dose: Array  # a column for each treatment; an arm is its level's number
    numeric: Array  # covariates
    codes: Array  # level numbers of the covariates with three or more levels
    weight: Array
    unit: Array  # what is sampled independently: the cluster's number, or else the row's
    crossed: Array  # one column for a second way of clustering, else none
    absorbed: Array  # a column for each set of fixed effects, whose levels are numbered throughout
    position: Array  # the row's place in the caller's data
    level: Array  # of `by`
    splitters: Array  # raw values or level numbers of the columns that may define subgroups
    propensity: Array  # if it is known, a column for each arm or for the treated one of two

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

    def without_covariates(self) -> Rows:
        none = {name: getattr(self, name)[:, :0] for name in ("numeric", "codes", "absorbed")}
        return replace(self, **none)

    @staticmethod
    def stack(parts: Sequence[Rows]) -> Rows:
        names = [field.name for field in fields(Rows)]
        return Rows(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@dataclass(frozen=True)
class FollowUp:
    """What is asked of a time to an event: its risk by the horizon, or its mean up to there."""

    horizon: float
    restricted_mean: bool

    @property
    def greatest(self) -> float:
        return self.horizon if self.restricted_mean else 1.0


@dataclass(frozen=True)
class Adoption:
    """A treatment that switches on and stays on. Sets are numbered as in `Rows.absorbed`."""

    unit: int
    time: int
    period: Array  # for each level of time its rank, and for each unit the rank at which it starts
    before: int  # the arm that counts as untreated, since units start in it
    reversals: int  # units that go back to it

    def lead(self, rows: Rows) -> Array:
        """How many periods each row lies before its unit's start, which may be never."""
        return self.period[rows.absorbed[:, self.unit]] - self.period[rows.absorbed[:, self.time]]


@dataclass(frozen=True)
class Panel:
    """The sets of fixed effects, the one with most levels first."""

    sizes: tuple[int, ...]
    nested: tuple[bool, ...]  # whether each level lies within one cluster
    adoption: Adoption | None

    @property
    def before(self) -> int:
        return self.adoption.before if self.adoption else 0

    def is_untreated(self, rows: Rows) -> Array:
        return rows.arm == self.before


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
    strata: Array  # the sampling units in each, or nothing
    panel: Panel | None  # if there are fixed effects
    follow_up: FollowUp | None  # if the outcome is a censored time
    rate: bool  # whether the outcome is a count over an exposure
    pseudo: bool = False  # whether the outcomes are right only on average

    def clusters(self, rows: Rows) -> Clusters:
        return Clusters(rows.unit, rows.crossed, self.clustered, self.strata, rows.absorbed)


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
        schema = replace(
            old, factor_sizes=(), limits=old.limits[:0], outlying=old.outlying[:0], panel=None
        )
        chunks = self.chunks.map(Rows.without_covariates)
        subsample = self.subsample.without_covariates()
        return replace(self, chunks=chunks, subsample=subsample, schema=schema)

    def with_outcomes(self, outcomes: Array, schema: Schema) -> Sample:
        """With other outcomes, which are given by position."""
        swap = partial(_with_outcomes, outcomes)
        chunks, subsample = self.chunks.map(swap), swap(self.subsample)
        return replace(self, chunks=chunks, subsample=subsample, schema=schema)

    def of(self, rows: Rows) -> Sample:
        """A sample like this one that holds `rows` alone."""
        units = len(np.unique(rows.unit)) if self.schema.clustered else len(rows)
        return replace(self, chunks=Chunks([rows]), subsample=rows, count=len(rows), units=units)

    def holding(self, rows: Rows) -> Sample:
        """Likewise for many rows, with a subsample about as large as this one's."""
        step, panel = max(len(rows) // len(self.subsample), 1), self.schema.panel
        subsample = rows[::step]
        if step > 1 and panel and draws_levels(len(np.unique(rows.absorbed[:, 0])), 1 / step):
            subsample = rows[scramble(rows.absorbed[:, 0], self.seed, 0) < 1 / step]
        return replace(
            self.of(rows), subsample=subsample, chunks=Chunks(list(rows.batches(25_000)))
        )


def _sum_over_batches(measure: Callable[[Rows], Any], rows: Rows) -> Any:
    return reduce(add, map(measure, rows.batches()), None)


def _filter(keep: Callable[[Rows], Array], rows: Rows) -> Rows:
    return rows[keep(rows)]


def _with_outcomes(outcomes: Array, rows: Rows) -> Rows:
    return replace(rows, outcome=outcomes[rows.position])

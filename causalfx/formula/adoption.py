"""Read two factors as units and time, and recognise a treatment that units take up and keep."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import permutations, product
from numbers import Real
from typing import Any

import numpy as np

from causalfx.data.chunks import Chunks
from causalfx.data.rows import Adoption, Array
from causalfx.formula.column_summary import ColumnSummary
from causalfx.formula.encoder import Levels
from causalfx.formula.factors import Variable
from causalfx.formula.roles import Roles
from causalfx.formula.terms import Values

REVERSALS = 0.1  # the share of switching units that may switch back
SERIAL = 4.0  # the z statistic from which residuals are taken to be serially correlated


@dataclass(frozen=True)
class Spells:
    """For each unit, its last period in the first arm, and its first in the other."""

    last: Array
    first: Array

    def __add__(self, other: Spells) -> Spells:
        return Spells(np.maximum(self.last, other.last), np.minimum(self.first, other.first))

    @property
    def reversals(self) -> int:
        return int(np.sum(self.last >= self.first))

    @property
    def lasting(self) -> bool:
        return bool(
            self.reversals <= REVERSALS * np.sum(np.isfinite(self.last) & np.isfinite(self.first))
        )

    @property
    def comparable(self) -> bool:
        """Whether some unit switches while another has yet to."""
        return bool(np.any(np.isfinite(self.last) & (self.first <= self.last.max())))


@dataclass(frozen=True)
class Timeline:
    """One reading of two factors as units and time."""

    unit: Variable
    time: Variable
    rank: Array  # of each level of time
    treatment: Variable
    before: int  # the arm in which units start

    def spells(self, values: Values) -> Spells:
        units, after = values[self.unit], values[self.treatment].codes != self.before
        period, count = self.rank[values[self.time].codes], len(units.categories)
        spells = Spells(np.full(count, -np.inf), np.full(count, np.inf))
        np.maximum.at(spells.last, units.codes[~after], period[~after])
        np.minimum.at(spells.first, units.codes[after], period[after])
        return spells

    def adoption(self, spells: Spells, absorbed: tuple[Variable, ...], levels: Levels) -> Adoption:
        own = {self.unit: spells.first, self.time: self.rank}
        period = np.concatenate([own.get(v, np.zeros(len(levels.labels[v]))) for v in absorbed])
        sets = absorbed.index(self.unit), absorbed.index(self.time)
        return Adoption(*sets, period, self.before, spells.reversals)


@dataclass(frozen=True)
class Factors:
    """The subsample's factors, any two of which might be units and time."""

    roles: Roles
    summary: ColumnSummary
    levels: Levels
    values: Values

    def find_adoption(self, partitions: Chunks) -> tuple[Timeline, Spells] | None:
        """Time is the factor along which units hardly ever go back to their first arm."""
        for timeline in sorted(self._timelines(), key=self._doubts):
            spells = partitions.map(partial(_spells, timeline, self.levels)).total()
            if spells.lasting and spells.comparable:
                return timeline, spells
        return None

    def serial(self, unit: Variable, time: Variable, rows: Array | slice = slice(None)) -> bool:
        """Whether the outcome, less both factors' means, follows its unit's previous period."""
        outcome: Any = self.values[self.roles.parsed.outcome.variables[0]]
        residual = np.asarray(getattr(outcome, "codes", outcome), dtype=float)[rows]
        units, times = self.values[unit].codes[rows], self.values[time].codes[rows]
        for codes in (units, times) * 5:
            means = np.bincount(codes, residual) / np.maximum(np.bincount(codes), 1)
            residual = residual - means[codes]
        order = np.lexsort([self._rank(time)[times], units])
        follows = (np.diff(units[order]) == 0) & (np.diff(times[order]) != 0)
        products = (residual[order][1:] * residual[order][:-1])[follows]
        return bool(products.sum() > SERIAL * np.linalg.norm(products))

    def _timelines(self) -> Iterator[Timeline]:
        """Those that fit the subsample."""
        roles, values = self.roles, self.values
        treatment = roles.parsed.treatments[0].variables[0]
        if len(roles.parsed.treatments) > 1 or len(self.levels.labels.get(treatment, ())) != 2:
            return
        factors = {
            v.column: v for v in [*roles.factors(self.summary.complete), *roles.parsed.absorbed]
        }
        for unit, time in permutations(factors.values(), 2):
            if len(self.levels.labels[time]) > 1 and _mostly_fixed(values, treatment, unit, time):
                for rank, before in product(self._ranks(time, treatment), (0, 1)):
                    timeline = Timeline(unit, time, rank, treatment, before)
                    if timeline.spells(values).lasting:
                        yield timeline

    def _doubts(self, timeline: Timeline) -> tuple:
        """If units are labelled in the order of adoption, they pass for time too."""
        unit, time, labels = timeline.unit, timeline.time, self.levels.labels
        return (
            time.column in {variable.column for variable in self.roles.clusters},
            not np.array_equal(timeline.rank, self._rank(time)),
            timeline.spells(self.values).reversals,
            not self.serial(unit, time, self.values[timeline.treatment].codes == timeline.before),
            isinstance(labels[time][0], str),
            len(labels[time]) / len(labels[unit]),
        )

    def _rank(self, time: Variable) -> Array:
        """Of the periods, by their labels."""
        labels = self.levels.labels[time].tolist()
        ordered = self.levels.reader.kinds[time.column] == "ordered"
        key: Any = self.summary.declared_order(time).index if ordered else _natural
        return 1.0 * np.argsort(sorted(range(len(labels)), key=lambda i: key(labels[i])))

    def _ranks(self, time: Variable, treatment: Variable) -> Iterator[Array]:
        """Words such as months may also be in the order of the share treated."""
        yield (rank := self._rank(time))
        if isinstance(self.levels.labels[time][0], str):
            treated, rows = (
                np.bincount(self.values[time].codes, weight, len(rank))
                for weight in (self.values[treatment].codes, None)
            )
            yield 1.0 * np.argsort(np.lexsort([rank, treated / np.maximum(rows, 1)]))


def _spells(timeline: Timeline, levels: Levels, part: tuple) -> Spells:
    return timeline.spells(levels.read(part[0])[0])


def _mostly_fixed(values: Values, treatment: Variable, unit: Variable, time: Variable) -> bool:
    """A quick first check, on a few rows: that hardly any cell holds both arms."""
    arm, units, times = (values[v].codes[:500].astype(np.int64) for v in (treatment, unit, time))
    first, second = (set((units << 32 | times)[arm == each].tolist()) for each in (0, 1))
    return len(first & second) <= REVERSALS * min(len(first), len(second))


def _natural(label: Any) -> list[Any]:
    """Numbers within text go by value, so that wave 10 follows wave 9."""
    if isinstance(label, Real):
        return ["", label]
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(label)))]

"""Recognise a yes/no treatment that units take up at some time, and keep."""

import re
from dataclasses import dataclass
from functools import partial
from itertools import permutations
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


@dataclass(frozen=True)
class Spells:
    """For each unit, its last untreated period and its first treated one."""

    last: Array
    first: Array

    def __add__(self, other: Spells) -> Spells:
        return Spells(np.maximum(self.last, other.last), np.minimum(self.first, other.first))

    @property
    def never_falls(self) -> bool:
        return bool(np.all(self.last < self.first))

    @property
    def comparable(self) -> bool:
        """Whether some unit switches while another has yet to."""
        return bool(np.any(np.isfinite(self.last) & (self.first <= self.last.max())))


@dataclass(frozen=True)
class Timeline:
    """One reading of two factors as units and time."""

    treatment: Variable
    unit: Variable
    time: Variable
    rank: Array  # of each level of time

    def spells(self, values: Values) -> Spells:
        units, treated = values[self.unit], values[self.treatment].codes == 1
        period, count = self.rank[values[self.time].codes], len(units.categories)
        spells = Spells(np.full(count, -np.inf), np.full(count, np.inf))
        np.maximum.at(spells.last, units.codes[~treated], period[~treated])
        np.minimum.at(spells.first, units.codes[treated], period[treated])
        return spells

    def adoption(self, spells: Spells, absorbed: tuple[Variable, ...], levels: Levels) -> Adoption:
        own = {self.unit: spells.first, self.time: self.rank}
        period = np.concatenate([own.get(v, np.zeros(len(levels.labels[v]))) for v in absorbed])
        return Adoption(absorbed.index(self.unit), absorbed.index(self.time), period)


def find_adoption(
    roles: Roles, summary: ColumnSummary, levels: Levels, values: Values, partitions: Chunks
) -> tuple[Timeline, Spells] | None:
    """Time is the factor along which no unit's treatment ever falls. `values` is the subsample."""
    treatment = roles.parsed.treatments[0].variables[0]
    if len(levels.labels.get(treatment, ())) != 2:
        return None
    factors = {v.column: v for v in [*roles.factors(summary.complete), *roles.parsed.absorbed]}
    clustered = {variable.column for variable in roles.clusters}
    # If the units are numbered in the order of adoption, either factor passes for time.
    pairs = sorted(
        permutations([v for v in factors.values() if len(levels.labels[v]) > 1], 2),
        key=lambda pair: (
            pair[1].column in clustered,
            isinstance(levels.labels[pair[1]][0], str),
            len(levels.labels[pair[1]]) / len(levels.labels[pair[0]]),
        ),
    )
    for unit, time in pairs:
        if not _fixes(values, treatment, unit, time):
            continue
        for rank in _orders(time, treatment, summary, levels, values):
            timeline = Timeline(treatment, unit, time, rank)
            if timeline.spells(values).never_falls:
                spells = partitions.map(partial(_spells, timeline, levels)).total()
                if spells.never_falls and spells.comparable:
                    return timeline, spells
    return None


def _spells(timeline: Timeline, levels: Levels, part: tuple) -> Spells:
    return timeline.spells(levels.read(part[0])[0])


def _fixes(values: Values, treatment: Variable, unit: Variable, time: Variable) -> bool:
    """A quick first check, on a few rows: that no cell holds both arms."""
    arm, units, times = (values[v].codes[:500].astype(np.int64) for v in (treatment, unit, time))
    cells = units << 32 | times
    return set(cells[arm == 0].tolist()).isdisjoint(cells[arm == 1].tolist())


def _natural(label: Any) -> list[Any]:
    """Numbers within text go by value, so that wave 10 follows wave 9."""
    if isinstance(label, Real):
        return ["", label]
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(label)))]


def _orders(
    time: Variable, treatment: Variable, summary: ColumnSummary, levels: Levels, values: Values
) -> list[Array]:
    """Ranks of the periods: by their labels, and for words such as months by the share treated."""
    labels = levels.labels[time].tolist()
    keys: list[Any]
    if levels.reader.kinds[time.column] == "ordered":
        keys = list(map(summary.declared_order(time).index, labels))
    else:
        keys = list(map(_natural, labels))
    orders: list[Any] = [sorted(range(len(labels)), key=keys.__getitem__)]
    if isinstance(labels[0], str):
        treated, rows = (
            np.bincount(values[time].codes, weight, len(labels))
            for weight in (values[treatment].codes, None)
        )
        orders.append(sorted(orders[0], key=(treated / np.maximum(rows, 1)).__getitem__))
    return [1.0 * np.argsort(order) for order in orders]

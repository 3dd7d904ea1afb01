"""Least squares on the dummies of fixed effects, without ever making them as dense columns."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import sparse

from causalfx.core.inference.sandwich import UnitSums, sum_by
from causalfx.core.model.ridge import Sums
from causalfx.data.rows import Array, Panel, Rows
from causalfx.errors import DataError

TOLERANCE = 1e-12
MOST_STEPS = 10_000
ROUNDING = 1e-10  # the share of a difference's terms under which nothing is left of it


type Cells = list[tuple[Array, Array]]  # rows' levels and weights. Those of chunks add up


def cells(rows: Rows, weight: Array) -> Cells:
    """With one set, the rows of a level can be merged at once, so that no pass gathers them all."""
    if rows.absorbed.shape[1] > 1:
        return [(rows.absorbed, weight)]
    levels, totals = sum_by(rows.absorbed, weight)
    return [(levels[:, None], totals)]


def level_gram(cells: Cells, panel: Panel) -> sparse.csr_array:
    """D'WD, where D holds the dummies."""
    levels, weight = map(np.concatenate, zip(*cells))
    size = sum(panel.sizes)
    gram = sparse.diags_array(sum(np.bincount(own, weight, size) for own in levels.T), format="csr")
    for first, second in permutations(levels.T, 2):
        gram += sparse.csr_array((weight, (first, second)), (size, size))
    return gram


def level_sums(rows: Rows, columns: Array) -> UnitSums:
    """D'X, for the levels that the rows have."""
    return UnitSums.of(rows.absorbed, columns.T)


@dataclass(frozen=True)
class Absorber:
    """The normal equations of the levels that have any weight."""

    place: Array  # of each level among those; the others share a last, empty place
    weight: Array  # in each place
    across: sparse.csr_array  # the other sets' levels against the largest set's
    reduced: sparse.csr_array  # and against each other, once that set is partialled out

    @staticmethod
    def of(gram: sparse.csr_array, panel: Panel) -> Absorber:
        weight = gram.diagonal()
        present = np.flatnonzero(weight > 0)
        place = np.full(len(weight), len(present))
        place[present] = np.arange(len(present))
        first, others = np.split(present, [np.searchsorted(present, panel.sizes[0])])
        below = gram[others]
        across = below[:, first]
        reduced = below[:, others] - across * (1 / weight[first]) @ across.T
        return Absorber(place, np.r_[weight[present], np.inf], across, reduced)

    @property
    def df(self) -> int:
        """That the levels use beyond a constant, if two sets share no more than that."""
        return len(self.weight) - 2 - bool(self.reduced.shape[0])

    def dummies(self, levels: Array) -> sparse.csr_array:
        """With a row for each row of `levels`."""
        starts = np.arange(len(levels) + 1) * levels.shape[1]
        entries = np.ones(levels.size), self.place[levels].ravel(), starts
        return sparse.csr_array(entries, (len(levels), len(self.weight)))

    def gathered(self, sums: UnitSums) -> Array:
        """With a row for each place."""
        out = np.zeros((len(self.weight), sums.pieces[0][1].shape[1]))
        for levels, values in sums.pieces:
            out[self.place[levels]] += values
        return out

    def solve(self, sums: Array, squares: Array | float = 0.0) -> LevelEffects:
        """The largest set's effects are plain means, given the others'. So only those iterate.

        Give the columns' sums of `squares` if their `sums` may be mere rounding.
        """
        size, effects = self.across.shape[1], sums / self.weight[:, None]
        if self.reduced.shape[0]:
            inverse = 1 / self.weight[:size, None]
            target = sums[size:-1] - self.across @ effects[:size]
            effects[size:-1] = self._iterate(target, np.einsum("ij,ij->j", sums, effects) + squares)
            effects[:size] -= inverse * (self.across.T @ effects[size:-1])
        return LevelEffects(self, effects)

    def _iterate(self, target: Array, scale: Array) -> Array:
        """Preconditioned conjugate gradients on the reduced equations, for all columns at once."""
        others = self.weight[self.across.shape[1] : -1, None]
        solution, residual = np.zeros_like(target), target
        direction, before = np.zeros_like(target), np.ones(len(scale))
        for _ in range(MOST_STEPS):
            left = np.einsum("ij,ij->j", residual, residual / others)
            unsolved = left > TOLERANCE**2 * scale
            if not unsolved.any():
                return solution
            direction = (residual / others + left / before * direction) * unsolved
            moved = self.reduced @ direction
            step = left / np.where(unsolved, np.einsum("ij,ij->j", direction, moved), np.inf)
            solution, residual = solution + step * direction, residual - step * moved
            before = np.where(unsolved, left, 1)
        raise DataError(
            "The fixed effects cannot be told apart, since their levels are linked by too few "
            "rows. Leave out a set, or keep the levels that are well connected."
        )

    def within(self, rows: Rows, weight: Array, columns: Array) -> Array:
        """What the fixed effects leave of `columns`. `rows` are all that this was made from."""
        dummies, squares = self.dummies(rows.absorbed), columns**2 @ weight
        effects = self.solve(dummies.T @ (columns * weight).T, squares)
        left = columns - (dummies @ effects.values).T
        return left * (left**2 @ weight > ROUNDING**2 * squares)[:, None]

    def leverage(self, levels: Array, weight: Array) -> Array:
        """Each set's part in each row's leverage beyond a constant's. Exact if balanced."""
        total = self.weight[: self.across.shape[1]].sum()
        return weight * np.maximum(1 / self.weight[self.place[levels.T]] - 1 / total, 0)


def absorber_of(rows: Rows, panel: Panel, weight: Array) -> Absorber:
    return Absorber.of(level_gram([(rows.absorbed, weight)], panel), panel)


def within(rows: Rows, panel: Panel, columns: Array) -> Array:
    """For rows in memory, under their sampling weights."""
    return absorber_of(rows, panel, rows.weight).within(rows, rows.weight, columns)


@dataclass(frozen=True)
class LevelEffects:
    """The fixed effects of some columns."""

    absorber: Absorber
    values: Array  # for each place and column

    def __call__(self, rows: Rows) -> Array:
        """Their sum for each column and row. A level that was never seen adds nothing."""
        return (self.absorber.dummies(rows.absorbed) @ self.values).T

    def of(self, columns: slice) -> LevelEffects:
        return LevelEffects(self.absorber, np.ascontiguousarray(self.values[:, columns]))

    def combined(self, coef: Array) -> LevelEffects:
        """Those of one weighted sum of the columns."""
        return LevelEffects(self.absorber, self.values @ coef[:, None])

    def summed(self, rows: Rows, share: Array) -> Array:
        """For each column, and each row of weights in `share`."""
        return self.values.T @ (self.absorber.dummies(rows.absorbed).T @ share.T)


def absorb(
    sums: Sums, cells: Cells, by_level: UnitSums, rows: int, panel: Panel
) -> tuple[Sums, LevelEffects]:
    """The sums of a regression within levels, and the effects of its columns and its target.

    The first column is the constant, which is left as it is.
    """
    absorber = Absorber.of(level_gram(cells, panel), panel)
    totals = absorber.gathered(by_level)
    raw = np.block([[sums.gram, sums.cross[:, None]], [sums.cross, sums.square]])
    effects = absorber.solve(totals, np.diag(raw))
    effects.values[:, 0] = 0
    explained = effects.values.T @ totals
    left = raw - (explained + explained.T) / 2
    left[0, 1:] = left[1:, 0] = 0
    kept = np.diag(left) > ROUNDING * np.diag(raw)
    left *= kept * kept[:, None]
    spent = absorber.df / rows * sums.count
    return Sums(left[:-1, :-1], left[-1, :-1], left[-1, -1], sums.count, spent), effects

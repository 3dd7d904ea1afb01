"""Least squares on the dummies of fixed effects, without ever making them as dense columns."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from causalfx.core.inference.sandwich import UnitSums
from causalfx.core.model.ridge import Sums
from causalfx.data.rows import Array, Panel, Rows
from causalfx.errors import DataError

TOLERANCE = 1e-12
MOST_STEPS = 10_000
ROUNDING = 1e-10  # the share of a difference's terms under which nothing is left of it


def _dummies(levels: Array, size: int) -> sparse.csr_array:
    """With a row for each row of `levels`."""
    starts = np.arange(len(levels) + 1) * levels.shape[1]
    return sparse.csr_array((np.ones(levels.size), levels.ravel(), starts), (len(levels), size))


def level_gram(rows: Rows, panel: Panel, weight: Array) -> sparse.csr_array:
    """D'WD, where D holds the dummies."""
    count, size = rows.absorbed.shape[1], sum(panel.sizes)
    pairs = np.repeat(rows.absorbed.T, count, axis=0), np.tile(rows.absorbed.T, (count, 1))
    entries = np.tile(weight, count**2), tuple(each.ravel() for each in pairs)
    return sparse.csr_array(entries, (size, size))


def level_sums(rows: Rows, columns: Array) -> UnitSums:
    """D'X, for the levels that the rows have."""
    return UnitSums.of(rows.absorbed, columns.T)


@dataclass(frozen=True)
class Absorber:
    """The normal equations of the levels that have any weight."""

    place: Array  # of each level among those; the others share a last, empty place
    weight: Array  # in each place
    across: sparse.csr_array  # the other sets' levels against the largest set's
    rest: sparse.csr_array  # and against each other

    @staticmethod
    def of(gram: sparse.csr_array, panel: Panel) -> Absorber:
        weight = gram.diagonal()
        present = np.flatnonzero(weight > 0)
        place = np.full(len(weight), len(present))
        place[present] = np.arange(len(present))
        first, others = np.split(present, [np.searchsorted(present, panel.sizes[0])])
        below = gram[others]
        return Absorber(place, np.r_[weight[present], np.inf], below[:, first], below[:, others])

    @property
    def df(self) -> int:
        """That the levels use beyond a constant, if two sets share no more than that."""
        return len(self.weight) - 2 - bool(self.rest.shape[0])

    def dummies(self, levels: Array) -> sparse.csr_array:
        return _dummies(self.place[levels], len(self.weight))

    def gathered(self, sums: UnitSums) -> Array:
        """With a row for each place."""
        levels, values = sums.merged()
        out = np.zeros((len(self.weight), values.shape[1]))
        out[self.place[levels]] = values
        return out

    def times(self, effects: Array) -> Array:
        """D'WD times `effects`."""
        first, others = np.split(effects[:-1], [self.across.shape[1]])
        top = self.weight[: len(first), None] * first + self.across.T @ others
        return np.vstack([top, self.across @ first + self.rest @ others, 0 * effects[-1]])

    def solve(self, sums: Array, squares: Array | float = 0.0) -> LevelEffects:
        """The largest set's effects are plain means, given the others'. So only those iterate.

        Give the columns' sums of `squares` if their `sums` may be mere rounding.
        """
        size, effects = self.across.shape[1], sums / self.weight[:, None]
        if self.rest.shape[0]:
            inverse = 1 / self.weight[:size, None]
            target = sums[size:-1] - self.across @ effects[:size]
            effects[size:-1] = self._iterate(target, np.einsum("ij,ij->j", sums, effects) + squares)
            effects[:size] -= inverse * (self.across.T @ effects[size:-1])
        return LevelEffects(self, effects)

    def _iterate(self, target: Array, scale: Array) -> Array:
        """Preconditioned conjugate gradients on the Schur complement, for all columns at once."""
        size = self.across.shape[1]
        first, others = self.weight[:size, None], self.weight[size:-1, None]
        solution, residual = np.zeros_like(target), target
        direction, before = np.zeros_like(target), np.ones(len(scale))
        for _ in range(MOST_STEPS):
            left = np.einsum("ij,ij->j", residual, residual / others)
            unsolved = left > TOLERANCE**2 * scale
            if not unsolved.any():
                return solution
            direction = (residual / others + left / before * direction) * unsolved
            moved = self.rest @ direction - self.across @ (self.across.T @ direction / first)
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
    return Absorber.of(level_gram(rows, panel, weight), panel)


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

    def combined(self, coef: Array) -> LevelEffects:
        """Those of one weighted sum of the columns."""
        return LevelEffects(self.absorber, self.values @ coef[:, None])

    def summed(self, rows: Rows, share: Array) -> Array:
        """For each column, and each row of weights in `share`."""
        return self.values.T @ (self.absorber.dummies(rows.absorbed).T @ share.T)


def absorb(
    sums: Sums, gram: sparse.csr_array, by_level: UnitSums, rows: int, panel: Panel
) -> tuple[Sums, LevelEffects]:
    """The sums of a regression within levels, and the effects of its columns and its target.

    The first column is the constant, which is left as it is.
    """
    absorber = Absorber.of(gram, panel)
    totals = absorber.gathered(by_level)
    raw = np.block([[sums.gram, sums.cross[:, None]], [sums.cross, sums.square]])
    effects = absorber.solve(totals, np.diag(raw))
    effects.values[:, 0] = 0
    # In this form the solver's own error counts only in the second order.
    half = effects.values.T @ (totals - absorber.times(effects.values) / 2)
    left = raw - half - half.T
    kept = np.diag(left) > ROUNDING * np.diag(raw)
    left *= kept * kept[:, None]
    spent = absorber.df / rows * sums.count
    return Sums(left[:-1, :-1], left[-1, :-1], left[-1, -1], sums.count, spent), effects

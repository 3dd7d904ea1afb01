"""The tree of one or two cuts whose assignments gain most, by exhaustive search over bins."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, SupportsIndex, SupportsInt

import numpy as np

from causalfx.core.trees.tree import Cut, Path, Tree, short_threshold
from causalfx.data.rows import Array, Rows

BINS = 24
MOST_COLUMNS = 10
LEAST_SHARE = 0.02  # of the population, in a leaf
WORTHWHILE = 0.005  # of all that is at stake, for a cut to be worth reading
PRICES = 7  # halvings in the search for the price at which a budget is met


@dataclass(frozen=True)
class Assignment:
    """A tree, and the arm for each of its leaves."""

    tree: Tree
    arms: tuple[int, ...]

    def __call__(self, rows: Rows) -> Array:
        return np.array(self.arms)[self.tree.assign(rows)]

    @staticmethod
    def fork(cut: Cut, left: Assignment, right: Assignment) -> Assignment:
        if left == right:
            return left
        return Assignment(Tree(cut, (left.tree, right.tree)), left.arms + right.arms)

    def grafted(self, leaf: int, branch: Assignment) -> Assignment:
        """With `branch` in the place of one leaf."""
        if self.tree.cut is None:
            return branch
        size = len(self.tree.children[0].leaves())
        left, right = map(Assignment, self.tree.children, (self.arms[:size], self.arms[size:]))
        if leaf < size:
            return Assignment.fork(self.tree.cut, left.grafted(leaf, branch), right)
        return Assignment.fork(self.tree.cut, left, right.grafted(leaf - size, branch))


def everyone(arm: SupportsInt) -> Assignment:
    return Assignment(Tree(), (int(arm),))


@dataclass(frozen=True)
class Axis:
    """A splitter as numbers. Levels are ranked by their mean gain."""

    column: int
    values: Array
    ranks: Array | None  # of the levels

    @staticmethod
    def of(rows: Rows, column: int, levels: int, gain: Array) -> Axis:
        values = rows.splitters[:, column]
        if not levels:
            return Axis(column, values, None)
        codes = values.astype(int)
        means = np.bincount(codes, gain, levels) / np.maximum(np.bincount(codes, None, levels), 1)
        ranks = np.argsort(np.argsort(means.round(12), kind="stable"))
        return Axis(column, ranks[codes], ranks)

    def edges(self) -> Array:
        """The greatest value in each bin. Some bins may be empty."""
        if len(distinct := np.unique(self.values)) <= BINS:
            return np.pad(distinct, (0, BINS - len(distinct)), mode="edge")
        return np.quantile(self.values, np.arange(1, BINS + 1) / BINS, method="lower")

    def cut(self, last: float) -> Cut:
        """Between `last` and the next value."""
        if self.ranks is not None:
            return Cut(self.column, levels=tuple(np.flatnonzero(self.ranks <= last).tolist()))
        return Cut(
            self.column, short_threshold(float(last), float(self.values[self.values > last].min()))
        )


class Planner:
    """`gains` holds what each arm would add for each row, net of cost. The control's is zero."""

    def __init__(self, rows: Rows, gains: Array, level_counts: tuple[int, ...]) -> None:
        self.rows, self.share = rows, rows.weight / rows.weight.sum()
        self.gains = gains * self.share
        self.penalty = WORTHWHILE * np.abs(self.gains).max(0).sum()
        varied = np.ptp(gains, axis=1).argmax()
        axes = [Axis.of(rows, *each, gains[varied]) for each in enumerate(level_counts)]
        binned = [
            (axis, edges := axis.edges(), np.searchsorted(edges, axis.values)) for axis in axes
        ]
        binned.sort(key=lambda each: -_explained(each[2], gains))
        kept: list[Any] = binned[:MOST_COLUMNS]
        self.axes, self.edges, places = ([each[i] for each in kept] for i in range(3))
        self.quadrants = _quadrants(places, np.vstack([self.share, self.gains[1:]]))

    def best(self, depth: int, budget: float) -> Assignment:
        """A budget is met by charging a price for each treatment, and then by trimming a leaf."""
        free = self._at_price(0.0, depth)
        if self._treated(free) <= budget:
            return free
        found = [everyone(0), *self._trimmed(self._at_price(0.0, 0), depth, budget)]
        for cuts in range(1, depth + 1):
            low, high, over = 0.0, (self.gains / self.share).max(), self._at_price(0.0, cuts)
            for _ in range(PRICES):
                price = (low + high) / 2
                if self._treated(rule := self._at_price(price, cuts)) > budget:
                    low, over = price, rule
                else:
                    high = price
                    found.append(rule)
            found += self._trimmed(over, depth, budget)
        return max(found, key=self._worth)

    def _treated(self, rule: Assignment) -> float:
        return self.share @ (rule(self.rows) > 0) - 1e-9

    def _worth(self, rule: Assignment) -> float:
        gain = np.take_along_axis(self.gains, rule(self.rows)[None], axis=0).sum()
        return gain - self.penalty * len(rule.arms)

    def _at_price(self, price: float, depth: int) -> Assignment:
        if not (depth and self.axes):
            return everyone(np.argmax(self.gains.sum(1) - price * (np.arange(len(self.gains)) > 0)))
        # A root whose cut is in the last bin has all the rows on its left, so leaves one cut.
        sums = self.quadrants if depth > 1 else self.quadrants[:, :, :, :1, -1:]
        size, gain = sums[0], np.maximum(sums[1:].max(0) - price * sums[0], 0)
        empty = size < 1e-12
        worth = np.where(empty, 0, np.where(size < LEAST_SHARE, -np.inf, gain - self.penalty))
        sides = worth.sum(1).reshape(2, *size.shape[2:4], -1)
        first, place = np.unravel_index(np.argmax(sides.max(3).sum(0)), size.shape[2:4])
        branches = []
        for side, choices in enumerate(sides[:, first, place]):
            second, edge = divmod(np.argmax(choices), BINS)
            leaves = sums[:, side][:, :, first, place, second, edge].T
            arms = [
                everyone(np.argmax([0, *(leaf[1:] - price * leaf[0])]))
                for leaf in leaves
                if leaf[0] > 1e-12
            ]
            branches += [self._fork(second, edge, arms)] if arms else []
        return self._fork(first, place, branches)

    def _fork(
        self, axis: SupportsIndex, place: SupportsIndex, sides: list[Assignment]
    ) -> Assignment:
        if len(sides) == 1:
            return sides[0]
        return Assignment.fork(self.axes[axis].cut(self.edges[axis][place]), *sides)

    def _trimmed(self, rule: Assignment, depth: int, budget: float) -> Iterator[Assignment]:
        """Each way to meet the budget by treating only one end of one leaf."""
        leaf_of, excess = rule.tree.assign(self.rows), self._treated(rule) - budget
        for leaf, (path, arm) in enumerate(zip(rule.tree.leaves(), rule.arms)):
            inside = np.flatnonzero(leaf_of == leaf)
            room = self.share[inside].sum() - excess
            for axis in filter(lambda axis: _may_cut(path, axis, depth), self.axes if arm else ()):
                values, which = np.unique(axis.values[inside], return_inverse=True)
                below = np.bincount(which, self.share[inside]).cumsum()
                for treated, sides in ((below, (arm, 0)), (below[-1] - below, (0, arm))):
                    fitting = np.flatnonzero(treated[:-1] <= room)
                    if len(fitting):
                        cut = axis.cut(values[fitting[np.argmax(treated[fitting])]])
                        yield rule.grafted(leaf, Assignment.fork(cut, *map(everyone, sides)))


def _may_cut(path: Path, axis: Axis, depth: int) -> bool:
    return len(path) < depth or any(cut.column == axis.column for cut, _ in path)


def _explained(places: Array, gains: Array) -> float:
    """How much of the gains' variance, and of their sizes', lies between the bins."""
    apart = gains - gains.mean(1, keepdims=True)
    size = np.abs(apart) - np.abs(apart).mean(1, keepdims=True)
    counts = np.maximum(np.bincount(places), 1)
    return round(sum(np.bincount(places, each) ** 2 @ (1 / counts) for each in (*apart, *size)), 9)


def _quadrants(places: list[Any], values: Array) -> Array:
    """Sums by value, first side, second side, first axis, its bin, second axis and its bin."""
    cells = np.array(
        [
            [[np.bincount(a * BINS + b, each, BINS**2) for b in places] for a in places]
            for each in values
        ]
    ).reshape(len(values), len(places), len(places), BINS, BINS)
    both = cells.transpose(0, 1, 3, 2, 4).cumsum(2).cumsum(4)
    first, second = both[..., -1:] - both, both[:, :, -1:] - both
    neither = both[:, :, -1:, :, -1:] - both - first - second
    return np.stack([np.stack([both, first], 1), np.stack([second, neither], 1)], 1)

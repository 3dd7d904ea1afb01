"""A tree of cuts, the bins in which cuts are sought, and the grower that both methods use."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalfx.data.rows import Array, Rows

BINS = 64


def short_threshold(low: float, high: float) -> float:
    """The number with the fewest digits that is at least `low` and clearly under `high`."""
    for digits in range(-math.ceil(math.log10(max(abs(low), abs(high)))), 330):
        nearest = round(low, digits)
        candidate = nearest if nearest >= low else round(nearest + 10.0**-digits, digits)
        if low <= candidate < high - 1e-3 * (high - low) or candidate == low:
            return candidate + 0.0
    return low


@dataclass(frozen=True)
class Cut:
    """Rows go left if the splitter is at most `threshold`, or is one of `levels`."""

    column: int
    threshold: float = np.nan
    levels: tuple[int, ...] = ()
    strength: float = -np.inf  # by how much its node's squared z statistic passed its test
    z: float = 0.0  # of the scores on its two sides
    modelled: bool = False  # whether the model would have proposed it without a test

    @property
    def tested(self) -> bool:
        return self.strength >= 0

    def goes_left(self, splitters: Array) -> Array:
        values = splitters[:, self.column]
        return np.isin(values, self.levels) if self.levels else values <= self.threshold


@dataclass(frozen=True)
class Binning:
    """Quantile bins for a numeric splitter, and a bin for each common level of a labelled one."""

    gaps: tuple[Any, ...]  # the values on either side of each edge between bins, or None
    level_bins: tuple[Any, ...]  # each level's bin, or None

    @staticmethod
    def fit(splitters: Array, level_counts: tuple[int, ...]) -> Binning:
        gaps: list[Array | None] = []
        level_bins: list[Array | None] = []
        for values, levels in zip(splitters.T, level_counts):
            if levels:
                rank = np.argsort(-np.bincount(values.astype(int), minlength=levels), kind="stable")
                gaps.append(None)
                level_bins.append(np.minimum(np.argsort(rank), BINS - 1))
                continue
            ordered = np.sort(values)
            below = ordered[:-1][np.diff(ordered) > 0]
            if len(below) >= BINS:
                below = np.unique(ordered[np.arange(1, BINS) * len(ordered) // BINS - 1])
                below = below[below < ordered[-1]]
            gaps.append(np.c_[below, ordered[np.searchsorted(ordered, below, side="right")]])
            level_bins.append(None)
        return Binning(tuple(gaps), tuple(level_bins))

    @property
    def labelled(self) -> Array:
        return np.array([bins is not None for bins in self.level_bins], dtype=bool)

    def __call__(self, splitters: Array) -> Array:
        """The bin numbers, in the shape (splitters, rows)."""
        bins = np.empty(splitters.T.shape, np.uint8)
        for own, values, gaps, levels in zip(bins, splitters.T, self.gaps, self.level_bins):
            own[:] = (
                levels[values.astype(int)] if gaps is None else np.searchsorted(gaps[:, 0], values)
            )
        return bins

    def cut(self, column: int, left_bins: Array) -> Cut:
        gaps, levels = self.gaps[column], self.level_bins[column]
        if gaps is None:
            chosen = np.flatnonzero(np.isin(levels, left_bins))
            return Cut(column, levels=tuple(chosen.tolist()))
        return Cut(column, short_threshold(*gaps[left_bins.max()].tolist()))


class Histogram:
    """Sums over the left side of every cut of every splitter, for the rows of one node."""

    def __init__(self, bins: Array, order: Array | None = None) -> None:
        self.bins = bins
        self.flat = (bins + BINS * np.arange(len(bins))[:, None]).ravel()
        self.order = np.tile(np.arange(BINS), (len(bins), 1)) if order is None else order

    def by_bin(self, values: Array | None) -> Array:
        tiled = None if values is None else np.tile(values, len(self.bins))
        sums = np.bincount(self.flat, tiled, len(self.bins) * BINS).reshape(-1, BINS)
        return np.take_along_axis(sums, self.order, axis=1)

    def left(self, values: Array | None) -> Array:
        """The last cut has everything on its left."""
        return self.by_bin(values).cumsum(1)

    def smaller_side(self, values: Array | None) -> Array:
        left = self.left(values)
        return np.minimum(left, left[:, -1:] - left)

    def sort_levels(self, labelled: Array, sums: Array, sizes: Array) -> None:
        """Put each labelled splitter's bins in the order of their means."""
        if labelled.any():
            means = self.by_bin(sums) / np.maximum(self.by_bin(sizes), 1e-300)
            self.order[labelled] = np.argsort(means[labelled], axis=1, kind="stable")

    def places(self) -> Array:
        """Each row's bin, counted in the present order."""
        return np.take_along_axis(np.argsort(self.order, axis=1), self.bins, axis=1)


type Path = tuple[tuple[Cut, bool], ...]  # each cut above a node, and whether it lies left of it


@dataclass(frozen=True)
class Tree:
    cut: Cut | None = None
    children: tuple[Tree, ...] = ()

    def nodes(self, path: Path = ()) -> Iterator[tuple[Path, Tree]]:
        """Every node, parents first and then from left to right."""
        yield path, self
        for child, left in zip(self.children, (True, False)):
            assert self.cut is not None
            yield from child.nodes((*path, (self.cut, left)))

    def leaves(self) -> list[Path]:
        return [path for path, node in self.nodes() if node.cut is None]

    def columns(self) -> list[int]:
        """The splitters that it cuts."""
        return [node.cut.column for _, node in self.nodes() if node.cut]

    def assign(self, rows: Rows) -> Array:
        """Each row's leaf, counted from 0."""
        if self.cut is None:
            return np.zeros(len(rows), np.intp)
        left, right = self.children
        goes_left = self.cut.goes_left(rows.splitters)
        return np.where(goes_left, left.assign(rows), len(left.leaves()) + right.assign(rows))

    def tested_part(self) -> Tree:
        if self.cut is None or not self.cut.tested:
            return Tree()
        return Tree(self.cut, tuple(child.tested_part() for child in self.children))


def grow(
    splitters: Array,
    choose: Callable[[Array], Cut | None],
    depth: int,
    members: Array | None = None,
) -> Tree:
    """Split while `choose` finds a cut for the rows that are a node's `members`."""
    members = np.arange(len(splitters)) if members is None else members
    cut = choose(members) if depth else None
    if cut is None:
        return Tree()
    left = cut.goes_left(splitters)[members]
    return Tree(cut, tuple(grow(splitters, choose, depth - 1, members[s]) for s in (left, ~left)))

"""Whether groups that are offered as named in advance were in fact made from the fit."""

from itertools import combinations

import numpy as np

from causalfx.core.panel.groups import Label
from causalfx.core.trees.partition import Partition
from causalfx.data.rows import Array
from causalfx.errors import CausalfxError

FEW_VALUES = 10
CLEAR = 0.001  # the p-value under which a covariate's part in the effect is beyond chance


def own_leaves(partition: Partition, label: Label) -> Array | None:
    """The leaf that each group is, if the groups are just the tree's."""
    rows = partition.search.rows
    pairs = np.unique(np.c_[label(rows), partition.tree.assign(rows)], axis=0)
    return pairs[:, 1] if len(pairs) == len(set(pairs[:, 0])) == len(partition.counts) else None


def _sorted_by(values: Array, groups: Array) -> bool:
    """Whether the groups are ranges of `values`."""
    order = np.argsort(values)
    changes = np.flatnonzero(np.diff(groups[order]))
    return (
        len(changes) == len(np.unique(groups)) - 1
        and np.all(np.diff(values[order])[changes] > 0).item()
    )


def _simple(splitters: Array, groups: Array) -> bool:
    """Whether the groups are ranges of one covariate, or cells of two that have few values."""
    if any(_sorted_by(values, groups) for values in splitters.T):
        return True
    codes = [np.unique(values, return_inverse=True)[1] for values in splitters.T]
    few = [own for own in codes if own.max() < FEW_VALUES]
    cells = (first * FEW_VALUES + second for first, second in combinations(few, 2))
    return any(len(np.unique(own + FEW_VALUES**2 * groups)) == len(np.unique(own)) for own in cells)


def check_not_predicted(partition: Partition, label: Label, *, is_column: bool) -> None:
    """Rows that are ranked by a fit to their own outcomes show a gain where there is none."""
    rows = partition.search.rows
    groups = label(rows)
    if len(np.unique(groups)) < 2:
        return
    if (is_column or partition.test[1] < CLEAR) and _simple(rows.splitters, groups):
        return
    predictions = partition.model.contrasts(rows, partition.study.scale)
    if any(_sorted_by(each, groups) for each in predictions):
        raise CausalfxError(
            "These groups are ranges of predict(), which has seen the same outcomes, so their "
            "effects would be exaggerated. Use sorted_groups() or policy(), which hold rows out. "
            "For ranges of one covariate, pass a Series that bears its name."
        )

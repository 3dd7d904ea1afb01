"""Whether groups that are offered as named in advance were in fact made from the fit."""

import numpy as np

from causalfx.core.panel.groups import Label
from causalfx.core.trees.partition import Partition
from causalfx.data.rows import Array
from causalfx.errors import CausalfxError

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


def check_not_predicted(partition: Partition, label: Label) -> None:
    """Rows that are ranked by a fit to their own outcomes show a gain where there is none."""
    rows = partition.search.rows
    groups, predictions = label(rows), partition.model.contrasts(rows, partition.study.scale)
    if len(np.unique(groups)) < 2 or not any(_sorted_by(each, groups) for each in predictions):
        return
    if not (partition.test[1] < CLEAR and any(_sorted_by(x, groups) for x in rows.splitters.T)):
        raise CausalfxError(
            "These groups are ranges of predict(), which has seen the same outcomes, so their "
            "effects would be exaggerated. Use sorted_groups() or policy(), which hold rows out. "
            "If they were chosen in advance, add them to the data before fitting."
        )

"""Split conformal intervals, calibrated in each group and for each arm."""

from dataclasses import dataclass

import numpy as np

from causalfx.core.trees.effects import EffectModel
from causalfx.core.trees.tree import Tree
from causalfx.data.rows import Array, Rows
from causalfx.errors import DataError


def conformal_radius(residuals: Array, weights: Array, new_weights: Array, level: float) -> Array:
    """The half-width for each new row, or infinity where the residuals are too few.

    With equal weights it is the ceil((n + 1) * level)-th smallest residual in size. Unequal ones
    move the residuals to the new rows' population (Lei and Candes 2021).
    """
    order = np.argsort(np.abs(residuals))
    needed = level * (weights.sum() + new_weights) * (1 - 1e-12)  # in floats, 100 * 0.55 > 55
    return np.r_[np.abs(residuals)[order], np.inf][np.searchsorted(weights[order].cumsum(), needed)]


@dataclass(frozen=True)
class Calibration:
    """Residuals of rows that the model has not seen."""

    model: EffectModel
    tree: Tree
    leaf: Array
    arm: Array
    residual: Array
    weight: Array

    @staticmethod
    def of(model: EffectModel, tree: Tree, held: Rows) -> Calibration:
        arm = held.arm if model.arms > 1 else np.zeros(len(held), int)
        weight = model.arm_weights(held)[arm, np.arange(len(held))] * held.weight
        # A new row counts as one of the population's, whose sampling weight is size-biased.
        typical = held.weight @ held.weight / held.weight.sum()
        residual = model.residuals(held)
        return Calibration(model, tree, tree.assign(held), arm, residual, weight / typical)

    def radii(self, rows: Rows, level: float) -> tuple[Array, Array, Array]:
        """Each row's radius, whether an enclosing node gave it, and whether no node could."""
        leaf, weights = self.tree.assign(rows), self.model.arm_weights(rows)
        arm_level = level ** (1 / len(weights))
        paths = self.tree.leaves()
        total, borrowed, short = np.zeros(len(leaf)), *np.zeros((2, len(leaf)), bool)
        for arm, new_weights in enumerate(weights):
            own, radius = self.arm == arm, np.full(len(leaf), np.inf)
            least = int(np.ceil(arm_level / (1 - arm_level) - 1e-9))
            if own.sum() < least:
                raise DataError(
                    f"Only {own.sum()} rows{' of an arm' * (len(weights) > 1)} are held out, so a "
                    f"{100 * level:g}% interval would be infinitely wide. It needs {least}. Lower "
                    "`level`, or use more rows."
                )
            for path, node in reversed(list(self.tree.nodes())):  # children before their parents
                leaves = [i for i, full in enumerate(paths) if full[: len(path)] == path]
                known = own & np.isin(self.leaf, leaves)
                new = np.isin(leaf, leaves) & np.isinf(radius)
                radius[new] = conformal_radius(
                    self.residual[known], self.weight[known], new_weights[new], arm_level
                )
                borrowed |= new & (node.cut is not None)
            short |= np.isinf(radius)
            total += np.minimum(radius, np.abs(self.residual[own]).max())
        return total, borrowed, short

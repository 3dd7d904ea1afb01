"""How the mean outcome would change if everyone's own dose were moved."""

from dataclasses import dataclass

import numpy as np

from causalfx.core.inference.estimates import Estimates
from causalfx.core.inference.leftover import leftover_bias
from causalfx.core.inference.undersmoothed import Functionals, undersmooth
from causalfx.core.model.covariates import Table
from causalfx.core.nuisance.density import DoseDensity
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.data.rows import Array, Sample


@dataclass(frozen=True)
class Move:
    """For each row of the subsample, on the core's scale."""

    to: Array  # its new dose
    source: Array | None  # the dose that is moved to its own, or None if doses have no density
    stretch: Array | None = None  # the derivative of `source` by its own dose; 0 if no row has it


def density_ratio(density: DoseDensity, table: Table, move: Move) -> Array:
    """How much likelier each row's dose is after the move than before it."""
    own, dose, given = table.rows.dose[:, 0], density.dose, density.given(table)
    if move.source is None:
        return np.ones(len(own))

    def slope(doses: Array) -> Array:
        return dose.scales(doses + 1e-4 * dose.scale[0])[-1] - dose.scales(doses)[-1]

    after = density.at(move.source, given) * slope(move.source) * move.stretch
    ratio = after / (density.at(own, given) * slope(own) + 1e-300)
    return np.where(move.to == own, 1, np.minimum(ratio, np.sqrt(len(own))))


def shift_effect(sample: Sample, nuisances: Nuisances, move: Move) -> Estimates:
    """The outcome model's answer, corrected by its residuals under the density ratio.

    `sample` holds the subsample alone, while the model has seen every row.
    """
    model, table = undersmooth(nuisances.model), Table(sample.subsample)
    rows, family = table.rows, model.family
    share = rows.weight / rows.weight.sum()
    matrix, moved_matrix = model.design(table), model.design(table, move.to[:, None])
    before, after = (
        family.mean(model.offsets(rows) + model.coef @ m) for m in (matrix, moved_matrix)
    )
    ratio = density_ratio(nuisances.densities[0], table, move)
    scores = after - before + (ratio - 1) * (rows.outcome - before)
    estimate = share @ scores

    # What the density ratio leaves unbalanced still depends on the coefficients.
    moved, weight = moved_matrix @ (share * family.variance(after)), share * family.variance(before)
    jacobian = moved - matrix @ (weight * ratio)
    # Confounding that is too fine for the outcome's model is so for the density's too.
    correction, leftover = leftover_bias(model, (moved - matrix @ weight)[None])
    errors = Functionals.of(model, jacobian[None], sample)
    here = errors.noise(errors.measure(table, share * (scores - estimate))[1])
    other_rows = model.sums.count / (model.weight_scale * rows.weight.sum()) - 1
    total = here.covariance + errors.shrinkage() + leftover**2
    if not np.isclose(other_rows, 0):  # they move the coefficients, as these rows do
        total += max(other_rows, 0) * errors.noise(errors.measure(table)[1]).covariance
    return Estimates(estimate - correction, np.sqrt(total), here.df)

"""Double machine learning (Colangelo and Lee): the plug-in curve plus local weighted residuals."""

import numpy as np
from scipy.special import softmax

from causalfx.core.curves.curve import Curve
from causalfx.core.curves.debiased import (
    FirstStage,
    capped_weights,
    cross_fitted,
    with_extrapolation,
)
from causalfx.core.inference.sandwich import noise_of
from causalfx.core.model.treatment import coefficients
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array

BANDWIDTHS = (0.6, 0.9, 1.3, 2.0)  # in standard deviations of the dose, times units ** -1/5
UNDERSMOOTH = 0.8


def fit(study: Study, nuisances: Nuisances) -> Curve:
    first = FirstStage.fit(study, nuisances)
    rows, (dose,) = first.rows, first.basis.doses
    weights, notes = capped_weights(nuisances, rows)

    def place(values: Array) -> Array:
        """The warped dose, with any mass at the floor moved out of the kernel's reach."""
        return dose.scales(values)[-1] - 100 * dose.on_atom(values)

    grid = place(first.basis.grid()[:, 0])
    squares = (grid[:, None] - place(rows.dose[:, 0])) ** 2
    logs = np.log(weights * rows.weight)

    def terms(bandwidth: float) -> Array:
        """Each row's part in the correction on the grid. The weights add up to one."""
        return softmax(logs - squares / (2 * bandwidth**2), axis=1) * first.residual

    def risk(bandwidth: float) -> float:
        """Halving the bandwidth removes three quarters of the bias, which reveals it."""
        own, narrow = terms(bandwidth), terms(bandwidth / 2)
        squared_bias = (own - narrow).sum(1) ** 2 - np.sum((own - narrow) ** 2, axis=1)
        central = np.exp(-np.minimum(grid**2, 50))
        return max(central @ squared_bias * 16 / 9, 0) + central @ np.sum(own**2, axis=1)

    rate = study.sample.units**-0.2
    bandwidth = UNDERSMOOTH * min((size * rate for size in BANDWIDTHS), key=risk)
    own, narrow = terms(bandwidth), terms(bandwidth / np.sqrt(2))
    corrected = 2 * narrow - own  # free of the bias's leading term
    projection = first.basis.projection()
    influence = projection @ (corrected + first.departures * rows.weight / rows.weight.sum())
    curve = Curve(
        first.basis.exact,
        coefficients(projection, first.mean + own.sum(1)),
        coefficients(projection, first.mean + corrected.sum(1)),
        noise_of(influence, rows, study.sample.schema.clusters(rows)),
        study.family.unlinked(),
        f"Double machine learning, {cross_fitted(study)}, bandwidth {bandwidth:.2f} SD",
        notes=notes,
    )
    return with_extrapolation(study, nuisances, curve)

"""How well the outcome model fits, and how much the answer hangs on its penalty."""

import numpy as np

from causalfx.core.curves.standardise import mean_on
from causalfx.core.model.covariates import CONSTANT, Table
from causalfx.core.model.fit import Model
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.data.rows import Array, Rows


def r_squared(nuisances: Nuisances, rows: Rows) -> float:
    """Out of sample."""
    spread = rows.outcome - np.average(rows.outcome, weights=rows.weight)
    return 1 - (rows.weight @ nuisances.residuals(Table(rows)) ** 2) / (rows.weight @ spread**2)


def penalty_path(model: Model, rows: Rows, doses: Array) -> Array:
    """The means at `doses`, with the covariates' penalty ten times, once and a tenth its size."""
    covariates = np.array([term.covariates != CONSTANT for term in model.design.terms])
    table = Table(rows)
    models = (model.with_signal(model.signal * factor**covariates) for factor in (0.1, 1.0, 10.0))
    return np.array([mean_on(each, table, doses) for each in models])

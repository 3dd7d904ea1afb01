"""The generalised propensity score (Hirano and Imbens 2004), with bootstrap intervals."""

import numpy as np

from causalfx.core.curves.curve import Curve
from causalfx.core.curves.parametric import covariate_design
from causalfx.core.inference.sandwich import Noise, Shared, effective_units
from causalfx.core.model.regression import least_squares
from causalfx.core.model.ridge import whitener
from causalfx.core.model.treatment import GridBasis, coefficients
from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array, scramble

REPLICATES = 100
BOOTSTRAP_STREAM = 100


def fit(study: Study, basis: GridBasis) -> Curve:
    sample = study.sample
    rows = sample.gather()
    design, offset = covariate_design(study, rows), rows.outcome.mean()
    centre, scale = rows.dose.mean(), rows.dose.std()
    dose, at = (rows.dose[:, 0] - centre) / scale, (basis.grid()[:, 0] - centre) / scale

    def curve(weight: Array) -> Array:
        expected = design @ least_squares(dose, design, weight)
        variance = np.average((dose - expected) ** 2, weights=weight)

        def score(doses: Array) -> Array:
            return np.exp(-((doses - expected) ** 2) / (2 * variance))

        own = score(dose)
        terms = np.column_stack([np.ones(len(rows)), dose, dose**2, own, own**2, dose * own])
        mixing = whitener(terms.T).T
        coef = mixing @ least_squares(rows.outcome - offset, terms @ mixing, weight)
        scores, share = score(at[:, None]), weight / weight.sum()
        mean = scores @ share
        return offset + coef @ [np.ones(len(at)), at, at**2, mean, scores**2 @ share, at * mean]

    project = basis.projection()
    coef = coefficients(project, curve(rows.weight))
    # A unit's bootstrap weight depends on the unit alone, so curves by level share their draws.
    draws = (
        -np.log1p(-scramble(rows.unit, sample.seed, BOOTSTRAP_STREAM + b))
        for b in range(REPLICATES)
    )
    errors = np.array([coefficients(project, curve(rows.weight * draw)) - coef for draw in draws])
    errors /= np.sqrt(REPLICATES)
    df = min(
        effective_units(np.bincount(np.unique(rows.unit, return_inverse=True)[1], rows.weight)) - 6,
        REPLICATES,
    )
    shared = (Shared(1, np.arange(REPLICATES), errors),) * sample.schema.clustered
    label = "Generalised propensity score, with bootstrap intervals that assume its quadratic model"
    noise = Noise(errors.T @ errors, max(df, 2), shared)
    return Curve(basis.exact, coef, coef, noise, study.family.unlinked(), label)

"""Pseudo-outcomes for when some outcomes are missing at random.

Their mean given the treatment and the covariates is the true outcome's if either model is right:
that of the outcome, or that of the chance of seeing it.
"""

from dataclasses import replace

import numpy as np

from causalfx.core.model.choose_family import choose_family
from causalfx.core.model.families import BERNOULLI
from causalfx.core.model.fit import LeaveOneOut, Target, fit_model
from causalfx.core.model.treatment import reporting_basis
from causalfx.core.nuisance.predictors import fit_built_in, predicted, select_terms
from causalfx.core.nuisance.study import Study
from causalfx.core.selection.select import select
from causalfx.data.rows import Array, Sample
from causalfx.errors import DataError

LEAST_CHANCE = 0.05  # of having an outcome, which bounds a row's weight
MOST_UNSEEN = 0.05  # the share of the rows that may have less


def pseudo_outcomes(sample: Sample, observed: Array) -> tuple[Array, Array]:
    """`observed` says, by position, which rows' outcomes are real.

    It also says which rows are of a kind that hardly ever has one.
    """
    rows, basis = sample.gather(), reporting_basis(sample)
    seen = observed[rows.position]
    if seen.all():
        return rows.outcome, ~seen
    response = sample.holding(replace(rows, outcome=1.0 * seen))
    selection = select(response, basis, [Target(BERNOULLI)])
    chance = predicted(fit_model(response, selection.table, selection.outcome), rows)
    if (unseen := np.average(chance < LEAST_CHANCE, weights=rows.weight)) > MOST_UNSEEN:
        raise DataError(
            f"{unseen:.0%} of the rows are of a kind that hardly ever has an outcome, so the data "
            "say next to nothing about them. Leave that kind out, or pass missing='drop'."
        )
    complete = sample.holding(rows[seen])
    study = Study(complete, choose_family("auto", complete))
    model = fit_built_in(study, select_terms(study, basis), for_average=True).model
    pseudo = predicted(model, rows)
    held_out = predicted(LeaveOneOut(model), rows[seen])
    weight = 1 / np.maximum(chance[seen], LEAST_CHANCE)
    pseudo[seen] = held_out + weight * (rows.outcome[seen] - held_out)
    return pseudo, chance < LEAST_CHANCE

"""Effects in groups, within the levels of fixed effects.

A row is compared with others of its level, which may be in other groups. So groups' effects are
no separate means of scores. One regression estimates them all, and scores only guide the search.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from causalfx.core.curves.slope import partially_linear
from causalfx.core.inference.estimates import Estimates
from causalfx.core.inference.undersmoothed import undersmooth
from causalfx.core.model.covariates import Indicators, Table
from causalfx.core.model.families import Family
from causalfx.core.model.fit import Model, Target, fit_model
from causalfx.core.model.terms import UNPENALISED, Term
from causalfx.core.model.treatment import LineBasis, effect_basis
from causalfx.core.nuisance.study import Study
from causalfx.core.panel import imputation
from causalfx.core.panel.averages import Averages, Members, Parts, Quantity
from causalfx.data.rows import Array, Rows

STEP = 1e-4  # standard deviations of a dose, over which a slope is taken

type Label = Callable[[Rows], Array]


def one_label(rows: Rows) -> Array:
    return np.zeros(len(rows), int)


def _members(mass: Members, label: Label, count: int, table: Table) -> Array:
    return mass(table) * (label(table.rows) == np.arange(count)[:, None])


def _differences(model: Model, table: Table) -> list[Quantity]:
    """Between the arms, or for one more unit of each dose around the row's own."""
    basis, own = model.design.treatment, table.rows.dose
    low, steps = 0 * own, np.ones((1, 1))
    if isinstance(basis, LineBasis):
        low = np.clip(own, basis.fences[0], basis.fences[1] - 2 * STEP * basis.scale)
        steps = np.diag(STEP * basis.scale)
    below = Quantity.fitted(model, table, low)
    return [Quantity.fitted(model, table, low + step).less(below, step.sum()) for step in steps]


def group_averages(study: Study, outcome: Model, label: Label, count: int) -> Averages:
    """Each group's effect, adjusted for the terms that `outcome` has in the covariates."""
    assert study.comparisons is not None
    fitted, basis = study.modelled(effect_basis(study.sample))
    table, groups = Table(fitted.sample.subsample), Indicators(label, np.arange(1, count))
    # Untreated rows need no terms for the groups: their model does not depend on the effect.
    functions = [None, *basis.modifiable()] if count > 1 and not study.imputes else []
    added = [Term(groups, each, UNPENALISED) for each in functions]
    start = replace(partially_linear(outcome, basis, table, added), target=Target(study.family))
    model = undersmooth(fit_model(fitted.sample, table, start))
    members = partial(_members, study.comparisons, label, count)
    if study.imputes:
        panel = study.comparisons.panel
        effect = partial(imputation.effect, panel.before)
        return Averages.of(study.sample, model, effect, members, panel.is_untreated)
    return Averages.of(study.sample, model, _differences, members)


def proportional_slopes(study: Study, outcome: Model) -> Estimates:
    """Effects that multiply would leave confounding in a partially linear model with no link."""
    return group_averages(study, outcome, one_label, 1).estimates(study.sample)


def within_scores(study: Study, outcome: Model) -> tuple[Array, Array]:
    """Each row's influence on the overall effect, as a score and a mass. The rows are in memory."""
    rows, family = study.sample.gather(), study.family if study.imputes else Family()
    averages = group_averages(replace(study, family=family), outcome, one_label, 1)
    tables = list(map(Table, rows.batches()))
    parts = Parts(*map(np.hstack, zip(*map(averages.parts, tables))))
    influence = (parts.weights * parts.residual + parts.direct)[0] / rows.weight
    mass = parts.variation[0] / rows.weight**2
    if study.imputes:
        mass = np.hstack([averages.members(table)[0] for table in tables])
    total = rows.weight.sum()
    mass *= total / (rows.weight @ mass)
    return total * influence + mass * averages.values, mass

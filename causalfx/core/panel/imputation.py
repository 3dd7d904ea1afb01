"""The effect on treated rows, whose untreated outcomes a model of the other rows imputes.

Borusyak, Jaravel and Spiess (2024); Gardner (2022).
"""

from dataclasses import replace
from functools import partial

import numpy as np

from causalfx.core.curves.arms import indicators
from causalfx.core.curves.curve import Curve, Leftover
from causalfx.core.curves.slope import partially_linear
from causalfx.core.curves.standardise import everyone
from causalfx.core.inference.estimates import wald_test
from causalfx.core.inference.undersmoothed import undersmooth
from causalfx.core.model.covariates import Indicators, Table
from causalfx.core.model.fit import Model, fit_model
from causalfx.core.model.terms import UNPENALISED, Term, TreatmentBasis
from causalfx.core.nuisance.study import Study
from causalfx.core.panel.averages import Averages, Members, Quantity
from causalfx.data.rows import Array, Sample

LEADS = 3  # periods before treatment, that are compared with the earlier ones


def control_and_effect(before: int, model: Model, table: Table) -> list[Quantity]:
    """The outcome in the first arm, and the change to the second. That of `before` is imputed."""
    outcome = table.rows.outcome
    seen = Quantity(
        outcome, np.ones(len(outcome)), 0 * outcome, np.zeros((len(model.coef), len(outcome)))
    )
    first, second = (Quantity.fitted(model, table), seen)[:: -1 if before else 1]
    return [first, second.less(first)]


def effect(before: int, model: Model, table: Table) -> list[Quantity]:
    return control_and_effect(before, model, table)[1:]


def one_group(mass: Members, table: Table) -> Array:
    return mass(table)[None]


def fit(study: Study, model: Model) -> Curve:
    """`model` is of the untreated rows."""
    assert study.comparisons is not None
    sample, members = study.sample, partial(one_group, study.comparisons)
    panel = study.comparisons.panel
    quantities = partial(control_and_effect, panel.before)
    averages = Averages.of(sample, undersmooth(model), quantities, members, panel.is_untreated)
    noise, to_arms = averages.noise(sample), np.tri(2)
    means, bias = to_arms @ averages.values, to_arms @ averages.bias @ to_arms.T
    return Curve(
        partial(indicators, 2),
        means,
        means,
        noise.mapped(to_arms),
        study.family.unlinked(),
        "Imputation from a regression on the untreated rows",
        bias,
        bias,
        leftover=Leftover.of(model, averages.errors.leftover[1:], noise.covariance[1, 1:]),
        pretrend=pretrend(sample, model),
    )


def pretrend(sample: Sample, outcome: Model) -> tuple[float, float] | None:
    """Test that untreated rows do not depart from the model as their treatment nears.

    None unless the treatment is adopted over time, and some unit has two periods before it.
    """
    if sample.schema.panel is None or (adoption := sample.schema.panel.adoption) is None:
        return None
    untreated = sample.where(sample.schema.panel.is_untreated)
    table = Table(untreated.subsample)
    lead = adoption.lead(table.rows)
    # The earliest periods are the reference. With no unit that stays untreated, it takes two.
    leads = np.unique(lead[np.isfinite(lead) & (lead > 0)])[: -1 - np.isfinite(lead).all()][:LEADS]
    if not len(leads):
        return None
    added = [Term(Indicators(adoption.lead, leads), prior=UNPENALISED)]
    start = replace(
        partially_linear(outcome, TreatmentBasis(), table, added), target=outcome.target
    )
    model = undersmooth(fit_model(untreated, table, start))
    quantities, members = partial(_coefficients, len(leads)), partial(one_group, everyone)
    departures = Averages.of(untreated, model, quantities, members).estimates(untreated)
    if np.min(departures.df) < 2 * len(leads):  # few units can support a test of the mean alone
        departures = departures.combine(np.ones((1, len(leads))))
    return wald_test(departures)


def _coefficients(count: int, model: Model, table: Table) -> list[Quantity]:
    """The first few after the constant."""
    ones = np.ones(len(table.rows))
    picks = np.eye(count, len(model.coef), 1)
    return [
        Quantity(pick @ model.coef * ones, 0 * ones, 0 * ones, np.outer(pick, ones))
        for pick in picks
    ]

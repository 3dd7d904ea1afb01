"""Models of the outcome and of the treatment, fitted to the same rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from causalfx.core.inference.neighbours import with_measured_leftover
from causalfx.core.model.covariates import Table
from causalfx.core.model.families import Family
from causalfx.core.model.fit import Model, Start, Target, fit_model, of_covariates, of_treatment
from causalfx.core.model.terms import TreatmentBasis
from causalfx.core.model.treatment import ArmBasis, CurveBasis, LineBasis
from causalfx.core.nuisance.study import Study
from causalfx.core.selection.select import Selection, select
from causalfx.data.rows import Array, Rows, Sample

MOST_TARGETS = 3  # of the treatment, that the selection watches


class Predictor(Protocol):
    def predict(self, table: Table, doses: Array | None = None) -> Array:
        """The mean of each row at each of `doses`, or at its own dose."""


@dataclass(frozen=True)
class Predictors:
    model: Model  # the built-in model of the outcome
    outcome: Predictor  # the same, or the user's learner
    treatment: tuple[Predictor, ...]  # of each arm but the control of two, or of each dose

    def propensities(self, table: Table) -> Array:
        each = [model.predict(table) for model in self.treatment]
        arms = np.vstack(each) if each else table.rows.propensity.T
        arms = np.clip(arms, 1e-9, 1 - 1e-9) if self.model.level_offsets else arms
        return np.vstack([1 - arms, arms]) if len(arms) == 1 else arms / arms.sum(0)


def predicted(model: Predictor, rows: Rows) -> Array:
    """Each row's mean at its own dose, a batch at a time."""
    return np.hstack([model.predict(Table(batch))[0] for batch in rows.batches()])


def in_arm(arm: int, rows: Rows) -> Array:
    return 1.0 * (rows.arm == arm)


def _column(values: Callable[[Rows], Array], column: int, rows: Rows) -> Array:
    return values(rows)[:, column]


def treatment_targets(study: Study, basis: TreatmentBasis) -> list[Target]:
    if isinstance(basis, ArmBasis) and not study.known_propensity:
        return [
            Target(study.chance, partial(in_arm, arm)) for arm in range(basis.size == 2, basis.size)
        ]
    if isinstance(basis, LineBasis):
        return [
            Target(Family(), partial(_column, basis.winsorised, c))
            for c in range(len(basis.centre))
        ]
    if isinstance(basis, CurveBasis):
        return [Target(Family(), dose.warped) for dose in basis.doses]
    return []


def select_terms(study: Study, basis: TreatmentBasis, *, flexible: bool = True) -> Selection:
    targets = treatment_targets(study, basis)
    selection = select(
        study.sample, basis, [Target(study.family), *targets[:MOST_TARGETS]], flexible=flexible
    )
    others = (
        Start.blank(selection.treatment[0].design, target) for target in targets[MOST_TARGETS:]
    )
    return replace(selection, treatment=(*selection.treatment, *others))


def fit_for_average(sample: Sample, selection: Selection) -> Model:
    """An average over the rows would be biased if some kinds of row counted for less in the fit.

    So they are weighted by their treatment's noise alone.
    """
    model = fit_model(sample, selection.table, selection.for_adjustment(), weigh_by=of_treatment)
    return with_measured_leftover(sample, model)


def fit_built_in(study: Study, selection: Selection, *, for_average: bool) -> Predictors:
    """The treatment's models need no more rows than the subsample's."""
    sample, table = study.sample, selection.table
    if for_average:
        model = fit_for_average(sample, selection)
    else:
        model = fit_model(sample, table, selection.outcome, weigh_by=of_covariates)
    small = sample.of(sample.subsample)
    return Predictors(
        model, model, tuple(fit_model(small, table, start) for start in selection.treatment)
    )

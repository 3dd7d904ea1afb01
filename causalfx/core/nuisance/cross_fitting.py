"""Cross-fitting: each row's predictions come from models that have seen nothing of its fold.

`fit` learns everything again for each fold, from the choice of terms onwards.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from causalfx.core.model.covariates import Table
from causalfx.core.model.fit import LeaveOneOut, Model
from causalfx.core.model.ridge import Sums
from causalfx.core.model.terms import TreatmentBasis
from causalfx.core.nuisance.outside import with_outside_models
from causalfx.core.nuisance.predictors import Predictors, fit_built_in, select_terms
from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array, Rows, Sample, scramble

FOLDS = 3
FOLDS_OF_LARGE_DATA = 2
FOLDS_FOR_A_LEARNER = 5
FOLDS_GIVEN_TERMS = 10
UNITS_FOR_EACH_DF = 500  # from which a unit has too small a part in its own fit to take out
FOLD_STREAM = 1


def fold_of(rows: Rows, folds: int, seed: int) -> Array:
    """Each row's fold. A cluster stays in one."""
    return (scramble(rows.unit, seed, FOLD_STREAM) * folds).astype(np.intp)


def _outside_fold(fold: int, folds: int, seed: int, rows: Rows) -> Array:
    return fold_of(rows, folds, seed) != fold


def fit_predictors(study: Study, basis: TreatmentBasis) -> Predictors:
    study, basis = study.modelled(basis)
    built_in = fit_built_in(study, select_terms(study, basis), for_average=False)
    return with_outside_models(study, built_in)


def _by_fold(model: Model, rows: Rows) -> tuple[Sums, ...]:
    fold, matrix = fold_of(rows, FOLDS_GIVEN_TERMS, 0), model.design(Table(rows))
    members = fold == np.arange(FOLDS_GIVEN_TERMS)[:, None]
    return tuple(model.measure(rows[own], matrix[:, own]) for own in members)


def _without_each_fold(sample: Sample, model: Any) -> list[Model]:
    sums = sample.total(partial(_by_fold, model))
    rests = (reduce(add, sums[:fold] + sums[fold + 1 :]) for fold in range(len(sums)))
    return [model.with_ratio(rest, model.posterior.ratio, model.signal) for rest in rests]


@dataclass(frozen=True)
class CrossFit:
    folds: tuple[Predictors, ...]
    seed: int

    @staticmethod
    def fit(study: Study, basis: TreatmentBasis) -> CrossFit:
        sample, fits = study.sample, []
        count = FOLDS if sample.small else FOLDS_OF_LARGE_DATA
        count = count if study.learner is None else FOLDS_FOR_A_LEARNER
        for fold in range(count):
            training = sample.where(partial(_outside_fold, fold, count, sample.seed))
            fits.append(fit_predictors(replace(study, sample=training), basis))
        return CrossFit(tuple(fits), sample.seed)

    @staticmethod
    def given_terms(sample: Sample, fit: Predictors) -> CrossFit:
        """Hold out each row, or clusters by the tenth, from a fit whose terms stay as they are.

        No seed plays any part.
        """
        if sample.units > UNITS_FOR_EACH_DF * fit.model.posterior.df().sum() and not sample.small:
            return CrossFit((fit,), 0)
        own: Any = fit.treatment
        if not sample.schema.clustered:
            treatment = tuple(map(LeaveOneOut, own)) if sample.small else own
            return CrossFit((Predictors(fit.model, LeaveOneOut(fit.model), treatment),), 0)
        outcome = _without_each_fold(sample, fit.model)
        treatments = [_without_each_fold(sample.of(sample.subsample), m) for m in fit.treatment]
        folds = (
            Predictors(fit.model, own, tuple(rest)) for own, *rest in zip(outcome, *treatments)
        )
        return CrossFit(tuple(folds), 0)

    def apply(
        self, rows: Rows, use: Callable[[Predictors, Table], tuple[Array, ...]]
    ) -> list[Array]:
        """`use` gives arrays whose last axis is the rows. Each row gets its own fold's."""
        if len(self.folds) == 1:
            return list(use(self.folds[0], Table(rows)))
        fold = fold_of(rows, len(self.folds), self.seed)
        parts = [use(self.folds[k], Table(rows[fold == k])) for k in np.unique(fold)]
        back = np.argsort(np.argsort(fold, kind="stable"))
        return [np.concatenate(each, axis=-1)[..., back] for each in zip(*parts)]

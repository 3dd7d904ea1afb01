"""The user's own learners, as models of the outcome or of the treatment."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalfx.core.model.covariates import Standardised, Table
from causalfx.core.model.fit import Model
from causalfx.core.nuisance.estimators import checked, fit_copy, fit_mean, mean_of
from causalfx.core.nuisance.predictors import Predictor, Predictors
from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array
from causalfx.errors import CausalfxError, DataError


@dataclass(frozen=True)
class EffectLearner:
    """Use an estimator of individual effects, such as EconML's, as `learner=`.

    The built-in model still predicts the outcome's level, and the estimator predicts the effect.

    Parameters
    ----------
    estimator
        An object with ``fit(Y, T, X=X)`` and ``effect(X)``, where `T` is 0 or 1 and `X` holds the
        standardised covariates. It is copied for each fold.

    Examples
    --------
    >>> import numpy as np
    >>> from causalfx import EffectLearner, datasets, subgroups
    >>> class Difference:
    ...     def fit(self, Y, T, X):
    ...         self.size = Y[T == 1].mean() - Y[T == 0].mean()
    ...     def effect(self, X):
    ...         return np.full(len(X), self.size)
    >>> nsw = datasets.load("nsw")
    >>> subgroups("re78 ~ treat(treat) + age", nsw, learner=EffectLearner(Difference())).nobs
    445
    """

    estimator: Any


def _inputs(covariates: Standardised, table: Table) -> Array:
    values = table[covariates].T
    return values if values.size else np.zeros((len(table.rows), 1))


@dataclass(frozen=True)
class _ByArm:
    """One estimator for each arm."""

    covariates: Standardised
    estimators: list[Any]

    def predict(self, table: Table, doses: Array | None = None) -> Array:
        inputs = _inputs(self.covariates, table)
        means = np.array([mean_of(estimator, inputs) for estimator in self.estimators])
        if doses is None:
            return np.take_along_axis(means, table.rows.arm[None], axis=0)
        return means[doses[:, 0].astype(int)]


@dataclass(frozen=True)
class _Joint:
    """One estimator, with any standardised doses as its first columns."""

    covariates: Standardised
    centre: Array
    scale: Array
    estimator: Any = None

    def inputs(self, table: Table, doses: Array | None) -> Array:
        rows = table.rows
        given = rows.dose if doses is None else np.repeat(doses, len(rows), axis=0)
        scaled = (given[:, : len(self.centre)] - self.centre) / self.scale
        return np.c_[scaled, np.tile(_inputs(self.covariates, table), (len(given) // len(rows), 1))]

    def predict(self, table: Table, doses: Array | None = None) -> Array:
        return mean_of(self.estimator, self.inputs(table, doses)).reshape(-1, len(table.rows))


@dataclass(frozen=True)
class _LevelAndEffect:
    covariates: Standardised
    level: Model
    estimator: Any
    treated_share: float

    def predict(self, table: Table, doses: Array | None = None) -> Array:
        effect = self.estimator.effect(_inputs(self.covariates, table))
        shares = np.array([1 - self.treated_share, self.treated_share])
        level = shares @ self.level.predict(table, np.array([[0.0], [1.0]]))
        arm = table.rows.dose.T if doses is None else doses
        return level + (arm - self.treated_share) * checked(effect, self.estimator, len(level))


def with_outside_models(study: Study, built_in: Predictors) -> Predictors:
    """The same predictors, with any that the user gave in place of ours."""
    if study.learner is None and study.classifier is None:
        return built_in
    table, predictors = Table(study.sample.gather()), built_in
    covariates, rows = Standardised.fit(study.sample.subsample, study.sample.schema), table.rows
    if study.learner is not None:
        predictors = replace(
            predictors, outcome=_fit_outcome(study, covariates, table, built_in.model)
        )
    if study.classifier is not None:
        inputs = _inputs(covariates, table)
        estimator = fit_mean(
            study.classifier, study.sample.seed, rows.weight, inputs, rows.dose[:, 0]
        )
        predictors = replace(
            predictors, treatment=(_Joint(covariates, np.zeros(0), np.ones(0), estimator),)
        )
    return predictors


def _fit_outcome(study: Study, covariates: Standardised, table: Table, level: Model) -> Predictor:
    learner, seed, rows, schema = study.learner, study.sample.seed, table.rows, study.sample.schema
    inputs = _inputs(covariates, table)
    if isinstance(learner, EffectLearner):
        estimator = fit_copy(learner.estimator, seed, rows.weight, rows.outcome, rows.arm, X=inputs)
        return _LevelAndEffect(covariates, level, estimator, float(rows.arm.mean()))
    if hasattr(learner, "predict_proba") and not schema.binary:
        raise CausalfxError(
            "learner= is a classifier, but the outcome is not 0/1. Use a regressor."
        )
    if not schema.arms:
        joint = _Joint(covariates, rows.dose.mean(0), rows.dose.std(0))
        return replace(
            joint,
            estimator=fit_mean(learner, seed, rows.weight, joint.inputs(table, None), rows.outcome),
        )
    arms = rows.arm == np.arange(schema.arms)[:, None]
    if arms.sum(1).min() < 2:
        raise DataError("An arm has too few rows for learner=. Use the built-in learner.")
    return _ByArm(
        covariates,
        [fit_mean(learner, seed, rows.weight[a], inputs[a], rows.outcome[a]) for a in arms],
    )


def learner_name(learner: Any) -> str:
    if learner is None:
        return "kernel ridge"
    return type(learner.estimator if isinstance(learner, EffectLearner) else learner).__name__

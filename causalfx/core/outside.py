"""The user's own learners, cross-fitted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalfx.core.estimators import checked, fit_copy, fit_mean, mean_of
from causalfx.core.families import Family
from causalfx.core.features import Features, Lines
from causalfx.core.learner import fold_of, outcome_of
from causalfx.core.predictors import COSTLY_FOLDS, Predictor, RidgePredictor
from causalfx.errors import CausalfxError, DataError
from causalfx.rows import Array, Rows, Sample


@dataclass(frozen=True)
class Folded:
    """An outside model for each fold, on standardised covariates."""

    lines: Lines
    models: list[Any]
    seed: int

    @staticmethod
    def fit(sample: Sample, fit_one: Callable[[Array, Rows], Any]) -> "Folded":
        rows, lines = sample.gather(), Lines.fit(sample.pilot, sample.layout)
        inputs, fold = _inputs(lines, rows), fold_of(rows, COSTLY_FOLDS, sample.seed)
        models = [fit_one(inputs[fold != k], rows[fold != k]) for k in range(COSTLY_FOLDS)]
        return Folded(lines, models, sample.seed)

    def apply(self, rows: Rows, held_out: bool, use: Callable[[Any, Array, Rows], Array]) -> Array:
        """`use` gives a column for each row. New rows get the mean over the folds' models."""
        inputs = _inputs(self.lines, rows)
        if not held_out:
            return np.mean([use(model, inputs, rows) for model in self.models], axis=0)
        fold = fold_of(rows, len(self.models), self.seed)
        parts = [use(self.models[k], inputs[fold == k], rows[fold == k]) for k in np.unique(fold)]
        return np.hstack(parts)[:, np.argsort(np.argsort(fold, kind="stable"))]


def _inputs(lines: Lines, rows: Rows) -> Array:
    return lines(rows).T if len(lines.families) else np.zeros((len(rows), 1))


@dataclass(frozen=True)
class OutsidePredictor:
    """The user's learner: one model for each arm, or one with the doses as its first columns."""

    folded: Folded
    centre: Array
    scale: Array
    arms: int

    @staticmethod
    def fit(
        sample: Sample,
        learner: Any,
        target: Callable[[Rows], Array] = outcome_of,
        dosed: bool = True,
    ) -> "OutsidePredictor":
        """Without `dosed` the model has the covariates alone."""
        if hasattr(learner, "predict_proba") and not np.isin(target(sample.pilot), (0, 1)).all():
            raise CausalfxError(
                "learner= is a classifier, but the outcome is not 0/1. Use a regressor."
            )
        arms = sample.layout.arms if dosed else 0
        doses = sample.pilot.dose[:, : None if dosed and not arms else 0]
        centre, scale = doses.mean(0), doses.std(0)

        def fit_one(inputs: Array, rows: Rows) -> list[Any]:
            inputs = np.c_[(rows.dose[:, : len(centre)] - centre) / scale, inputs]
            groups = [rows.arm == arm for arm in range(arms)] or [np.ones(len(rows), bool)]
            if min(group.sum() for group in groups) < 2:
                raise DataError("An arm has too few rows for learner=. Use the built-in learner.")
            outcome = target(rows)
            return [
                fit_mean(learner, sample.seed, rows.weight[g], inputs[g], outcome[g])
                for g in groups
            ]

        return OutsidePredictor(Folded.fit(sample, fit_one), centre, scale, arms)

    def predict(self, rows: Rows, doses: Array | None = None, held_out: bool = True) -> Array:
        def use(models: list[Any], inputs: Array, rows: Rows) -> Array:
            if self.arms:
                means = np.array([mean_of(model, inputs) for model in models])
                return (
                    means[[rows.arm], np.arange(len(rows))]
                    if doses is None
                    else means[doses[:, 0].astype(int)]
                )
            given = rows.dose if doses is None else np.repeat(doses, len(rows), axis=0)
            scaled = (given[:, : len(self.centre)] - self.centre) / self.scale
            stacked = np.c_[scaled, np.tile(inputs, (len(given) // len(rows), 1))]
            return mean_of(models[0], stacked).reshape(-1, len(rows))

        return self.folded.apply(rows, held_out, use)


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


@dataclass(frozen=True)
class EffectPredictor:
    level: RidgePredictor
    folded: Folded
    treated_share: float

    @staticmethod
    def fit(sample: Sample, level: RidgePredictor, learner: EffectLearner) -> "EffectPredictor":
        def fit_one(inputs: Array, rows: Rows) -> Any:
            return fit_copy(
                learner.estimator, sample.seed, rows.weight, rows.outcome, rows.arm, X=inputs
            )

        return EffectPredictor(level, Folded.fit(sample, fit_one), float(sample.pilot.arm.mean()))

    def predict(self, rows: Rows, doses: Array | None = None, held_out: bool = True) -> Array:
        effect = self.folded.apply(
            rows, held_out, lambda model, x, _: checked(model.effect(x), model, len(x))[None]
        )
        shares = np.array([1 - self.treated_share, self.treated_share])
        level = shares @ self.level.predict(rows, np.array([[0.0], [1.0]]), held_out)
        return level + ((rows.dose.T if doses is None else doses) - self.treated_share) * effect


def fit_outcome(sample: Sample, features: Features, link: Family, learner: Any) -> Predictor:
    if learner is not None and not isinstance(learner, EffectLearner):
        return OutsidePredictor.fit(sample, learner)
    built_in = RidgePredictor.fit(sample, features, link)
    return built_in if learner is None else EffectPredictor.fit(sample, built_in, learner)


def learner_name(learner: Any) -> str:
    if learner is None:
        return "kernel ridge"
    return type(learner.estimator if isinstance(learner, EffectLearner) else learner).__name__

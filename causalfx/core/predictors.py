"""Cross-fitted predictions: each row's come from a model that has not seen its fold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from causalfx.core.families import Family
from causalfx.core.features import Features
from causalfx.core.learner import Ridge, fit_ridge, fold_of, outcome_of
from causalfx.rows import Array, Rows, Sample

FOLDS = 10
COSTLY_FOLDS = 5  # for outside learners, and for very many features


class Predictor(Protocol):
    def predict(self, rows: Rows, doses: Array | None = None, held_out: bool = True) -> Array:
        """A line for each of `doses`, or one line at the rows' own doses.

        Without `held_out` the rows are new, and the model of all the folds is used.
        """


@dataclass(frozen=True)
class RidgePredictor:
    model: Ridge
    coefs: Array  # a line for each fold
    seed: int

    @staticmethod
    def fit(
        sample: Sample,
        features: Features,
        link: Family,
        target: Callable[[Rows], Array] = outcome_of,
    ) -> "RidgePredictor":
        folds = FOLDS if len(features.block) < 600 else COSTLY_FOLDS
        model = fit_ridge(sample, features, link, target, folds)
        return RidgePredictor(replace(model, folds=()), model.held_out_coef(), sample.seed)

    def predict(self, rows: Rows, doses: Array | None = None, held_out: bool = True) -> Array:
        features = self.model.features
        return self.from_covariates(features.covariates(rows), rows, doses, held_out)

    def from_covariates(
        self, covariates: Array, rows: Rows, doses: Array | None, held_out: bool
    ) -> Array:
        """For callers that have the covariates' features already, or a longer list of them."""
        features = self.model.features
        coefs = self.coefs if held_out else self.model.coef[None]
        fold, count = fold_of(rows, len(coefs), self.seed), features.dose_count
        slopes = np.array([features.slopes(coef) for coef in coefs])
        each = np.concatenate(slopes) @ covariates[: len(features.covariates.means)]
        own = coefs[:, :count][fold]
        own[:, : slopes.shape[1]] += each.reshape(*slopes.shape[:2], -1)[
            fold, :, np.arange(len(fold))
        ]
        if doses is None:
            return self.model.mean(np.einsum("ij,ji->i", own, features.doses(rows.dose)))[None]
        return self.model.mean(features.doses(doses).T @ own.T)

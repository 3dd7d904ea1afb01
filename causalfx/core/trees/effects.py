"""A model of each row's effect, for rows that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from causalfx.core.model.covariates import Table
from causalfx.core.model.families import Family
from causalfx.core.model.terms import TreatmentBasis
from causalfx.core.nuisance.cross_fitting import fit_predictors
from causalfx.core.nuisance.predictors import Predictors, predicted
from causalfx.core.nuisance.scores import ArmMeans, Moment, moment_for
from causalfx.core.nuisance.study import Study
from causalfx.core.trees.contrasts import predicted_contrasts
from causalfx.data.rows import Array, Rows


@dataclass(frozen=True)
class EffectModel:
    """The average of several fits, which is steadier than any one selection of terms."""

    moment: Moment
    fits: tuple[Predictors, ...]
    weights: tuple[float, ...] | None = None

    @staticmethod
    def of(study: Study, fit: Predictors) -> EffectModel:
        """From one fit. Imputation has no terms for the effect, so that gets a model of its own."""
        sample = study.sample
        if study.comparisons is None or not study.imputes:
            return EffectModel(moment_for(study, fit.model.design.treatment), (fit,))
        rows = sample.gather()
        treated = rows[study.comparisons(Table(rows)) > 0]
        imputed = predicted(fit.model, treated)
        sign = -1 if study.comparisons.panel.before else 1
        effects = replace(
            treated, outcome=sign * (treated.outcome - imputed), dose=treated.dose[:, :0]
        )
        plain = replace(sample, schema=replace(sample.schema, arms=0, panel=None))
        own = fit_predictors(Study(plain.holding(effects), Family()), TreatmentBasis())
        return EffectModel(Moment(), (own,))

    def _averaged(self, rows: Rows, predict: Callable[[Predictors, Table], Array]) -> Array:
        parts = []
        for table in map(Table, rows.batches()):
            each = [predict(fit, table) for fit in self.fits]
            parts.append(np.average(each, axis=0, weights=self.weights))
        return np.concatenate(parts, axis=-1)

    @property
    def arms(self) -> int:
        """1 if there is no treatment, or a dose."""
        return len(self.moment.weighting.shares) if isinstance(self.moment, ArmMeans) else 1

    def contrasts(self, rows: Rows, scale: str = "difference") -> Array:
        """Of each arm but the control. Or else the slope, or with no treatment the outcome."""
        if not len(rows):
            return np.zeros((max(self.arms - 1, 1), 0))
        model = self.fits[0].model
        typical = float(model.family.mean(np.array(model.offset)))
        return predicted_contrasts(self._averaged(rows, self.moment.predicted), scale, typical)

    def effects(self, rows: Rows, scale: str = "difference") -> Array:
        """Where there is one contrast."""
        return self.contrasts(rows, scale)[0]

    def residuals(self, rows: Rows) -> Array:
        return rows.outcome - self._averaged(rows, lambda fit, table: fit.outcome.predict(table)[0])

    def arm_weights(self, rows: Rows) -> Array:
        """For each arm, what carries its rows to the whole population."""
        if not isinstance(self.moment, ArmMeans) or not len(rows):
            return np.ones((self.arms, len(rows)))
        return 1 / self.moment.weighting.trimmed(self._averaged(rows, Predictors.propensities))

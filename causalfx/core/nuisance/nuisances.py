"""The models of the outcome and the treatment on all the rows. Methods and results start here."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from causalfx.core.model.covariates import Table
from causalfx.core.model.families import Family
from causalfx.core.model.fit import Model, Start, Target, fit_model, of_covariates
from causalfx.core.model.terms import TreatmentBasis
from causalfx.core.model.treatment import CurveBasis
from causalfx.core.nuisance.cross_fitting import CrossFit
from causalfx.core.nuisance.density import DoseDensity
from causalfx.core.nuisance.predictors import Predictors, fit_built_in, select_terms
from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array


@dataclass(frozen=True)
class Nuisances:
    predictors: Predictors
    densities: tuple[DoseDensity, ...]  # of each dose
    selected: Start  # the outcome's terms, before any are added for the sake of adjustment
    cross_fit: CrossFit | None = None  # of the user's own models, which the checks then describe

    @staticmethod
    def fit(study: Study, basis: TreatmentBasis, *, flexible: bool = True) -> Nuisances:
        """Unless `flexible`, no terms are selected, which will do to check a textbook method."""
        study, basis = study.modelled(basis)
        sample, selection = study.sample, select_terms(study, basis, flexible=flexible)
        densities = []
        if sample.subsample.dose.size and not sample.schema.arms:
            doses = (basis if isinstance(basis, CurveBasis) else CurveBasis.fit(sample)).doses
            for dose, start in zip(doses, selection.treatment):
                warped = replace(start, target=Target(Family(), dose.warped))
                densities.append(DoseDensity.fit(study, selection.table, warped, dose))
        predictors = fit_built_in(study, selection, for_average=True)
        nuisances = Nuisances(predictors, tuple(densities), selection.outcome)
        if study.learner is None and study.classifier is None:
            return nuisances
        return replace(nuisances, cross_fit=nuisances.cross_fitted(study))

    def cross_fitted(self, study: Study) -> CrossFit:
        """Fit the models again without each fold, unless that is done already."""
        return self.cross_fit or CrossFit.fit(study, self.basis)

    def held_out(self, study: Study) -> CrossFit:
        """The same models, less each row's own part in them. The user's own must be refitted."""
        return self.cross_fit or CrossFit.given_terms(study.sample, self.for_prediction(study))

    def for_prediction(self, study: Study) -> Predictors:
        """With the outcome model that predicts single rows best, as each fold has."""
        sample, table = study.sample, Table(study.sample.subsample)
        fit = partial(fit_model, table=table, start=self.selected, weigh_by=of_covariates)
        plain = self.model.variance is None and not self.model.rough
        if plain and not sample.small and fit(sample.of(table.rows)).variance is None:
            return self.predictors  # the passes would only find the same fit again
        model = fit(sample)
        return replace(self.predictors, model=model, outcome=model)

    @property
    def model(self) -> Model:
        return self.predictors.model

    @property
    def basis(self) -> Any:
        """Of the treatment."""
        return self.model.design.treatment

    def residuals(self, table: Table) -> Array:
        """Of the outcome, in rows of the fit, each from a model that has not seen it."""
        if self.cross_fit is None:
            return self.model.held_out_residuals(table)
        (means,) = self.cross_fit.apply(table.rows, lambda fit, own: (fit.outcome.predict(own)[0],))
        return table.rows.outcome - means

    def propensities(self, table: Table) -> Array:
        if self.cross_fit is None:
            return self.predictors.propensities(table)
        return self.cross_fit.apply(table.rows, lambda fit, own: (fit.propensities(own),))[0]

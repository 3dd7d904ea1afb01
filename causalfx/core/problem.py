"""One estimation problem, and the parts of it that several methods need, each built once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from causalfx.core.density import DoseDensity
from causalfx.core.dose_basis import ArmBasis, CurveBasis
from causalfx.core.families import Family
from causalfx.core.features import Features
from causalfx.core.outside import fit_outcome
from causalfx.core.predictors import Predictor, RidgePredictor
from causalfx.core.scores import Scorer, tame_dose
from causalfx.core.screening.choose import choose_features
from causalfx.rows import Array, Rows, Sample


@dataclass(frozen=True)
class Problem:
    sample: Sample
    link: Family = Family()
    learner: Any = None  # in place of the built-in outcome model
    classifier: Any = None  # in place of the built-in propensity model
    target: str = "all"
    written: Any = None  # the formula's terms in the treatment, for the methods that fit them

    @cached_property
    def basis(self) -> Any:
        arms = self.sample.layout.arms
        return ArmBasis(arms) if arms else CurveBasis.fit(self.sample)

    @cached_property
    def features(self) -> Features:
        return choose_features(self.sample, self.basis)

    @cached_property
    def density(self) -> DoseDensity:
        return DoseDensity.fit(self.sample, self.features.for_treatment(), self.basis.doses[0])

    @cached_property
    def densities(self) -> list[DoseDensity]:
        """One for each dose."""
        features, others = self.features.for_treatment(), self.basis.doses[1:]
        return [self.density, *(DoseDensity.fit(self.sample, features, dose) for dose in others)]

    @cached_property
    def outcome_model(self) -> Predictor:
        return fit_outcome(self.sample, self.features, self.link, self.learner)

    @cached_property
    def dose_model(self) -> Predictor:
        return RidgePredictor.fit(
            self.sample, self.features.for_treatment(), Family(), tame_dose(self.sample)
        )

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer.fit(self.sample, self.link, self.learner, self.classifier, self.target)

    def on_pilot(self) -> "Problem":
        """The same problem on the pilot alone, with the parts that are built already."""
        small = replace(self, sample=self.sample.of(self.sample.pilot), written=None)
        built = {"basis", "features", "density", "scorer", "outcome_model"} & vars(self).keys()
        vars(small).update({part: vars(self)[part] for part in built})
        return small

    def derived(self, rows: Rows, outcome: Array, adjust: bool) -> "Problem":
        """A plain regression of another outcome on these doses, and perhaps the covariates."""
        rows, sample = replace(rows, outcome=outcome), self.sample
        pilot = rows[np.searchsorted(rows.position, self.sample.pilot.position)]
        sample = replace(sample.of(rows), pilot=pilot)
        return Problem(sample if adjust else sample.without_covariates())

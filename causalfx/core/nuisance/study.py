"""What was asked for, as the core sees it."""

from dataclasses import dataclass, replace
from typing import Any

from causalfx.core.model.choose_family import starts_at_zero
from causalfx.core.model.families import Family
from causalfx.data.rows import Sample


@dataclass(frozen=True)
class Study:
    sample: Sample
    family: Family
    learner: Any = None  # in place of the built-in outcome model
    classifier: Any = None  # in place of the built-in propensity model
    population: str = "all"  # whom to average over
    written: Any = None  # the formula's terms in the treatment, for the methods that fit them

    def on_subsample(self) -> Study:
        """What a result keeps."""
        return replace(self, sample=self.sample.of(self.sample.subsample), written=None)

    @property
    def event_size(self) -> float:
        """The outcome of the row that a random unit of the total comes from. It is 1 for a risk.

        It is 0 for an outcome that is not made of events.
        """
        if self.family.linear and not starts_at_zero(self.sample):
            return 0.0
        outcome = self.sample.subsample.outcome
        return float(outcome @ outcome / outcome.sum())

    @property
    def known_propensity(self) -> bool:
        return self.sample.subsample.propensity.size > 0

    @property
    def built_in(self) -> bool:
        """Whether every model is ours."""
        return self.learner is None and self.classifier is None and not self.known_propensity

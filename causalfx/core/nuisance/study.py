"""What was asked for, as the core sees it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalfx.core.model.choose_family import starts_at_zero
from causalfx.core.model.covariates import Table
from causalfx.core.model.families import BERNOULLI, Family
from causalfx.core.model.terms import TreatmentBasis
from causalfx.core.panel.comparisons import Comparisons
from causalfx.data.rows import Array, Rows, Sample, Schema

LEAST_UNITS = 3  # of an arm or a group, for them to show how they vary


@dataclass(frozen=True)
class Study:
    sample: Sample
    family: Family
    learner: Any = None  # in place of the built-in outcome model
    classifier: Any = None  # in place of the built-in propensity model
    population: str = "all"  # whom to average over
    written: Any = None  # the formula's terms in the treatment, for the methods that fit them
    comparisons: Comparisons | None = None  # with fixed effects
    scale: str = "difference"  # on which groups compare their arms

    @property
    def imputes(self) -> bool:
        """Whether the untreated rows alone are modelled, to impute the others' outcomes."""
        return self.comparisons is not None and self.comparisons.imputes

    @property
    def treated_arm(self) -> int:
        """Of two. If units adopt one over time, it is that one."""
        return 1 - self.comparisons.panel.before if self.comparisons and self.imputes else 1

    @property
    def chance(self) -> Family:
        """For a model of a probability. A logit with fixed effects would be biased."""
        return BERNOULLI if self.sample.schema.panel is None else Family()

    def modelled(self, basis: TreatmentBasis) -> tuple[Study, TreatmentBasis]:
        """The rows that the outcome model is fitted to, and its basis of the treatment."""
        if self.comparisons is None or not self.imputes:
            return self, basis
        untreated = self.sample.where(self.comparisons.panel.is_untreated)
        return replace(self, sample=untreated, comparisons=None), TreatmentBasis()

    def among(self, sample: Sample) -> Study:
        """The same question, of other rows."""
        comparisons = self.comparisons and Comparisons.of(sample, self.imputes)
        return replace(self, sample=sample, comparisons=comparisons)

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


def informative_units(study: Study, label: Callable[[Rows], Array], count: int) -> Array:
    """For each group, how many sampling units bear on its effect, by the way that has fewest.

    Past `LEAST_UNITS` they are not all counted.
    """
    found = study.sample.total(
        partial(_some_units, study.sample.schema, study.comparisons, label, count)
    )
    return np.array([min(len(set(way)) for way in ways) for ways in found])


def _some_units(
    schema: Schema,
    comparisons: Comparisons | None,
    label: Callable[[Rows], Array],
    count: int,
    rows: Rows,
) -> tuple[tuple[list[int], ...], ...]:
    group = np.where(comparisons(Table(rows)), label(rows), -1) if comparisons else label(rows)
    ways = schema.clusters(rows).ways[:2] or [rows.unit]
    return tuple(
        tuple(np.unique(way[group == g])[:LEAST_UNITS].tolist() for way in ways)
        for g in range(count)
    )

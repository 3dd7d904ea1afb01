"""The terms in the treatment, for the methods that fit a formula as written."""

from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from causalfx.data.rows import Array
from causalfx.formula.design import Design
from causalfx.formula.factors import Variable
from causalfx.formula.terms import Columns, Values, check_width
from causalfx.formula.treatment import Treatment, each_apart


@dataclass(frozen=True)
class WrittenTerms:
    terms: tuple[Columns, ...]
    modifier_terms: tuple[Columns, ...]  # what the treatment is multiplied by
    treatments: tuple[Treatment, ...]
    values: Values  # of the variables in those terms, for every complete row
    covariate_names: list[list[str]]  # of the columns of each term

    @staticmethod
    def of(design: Design) -> WrittenTerms:
        treatments = design.description.treatments
        names = {part.name for each in treatments for part in each.crossed or [each]}
        values = design.description.encoder.levels.read(design.frame.table)[0]
        terms = tuple(Columns.learn(term, values) for term in design.dose_terms)
        check_width(sum(term.width for term in terms), "The terms in the treatment")
        others = (
            tuple(f for f in term if not names & set(f.columns)) for term in design.dose_terms
        )
        modifiers = tuple(Columns.learn(term, values) for term in dict.fromkeys(others) if term)
        needed = {v: values[v].copy() for term in terms for v in term.variables}
        about = design.description
        by_term = groupby(zip(about.covariate_terms, about.covariate_names), key=itemgetter(0))
        covariates = [[name for _, name in own] for _, own in by_term]
        return WrittenTerms(terms, modifiers, treatments, needed, covariates)

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    @property
    def names(self) -> list[list[str]]:
        return [term.names for term in self.terms]

    @property
    def modifier_names(self) -> list[list[str]]:
        return [term.names for term in self.modifier_terms]

    def take(self, position: Array) -> WrittenTerms:
        return replace(self, values={v: column[position] for v, column in self.values.items()})

    def observed(self) -> Array:
        return np.hstack([term(self.values) for term in self.terms])

    def modifiers(self) -> Array:
        return np.hstack([np.empty((len(self), 0)), *(t(self.values) for t in self.modifier_terms)])

    def probes(self) -> Array:
        """A few doses across the data."""
        if self.treatments[0].levels:
            return np.arange(len(self.treatments[0].levels), dtype=float)[:, None]
        doses = np.column_stack([self.values[Variable(each.name)] for each in self.treatments])
        return doses[np.argsort(doses[:, 0])[np.linspace(0, len(self) - 1, 9).astype(int)]]

    def at(self, doses: Array) -> Array:
        """The terms for each dose, row and column. Without covariates one row stands for all."""
        pairs = each_apart(self.treatments, doses)
        named = {treatment.name: (treatment, own) for treatment, own in pairs}
        count = 1 if all(variable.column in named for variable in self.values) else len(self)

        def column(variable: Variable) -> Any:
            if variable.column not in named:
                return self.values[variable][np.tile(np.arange(count), len(doses))]
            treatment, own = named[variable.column]
            asked = np.repeat(own, count)
            if isinstance(self.values[variable], pd.Categorical):
                return pd.Categorical(treatment.show(asked), dtype=self.values[variable].dtype)
            return np.asarray(treatment.show(asked), dtype=float)

        values = {variable: column(variable) for variable in self.values}
        return np.hstack([term(values) for term in self.terms]).reshape(len(doses), count, -1)

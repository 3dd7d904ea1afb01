"""What the user asked for: the formula, and the columns that the other arguments name."""

import re
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from causalfx.errors import DataError, FormulaError, listing
from causalfx.formula.factors import Factor, Variable, column_factor, no_such_column
from causalfx.formula.parse import EXAMPLE, Parsed, Term, parse, term_label
from causalfx.formula.treatment import LEAST_ARM_ROWS


@dataclass(frozen=True)
class Request:
    formula: str
    weights: Any = None
    cluster: Any = None
    by: Any = None
    propensity: Any = None  # a column or a number; a classifier is none of this layer's business
    split_on: Any = None
    splits: bool = False  # whether subgroups are wanted
    treated: bool = True  # whether the formula must have a treatment, or must not
    as_written: bool = False  # whether terms with the treatment in them will be fitted
    least_arm_rows: int = LEAST_ARM_ROWS


@dataclass(frozen=True)
class Roles:
    parsed: Parsed
    weights: Variable | None
    cluster: Variable | None
    by: Variable | None
    propensity: Variable | float | None
    splitters: tuple[Variable, ...]

    @staticmethod
    def of(request: Request, columns: list[str]) -> Roles:
        weights = _named("weights", request.weights, columns)
        cluster = _named("cluster", request.cluster, columns, as_levels=True)
        by = _named("by", request.by, columns, as_levels=True)
        propensity: Any = request.propensity
        if isinstance(propensity, Real):
            propensity = float(propensity)
        else:
            propensity = _named("propensity", propensity, columns)
        reserved = [v.column for v in (weights, cluster, by, propensity) if isinstance(v, Variable)]
        parsed = parse(request.formula, columns, reserved)
        _check_treatments(parsed, request)
        doses = [factor.columns[0] for factor in parsed.treatments]
        chosen = _split_columns(request.split_on, columns)
        whole_outcome = parsed.outcome.columns if len(parsed.outcome.columns) == 1 else []
        for column in [*chosen, *([by.column] if by else [])]:
            if column in whole_outcome + doses:
                raise FormulaError(
                    f"{column} is the outcome or the treatment, so it cannot also define groups. "
                    "Group by something measured before treatment."
                )
        # What a method does not fit as written, it must still adjust for.
        implied = [] if request.as_written else _columns(parsed.dose_terms)
        present = _columns(parsed.covariates)
        wanted = implied + [Variable(c) for c in chosen if c not in {v.column for v in implied}]
        seen = {variable.column for variable in present} | set(doses)
        extra = [(column_factor(v.column, v.as_levels),) for v in wanted if v.column not in seen]
        parsed = replace(parsed, covariates=(*parsed.covariates, *extra))
        by_column = {v.column: v for v in _columns(parsed.covariates)}
        splitters = [by_column[column] for column in chosen or by_column] if request.splits else []
        ordered = tuple(sorted(splitters, key=lambda variable: variable.column))
        return Roles(parsed, weights, cluster, by, propensity, ordered)

    @property
    def covariates(self) -> list[Term]:
        """In an order that does not depend on how the formula lists them."""
        return sorted(self.parsed.covariates, key=term_label)

    @property
    def variables(self) -> list[Variable]:
        terms = [(self.parsed.outcome,), *self.parsed.dose_terms, *self.parsed.covariates]
        others = (self.weights, self.cluster, self.by, self.propensity)
        return list(dict.fromkeys(_columns(terms) + [v for v in others if isinstance(v, Variable)]))

    def with_arms(self) -> Roles:
        """Read the one treatment as levels. Its expressions, such as I(dose**2), stay numeric."""
        (old,) = self.parsed.treatments
        new = replace(column_factor(old.columns[0], True), treated=True, control=old.control)

        def swap(factor: Factor) -> Factor:
            return new if factor.treated else factor

        terms = tuple(tuple(map(swap, term)) for term in self.parsed.dose_terms)
        return replace(self, parsed=replace(self.parsed, treatments=(new,), dose_terms=terms))


def _columns(terms: Any) -> list[Variable]:
    return list(dict.fromkeys(v for term in terms for factor in term for v in factor.variables))


def _named(role: str, name: Any, columns: list[str], as_levels: bool = False) -> Variable | None:
    if name is None:
        return None
    if not isinstance(name, str):
        raise DataError(
            f"{role}= takes the name of one column, not {type(name).__name__}. Add the values to "
            f"the data first, as in data=df.assign(my_{role}=values), {role}='my_{role}'."
        )
    if name not in columns:
        if re.search(r"[/*+(]", name):
            raise DataError(f"{role}={name!r} is not a column. Add the result to the data as one.")
        raise DataError(f"{role}={name!r}: {no_such_column(name, columns)}")
    return Variable(name, as_levels)


def _split_columns(split_on: Any, columns: list[str]) -> list[str]:
    if split_on is None:
        return []
    names = (
        list(split_on)
        if hasattr(split_on, "__len__") and not isinstance(split_on, str)
        else [split_on]
    )
    if not names:
        raise DataError("split_on= is empty. Name at least one column, or leave it out.")
    for name in names:
        _named("split_on", name, columns)
    return list(dict.fromkeys(names))


def _check_treatments(parsed: Parsed, request: Request) -> None:
    if request.treated and not parsed.treatments:
        raise FormulaError(f"The formula has no treatment. Mark it with treat(), as in {EXAMPLE}.")
    if not request.treated and parsed.treatments:
        raise FormulaError(
            "partition() groups by the outcome and takes no treat(). For groups with different "
            "effects use subgroups()."
        )
    if request.splits and len(parsed.treatments) > 1:
        names = listing(factor.columns[0] for factor in parsed.treatments)
        raise FormulaError(f"subgroups() takes one treatment, not {names}. Call it for each.")

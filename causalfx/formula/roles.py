"""What the user asked for: the formula, and the columns that the other arguments name."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from causalfx.data.rows import FollowUp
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
    propensity: Any = None  # known, since a classifier is none of this layer's business
    split_on: Any = None
    splits: bool = False  # whether subgroups are wanted
    treated: bool = True  # whether the formula must have a treatment, or must not
    as_written: bool = False  # whether terms with the treatment in them will be fitted
    least_arm_rows: int = LEAST_ARM_ROWS
    strata: Any = None
    absorbs: bool = False  # whether the method can absorb fixed effects

    @property
    def split_columns(self) -> list[Any]:
        return _as_list("split_on", self.split_on)


@dataclass(frozen=True)
class Roles:
    parsed: Parsed
    weights: Variable | None
    clusters: tuple[Variable, ...]
    strata: Variable | None
    by: Variable | None
    propensity: dict[Any, Variable | float]  # by arm, with None for the treated one of two
    splitters: tuple[Variable, ...]
    event: Variable | None = None  # if the outcome is a time
    follow_up: FollowUp | None = None

    @staticmethod
    def of(request: Request, columns: list[str]) -> Roles:
        weights = _named("weights", request.weights, columns)
        clusters = _all_named("cluster", request.cluster, columns, as_levels=True)
        strata = _named("strata", request.strata, columns, as_levels=True)
        if len(clusters) + (strata is not None) > 2:
            raise DataError(
                "cluster= takes one or two columns, and only one beside strata=. For stages that "
                "are nested, such as schools in districts, name the coarsest alone."
            )
        by = _named("by", request.by, columns, as_levels=True)
        given = request.propensity
        given = given if isinstance(given, Mapping) else {None: given} if given is not None else {}
        propensity: Any = {
            arm: float(own) if isinstance(own, Real) else _named("propensity", own, columns)
            for arm, own in given.items()
        }
        named = (weights, *clusters, strata, by, *propensity.values())
        reserved = [variable.column for variable in named if isinstance(variable, Variable)]
        parsed = parse(request.formula, columns, reserved)
        _check_treatments(parsed, request)
        doses = [factor.columns[0] for factor in parsed.treatments]
        chosen = [each.column for each in _all_named("split_on", request.split_on, columns)]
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
        return Roles(parsed, weights, tuple(clusters), strata, by, propensity, ordered)

    @property
    def covariates(self) -> list[Term]:
        """In an order that does not depend on how the formula lists them."""
        return sorted(self.parsed.covariates, key=term_label)

    @property
    def plain_terms(self) -> dict[Term, Variable]:
        """The covariates that are one column, as it is or in C()."""
        return {t: t[0].variables[0] for t in self.covariates if len(t) == 1 and t[0].bare}

    def factors(self, labelled: Collection[Variable]) -> list[Variable]:
        return [variable for variable in self.plain_terms.values() if variable in labelled]

    @property
    def identifiers(self) -> set[Variable]:
        """What labels rows without becoming columns of a design, so has no limit on its levels."""
        return {*self.clusters, *self.parsed.absorbed, *filter(None, [self.strata])}

    @property
    def _others(self) -> list[Variable]:
        others = (
            *self.parsed.absorbed,
            *(self.parsed.offset.variables if self.parsed.offset else ()),
            self.event,
            self.weights,
            *self.clusters,
            self.strata,
            self.by,
            *self.propensity.values(),
        )
        return [variable for variable in others if isinstance(variable, Variable)]

    @property
    def modelled(self) -> list[Variable]:
        """Those of the outcome, the treatments and the covariates."""
        return _columns([(self.parsed.outcome,), *self.parsed.dose_terms, *self.parsed.covariates])

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(self.modelled + self._others))

    @property
    def indispensable(self) -> list[Variable]:
        """Without which a row is dropped even under missing="adjust"."""
        outcome = () if self.follow_up else (self.parsed.outcome,)
        fillable = {variable.column for variable in _columns([outcome, *self.parsed.covariates])}
        fixed = [variable for variable in self.modelled if variable.column not in fillable]
        return fixed + _columns([self.parsed.treatments]) + self._others

    def with_arms(self) -> Roles:
        """Read the treatments as levels. Their expressions, such as I(dose**2), stay numeric."""
        new = {
            old.code: replace(
                column_factor(old.columns[0], True), treated=True, control=old.control
            )
            for old in self.parsed.treatments
        }

        def swap(factor: Factor) -> Factor:
            return new[factor.code] if factor.treated else factor

        terms = tuple(tuple(map(swap, term)) for term in self.parsed.dose_terms)
        parsed = replace(self.parsed, treatments=tuple(new.values()), dose_terms=terms)
        return replace(self, parsed=parsed)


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


def _as_list(role: str, names: Any) -> list[Any]:
    if names is None or isinstance(names, str) or not hasattr(names, "__len__"):
        return [] if names is None else [names]
    if not len(names):
        raise DataError(f"{role}= is empty. Name at least one column, or leave it out.")
    return list(names)


def _all_named(
    role: str, names: Any, columns: list[str], as_levels: bool = False
) -> list[Variable]:
    named = (_named(role, name, columns, as_levels) for name in _as_list(role, names))
    return list(dict.fromkeys(filter(None, named)))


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

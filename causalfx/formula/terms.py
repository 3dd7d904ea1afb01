"""A term's columns. Formulaic evaluates them, with any state frozen when the term is learnt."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.parser.types import Factor as FormulaicFactor
from formulaic.parser.types import Term as FormulaicTerm

from causalfx.data.rows import Array
from causalfx.errors import DataError, FormulaError
from causalfx.formula.factors import Variable, alias
from causalfx.formula.functions import FUNCTIONS
from causalfx.formula.parse import Term, term_label

Values = Mapping[Variable, Any]  # floats, or Categoricals with the design's levels
MOST_COLUMNS = 3000
BRACKETED = re.compile(r"\[(.*?)\](?=:|$)")


@dataclass(frozen=True)
class Columns:
    """A frozen term. A bare numeric column has no spec, since it needs no evaluation."""

    label: str
    variables: tuple[Variable, ...]
    spec: ModelSpec | None = None
    width: int = 1

    @staticmethod
    def learn(term: Term, values: Values) -> Columns:
        variables = tuple(dict.fromkeys(v for factor in term for v in factor.variables))
        label = term_label(term)
        if len(term) == 1 and term[0].bare and isinstance(values[variables[0]], np.ndarray):
            return Columns(label, variables)
        sizes = [len(getattr(values[f.variables[0]], "categories", "1")) for f in term if f.bare]
        check_width(int(np.prod(sizes, dtype=float)), label)
        product = FormulaicTerm([FormulaicFactor(f.code, eval_method="python") for f in term])
        # Every level keeps its dummy, so that no label is special.
        blank = ModelSpec(
            SimpleFormula([product]), ensure_full_rank=False, na_action="ignore", output="numpy"
        )
        matrix = Columns(label, variables, blank)._materialise(values)
        learnt = Columns(label, variables, matrix.model_spec, matrix.shape[1])
        learnt._check_row_by_row(values)
        return learnt

    @property
    def names(self) -> list[str]:
        """Of its columns: the label, with the level or the number of each."""
        label = re.sub(r"treat\((.*?)(, *control *=.*?)?\)(?=:|$)", r"\1", self.label)
        if self.spec is None or self.width == 1:
            return [label]
        return [f"{label}[{', '.join(BRACKETED.findall(name))}]" for name in self.spec.column_names]

    def __call__(self, values: Values) -> Array:
        if self.spec is None:
            return values[self.variables[0]][:, None]
        if not len(values[self.variables[0]]):
            return np.empty((0, self.width))
        evaluated = self._materialise(values)
        try:
            matrix = np.asarray(evaluated, dtype=np.float64)
        except TypeError, ValueError:
            raise FormulaError(f"{self.label} gives text. Wrap it in C().") from None
        if not np.isfinite(matrix).all():
            raise self._undefined()
        return matrix

    def _undefined(self) -> DataError:
        return DataError(
            f"{self.label} is infinite or undefined for some values, as the logarithm of zero or "
            "of a negative number is. Use a transform that suits them, such as log1p(), or "
            "leave them out. A lag or a difference between rows must be a column of the data."
        )

    def _materialise(self, values: Values) -> Any:
        assert self.spec is not None
        # A copy, since a formula is code and could write to its columns.
        table = pd.DataFrame({alias(v): values[v] for v in self.variables}, copy=True)
        try:
            with np.errstate(all="ignore"):
                return self.spec.get_model_matrix(table, context=FUNCTIONS)
        except Exception as error:  # a formula can run any code
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            for variable in self.variables:
                cause = cause.replace(alias(variable), variable.column)
            for state in self.spec.transform_state.values():
                if "lower_bound" in state and self.width > 1:  # a spline that has been learnt
                    raise DataError(
                        f"{self.label} is defined from {state['lower_bound']:.6g} to "
                        f"{state['upper_bound']:.6g} only. Use values in that range."
                    ) from None
            raise FormulaError(
                f"Cannot evaluate {self.label}: {cause.rstrip('.')}. Correct the term, or add it "
                "to the data as a column."
            ) from None

    def _check_row_by_row(self, values: Values) -> None:
        """A row's value must not depend on which other rows are with it."""
        whole = self(values)
        order = np.argsort(whole[:, 0])
        for rows in (order[:10], order[-10:]):
            try:
                alone = self({variable: values[variable][rows] for variable in self.variables})
            except DataError:
                alone = np.full_like(whole[rows], np.nan)
            if not np.allclose(alone, whole[rows], rtol=1e-9, atol=1e-9 * np.ptp(whole)):
                raise FormulaError(
                    f"{self.label} depends on the other rows, so it would change with the data "
                    "that it is applied to. Use center() or scale(), which remember their "
                    "statistics, or add it to the data as a column."
                )


def check_width(width: int, what: str) -> None:
    if width > MOST_COLUMNS:
        raise DataError(
            f"{what} would need {width:,} columns, and the limit is {MOST_COLUMNS:,}. Merge rare "
            "levels, or leave out interactions between factors."
        )

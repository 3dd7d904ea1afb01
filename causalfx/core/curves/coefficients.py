"""A regression's coefficients on the user's own columns, as R would print them."""

from dataclasses import dataclass

import numpy as np

from causalfx.core.inference.estimates import Estimates, rubins_rules
from causalfx.data.rows import Array
from causalfx.errors import DataError


@dataclass(frozen=True)
class Coefficients:
    names: list[str]
    estimates: Estimates

    @staticmethod
    def of(columns: Array, names: list[list[str]], design: Array, coef: Estimates) -> Coefficients:
        """`design` spans `columns`, and `names` has a list for each term's columns."""
        size = np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
        coordinates = np.linalg.lstsq(design, columns / size)[0]
        kept = _independent(coordinates, _references_last(list(map(len, names))))
        flat = [name for term in names for name in term]
        return Coefficients(
            [flat[k] for k in kept],
            coef.combine(np.linalg.pinv(coordinates[:, kept]) / size[kept, None]),
        )

    @staticmethod
    def pooled(each: list[Coefficients]) -> Coefficients:
        if any(own.names != each[0].names for own in each):
            raise DataError(
                "The imputations have different terms, as when one lacks a level of a factor, so "
                "their coefficients cannot be pooled. Merge rare levels, or use average_effect()."
            )
        return Coefficients(each[0].names, rubins_rules([own.estimates for own in each]))

    def without_intercept(self) -> Coefficients:
        return Coefficients(self.names[1:], self.estimates[1:])


def _references_last(widths: list[int]) -> Array:
    """An order of the columns in which those of reference levels are the ones found redundant."""
    groups = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
    return np.concatenate([group[::-1] for group in sorted(groups, key=len)])


def _independent(columns: Array, order: Array) -> list[int]:
    """The columns that add something to those before them in `order`."""
    span = np.zeros((len(columns), len(columns)))
    kept: list[int] = []
    for column in order.tolist():
        beyond = columns[:, column]
        for _ in range(2):  # once more, for what rounding leaves
            beyond = beyond - beyond @ span.T @ span
        if len(kept) < len(span) and np.linalg.norm(beyond) > 1e-9 * np.linalg.norm(
            columns[:, column]
        ):
            span[len(kept)] = beyond / np.linalg.norm(beyond)
            kept.append(column)
    return sorted(kept)

"""The effect along one of the caller's columns."""

from typing import Any

import numpy as np

from causalfx.core.inference.estimates import Estimates
from causalfx.core.trees.effect_curve import effect_curve
from causalfx.core.trees.estimation import ByScores
from causalfx.core.trees.partition import Partition
from causalfx.data.chunks import one_blas_thread
from causalfx.data.rows import Array
from causalfx.errors import CausalfxError
from causalfx.formula.column_summary import FEW_VALUES
from causalfx.formula.source import Source
from causalfx.formula.treatment import Treatment
from causalfx.results.curve.doses import TAIL

POINTS = 40


def curve_along(
    source: Source, partition: Partition, column: str, at: Any
) -> tuple[Array, Estimates] | None:
    """The column's values and the effects there, or None if it has only levels."""
    values, rows = source.numbers(column), partition.search.rows
    if values is None or len(distinct := np.unique(values(rows))) <= FEW_VALUES:
        if at is not None:
            raise CausalfxError(f"{column} has only a few values or labels. Leave at= out.")
        return None
    if not isinstance(partition.estimator, ByScores):
        raise CausalfxError(
            f"effect_curve() takes no fixed effects. Use effects(pd.qcut(df[{column!r}], 4))."
        )
    low, high = np.quantile(values(rows), [TAIL, 1 - TAIL], method="nearest")
    if low == high:
        raise CausalfxError(f"{column} is {low:g} in nearly every row. Use effects() instead.")
    places = distinct[(distinct >= low) & (distinct <= high)]
    if at is not None:  # held to the same range as a dose is
        places = Treatment(column, distinct, (), low, high).read(at)
    elif len(places) > POINTS:
        places = np.linspace(low, high, POINTS)
    with one_blas_thread():
        return places, effect_curve(partition.estimator, rows, values, places)

"""Answers with a row for each of the caller's rows, on the caller's index."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalfx.core.trees.conformal import Calibration
from causalfx.core.trees.effects import EffectModel
from causalfx.core.trees.estimation import ByScores
from causalfx.core.trees.partition import Partition
from causalfx.core.trees.tree import Tree
from causalfx.data.rows import Array, Rows, Sample
from causalfx.errors import CausalfxError
from causalfx.formula.encoder import Encoder
from causalfx.formula.frames import is_dask
from causalfx.formula.source import Source
from causalfx.results.common import warn

FLAGS = ("estimation", "borrowed", "short")  # which are false for an incomplete row

type Measure = Callable[[Rows], dict[str, Array]]


def answer(data: Any, source: Source, sample: Sample, encoder: Encoder, measure: Measure) -> Any:
    """For new data, or else the fitted rows. A Dask frame gives a lazy Dask frame."""
    # An answer is for each cell and not each trial, and rests on no imputed value.
    if data is None and (source.frame.origin is not None or source.frame.imputed):
        data = source.data
    if is_dask(data):
        empty = _spread(measure(sample.subsample[:1]), np.array([True, False]), pd.RangeIndex(2))[
            :0
        ]
        job = partial(_on_partition, encoder, measure, empty.dtypes.to_dict())
        return data.map_partitions(job, meta=empty)
    if data is not None:
        rows, kept, index = encoder.new_rows(data)
        if rows.numeric.size:
            _warn_if_far(rows.numeric, sample.schema.limits)
        return _spread(measure(rows), kept, index)
    return of_fitted_rows(source, sample, measure)


def of_fitted_rows(source: Source, sample: Sample, measure: Measure) -> pd.DataFrame:
    if source.frame.lazy:
        raise CausalfxError(
            "The fitted rows are in Dask, and are never gathered. Pass the Dask frame as data= "
            "for a lazy answer, or pass a pandas sample."
        )
    parts = sample.chunks.map(measure).collect()
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return _spread(columns, source.kept, source.frame.table.index)


def _warn_if_far(numeric: Array, limits: Array) -> None:
    low, high = limits.T
    if far := np.any(np.abs(numeric - (low + high) / 2) > high - low, axis=1).sum():
        warn(
            f"{far:,} rows have a covariate far outside its fitted range, so their predictions are "
            "extrapolations that no interval covers. Check those rows, and their units."
        )


def _on_partition(
    encoder: Encoder, measure: Measure, dtypes: dict, table: pd.DataFrame
) -> pd.DataFrame:
    rows, kept, index = encoder.new_rows(table)
    return _spread(measure(rows), kept, index).astype(dtypes)


def _spread(columns: dict[str, Array], kept: Array, index: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame(columns)
    if not kept.all():
        nullable = {name: "Int64" for name in table if table[name].dtype.kind == "i"}
        nullable |= {name: "boolean" for name in table if table[name].dtype.kind == "b"}
        flags = [name for name in table if name in FLAGS]
        table = table.astype(nullable).set_axis(np.flatnonzero(kept)).reindex(range(len(kept)))
        table[flags] = table[flags].fillna(False).astype(bool)
    return table.set_axis(index)


def groups_of(tree: Tree, rows: Rows) -> dict[str, Array]:
    return {"subgroup": tree.assign(rows) + 1}


def effects_of(model: EffectModel, scale: str, names: list[Any], rows: Rows) -> dict[Any, Array]:
    return dict(zip(names, model.contrasts(rows, scale)))


def intervals_of(conformal: Calibration, level: float, rows: Rows) -> dict[str, Array]:
    estimate = conformal.model.effects(rows)
    radius, borrowed, short = conformal.radii(rows, level)
    return {
        "estimate": estimate,
        "low": estimate - radius,
        "high": estimate + radius,
        "borrowed": borrowed,
        "short": short,
    }


def scores_of(
    partition: Partition, estimator: ByScores, arms: tuple[Any, ...], rows: Rows
) -> dict[str, Array]:
    """With `arms`, the scores of each one's mean. Otherwise those of the one effect."""
    scores, leaf = estimator.scorer(rows), partition.tree.assign(rows)
    columns = {"subgroup": leaf + 1, "estimation": partition.estimates(rows)}
    if arms:
        columns |= {f"score[{arm}]": own for arm, own in zip(arms, scores.score)}
    else:
        moved = partition.allowance + (estimator.correction.shift if estimator.correction else 0)
        effect = np.diff(scores.score, axis=0) if len(scores.score) > 1 else scores.score
        columns["score"] = effect[0] + moved[leaf] * scores.mass
    columns |= {"mass": scores.mass, "weight": rows.weight}
    return columns if arms else columns | {"extra_variance": scores.extra_variance.sum(0)}

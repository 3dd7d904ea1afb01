"""Which rows the fixed effects leave a comparison for. An estimate describes those alone."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalfx.core.inference.sandwich import UnitSums
from causalfx.core.model.absorption import (
    Absorber,
    LevelEffects,
    absorber_of,
    cells,
    level_gram,
    level_sums,
)
from causalfx.core.model.covariates import Table
from causalfx.core.model.regression import as_written
from causalfx.core.model.ridge import whitener
from causalfx.data.rows import Array, Panel, Rows, Sample, scramble

PROBE_STREAM = 3


@dataclass(frozen=True)
class Comparisons:
    """Called on a table, it gives 1 for each row that the estimate describes."""

    panel: Panel
    rows: Array  # in each level
    lacking: Array  # whether each level has one treatment only, or for imputation no untreated row
    unknown: LevelEffects | None  # for imputation, effects that no untreated row can detect
    left_out: int = 0  # treated rows that cannot be imputed

    @staticmethod
    def of(sample: Sample, imputes: bool) -> Comparisons:
        panel = sample.schema.panel
        assert panel is not None
        centre = sample.subsample.dose.mean(0)
        by_level, untreated = sample.total(partial(_measure, centre, panel if imputes else None))
        levels, sums = by_level.merged()
        rows, varies = np.zeros(sum(panel.sizes), int), np.zeros(sum(panel.sizes), bool)
        totals, squares = np.hsplit(sums[:, 1:], 2)
        rows[levels] = sums[:, 0].round()
        varies[levels] = np.any(squares - totals**2 / sums[:, :1] > 1e-12 * squares, axis=1)
        if not imputes:
            return Comparisons(panel, rows, (rows > 0) & ~varies, None)
        # Made-up effects are recovered from the untreated rows just where a row can be imputed.
        gram = level_gram(untreated, panel)
        absorber = Absorber.of(gram, panel)
        made_up = scramble(np.arange(len(absorber.weight)), 0, PROBE_STREAM)[:, None]
        sums = np.zeros_like(made_up)
        sums[absorber.place] = gram @ made_up[absorber.place]
        unknown = made_up - absorber.solve(sums).values
        lacking = (rows > 0) & (gram.diagonal() == 0)
        found = Comparisons(panel, rows, lacking, LevelEffects(absorber, unknown))
        return replace(found, left_out=sample.total(found._unimputed))

    @property
    def imputes(self) -> bool:
        return self.unknown is not None

    def __call__(self, table: Table) -> Array:
        rows = table.rows
        described = ~self.lacking[rows.absorbed].any(1)
        if self.unknown is not None:
            described &= ~self.panel.is_untreated(rows) & (np.abs(self.unknown(rows)[0]) < 1e-7)
        return 1.0 * described

    def by_set(self) -> list[tuple[int, int, int]]:
        """For each set: the levels that lack a comparison, their rows, and all its levels."""
        edges = np.cumsum(self.panel.sizes)[:-1]
        return [
            (int(lacking.sum()), int(rows[lacking].sum()), int(np.sum(rows > 0)))
            for rows, lacking in zip(np.split(self.rows, edges), np.split(self.lacking, edges))
        ]

    def _unimputed(self, rows: Rows) -> int:
        return int(np.sum(~self.panel.is_untreated(rows)) - self(Table(rows)).sum())


def _measure(centre: Array, imputed: Panel | None, rows: Rows) -> tuple[UnitSums, Any]:
    doses = (rows.dose - centre).T
    sums = level_sums(rows, np.vstack([np.ones(len(rows)), doses, doses**2]))
    return sums, cells(rows, 1.0 * imputed.is_untreated(rows)) if imputed else None


def identified(sample: Sample) -> bool:
    """Whether each arm or dose varies beyond the fixed effects and the covariates."""
    rows, schema = sample.subsample, sample.schema
    assert schema.panel is not None
    treatment = (
        1.0 * (rows.arm == np.arange(1, schema.arms)[:, None]) if schema.arms else rows.dose.T
    )
    treatment = treatment - treatment.mean(1, keepdims=True)
    treatment /= np.linalg.norm(treatment, axis=1, keepdims=True)
    absorber = absorber_of(rows, schema.panel, rows.weight)
    left, covariates = (
        absorber.within(rows, rows.weight, each) for each in (treatment, as_written(rows, schema).T)
    )
    if 0 < len(covariates) < len(rows) - absorber.df - 10:  # or else they could fit anything
        white = whitener(covariates) @ covariates
        left -= left @ white.T @ white / len(rows)
    return bool(np.linalg.eigvalsh(left @ left.T)[0] > 1e-11)

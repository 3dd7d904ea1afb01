"""Checks of a fit: overlap, balance, and the first stage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfx.core.curves.curve import Leftover
from causalfx.core.diagnostics.first_stage import penalty_path, r_squared
from causalfx.core.diagnostics.overlap import Overlap, dose_overlap, imbalance
from causalfx.core.model.covariates import Table as Covariates
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.study import Study
from causalfx.core.trees.partition import Partition
from causalfx.data.rows import Array
from causalfx.errors import CausalfxError, check_option, listing
from causalfx.formula.design import Description
from causalfx.report import check_plots
from causalfx.report.labels import Labels
from causalfx.report.numbers import label, percent
from causalfx.report.parts import Table
from causalfx.report.summary import Summary
from causalfx.results import labelled
from causalfx.results.checks.support import (
    POOR_SHARE,
    leftover_covariates,
    overlap_of_arms,
    who_lacks,
)
from causalfx.results.common import RESERVED, Reported, key_name, paragraphs
from causalfx.results.curve.doses import Doses
from causalfx.results.curve.fitted import Fitted

SHOWN_COVARIATES = 12
NAMING = ("who", "covariate", "covariates", "treatment")  # the columns that hold users' names
FORMATS: dict[str, Any] = {
    **dict.fromkeys(["rows", "effective_rows"], "{:,.0f}".format),
    **dict.fromkeys(["before", "after"], "{:.2f}".format),
    "unsupported": percent,
}


@dataclass(frozen=True, repr=False)
class Diagnostics(Reported):
    """Checks of a fit. With over 10,000 rows they are computed on a random sample.

    Attributes
    ----------
    overlap : DataFrame
        For each dose or arm: the rows near it, what they are worth once weighted, the share of
        rows for which it is implausible, and who those are.
    balance : DataFrame
        Each covariate's correlation with the dose, or standardised gap between arms, before and
        after weighting by the treatment model.
    first_stage : DataFrame
        The outcome model's out-of-sample R-squared, and by how many standard errors the answer
        moves with its penalty.
    confounding : DataFrame
        The check for confounding that is too fine for the model: the `shift` in the average
        effect that it may still cause, that effect's `std_error` without it, the `correction`
        already added to that effect in large data, and the `covariates` involved. It is
        empty if the adjustment needed no such terms.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
    >>> fit.diagnostics(at=[0, 1]).overlap.columns[:4].tolist()
    ['dose', 'rows', 'effective_rows', 'unsupported']
    """

    overlap: pd.DataFrame
    balance: pd.DataFrame
    first_stage: pd.DataFrame
    confounding: pd.DataFrame
    _about: Description
    _propensities: dict[str, Array]

    @staticmethod
    def of_curves(about: Description, fits: Sequence[Fitted], method: Any, at: Any) -> Diagnostics:
        parts = []
        for fit in fits:
            doses = (
                fit.doses.grid(9, rounded=True)
                if at is None or fit.doses.first.levels
                else fit.doses.read(at)
            )
            path = method.penalty_path(fit.study, fit.nuisances, fit.doses.to_core(doses))
            shift = _shift(path, fit.means(doses).std_error)
            parts.append(
                _of(
                    about,
                    fit.study,
                    fit.nuisances,
                    fit.count,
                    fit.doses,
                    doses,
                    shift,
                    fit.curve.leftover,
                )
            )
        if about.encoder.by is None:
            return parts[0]
        name = key_name(about.encoder.by.column, [*parts[0].overlap, *parts[0].confounding])
        levels = [fit.level for fit in fits]
        tables = [
            pd.concat([getattr(part, table) for part in parts], keys=levels, names=[name])
            .reset_index(0)
            .reset_index(drop=True)
            for table in ("overlap", "balance", "first_stage", "confounding")
        ]
        propensities = {
            f"{k}, {name} = {v}": c
            for v, p in zip(levels, parts)
            for k, c in p._propensities.items()
        }
        return Diagnostics(tables[0], tables[1], tables[2], tables[3], about, propensities)

    @staticmethod
    def of_partition(about: Description, partition: Partition) -> Diagnostics:
        study, nuisances = partition.study.on_subsample(), partition.nuisances
        rows = study.sample.subsample
        doses = Doses.of(about.treatments, rows, nuisances)
        grid, shift = doses.grid(9, rounded=True), np.nan
        if study.learner is None and study.scale == "difference":
            ends = doses.to_core(grid[[0, -1]])
            slopes = np.diff(penalty_path(nuisances.model, rows, ends), axis=1)
            slopes /= 1 if doses.first.levels else np.ptp(ends)
            shift = _shift(slopes, partition.overall.effect.std_error[-1])
        return _of(
            about, study, nuisances, about.nobs, doses, grid, shift, partition.overall.leftover
        )

    @property
    def _measure(self) -> str:
        first = self._about.treatments[0]
        return (
            "Standardised difference between arms"
            if first.levels
            else f"Correlation with {first.name}"
        )

    def _worst_balance(self) -> pd.DataFrame:
        worst = self.balance.sort_values("before", ascending=False, kind="stable")
        return worst.head(SHOWN_COVARIATES)

    def summary(self) -> Summary:
        """The tables, with a line on how to read each."""
        overlap = (
            "Rows at or near each value, what they are worth once weighted to resemble everyone, "
            "and the share of all rows that are very unlikely to get it."
        )
        headers = [
            *self.overlap.columns[:-4],
            "Rows",
            "Effective rows",
            "Implausible for",
            "Who mostly have",
        ]
        parts: list[Any] = [*paragraphs("Overlap", [overlap]), Table(headers, _cells(self.overlap))]
        if len(self.balance):
            balance = (
                f"{self._measure}, before and after weighting by the treatment model. Under 0.10 "
                "is good. The outcome model adjusts for what is left."
            )
            keys = [*self.balance.columns[:-3], "Covariate"]
            table = Table([*keys, "Before", "After"], _cells(self._worst_balance()), len(keys))
            parts += [*paragraphs("Balance", [balance]), table]
        for *level, explained, shift in self.first_stage.itertuples(index=False):
            where = f" where {self.first_stage.columns[0]} is {level[0]}" if level else ""
            words = (
                f"Out of sample, the outcome model explains {explained:z.0%} of the variance of "
                f"{self._about.outcome}{where}."
            )
            if not np.isnan(shift):
                words += f" Its penalty moves the answer by up to {shift:.2f} standard errors."
            parts += paragraphs("Fit", [words])
        for *level, shift, error, correction, covariates in self.confounding.itertuples(
            index=False
        ):
            where = f" where {self.confounding.columns[0]} is {level[0]}" if level else ""
            size = abs(shift)
            words = (
                f"Confounding by {covariates} may still move the average effect by {size:.2g}"
                f"{where}, or {size / error:.1f} standard errors. The intervals allow for it."
            )
            if correction:
                words += f" Residuals of neighbouring rows have corrected it by {correction:+.2g}."
            parts += paragraphs("Shape", [words])
        return self._rewordable(Summary("Can these data answer the question?", parts))

    def _relabelled(self, labels: Labels) -> Self:
        def renamed(table: pd.DataFrame) -> pd.DataFrame:
            words = {name: table[name].map(labels) for name in table if name in NAMING}
            return table.assign(**words).rename(columns=lambda c: c if c in RESERVED else labels(c))

        return replace(
            self,
            overlap=renamed(self.overlap),
            balance=renamed(self.balance),
            first_stage=renamed(self.first_stage),
            confounding=renamed(self.confounding),
            _about=labelled.description(self._about, labels),
            _propensities={labels(arm): own for arm, own in self._propensities.items()},
        )

    def plot(
        self, ax: Any = None, *, kind: str = "overlap", labels: Mapping[str, str] | None = None
    ) -> Any:
        """Draw the "overlap" or the "balance". Returns the Axes."""
        check_option("kind", kind, ["overlap", "balance"])
        return self._shown(labels)._plot(ax, kind)

    def _plot(self, ax: Any, kind: str) -> Any:
        first = self._about.treatments[0]
        if kind == "balance":
            if not len(self.balance):
                raise CausalfxError("There are no covariates to balance. Plot kind='overlap'.")
            worst = self._worst_balance()
            names = [", ".join(map(str, row)) for row in worst.iloc[:, :-2].itertuples(index=False)]
            return check_plots.balance(ax, names, worst["before"], worst["after"], self._measure)
        if self._propensities:
            name = f"Estimated chance of {first.name} = {label(first.levels[-1])}"
            return check_plots.propensities(ax, self._propensities, name)
        *groups, dose = self.overlap.columns[:-4]
        parts = (
            self.overlap.groupby(groups, sort=False) if groups else [(["All rows"], self.overlap)]
        )
        lines = {", ".join(map(str, key)): (part[dose], part["unsupported"]) for key, part in parts}
        return check_plots.overlap(ax, lines, POOR_SHARE, dose)


def _cells(table: pd.DataFrame) -> list[list[str]]:
    columns = [map(FORMATS.get(name, label), table[name].tolist()) for name in table]
    return [list(row) for row in zip(*columns)]


def _overlap_table(about: Description, keys: dict[str, Any], overlap: Overlap) -> pd.DataFrame:
    who = [
        who_lacks(about, c, 1) if share >= 0.01 else ""
        for c, share in zip(overlap.contrast, overlap.unsupported)
    ]
    counts = {"rows": overlap.rows.round().astype(int), "effective_rows": overlap.effective_rows}
    return pd.DataFrame(keys | counts | {"unsupported": overlap.unsupported, "who": who})


def _shift(path: Array | None, errors: Any) -> float:
    return np.nan if path is None else float(np.max(np.ptp(path, axis=0) / (errors + 1e-300)))


def _of(
    about: Description,
    study: Study,
    nuisances: Nuisances,
    count: int,
    doses: Doses,
    grid: Array,
    shift: float,
    leftover: Leftover | None,
) -> Diagnostics:
    """The checks of one fit, at the doses of `grid`."""
    sample, rows, tables, weights = study.sample, study.sample.subsample, [], []
    for column, treatment in enumerate(doses.treatments):
        own = np.unique(grid[:, column])
        if treatment.levels:
            overlap = overlap_of_arms(study, nuisances, count)
        else:
            overlap = dose_overlap(
                sample, count, nuisances.densities[column], treatment.to_core(own)
            )
        keys = {key_name(treatment.name): treatment.show(own)}
        if len(doses.treatments) > 1:
            keys = {"treatment": treatment.name, "value": own}
        tables.append(_overlap_table(about, keys, overlap))
        weights.append(overlap.weights)
    balance = {
        "covariate": about.covariate_names,
        "before": imbalance(sample, 1.0),
        "after": imbalance(sample, weights[0]),
    }
    first_stage = {"r_squared": [r_squared(nuisances, rows)], "penalty_shift": [shift]}
    unresolved = []
    if leftover is not None:
        covariates = listing(leftover_covariates(about, leftover), 20)
        unresolved = [(leftover.shift, leftover.std_error, leftover.correction, covariates)]
    return Diagnostics(
        overlap=pd.concat(tables, ignore_index=True),
        balance=pd.DataFrame(balance),
        first_stage=pd.DataFrame(first_stage),
        confounding=pd.DataFrame(
            unresolved, columns=["shift", "std_error", "correction", "covariates"]
        ),
        _about=about,
        _propensities=_by_arm(about, study, nuisances) if sample.schema.arms else {},
    )


def _by_arm(about: Description, study: Study, nuisances: Nuisances) -> dict[str, Array]:
    treatment, rows = about.treatments[0], study.sample.subsample
    propensity = nuisances.propensities(Covariates(rows))[-1]
    return {
        f"{treatment.name} = {label(level)}": propensity[rows.arm == arm]
        for arm, level in enumerate(treatment.levels)
    }

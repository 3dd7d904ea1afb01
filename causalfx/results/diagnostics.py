"""Checks of a fit: overlap, balance, and the first stage."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalfx.core.overlap import Overlap, arm_overlap, dose_overlap, imbalance
from causalfx.core.predictors import Predictor
from causalfx.core.scores import Scorer
from causalfx.errors import CausalfxError, check_option
from causalfx.formula.design import Description
from causalfx.report import check_plots
from causalfx.report.numbers import label, percent
from causalfx.report.summary import Summary, Table
from causalfx.results.common import Reported, key_name, paragraphs
from causalfx.results.doses import Doses
from causalfx.results.fitted import Fitted
from causalfx.results.support import POOR_SHARE, overlap_at, who_lacks
from causalfx.rows import Array, Sample

SHOWN_COVARIATES = 12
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
    _about: Description
    _chances: dict[str, Array]

    @staticmethod
    def of_curves(
        about: Description, fits: Sequence[Fitted], method: Any, at: Any
    ) -> "Diagnostics":
        parts = []
        for fit in fits:
            problem, arms = fit.problem, fit.problem.sample.layout.arms
            doses = fit.doses.grid(9, rounded=True) if at is None or arms else fit.doses.read(at)
            tables, weights = [], []
            for column, treatment in enumerate(fit.doses.treatments):
                own = np.unique(doses[:, column])
                overlap = overlap_at(fit, own, column)
                keys = {key_name(treatment.name): treatment.show(own)}
                if len(doses.T) > 1:
                    keys = {"treatment": treatment.name, "value": own}
                tables.append(_overlap_table(about, keys, overlap))
                weights.append(overlap.weights)
            path = method.penalty_path(problem, fit.doses.to_core(doses))
            errors = fit.means(doses).std_error * np.sqrt(fit.count / len(problem.sample.pilot))
            model = problem.scorer.outcome if arms else problem.outcome_model
            part = _of(
                about, problem.sample, pd.concat(tables), weights[0], model, _shift(path, errors)
            )
            parts.append(
                replace(part, _chances=_chances(about, problem.sample, problem.scorer))
                if arms
                else part
            )
        if about.encoder.by is None:
            return parts[0]
        name, levels = (
            key_name(about.encoder.by.column, parts[0].overlap.columns),
            [fit.level for fit in fits],
        )
        tables = [
            pd.concat([getattr(part, table) for part in parts], keys=levels, names=[name])
            .reset_index(0)
            .reset_index(drop=True)
            for table in ("overlap", "balance", "first_stage")
        ]
        chances = {
            f"{k}, {name} = {v}": c for v, p in zip(levels, parts) for k, c in p._chances.items()
        }
        return Diagnostics(tables[0], tables[1], tables[2], about, chances)

    @staticmethod
    def of_scores(
        about: Description, problem: Any, count: int, scorer: Scorer, error: float
    ) -> "Diagnostics":
        """For subgroups. `problem` is on the pilot rows, and `error` is the average effect's."""
        sample, treatment = problem.sample, about.treatments[0]
        if treatment.levels:
            values, overlap = np.arange(2.0), arm_overlap(sample, count, scorer)
        else:
            doses = Doses(
                about.treatments,
                sample.pilot.weight,
                sample.pilot.unit,
                None,
                False,
                "",
                (problem.basis.doses[0].gaps,),
            )
            values = doses.grid(9, rounded=True)[:, 0]
            overlap = dose_overlap(sample, count, problem.density, treatment.to_core(values))
        table = _overlap_table(about, {key_name(treatment.name): treatment.show(values)}, overlap)
        shift = np.nan
        if problem.learner is None:
            path = (
                np.diff(scorer.penalty_path(sample), axis=1)
                if treatment.levels
                else scorer.penalty_path(sample)
            )
            shift = _shift(path, error * np.sqrt(count / len(sample.pilot)))
        part = _of(about, sample, table, overlap.weights, scorer.outcome, shift)
        return replace(part, _chances=_chances(about, sample, scorer)) if treatment.levels else part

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
        """The three tables, with a line on how to read each."""
        overlap = (
            "Rows at or near each value, what they are worth once weighted to resemble everyone, "
            "and the share of all rows whose like hardly ever get it."
        )
        headers = [
            *self.overlap.columns[:-4],
            "Rows",
            "Effective rows",
            "Implausible for",
            "Mostly with",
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
        for *level, r_squared, shift in self.first_stage.itertuples(index=False):
            where = f" where {self.first_stage.columns[0]} is {level[0]}" if level else ""
            words = (
                f"Out of sample, the outcome model explains {r_squared:z.0%} of the variance of "
                f"{self._about.outcome}{where}."
            )
            if not np.isnan(shift):
                words += f" Its penalty moves the answer by up to {shift:.2f} standard errors."
            parts += paragraphs("Fit", [words])
        return Summary("Can these data answer the question?", parts)

    def plot(self, ax: Any = None, *, kind: str = "overlap") -> Any:
        """Draw the "overlap" or the "balance". Returns the Axes."""
        check_option("kind", kind, ["overlap", "balance"])
        first = self._about.treatments[0]
        if kind == "balance":
            if not len(self.balance):
                raise CausalfxError("There are no covariates to balance. Plot kind='overlap'.")
            worst = self._worst_balance()
            labels = [
                ", ".join(map(str, row)) for row in worst.iloc[:, :-2].itertuples(index=False)
            ]
            return check_plots.balance(ax, labels, worst["before"], worst["after"], self._measure)
        if self._chances:
            name = f"Estimated chance of {first.name} = {label(first.levels[-1])}"
            return check_plots.propensities(ax, self._chances, name)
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
    sample: Sample,
    overlap: pd.DataFrame,
    weights: Array,
    model: Predictor,
    shift: float,
) -> Diagnostics:
    rows = sample.pilot
    balance = {
        "covariate": about.covariate_names,
        "before": imbalance(sample, 1.0),
        "after": imbalance(sample, weights),
    }
    misses = (
        rows.outcome - model.predict(rows)[0],
        rows.outcome - np.average(rows.outcome, weights=rows.weight),
    )
    r_squared = 1 - (rows.weight @ misses[0] ** 2) / (rows.weight @ misses[1] ** 2)
    first_stage = pd.DataFrame({"r_squared": [r_squared], "penalty_shift": [shift]})
    return Diagnostics(
        overlap.reset_index(drop=True), pd.DataFrame(balance), first_stage, about, {}
    )


def _chances(about: Description, sample: Sample, scorer: Scorer) -> dict[str, Array]:
    treatment, chance = about.treatments[0], scorer.chances(sample.pilot)[-1]
    return {
        f"{treatment.name} = {label(level)}": chance[sample.pilot.arm == arm]
        for arm, level in enumerate(treatment.levels)
    }

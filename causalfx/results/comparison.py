"""Several fits side by side."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfx.core.nuisance.study import Study
from causalfx.errors import CausalfxError, listing
from causalfx.report import curve_plots, group_plots, numbers
from causalfx.report.labels import Labels
from causalfx.report.parts import Notes, Table
from causalfx.report.summary import Summary
from causalfx.results.common import Reported, labelled_doses, outcome_words
from causalfx.results.curve import views
from causalfx.results.curve.dose_response import DoseResponse
from causalfx.results.curve.tests import shared_doses
from causalfx.results.groups.subgroups import Subgroups

MOST_CONTROLS = 10  # that are named in one line


class Comparison(Reported):
    """Fits side by side, as `compare` returns them.

    Attributes
    ----------
    table : DataFrame
        A row for each fit and quantity, with its estimate, standard error and interval.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
    >>> from causalfx import compare
    >>> compare({"flexible": fit}, at=[0]).table.quantity.tolist()
    ['Average effect', 'Mean at dose = 0', 'Average slope']
    """

    def __init__(self, fits: Any, at: Any, stars: bool, level: float) -> None:
        self._fits, self._stars, self._level = _named(fits), stars, level
        results = list(self._fits.values())
        if len({tuple(t.name for t in fit._about.treatments) for fit in results}) > 1:
            raise CausalfxError("compare() needs fits of the same treatment. Compare them apart.")
        if isinstance(results[0], DoseResponse):
            if len({bool(fit._about.treatments[0].levels) for fit in results}) > 1:
                raise CausalfxError(
                    "Some fits take the treatment as levels and some as a dose. Compare them apart."
                )
            curves = [curve for fit in results for curve in fit._fits]
            if at is None and not curves[0].doses.first.levels:
                at = curves[0].doses.keys(shared_doses(curves, curves[0].table_doses()))
        self._at = at
        tables = [_quantities(fit, at, level).assign(fit=name) for name, fit in self._fits.items()]
        columns = ["fit", "quantity", "estimate", "std_error", "conf_low", "conf_high", "p_value"]
        self.table = pd.concat(tables, ignore_index=True).reindex(columns=columns)

    def summary(self) -> Summary:
        """A column for each fit, with standard errors beneath the estimates."""
        rows, quantities = [], self.table.groupby("quantity", sort=False)
        # Fits with other controls have other effects, which also belong above the means.
        for quantity, part in sorted(quantities, key=lambda q: not q[0].startswith("Effect of ")):
            places = numbers.decimals(part["std_error"])
            cells = {row.fit: row for row in part.itertuples()}
            top, beneath = [quantity], [""]
            for row in map(cells.get, self._fits):
                marks = numbers.stars(row.p_value) if row and self._stars else ""
                top.append(numbers.estimate(row.estimate, places, "{}" + marks) if row else "")
                beneath.append(numbers.estimate(row.std_error, places, "({})") if row else "")
            rows += [top, beneath]
        abouts = [fit._about for fit in self._fits.values()]
        outcomes = [outcome_words(about) for about in abouts]
        footer = _foot(list(self._fits.values()))
        note = f"The outcome is {outcomes[0]}. " * (len(set(outcomes)) == 1)
        note += "Standard errors in parentheses."
        if self.table["quantity"].str.startswith("Average slope").any():
            note += " Average effect: the slope of a line. Average slope: that of the curve."
        if self._stars:
            note += " * p < 0.10, ** p < 0.05, *** p < 0.01, for effects and slopes."
        if warned := [name for name, fit in self._fits.items() if fit.warnings]:
            note += f" See the warnings in the summary of {listing(warned)}."
        treatment = listing(each.name for each in abouts[0].treatments)
        title = listing(dict.fromkeys(outcomes)) + (f" by {treatment}" if treatment else "")
        table = Table(["", *self._fits], rows + footer, 1, len(footer))
        return self._rewordable(Summary(title, [table, Notes([("Note", note, "")])]))

    def _relabelled(self, labels: Labels) -> Self:
        fits = {name: fit._relabelled(labels) for name, fit in self._fits.items()}
        return type(self)(fits, labelled_doses(self._at, labels), self._stars, self._level)

    def plot(self, ax: Any = None, *, labels: Mapping[str, str] | None = None) -> Any:
        """Draw every fit on one set of axes. Returns the Axes."""
        return self._shown(labels)._plot(ax)

    def _plot(self, ax: Any) -> Any:
        first = next(iter(self._fits.values()))
        if isinstance(first, Subgroups):
            rows = (self.table["fit"] + ": " + self.table["quantity"]).tolist()
            estimate, *interval = self.table[["estimate", "conf_low", "conf_high"]].to_numpy().T
            return group_plots.forest(
                ax,
                rows,
                estimate,
                tuple(interval),
                None,
                f"Estimate, with {100 * self._level:g}% interval",
                0.0,
            )
        if len(first._about.treatments) > 1:
            raise CausalfxError("Surfaces cannot share a plot. Plot each fit on its own axes.")
        lines = [
            views.series(
                curve, name if curve.level is None else f"{name}, {curve.level}", self._level
            )
            for name, fit in self._fits.items()
            for curve in fit._fits
        ]
        treatment = first._about.treatments[0]
        names = (treatment.name, views.mean_words(first._about, first._fits[0]), None)
        return (curve_plots.levels if treatment.levels else curve_plots.curves)(
            ax, lines, names, self._level
        )


def _foot(fits: list[Any]) -> list[list[str]]:
    """What each fit is of, what it adjusts for, and how its errors were found."""
    abouts = [fit._about for fit in fits]
    encoders, outcomes = [about.encoder for about in abouts], list(map(outcome_words, abouts))
    adjusting = [(fit._about, _method(fit) != "direct") for fit in fits]
    controls = _marks([about.adjusted * adjusts for about, adjusts in adjusting])
    absorbed = [
        [v.column for v in about.encoder.absorbed * adjusts] for about, adjusts in adjusting
    ]
    families = [_study(fit).family.name for fit in fits]
    together: dict[tuple[str, ...], list[str]] = {}
    for name, marks in controls.items():
        together.setdefault(marks, []).append(name)
    lines = {
        "Outcome": outcomes if len(set(outcomes)) > 1 else [],
        **{f"Controls: {listing(names, MOST_CONTROLS)}": own for own, names in together.items()},
        **{f"Fixed effects: {name}": own for name, own in _marks(absorbed).items()},
        "Clustered by": [listing(v.column for v in each.clusters) for each in encoders],
        "Clusters": [listing(map("{:,}".format, about.clusters)) for about in abouts],
        "Strata": [each.strata.column if each.strata else "" for each in encoders],
        "Weights": [each.weights.column if each.weights else "" for each in encoders],
        "Imputations": [str(about.imputations or "") for about in abouts],
        "Missing outcomes": ["Adjusted for" * bool(about.unobserved) for about in abouts],
        "Rows": [f"{about.nobs:,}" for about in abouts],
        "Target": [(own := _study(fit).population) * (own != "all") for fit in fits],
        "Family": families if len(set(families)) > 1 else [],
        "Method": [_method(fit) for fit in fits],
    }
    return [[name, *cells] for name, cells in lines.items() if any(cells)]


def _marks(used: list[Any]) -> dict[str, tuple[str, ...]]:
    """For each name, whether each fit has it."""
    return {name: tuple("Yes" if name in own else "No" for own in used) for name in chain(*used)}


def _method(fit: Any) -> str:
    return (fit._method if isinstance(fit, DoseResponse) else fit._partition.settings).name


def _study(fit: Any) -> Study:
    return (fit._fits[0] if isinstance(fit, DoseResponse) else fit._partition).study


def _named(fits: Any) -> dict[str, Any]:
    results = list(fits.values()) if isinstance(fits, Mapping) else fits
    kinds = {type(fit) for fit in results} if isinstance(results, list | tuple) else None
    if kinds not in ({DoseResponse}, {Subgroups}):
        raise CausalfxError(
            "compare() takes a list or a dict of results, all from one kind of call."
        )
    if isinstance(fits, Mapping):
        return {str(name): fit for name, fit in fits.items()}
    names = [_method(fit) for fit in results]
    return dict(
        zip(
            names if len(set(names)) == len(names) else (f"({i + 1})" for i in range(len(names))),
            results,
        )
    )


def _quantities(fit: Any, at: Any, level: float) -> pd.DataFrame:
    if isinstance(fit, Subgroups):
        groups = fit.conf_int(level=level).rename(columns={"rule": "quantity"})
        overall = fit.average_effect(level=level).assign(quantity="All rows")
        table = pd.concat([overall, groups]) if len(groups) > len(overall) else overall
        if arms := fit._table.arms:
            words = [f": {numbers.label(arm)}" for arm in arms] * (len(table) // len(arms))
            table["quantity"] += np.array(words)
        return table.assign(
            quantity=table["quantity"] + " (ratio)" * (fit._table.study.scale == "ratio")
        )

    def labelled(table: pd.DataFrame, start: str, end: str = "") -> pd.DataFrame:
        keys = table.iloc[:, : table.columns.get_loc("estimate")]
        keys = keys.loc[:, ~keys.columns.str.fullmatch("scale|versus(?!_value)(_.*)?")]
        words = [
            ", ".join(
                f"in {v}" if k == "slope_in" else f"{k} = {numbers.label(v)}"
                for k, v in row.items()
            )
            for row in keys.to_dict("records")
        ]
        return table.assign(
            quantity=[f"{start} {w}{end}".strip() for w in words or np.full(len(table), "")]
        )

    means = labelled(fit.conf_int(at=at, level=level), "Mean at")
    levels = fit._about.treatments[0].levels
    effects = fit.average_effect(level=level)
    if levels:
        return pd.concat(
            [labelled(effects, "Effect of", f" against {numbers.label(levels[0])}"), means]
        )
    slopes = labelled(fit.average_slope(level=level), "Average slope")
    return pd.concat([labelled(effects, "Average effect"), means, slopes])

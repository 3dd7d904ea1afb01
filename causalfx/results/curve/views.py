"""A dose-response result's summary and plot."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from causalfx.errors import CausalfxError, listing
from causalfx.formula.design import Description
from causalfx.report import curve_plots, numbers
from causalfx.report.parts import Notes
from causalfx.report.summary import Summary
from causalfx.results import common, panel
from causalfx.results.checks.support import POOR_SHARE, unsupported_share
from causalfx.results.curve.fitted import Fitted

PLOT_DOSES = 150


def mean_words(about: Description, fit: Fitted) -> str:
    schema = fit.study.sample.schema
    binary = about.binary or (schema.follow_up and not schema.follow_up.restricted_mean)
    return f"{'Probability of' if binary else 'Average'} {common.outcome_words(about)}"


def summarise(
    about: Description,
    fits: Sequence[Fitted],
    table: pd.DataFrame,
    effects: pd.DataFrame,
    tests: pd.DataFrame,
    warnings: Sequence[str],
    level: float,
) -> Summary:
    first, by, curve = fits[0], about.encoder.by, fits[0].curve
    treatment, outcome = listing(t.name for t in about.treatments), common.outcome_words(about)
    who = common.population_words(about, first.study)
    title = f"What would the average of {outcome} be if everyone received the same {treatment}?"
    if first.study.population != "all":
        title = f"Among {who}, what would the average of {outcome} be at each level of {treatment}?"
    method, assumes = f"{curve.label}, {common.adjusted_words(about)}", common.assumption(about)
    if not curve.adjusted:
        title = f"What is the average of {outcome} among those who received each {treatment}?"
        method = curve.label
        assumes = f"Nothing causal: any common cause of {treatment} and {about.outcome} biases it."
    remarks = [f"One curve for each {by.column}, averaged over that level's rows."] if by else []
    remarks += common.missing_words(about)
    if about.extra_dose_terms and not curve.as_written:
        remarks.append(f"This method already covers {listing(about.extra_dose_terms)}.")
    if first.doses.atom is not None and not curve.as_written:
        floor = f"{first.doses.first.name} = {first.doses.atom:g}"
        remarks.append(f"Many rows have {floor}, so the curve may jump there.")
    for each, ranges in zip(
        about.treatments, () if first.doses.first.levels else first.doses.ranges
    ):
        for (_, start), (end, _) in pairwise(ranges):
            gap = f"{each.name} between {start:.4g} and {end:.4g}"
            remarks.append(f"No row has {gap}, so nothing is shown there.")
    if curve.adjusted:
        assumes = panel.assumption(about, first.study) or assumes
        for fit in fits:
            remarks += [fit.doses.context + line for line in panel.remarks(about, fit.study)]
    head = [("Rows", common.rows_words(about), ""), ("Method", method, "")]
    head += [("", remark, "") for remark in remarks]
    head.append(
        (
            "Family",
            common.family_words(first.study.family if first.doses.first.levels else curve.family),
            "",
        )
    )

    def keys(source: pd.DataFrame) -> dict[str, Any]:
        names = source.columns[: len(about.treatments[0].crossed or about.treatments) + bool(by)]
        return {name: source[name].tolist() for name in ([names[-1], *names[:-1]] if by else names)}

    interval = f"{100 * level:g}% interval"
    if levels := first.doses.first.levels:
        name, effect_keys = f"Difference from {numbers.label(levels[0])}", keys(effects)
    else:
        name = f"{'Change in' if curve.adjusted else 'Slope of'} {outcome}"
        effect_keys = {
            "On average, for": [f"1 more {t.written}" for t in about.treatments] * len(fits)
        }
        if by:
            effect_keys = {
                by.column: [fit.level for fit in fits for _ in about.treatments]
            } | effect_keys
    pointwise = interval + " (pointwise)" * (not levels)
    parts: list[Any] = [
        Notes(head),
        common.printed_estimates(
            effects, effect_keys, name, interval, int(bool(by)) + (not levels)
        ),
        common.printed_estimates(
            table, keys(table), mean_words(about, first), pointwise, int(bool(by))
        ),
    ]
    parts += common.printed_tests(tests) + common.paragraphs("Warning", warnings)
    return Summary(title, parts + common.paragraphs("Assumes", [assumes]))


def series(fit: Fitted, label: str, level: float, band: bool = False) -> curve_plots.Series:
    grid, family = fit.doses.grid(PLOT_DOSES), fit.curve.family
    scores, treatment = fit.on_link_scale(grid), fit.doses.first

    def mean(predictor: Any) -> Any:
        return np.clip(family.mean(np.asarray(predictor)), *family.bounds())

    doses: Any = grid[:, 0]
    if treatment.levels:
        doses, segment = [numbers.label(v) for v in treatment.show(doses)], np.zeros(len(doses))
    else:
        segment = np.where(doses == fit.doses.atom, -1, fit.doses.segments(doses))
    interval = mean(scores.interval(level))
    whole = mean(scores.interval(level, uniform=True)) if band else None
    breaks = tuple((np.flatnonzero(np.diff(segment)) + 1).tolist())
    return curve_plots.Series(label, doses, mean(scores.value), interval, whole, breaks)


def plot(ax: Any, about: Description, fits: Sequence[Fitted], level: float) -> Any:
    first, by = fits[0], about.encoder.by
    names = [treatment.name for treatment in about.treatments]
    if len(names) > 2 or (len(names) == 2 and by):
        raise CausalfxError(
            "A plot shows one dose, or two without by=. Fix the others in conf_int(at={...}), and "
            "plot that table."
        )
    if len(names) == 2:
        grid = first.doses.mesh(40)
        means = first.means(grid)
        return curve_plots.surface(
            ax,
            grid,
            np.where(first.doses.unsupported(grid).any(1), np.nan, means.value),
            np.where(first.doses.unsupported(grid).any(1), np.nan, means.std_error),
            first.doses.observed,
            [*names, mean_words(about, first)],
        )
    lines = [
        series(fit, numbers.label(fit.level) if by else "Estimate", level, band=not by)
        for fit in fits
    ]
    labels = (names[0], mean_words(about, first), by.column if by else None)
    if first.doses.first.levels:
        return curve_plots.levels(ax, lines, labels, level)
    thin = [
        unsupported_share(fit, line.doses) > POOR_SHARE
        for fit, line in zip(fits, lines)
        if fit.curve.adjusted
    ]
    return curve_plots.curves(ax, lines, labels, level, about.treatments[0].observed, thin)

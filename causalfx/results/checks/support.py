"""Warnings of poor overlap and leftover confounding: the number, its meaning and the remedy."""

from typing import Any

import numpy as np

from causalfx.core.curves.curve import Leftover
from causalfx.core.diagnostics.overlap import Overlap, arm_overlap, dose_overlap
from causalfx.core.model.covariates import Table
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.study import Study
from causalfx.core.nuisance.weighting import TRIM, Weighting
from causalfx.core.trees.partition import Partition
from causalfx.data.rows import Array
from causalfx.errors import listing
from causalfx.formula.design import Description
from causalfx.report.numbers import label, percent
from causalfx.results.curve.fitted import Fitted
from causalfx.results.panel import few_units_notes, pretrend_notes

POOR_SHARE = 0.25  # of the rows, for which a dose is implausible
POOR_ARM_SHARE = 0.02
STANDS_OUT = 0.4  # standard deviations


def who_lacks(about: Description, contrast: Array, most: int = 3) -> str:
    """The covariates in which the unsupported rows stand out."""
    by_term: dict[str, str] = {}  # one level says enough of a factor
    for place in np.argsort(-np.abs(contrast)):
        if abs(contrast[place]) > STANDS_OUT:
            words = _standing_out(about, about.covariate_names[place], contrast[place] > 0)
            by_term.setdefault(about.covariate_terms[place], words)
    return listing(list(by_term.values())[:most])


def _standing_out(about: Description, name: str, above: bool) -> str:
    if " = " in name:
        return name if above else name.replace(" = ", " other than ", 1)
    return (
        f"{name} = {int(above)}" if name in about.flags else f"{'high' if above else 'low'} {name}"
    )


def _rough(dose: float) -> str:
    return label(float(f"{dose:.3g}"))


def _rows_words(about: Description, overlap: Overlap, which: Any, count: float) -> str:
    share, who = overlap.unsupported[which], who_lacks(about, overlap.contrast[which])
    return f"{round(share * count):,} rows ({percent(share)})" + f", mostly with {who}," * bool(who)


def overlap_of_arms(study: Study, nuisances: Nuisances, count: int) -> Overlap:
    propensities = nuisances.propensities(Table(study.sample.subsample))
    return arm_overlap(study.sample, count, Weighting.of(study), propensities)


def _dose_overlap(fit: Fitted, doses: Array, column: int = 0) -> Overlap:
    scaled = fit.doses.treatments[column].to_core(doses)
    return dose_overlap(
        fit.study.sample, fit.count, fit.nuisances.densities[column], scaled, weigh=False
    )


def unsupported_share(fit: Fitted, doses: Array) -> Array:
    return _dose_overlap(fit, doses).unsupported


def _dose_notes(about: Description, fit: Fitted) -> list[str]:
    """Overlap is judged over the middle 80% of the doses, since the tails are always thin."""
    notes = []
    for column, treatment in enumerate(fit.doses.treatments):
        doses = np.quantile(
            fit.doses.observed[:, column], np.linspace(0.1, 0.9, 9), method="nearest"
        )
        overlap = _dose_overlap(fit, doses, column)
        share, worst = overlap.unsupported, np.argmax(overlap.unsupported)
        if share[worst] <= POOR_SHARE:
            continue
        good = doses[share <= POOR_SHARE]
        remedy = "Restrict the rows to similar ones, or drop covariates that predict only the dose."
        if len(set(good)) > 1:
            remedy = f"Consider reporting doses from {_rough(good.min())} to {_rough(good.max())}."
        notes.append(
            f"Overlap is poor: {_rows_words(about, overlap, worst, fit.count)} "
            f"are of a kind that hardly ever has {treatment.name} near {_rough(doses[worst])}. The "
            f"curve there rests on the outcome model. {remedy} shift() asks about a small "
            "change in everyone's own dose, which needs far less overlap."
        )
    return notes


def _arm_notes(about: Description, study: Study, nuisances: Nuisances, count: int) -> list[str]:
    if study.comparisons:  # the summary counts the levels that lack an arm
        return []
    overlap, treatment = overlap_of_arms(study, nuisances, count), about.treatments[0]
    poor, shares = np.flatnonzero(overlap.unsupported > POOR_ARM_SHARE), Weighting.of(study).shares
    if not len(poor) or study.known_propensity:
        return []
    size = count * (shares[-1] if study.population == "treated" else 1)
    parts = [
        f"{_rows_words(about, overlap, arm, size)} have under a {percent(TRIM * shares[arm])} "
        f"chance of {treatment.name} = {label(treatment.levels[arm])}"
        for arm in poor
    ]
    target = "treated" if poor.tolist() == [1] else "overlap"
    remedy = f"Consider target={target!r}, which asks about rows that have a match."
    if len(shares) > 2:
        remedy = "Compare two arms at a time, with target='overlap'."
    return [
        f"Overlap is poor: {'; '.join(parts)}. Their outcomes there rest on the outcome model. "
        f"{remedy}"
    ]


def leftover_covariates(about: Description, leftover: Leftover) -> list[str]:
    return list(dict.fromkeys(about.covariate_terms[place] for place in leftover.variables))


def _leftover_notes(about: Description, leftover: Leftover | None) -> list[str]:
    if leftover is None or abs(leftover.shift) < leftover.std_error:
        return []
    return [
        "Some confounding may remain: these rows cannot fully resolve its shape in "
        f"{listing(leftover_covariates(about, leftover))}. That may still move the average effect "
        f"by about {abs(leftover.shift):.2g}, which the intervals allow for. More "
        "rows would help, and so would a term for that shape, if you know it."
    ]


def curve_notes(about: Description, fit: Fitted) -> list[str]:
    notes = list(fit.curve.notes)
    if fit.curve.adjusted and about.adjusted:
        arms = fit.doses.first.levels
        notes += (
            _arm_notes(about, fit.study, fit.nuisances, fit.count)
            if arms
            else _dose_notes(about, fit)
        )
    if fit.study.comparisons:
        notes += few_units_notes(fit.curve.noise.df)
    notes += pretrend_notes(about, fit.curve.pretrend)
    return [fit.doses.context + note for note in notes + _leftover_notes(about, fit.curve.leftover)]


def partition_notes(about: Description, partition: Partition) -> list[str]:
    study = partition.study
    overlap = (
        _arm_notes(about, study, partition.nuisances, study.sample.count)
        if study.sample.schema.arms
        else []
    )
    if study.comparisons:
        overlap += few_units_notes(np.min(partition.overall.effect.df))
    return (
        overlap
        + _leftover_notes(about, partition.overall.leftover)
        + pretrend_notes(about, partition.overall.pretrend)
    )

"""Overlap in words: the warnings that give the number, the consequence and the remedy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causalfx.core.overlap import Overlap, arm_overlap, dose_overlap
from causalfx.core.scores import CLIP, Scorer
from causalfx.errors import listing
from causalfx.formula.design import Description
from causalfx.report.numbers import label, percent
from causalfx.results.fitted import Fitted
from causalfx.rows import Array, Sample

POOR_SHARE = 0.25  # of the rows, for which a dose is implausible
POOR_ARM_SHARE = 0.02
STANDS_OUT = 0.4  # standard deviations


def who_lacks(about: Description, contrast: Array, most: int = 3) -> str:
    """The covariates in which the unsupported rows stand out."""
    order = [i for i in np.argsort(-np.abs(contrast))[:most] if abs(contrast[i]) > STANDS_OUT]
    words = [
        ("high ", "low ") if " = " not in about.covariate_names[i] else ("", "anything but ")
        for i in order
    ]
    return listing(w[int(contrast[i] < 0)] + about.covariate_names[i] for i, w in zip(order, words))


def _rough(dose: float) -> str:
    return label(float(f"{dose:.3g}"))


def _rows_words(about: Description, overlap: Overlap, which: Any, count: float) -> str:
    share, who = overlap.unsupported[which], who_lacks(about, overlap.contrast[which])
    return f"{round(share * count):,} rows ({percent(share)})" + f", mostly with {who}," * bool(who)


def overlap_at(fit: Fitted, doses: Array, column: int = 0, weigh: bool = True) -> Overlap:
    problem = fit.problem
    if problem.sample.layout.arms:
        return arm_overlap(problem.sample, fit.count, problem.scorer)
    scaled = fit.doses.treatments[column].to_core(doses)
    return dose_overlap(problem.sample, fit.count, problem.densities[column], scaled, weigh)


def unsupported_share(fit: Fitted, doses: Array) -> Array:
    return overlap_at(fit, doses, weigh=False).unsupported


def dose_notes(about: Description, fit: Fitted) -> list[str]:
    """Overlap is judged over the middle 80% of the doses, since the tails are always thin."""
    notes = []
    for column, treatment in enumerate(fit.doses.treatments):
        doses = np.quantile(
            fit.doses.observed[:, column], np.linspace(0.1, 0.9, 9), method="nearest"
        )
        overlap = overlap_at(fit, doses, column, weigh=False)
        share, worst = overlap.unsupported, np.argmax(overlap.unsupported)
        if share[worst] <= POOR_SHARE:
            continue
        good = doses[share <= POOR_SHARE]
        remedy = "Restrict the rows to similar ones, or drop covariates that predict only the dose."
        if len(set(good)) > 1:
            remedy = f"Consider reporting doses from {_rough(good.min())} to {_rough(good.max())}."
        notes.append(
            f"{fit.doses.context}Overlap is poor: {_rows_words(about, overlap, worst, fit.count)} "
            f"are of a kind that hardly ever has {treatment.name} near {_rough(doses[worst])}. The "
            f"curve there rests on the outcome model. {remedy}"
        )
    return notes


def arm_notes(
    about: Description, sample: Sample, count: int, scorer: Scorer, context: str = ""
) -> list[str]:
    overlap, treatment = arm_overlap(sample, count, scorer), about.treatments[0]
    poor = np.flatnonzero(overlap.unsupported > POOR_ARM_SHARE)
    if not len(poor) or not scorer.treatment:
        return []
    size = count * (scorer.shares[-1] if scorer.target == "treated" else 1)
    parts = [
        f"{_rows_words(about, overlap, arm, size)} have under a "
        f"{percent(CLIP * scorer.shares[arm])} chance of {treatment.name} = "
        f"{label(treatment.levels[arm])}"
        for arm in poor
    ]
    return [
        f"{context}Overlap is poor: {'; '.join(parts)}. Their outcomes there rest on the outcome "
        f"model, so the intervals are wide. {_arm_remedy(poor.tolist(), scorer)}"
    ]


def _arm_remedy(poor: Sequence[int], scorer: Scorer) -> str:
    if len(scorer.shares) > 2:
        return "Compare two arms at a time, with target='overlap'."
    target = "treated" if poor == [1] else "overlap"
    return f"Consider target={target!r}, which asks about rows that have a match."

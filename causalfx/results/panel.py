"""What a result says about fixed effects: whom it describes, and what it assumes."""

from typing import Any

from causalfx.core.nuisance.study import Study
from causalfx.errors import CausalfxError, listing
from causalfx.formula.design import Description
from causalfx.report import numbers

PRETREND_LEVEL = 0.05
FEW_DF = 4


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _adopted(about: Description) -> str:
    """The treatment's name, with its level if what units adopt is the reference."""
    first = about.treatments[0]
    return (
        f"{first.name} = {numbers.label(first.levels[0])}" if about.adopts_control else first.name
    )


def remarks(about: Description, study: Study) -> list[str]:
    """Lines for the summary's account of the method."""
    if (comparisons := study.comparisons) is None:
        return []
    name, sets = _adopted(about), [each.column for each in about.encoder.absorbed]
    names, lines = listing(each.name for each in about.treatments), []
    if adoption := comparisons.panel.adoption:
        unit, time = sets[adoption.unit], sets[adoption.time]
        but = f", except in {adoption.reversals:,}" * bool(adoption.reversals)
        lines.append(f"In each {unit}, {name} stays on from the {time} in which it starts{but}.")
    lack = (
        f"{name} is always on in" if study.imputes else f"There is no variation in {names} within"
    )
    for column, (levels, rows, total) in zip(sets, comparisons.by_set()):
        if levels:
            lines.append(
                f"{lack} {levels:,} of the {total:,} levels of {column} ({_counted(rows, 'row')})."
            )
    if study.imputes:
        left_out = f"{_counted(comparisons.left_out, 'treated row')} cannot be imputed"
        if comparisons.left_out:
            return [*lines, f"Left out: {left_out}. The effect is on the other treated rows."]
        return [*lines, "The effect is on the treated rows."]
    whom = "the rows of the other levels" if comparisons.lacking.any() else "all the rows"
    lines.append(f"The estimate describes {whom}, weighted to where the treatment varies most.")
    if adoption:
        lines.append("It may be biased if the effect changes over time. The default method is not.")
    if not about.clusters:
        lines.append("Errors are taken as independent. If a level's are not, pass cluster=.")
    return lines


def assumption(about: Description, study: Study) -> str | None:
    """None unless the treatment is adopted over time."""
    if study.comparisons is None or (adoption := study.comparisons.panel.adoption) is None:
        return None
    name, unit = _adopted(about), about.encoder.absorbed[adoption.unit].column
    return (
        f"Parallel trends: without {name}, {about.outcome} would have moved alike in every {unit}"
        f"{', given the covariates' * bool(about.adjusted)} (the data cannot confirm this). Also, "
        f"{name} has no effect before it starts."
    )


def pretrend_test(
    about: Description, test: tuple[float, float] | None, level: Any = None
) -> dict[str, tuple[str, float, float]]:
    """`level` is that of `by`."""
    if test is None:
        return {}
    null = f"trends in {about.outcome} are parallel before {_adopted(about)} starts"
    if about.encoder.by is None:
        return {"pre_trend": (null, *test)}
    where = f"{about.encoder.by.column} = {numbers.label(level)}"
    return {f"pre_trend[{where}]": (f"{null}, where {where}", *test)}


def pretrend_notes(about: Description, test: tuple[float, float] | None) -> list[str]:
    if test is None or not test[1] < PRETREND_LEVEL:
        return []
    return [
        f"{about.outcome} departs from the common trend before {_adopted(about)} starts "
        f"({numbers.p_value(test[1])}), so the estimate may be biased. If units anticipate it, "
        "date the treatment earlier. To see the departure, draw an event study with pyfixest."
    ]


def few_units_notes(df: float) -> list[str]:
    note = (
        f"The comparison rests on about {_counted(round(df + 1), 'independent unit')}, so the "
        "standard error is itself very uncertain. Report the interval, which allows for that."
    )
    return [note] * bool(df < FEW_DF)


def need_both_arms(study: Study, question: str) -> None:
    if study.imputes:
        raise CausalfxError(
            f"{question} rests on a model of who is treated, and imputation has none. See tests() "
            "for a trend before treatment, and R's HonestDiD for sensitivity to one."
        )

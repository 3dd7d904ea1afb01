"""From a design to the studies that the core fits: one for each level of `by`."""

from dataclasses import replace
from functools import partial

import numpy as np

from causalfx import arguments
from causalfx.core.nuisance.study import Study
from causalfx.core.panel.comparisons import Comparisons
from causalfx.data.rows import Array, Rows, Sample, tails
from causalfx.errors import CausalfxError
from causalfx.formula.design import Description, Design


def _at_level(number: int, rows: Rows) -> Array:
    return rows.level == number


def _dose_range(rows: Rows) -> list[Array]:
    return [tails(rows.dose)]


def parts_of(design: Design, least_arm_rows: int) -> dict[str, Sample]:
    """The rows of each level of `by`, or all of them, under the words that errors use for them."""
    about, sample, by = design.description, design.sample, design.description.encoder.by
    if by is None:
        arguments.check_part(about, sample, "", least_arm_rows)
        return {"": sample}
    parts = {}
    for number, level in enumerate(about.encoder.levels.labels[by]):
        part = sample.where(partial(_at_level, number))
        where = f" where {by.column} is {level!r}"
        arguments.check_part(about, part, where, least_arm_rows)
        if not part.schema.arms:
            doses = tails(np.vstack(part.total(_dose_range)))
            limits = np.c_[doses.min(0), doses.max(0)]
            fences = np.clip(limits.T, *part.schema.dose_fences.T).T
            schema = replace(part.schema, dose_tails=doses, dose_fences=fences)
            part = replace(part, schema=schema)
        parts[where] = part
    return parts


def with_comparisons(about: Description, study: Study, may_impute: bool, where: str = "") -> Study:
    """With fixed effects, find which rows they leave a comparison for."""
    if (panel := study.sample.schema.panel) is None:
        return study
    imputes = may_impute and (panel.adoption is not None or study.population == "treated")
    if imputes and study.population == "overlap":
        raise CausalfxError(
            f"{about.treatments[0].name} switches on and stays on, so its effect is estimated for "
            "the treated rows. Leave target= out."
        )
    study = replace(
        study,
        comparisons=Comparisons.of(study.sample, imputes),
        population="treated" if imputes else study.population,
    )
    arguments.check_comparisons(about, study, where)
    return study


def without_unimputed(about: Description, studies: list[Study]) -> Description:
    count = sum(study.comparisons.left_out for study in studies if study.comparisons)
    return replace(about, nobs=about.nobs - count)

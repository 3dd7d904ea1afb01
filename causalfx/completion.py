"""From the caller's data to designs with nothing missing or censored: one for each imputation."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from causalfx.core.nuisance import attrition, censoring
from causalfx.core.nuisance.multiple_imputation import IMPUTATIONS, Chain, Encode
from causalfx.data.rows import Array, Rows, Sample
from causalfx.errors import DataError, check_count, check_option
from causalfx.formula.design import Design, design_of, read
from causalfx.formula.incomplete import Incomplete, Recoder
from causalfx.formula.roles import Request
from causalfx.studies import parts_of

FEW_UNSEEN = 0.02  # of the rows, under which extrapolating to them is not worth a warning


def complete_designs(request: Request, data: Any, missing: str, seed: int) -> list[Design]:
    check_option("missing", missing, ["drop", "raise", "adjust"])
    check_count("seed", seed, 0)
    roles, frame = read(request, data)
    build = partial(design_of, request, roles, missing=missing, seed=seed)
    if missing != "adjust" or not (gaps := Incomplete.of(roles, frame)).count:
        return [_uncensored(build(frame))]
    designs = [first := build(gaps.filled())]
    if first.sample.schema.panel is not None:
        raise DataError(
            "missing='adjust' takes no fixed effects, nor a factor with so many levels that it is "
            "absorbed. Pass missing='drop', or impute elsewhere and pool() the fits."
        )
    seen = first.sample.holding(first.sample.gather()[gaps.observed])
    parts_of(replace(first, sample=seen), request.least_arm_rows)  # refuses an arm with too few
    if gaps.covariate_gaps.any():
        designs = [build(gaps.filled(donors)) for donors in _donors(first, gaps)]
    facts: dict[str, Any] = {
        "incomplete": f"{gaps.count:,} of them incomplete ({gaps.reasons})",
        "unobserved": int(np.sum(~gaps.observed)),
        "imputations": len(designs) * (len(designs) > 1),
    }
    designs = [replace(d, description=replace(d.description, **facts)) for d in designs]
    if not gaps.observed.all():
        pseudo = partial(attrition.pseudo_outcomes, observed=gaps.observed)
        return [_with_pseudo_outcomes(d, pseudo, d.sample.schema.outcome_limits) for d in designs]
    return list(map(_uncensored, designs))


def _donors(design: Design, gaps: Incomplete) -> Array:
    """For each imputation, covariate and row. Each level of `by` has models of its own."""
    encoder, schema = design.description.encoder, design.sample.schema
    recoder = Recoder(encoder, encoder.levels.read(design.frame.table)[0], gaps.covariates)
    encode: Encode = recoder
    as_events: dict[str, Any] = {}
    if schema.follow_up:
        encode = partial(_with_events, schema.follow_up.horizon, recoder)
        as_events = {"binary": True, "outcome_limits": (0.0, 1.0)}
    donors = np.empty((IMPUTATIONS, *gaps.covariate_gaps.shape), np.int32)
    for where, part in parts_of(design, 1).items():
        gaps.check(position := part.gather().position, where)
        part = replace(part, schema=replace(part.schema, **as_events))
        chain = Chain(part, gaps.observed, recoder.columns(), gaps.covariate_gaps, encode)
        donors[..., position] = list(chain)
    return donors


def _with_events(horizon: float, encode: Encode, donors: Array, position: Array) -> Rows:
    """Whether the event was seen by the horizon stands for a censored time."""
    rows = encode(donors, position)
    return replace(rows, outcome=rows.event[:, 0] * (rows.outcome <= horizon))


def _uncensored(design: Design) -> Design:
    if (follow_up := design.sample.schema.follow_up) is None:
        return design
    pseudo = partial(censoring.pseudo_outcomes, follow_up=follow_up)
    return _with_pseudo_outcomes(design, pseudo, (0.0, follow_up.greatest))


def _with_pseudo_outcomes(
    design: Design, of_part: Callable[[Sample], tuple[Array, Array]], limits: tuple[float, float]
) -> Design:
    (outcomes, unseen), about = np.empty((2, design.sample.count)), design.description
    for part in parts_of(design, 1).values():
        position = part.gather().position
        outcomes[position], unseen[position] = of_part(part)
    if unseen.mean() > FEW_UNSEEN:
        lack = "reaches the horizon" if about.censored else "has an outcome"
        note = (
            f"{unseen.mean():.0%} of the rows are of a kind that hardly ever {lack}. Their "
            "outcomes are extrapolated from other rows, and the intervals do not allow for that. "
            f"Leave that kind out{', or choose an earlier horizon' * about.censored}."
        )
        about = replace(about, notes=(*about.notes, note))
    schema = replace(design.sample.schema, binary=False, outcome_limits=limits, pseudo=True)
    return replace(design, sample=design.sample.with_outcomes(outcomes, schema), description=about)

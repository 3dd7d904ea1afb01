"""The result of pool(), and what its fits must have in common."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from causalfx.errors import CausalfxError
from causalfx.results.curve.dose_response import DoseResponse
from causalfx.results.curve.pooled import Pooled


def _call(fit: DoseResponse) -> dict[str, Any]:
    about, study, encoder = fit._about, fit._fits[0].study, fit._about.encoder
    return {
        "outcome": (about.outcome, about.event),
        "treatment or its levels": [(each.written, each.levels) for each in about.treatments],
        "covariates": (set(about.adjusted), set(encoder.absorbed)),
        "method": fit._method.name,
        "family": study.family.name,
        "target": study.population,
        "levels of by=": [each.level for each in fit._fits],
        "weights, clusters or strata": (encoder.weights, encoder.clusters, encoder.strata),
        "number of rows": fit.nobs,
    }


def pooled_result(given: Any) -> DoseResponse:
    given = given.values() if isinstance(given, Mapping) else given
    fits = list(given) if isinstance(given, Iterable) else []
    if len(fits) < 2 or not all(isinstance(fit, DoseResponse) for fit in fits):
        raise CausalfxError(
            "pool() takes a list of two or more results of dose_response(), one for each "
            "imputation. For groups, use subgroups(..., missing='adjust')."
        )
    if any(fit._about.imputations for fit in fits):
        raise CausalfxError("These fits are pooled already. Pass one fit for each imputation.")
    first, *others = map(_call, fits)
    for what in first:
        if any(other[what] != first[what] for other in others):
            remedy = "Name it with family=" if what == "family" else "Make the same call on each"
            raise CausalfxError(f"pool() needs fits that agree in their {what}. {remedy}.")
    curves = list(map(Pooled.of, zip(*(fit._fits for fit in fits))))
    about, notes = replace(fits[0]._about, imputations=len(fits)), [fit.warnings for fit in fits]
    return DoseResponse(about, fits[0]._method, curves, list(max(notes, key=len)))

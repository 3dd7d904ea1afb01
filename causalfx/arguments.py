"""Refuse combinations of arguments that a method cannot honour."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from causalfx.core.model.families import FAMILIES
from causalfx.core.nuisance.outside import EffectLearner
from causalfx.core.nuisance.study import LEAST_UNITS, Study, informative_units
from causalfx.core.panel.comparisons import Comparisons, identified
from causalfx.core.panel.groups import one_label
from causalfx.data.rows import Sample, Schema
from causalfx.errors import CausalfxError, DataError, check_option, listing
from causalfx.formula.design import Description
from causalfx.formula.design_checks import check_clusters, check_enough
from causalfx.formula.frames import is_dask
from causalfx.formula.treatment import LEAST_ARM_ROWS
from causalfx.methods import CURVE_METHODS, CurveMethod

MOST_LOST = 0.05  # of the treated rows, to the split by `by`


def resolve_method(method: Any, known: tuple[type, ...]) -> Any:
    if isinstance(method, known):
        return method
    by_name = {kind.name: kind for kind in known}  # type: ignore[attr-defined]
    if isinstance(method, type):
        raise CausalfxError(f"method= takes an object, not its class. Write {method.__name__}().")
    if isinstance(method, str) and method.lower() == "aipw":  # its nearest name is another method
        raise CausalfxError(
            "Unknown method 'aipw'. For arms, the default method is that estimator."
        )
    check_option("method", method, by_name)
    return by_name[method]()


def split_propensity(propensity: Any) -> tuple[Any, Any]:
    """A known propensity, and a classifier. At most one is given."""
    if propensity is None or isinstance(propensity, str | Real | Mapping):
        return propensity, None
    if isinstance(propensity, type) or not hasattr(propensity, "predict_proba"):
        raise CausalfxError(
            "propensity= takes a number, the name of a column, a dict of either for each arm, or a "
            "classifier with fit and predict_proba, such as LogisticRegression()."
        )
    return None, propensity


def check_models(data: Any, learner: Any, classifier: Any, target: str, family: str) -> None:
    check_option("family", family, ["auto", *FAMILIES])
    check_option("target", target, ["all", "treated", "overlap"])
    wrapped = isinstance(learner, EffectLearner)
    model, needs = (learner.estimator, "effect") if wrapped else (learner, "predict")
    if learner is not None and (
        isinstance(model, type) or not hasattr(model, "fit") or not hasattr(model, needs)
    ):
        raise CausalfxError(
            f"learner= takes an object with fit and {needs}, such as RandomForestRegressor(). Wrap "
            "an estimator of effects, such as EconML's, in EffectLearner()."
        )
    if is_dask(data) and (learner is not None or classifier is not None):
        raise CausalfxError(
            "An outside learner or classifier needs all the rows in memory. With Dask, use the "
            "built-in models, which are the default."
        )


def _those_with(ability: str) -> str:
    return listing((repr(kind.name) for kind in CURVE_METHODS if getattr(kind, ability)), last="or")


def check_curve_method(method: CurveMethod, data: Any, learner: Any, family: str) -> None:
    if family not in ("auto", "gaussian") and not method.takes_family:
        raise CausalfxError(
            f"method={method.name!r} has no link, so it takes no family={family!r}. Use "
            f"{_those_with('takes_family')}."
        )
    if is_dask(data) and not method.takes_dask:
        raise CausalfxError(
            f"method={method.name!r} needs all the rows in memory. With Dask use "
            f"{_those_with('takes_dask')}."
        )
    if learner is not None and not method.takes_learner:
        raise CausalfxError(
            f"method={method.name!r} takes no learner=. Use {_those_with('takes_learner')}."
        )


def check_curve_treatment(
    method: CurveMethod, about: Description, propensity: Any, target: str
) -> None:
    first = about.treatments[0]
    if first.levels and not method.takes_levels:
        raise CausalfxError(
            f"method={method.name!r} needs a continuous dose, and {first.name} has "
            f"{len(first.levels)} levels. Use the default method."
        )
    if len(about.treatments) > 1 and not method.takes_surfaces:
        raise CausalfxError(
            f"method={method.name!r} takes one dose. Use {_those_with('takes_surfaces')}."
        )
    if (about.encoder.strata or len(about.clusters) > 1) and not method.takes_survey:
        raise CausalfxError(
            f"method={method.name!r} takes no strata= and one cluster= only. Use "
            f"{_those_with('takes_survey')}."
        )
    if (propensity is not None or target != "all") and not method.takes_target:
        raise CausalfxError(
            f"method={method.name!r} takes no propensity= or target=. Use "
            f"{_those_with('takes_target')}."
        )


def check_binary_options(about: Description, learner: Any, propensity: Any, target: str) -> None:
    binary = bool(about.treatments) and len(about.treatments[0].levels) == 2
    given = {
        "propensity=": propensity is not None and not isinstance(propensity, Mapping),
        "target=": target != "all",
        "EffectLearner": isinstance(learner, EffectLearner),
    }
    if not binary and any(given.values()):
        names = listing(name for name in given if given[name])
        remedy = (
            "Leave it out" + ", or give a dict of each arm's chance" * given["propensity="] + "."
        )
        raise CausalfxError(f"{names} needs a treatment with two arms. {remedy}")


def check_tree(settings: Any, about: Description, schema: Schema, scale: str) -> None:
    check_option("scale", scale, ["difference", "ratio"])
    if about.treatments and not settings.tested and (schema.arms != 2 or scale == "ratio"):
        raise CausalfxError(
            "method='r2p' needs a difference between two arms. Use 'tested' or 'honest'."
        )
    if about.encoder.absorbed and (schema.arms > 2 or scale == "ratio"):
        raise CausalfxError(
            "With fixed effects, subgroups() takes a dose or a difference between two arms. Keep "
            "two arms at a time, and leave scale= out."
        )
    if scale == "ratio" and (not schema.arms or about.logged or schema.outcome_limits[0] < 0):
        raise CausalfxError(
            "scale='ratio' needs a treatment with arms, and an outcome of zero or more that is not "
            "a logarithm. Use scale='difference'."
        )


def check_part(about: Description, sample: Sample, where: str, least: int = LEAST_ARM_ROWS) -> None:
    """One curve's rows must support a fit by themselves."""
    check_enough(sample.count, where)
    if not about.treatments:
        return
    rows, first = sample.subsample, about.treatments[0]
    if about.encoder.clusters and where:
        check_clusters(sample.units, about.encoder.clusters[0].column + where)
        for way, crossed in zip(about.encoder.clusters[1:], rows.crossed.T):
            check_clusters(len(np.unique(crossed)), way.column + where)
    if np.ptp(rows.outcome) == 0:
        raise DataError(f"{about.outcome} is constant{where}. Leave those rows out.")
    for arm, level in enumerate(first.levels):
        own = rows.unit[rows.arm == arm]
        if len(own) < least or len(np.unique(own)) < min(LEAST_UNITS, least):
            raise DataError(
                f"{first.name} = {level!r} has {len(own)} rows in {len(np.unique(own))} "
                f"independent units{where}, and an arm needs {least} rows in "
                f"{min(LEAST_UNITS, least)} units. Merge levels, or leave those rows out."
            )
    for treatment, values, limits in zip(about.treatments, rows.dose.T, sample.schema.dose_fences):
        if len(np.unique(np.clip(values, *limits))) < 4:
            raise DataError(
                f"{treatment.name} has too few values{where} for a curve. Take them as levels, "
                f"with treat(C({treatment.name})), after replacing any code for missing with NaN."
            )


def check_comparisons(about: Description, study: Study, where: str) -> None:
    """The fixed effects must leave the treatment some variation, in several independent units."""
    names = listing(treatment.name for treatment in about.treatments)
    sets = listing(variable.column for variable in about.encoder.absorbed)
    if not identified(study.sample):
        raise DataError(
            f"Once the fixed effects of {sets}{' and the covariates' * bool(about.adjusted)} are "
            f"taken out, some change in {names} is never seen{where}, so its effect cannot be told "
            f"from theirs. Leave out a set within whose levels {names} is constant, and pass that "
            "as cluster= instead."
        )
    if (units := informative_units(study, one_label, 1)[0]) < LEAST_UNITS:
        raise DataError(
            f"The fixed effects of {sets} leave a comparison for {names} in only {units} "
            f"independent units{where}, and its error needs {LEAST_UNITS}. Use more units in which "
            "it changes. For a single treated unit, consider a synthetic control, as in pysyncon."
        )


def check_by_keeps_controls(about: Description, sample: Sample, studies: list[Study]) -> None:
    """A column that follows time would part treated rows from their own untreated periods."""
    if (by := about.encoder.by) is None or not studies[0].imputes:
        return
    apart = sum(study.comparisons.left_out for study in studies if study.comparisons)
    treated = sample.count * np.mean(sample.subsample.arm == studies[0].treated_arm)
    if (lost := apart - Comparisons.of(sample, imputes=True).left_out) > MOST_LOST * treated:
        raise DataError(
            f"by={by.column!r} fits each level apart, which leaves {lost:,} treated rows without "
            f"the untreated rows that impute them. Use subgroups(...).effects({by.column!r}), "
            "which imputes from all the rows."
        )

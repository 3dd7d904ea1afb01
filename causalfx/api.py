"""The public calls. They connect the layers: formula, then core, then results."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from causalfx import arguments
from causalfx.completion import complete_designs
from causalfx.core.model.choose_family import choose_family
from causalfx.core.model.treatment import reporting_basis
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.study import Study
from causalfx.core.trees.partition import Partition
from causalfx.data.chunks import one_blas_thread
from causalfx.data.progress import reporting
from causalfx.errors import CausalfxError
from causalfx.formula.design import Description, Design
from causalfx.formula.frames import is_dask, snapshot
from causalfx.formula.roles import Request
from causalfx.formula.source import Source
from causalfx.formula.treatment import LEAST_ARM_ROWS
from causalfx.formula.written import WrittenTerms
from causalfx.methods import CURVE_METHODS, R2P, TREE_METHODS, CurveMethod, Honest, Tested
from causalfx.results.checks.support import curve_notes, partition_notes
from causalfx.results.common import warn
from causalfx.results.comparison import Comparison
from causalfx.results.curve.dose_response import DoseResponse
from causalfx.results.curve.fitted import Fitted
from causalfx.results.curve.pooled import Pooled
from causalfx.results.groups.subgroups import Subgroups
from causalfx.results.pool import pooled_result
from causalfx.studies import parts_of, with_comparisons, without_unimputed

UNTESTED = (
    "R2P's splits are untested, and were chosen on the rows that estimate them. It often finds "
    "groups in pure noise, and its intervals are then too hopeful. To report, use the default."
)


def dose_response(
    formula: str,
    data: Any,
    *,
    method: str | CurveMethod = "two_stage",
    by: str | None = None,
    family: str = "auto",
    learner: Any = None,
    propensity: Any = None,
    target: str = "all",
    weights: str | None = None,
    cluster: str | Sequence[str] | None = None,
    strata: str | None = None,
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> DoseResponse:
    """Estimate the mean outcome if everyone received each dose of a treatment.

    Parameters
    ----------
    formula : str
        As in ``"y ~ treat(dose) + age + bmi"``, with any fixed effects after a bar:
        ``"y ~ treat(d) + x | firm + year"``. A formula is code: take it from trusted sources.
    data : DataFrame or dict
        A pandas, Polars or Dask data frame, or a dict of columns. It is never modified.
    method : str or object from `causalfx.methods`
        "two_stage", "kim_wang", "plug_in", "doubly_robust", "dml", "gps", "ipw", "linear" or
        "direct".
    by : str, optional
        A column. Each of its levels gets its own curve.
    family : {"auto", "gaussian", "binomial", "poisson"}
        The outcome model's link: identity, logit (for 0/1 or a share) or log (for any outcome of
        zero or more). The summary names the one used. Results are always means of the outcome.
    learner : object, optional
        A regressor with `fit` and `predict`, in place of the built-in outcome model. It is copied.
    propensity : float, str, dict or classifier, optional
        For two arms: the known chance of treatment, a column of propensities, or a model of it.
        For any number: a dict from each arm to its known chance, or to a column of them.
    target : {"all", "treated", "overlap"}
        Whom to average over. The last two need two arms. A treatment that units adopt over time
        is always averaged over the treated rows.
    weights : str, optional
        A column of sampling weights.
    cluster : str or list of str, optional
        A column of the units that were sampled independently, or two for two-way clusters. With
        fixed effects it defaults to their levels, except under "linear".
    strata : str, optional
        A column of survey strata, within which the clusters, or else the rows, were drawn.
    missing : {"drop", "adjust", "raise"}
        What to do with incomplete rows. "adjust" uses those that lack covariates or the outcome,
        assuming that these are missing at random. The summary counts any that are dropped.
    seed : int
        Fixes the folds, subsamples and imputations.
    progress : bool, optional
        By default a bar appears after two seconds, in a terminal or a notebook.

    Returns
    -------
    DoseResponse

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> fit = dose_response("wt82_71 ~ treat(qsmk) + age + wt71", datasets.load("nhefs"))
    >>> fit.contrast(1, versus=0).estimate.round().tolist()
    [3.0]
    """
    chosen = arguments.resolve_method(method, CURVE_METHODS)
    known, classifier = arguments.split_propensity(propensity)
    arguments.check_models(data, learner, classifier, target, family)
    arguments.check_curve_method(chosen, data, learner, family)
    least = 2 if chosen.as_written else LEAST_ARM_ROWS
    request = Request(
        formula,
        weights,
        cluster,
        by,
        known,
        as_written=chosen.as_written,
        least_arm_rows=least,
        strata=strata,
        absorbs=chosen.takes_fixed_effects and learner is None and propensity is None,
    )
    with one_blas_thread(), reporting(progress):
        designs = complete_designs(request, data, missing, seed)
        about, sample = designs[0].description, designs[0].sample
        arguments.check_binary_options(about, learner, propensity, target)
        arguments.check_curve_treatment(chosen, about, propensity, target)
        resolved = choose_family(family, sample, flexible=not chosen.as_written)
        study = Study(sample, resolved, learner, classifier, target)
        abouts, each = zip(*(_curves(design, study, chosen, least) for design in designs))
        about, fits = abouts[0], list(map(Pooled.of, zip(*each)))
        notes = [*about.notes, *(note for fit in fits for note in curve_notes(about, fit))]
    for note in notes:
        warn(note)
    return DoseResponse(about, chosen, fits, notes)


def _curves(
    design: Design, asked: Study, method: CurveMethod, least_arm_rows: int
) -> tuple[Description, list[Fitted]]:
    """One for each level of `by`."""
    about, written = design.description, WrittenTerms.of(design) if method.as_written else None
    studies = [
        with_comparisons(
            about, replace(asked, sample=part, written=written), method.flexible, where
        )
        for where, part in parts_of(design, least_arm_rows).items()
    ]
    arguments.check_by_keeps_controls(about, design.sample, studies)
    about = without_unimputed(about, studies)
    nuisances = [
        Nuisances.fit(s, reporting_basis(s.sample), flexible=method.flexible) for s in studies
    ]
    curves = [method.fit(*pair) for pair in zip(studies, nuisances)]
    return about, Fitted.each(about, design.sample.subsample.level, studies, nuisances, curves)


def subgroups(
    formula: str,
    data: Any,
    *,
    method: str | Tested | Honest | R2P = "tested",
    split_on: Any = None,
    scale: str = "difference",
    family: str = "auto",
    learner: Any = None,
    propensity: Any = None,
    target: str = "all",
    weights: str | None = None,
    cluster: str | Sequence[str] | None = None,
    strata: str | None = None,
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> Subgroups:
    """Find readable groups whose treatment effects differ, or report that there are none.

    Parameters
    ----------
    formula : str
        As in ``"y ~ treat(w) + age + region"``. The treatment has arms, each of which is compared
        with the control, or is a dose, in which case the groups differ in slope.
    data : DataFrame or dict
        As for `dose_response`, like the other arguments that are not listed here.
    method : str, Tested, Honest or R2P
        "tested" uses all the rows. "honest" chooses the groups on half and estimates them on the
        rest. "r2p" is the published algorithm, whose splits are untested.
    split_on : str or list of str, optional
        The columns that may define groups; by default every covariate. They are adjusted for too.
    scale : {"difference", "ratio"}
        How arms are compared, both to find the groups and to report them.
    learner : object, optional
        A regressor with `fit` and `predict`, or an `EffectLearner`.

    Returns
    -------
    Subgroups

    Examples
    --------
    >>> from causalfx import datasets, subgroups
    >>> tree = subgroups("nettfa ~ treat(e401k) + inc + age", datasets.load("401k"))
    >>> tree.conf_int().rule[0][:3]
    'inc'
    """
    known, classifier = arguments.split_propensity(propensity)
    request = Request(formula, weights, cluster, None, known, split_on, splits=True, strata=strata)
    return _grow(
        request, data, method, family, learner, classifier, target, scale, missing, seed, progress
    )


def partition(
    formula: str,
    data: Any,
    *,
    method: str | Tested | Honest | R2P = "honest",
    split_on: Any = None,
    family: str = "auto",
    learner: Any = None,
    weights: str | None = None,
    cluster: str | Sequence[str] | None = None,
    strata: str | None = None,
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> Subgroups:
    """Group rows by the outcome itself, with conformal prediction intervals in each group.

    It makes no causal claim. The arguments are those of `subgroups`, and the formula has no
    ``treat()``. The default method is "honest", under which each group's coverage is exact.

    Returns
    -------
    Subgroups

    Examples
    --------
    >>> from causalfx import datasets, partition
    >>> groups = partition("nettfa ~ inc + age", datasets.load("401k"))
    >>> list(groups.predict_interval({"inc": [40], "age": [45]}))
    ['estimate', 'low', 'high']
    """
    request = Request(
        formula, weights, cluster, split_on=split_on, splits=True, treated=False, strata=strata
    )
    return _grow(
        request, data, method, family, learner, None, "all", "difference", missing, seed, progress
    )


def _grow(
    request: Request,
    data: Any,
    method: Any,
    family: str,
    learner: Any,
    classifier: Any,
    target: str,
    scale: str,
    missing: str,
    seed: int,
    progress: bool | None,
) -> Subgroups:
    settings = arguments.resolve_method(method, TREE_METHODS)
    arguments.check_models(data, learner, classifier, target, family)
    design_given = any(
        each is not None for each in (request.weights, request.cluster, request.strata)
    )
    if not settings.tested and (design_given or is_dask(data)):
        raise CausalfxError(
            "method='r2p' takes no weights=, cluster=, strata= or Dask data. Use 'tested' or "
            "'honest'."
        )
    built_in = all(each is None for each in (learner, classifier, request.propensity))
    request = replace(request, absorbs=request.treated and settings.tested and built_in)
    data = snapshot(data)  # the result goes back to the rows for later questions
    with one_blas_thread(), reporting(progress):
        design, *others = complete_designs(request, data, missing, seed)
        about, sample = design.description, design.sample
        arguments.check_tree(settings, about, sample.schema, scale)
        arguments.check_binary_options(
            about, learner, request.propensity if classifier is None else classifier, target
        )
        arguments.check_part(about, sample, "")
        labels = about.encoder.levels.labels
        level_counts = tuple(len(labels.get(variable, ())) for variable in about.encoder.splitters)
        resolved = choose_family(family, sample)
        if family == "auto" and about.treatments and not sample.schema.arms:
            resolved = resolved.unlinked()  # a slope is on the outcome's own scale
        study = Study(sample, resolved, learner, classifier, target, scale=scale)
        study = with_comparisons(about, study, may_impute=True)
        about = without_unimputed(about, [study])
        found = Partition.fit(study, settings, level_counts, [each.sample for each in others])
        notes = [UNTESTED] * (not settings.tested) + [*about.notes, *partition_notes(about, found)]
    for note in notes:
        warn(note)
    return Subgroups(about, Source(data, design.frame, about.encoder), found, notes)


def pool(fits: Iterable[DoseResponse]) -> DoseResponse:
    """Combine fits to several imputations of the same rows, by Rubin's rules.

    Parameters
    ----------
    fits : sequence of DoseResponse
        Two or more, from the same call of `dose_response` on each imputed data set.

    Returns
    -------
    DoseResponse

    Examples
    --------
    >>> from causalfx import datasets, dose_response, pool
    >>> data = datasets.simulate("kink", 200).data
    >>> imputed = [data.assign(x2=data.x2.mask(data.index < 20, fill)) for fill in (-1, 0, 1)]
    >>> pool(dose_response("y ~ treat(dose) + x1 + x2", each) for each in imputed).nobs
    200
    """
    return pooled_result(fits)


def compare(fits: Any, *, at: Any = None, stars: bool = False, level: float = 0.95) -> Comparison:
    """Put results side by side, in one table and one plot.

    Parameters
    ----------
    fits : list or dict
        Results of one kind, for the same treatment. A dict's keys name the columns.
    at : sequence, optional
        The doses to show. By default, round ones that every fit supports.
    stars : bool
        Mark effects and slopes by their p-values.
    level : float
        The coverage of the intervals in the plot and in `table`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> from causalfx import compare, datasets, dose_response
    >>> case = datasets.simulate("kink", 500)
    >>> fits = [dose_response(case.formula, case.data, method=m) for m in ("direct", "linear")]
    >>> compare(fits).table.fit.unique().tolist()
    ['direct', 'linear']
    """
    return Comparison(fits, at, stars, level)

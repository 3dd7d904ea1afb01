"""The methods, as frozen objects that hold their settings.

Pass one as `method=`, or pass its name for the default settings.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from causalfx.core.curves import arms, debiased, dml, gps, parametric, two_stage
from causalfx.core.curves.curve import Curve
from causalfx.core.curves.kim_wang import estimator as kim_wang
from causalfx.core.curves.kim_wang import solvers
from causalfx.core.curves.kim_wang.kernels import SMOOTHNESS, KernelChoice
from causalfx.core.curves.standardise import everyone
from causalfx.core.diagnostics.first_stage import penalty_path
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.study import Study
from causalfx.core.panel import imputation
from causalfx.core.panel.groups import proportional_slopes
from causalfx.data.rows import Array
from causalfx.errors import CausalfxError, check_count, check_option


class CurveMethod:
    """What a method for `dose_response` can do. Whatever it cannot, it refuses."""

    name: ClassVar[str]
    takes_learner: ClassVar[bool] = False
    takes_levels: ClassVar[bool] = True
    takes_surfaces: ClassVar[bool] = False
    takes_dask: ClassVar[bool] = False
    takes_family: ClassVar[bool] = True
    takes_target: ClassVar[bool] = False  # and a propensity
    takes_fixed_effects: ClassVar[bool] = False
    takes_survey: ClassVar[bool] = True  # strata, and a second way of clustering
    as_written: ClassVar[bool] = False
    flexible: ClassVar[bool] = True  # whether it needs the built-in model's selection of terms

    def fit(self, study: Study, nuisances: Nuisances) -> Curve:
        return (
            self._arms(study, nuisances)
            if study.sample.schema.arms
            else self._curve(study, nuisances)
        )

    def _curve(self, study: Study, nuisances: Nuisances) -> Curve:
        raise NotImplementedError

    def _arms(self, study: Study, nuisances: Nuisances) -> Curve:
        if study.imputes:
            return imputation.fit(study, nuisances.model)
        return (arms.by_regression if study.built_in else arms.by_scores)(study, nuisances)

    def penalty_path(self, study: Study, nuisances: Nuisances, doses: Array) -> Array | None:
        """The answer at `doses` under several first-stage penalties, if there is a penalty."""
        if not self.takes_learner or study.learner is not None:
            return None
        return penalty_path(nuisances.model, study.sample.subsample, doses)


def _two_stage(study: Study, nuisances: Nuisances, selection: str | None) -> Curve:
    model = nuisances.model
    curve = two_stage.fit(study.sample, model, selection, mass=study.comparisons or everyone)
    if study.comparisons is None or study.family.linear:
        return curve
    # The linear slope still judges what confounding is left.
    return replace(curve, slopes=proportional_slopes(study, model))


@dataclass(frozen=True)
class TwoStage(CurveMethod):
    """The default: two-stage kernel ridge regression, with nothing to tune.

    Parameters
    ----------
    selection : {"evidence", "proxy"}
        Weight the second stage's candidates by marginal likelihood, or by how often the
        split-and-proxy rule picks them.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> case = datasets.simulate("kink", 500)
    >>> dose_response(case.formula, case.data, method=TwoStage(selection="proxy")).nobs
    500
    """

    selection: str = "evidence"

    name = "two_stage"
    takes_learner = takes_surfaces = takes_dask = takes_target = takes_fixed_effects = True

    def __post_init__(self) -> None:
        check_option("selection", self.selection, ["evidence", "proxy"])

    def _curve(self, study: Study, nuisances: Nuisances) -> Curve:
        if study.learner is not None:
            return debiased.with_learner(study, nuisances, self.selection)
        return _two_stage(study, nuisances, self.selection)


@dataclass(frozen=True)
class PlugIn(CurveMethod):
    """The first stage, averaged over rows, with no second stage.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> case = datasets.simulate("kink", 500)
    >>> dose_response(case.formula, case.data, method=PlugIn()).nobs
    500
    """

    name = "plug_in"
    takes_learner = takes_surfaces = takes_dask = takes_fixed_effects = True

    def _curve(self, study: Study, nuisances: Nuisances) -> Curve:
        if study.learner is not None:
            return debiased.with_learner(study, nuisances, None)
        return replace(_two_stage(study, nuisances, None), label="Plug-in kernel ridge regression")


@dataclass(frozen=True)
class DoublyRobust(CurveMethod):
    """Kennedy, Ma, McHugh and Small (2017): right if the outcome or the dose model is.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> case = datasets.simulate("kink", 500)
    >>> dose_response(case.formula, case.data, method=DoublyRobust()).nobs
    500
    """

    name = "doubly_robust"
    takes_learner = takes_target = True

    def _curve(self, study: Study, nuisances: Nuisances) -> Curve:
        return debiased.doubly_robust(study, nuisances)

    def _arms(self, study: Study, nuisances: Nuisances) -> Curve:
        return arms.by_scores(study, nuisances)


@dataclass(frozen=True)
class DML(CurveMethod):
    """Colangelo and Lee's double machine learning.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> case = datasets.simulate("kink", 500)
    >>> dose_response(case.formula, case.data, method=DML()).nobs
    500
    """

    name = "dml"
    takes_learner = takes_target = True

    def _curve(self, study: Study, nuisances: Nuisances) -> Curve:
        return dml.fit(study, nuisances)

    def _arms(self, study: Study, nuisances: Nuisances) -> Curve:
        return arms.by_scores(study, nuisances)


@dataclass(frozen=True)
class GPS(CurveMethod):
    """Hirano and Imbens' (2004) generalised propensity score.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> case = datasets.simulate("kink", 500)
    >>> dose_response(case.formula, case.data, method=GPS()).nobs
    500
    """

    name = "gps"
    takes_levels = takes_family = takes_survey = flexible = False

    def _curve(self, study: Study, nuisances: Nuisances) -> Curve:
        return gps.fit(study, nuisances.basis)


@dataclass(frozen=True)
class IPW(CurveMethod):
    """A marginal structural model, in the shape of the formula's terms in the treatment.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> case = datasets.simulate("kink", 500)
    >>> dose_response(case.formula, case.data, method=IPW()).nobs
    500
    """

    name = "ipw"
    flexible = False
    as_written = True

    def fit(self, study: Study, nuisances: Nuisances) -> Curve:
        return parametric.ipw(study)


@dataclass(frozen=True)
class Linear(CurveMethod):
    """The formula as written, by least squares or logit, averaged over rows.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> case = datasets.simulate("kink", 500)
    >>> dose_response(case.formula, case.data, method=Linear()).nobs
    500
    """

    name = "linear"
    flexible = False
    as_written = takes_surfaces = takes_fixed_effects = True

    def fit(self, study: Study, nuisances: Nuisances) -> Curve:
        return parametric.linear(study)


@dataclass(frozen=True)
class Direct(CurveMethod):
    """The outcome on the treatment alone. It is confounded, and is there for comparison.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> case = datasets.simulate("kink", 500)
    >>> dose_response(case.formula, case.data, method=Direct()).nobs
    500
    """

    name = "direct"
    flexible = False
    takes_surfaces = takes_dask = takes_fixed_effects = True

    def fit(self, study: Study, nuisances: Nuisances) -> Curve:
        bare = replace(study, sample=study.sample.without_covariates(), comparisons=None)
        curve = TwoStage().fit(bare, Nuisances.fit(bare, nuisances.basis))
        return replace(curve, label="Direct: no adjustment, so it is confounded", adjusted=False)


def _check_between(name: str, values: Any, low: float, high: float) -> None:
    for value in [] if values is None else np.atleast_1d(np.array(values, dtype=object)):
        if not isinstance(value, Real) or not low < float(value) < high:
            raise CausalfxError(f"{name} must lie between {low:g} and {high:g}, not {value!r}.")


@dataclass(frozen=True)
class KimWang(CurveMethod):
    """Two-stage kernel ridge regression as Kim and Wang published it.

    Penalties are n times lambda. Lengths are in standard deviations, or in the data's units if
    `standardise` is false.

    Parameters
    ----------
    kernel : str or callable
        "gaussian", "laplace", "matern12", "matern32", "matern52", or a function of two arrays of
        points that returns their kernel matrix.
    form : {"product", "joint"}
        A kernel in the covariates times one in the dose, or one kernel in both.
    length, dose_length : float, optional
        By default the median distance between points. `dose_length` is for the product form.
    first_penalty : float or "loo", optional
        By default 0.1 log(n). "loo" chooses it by leave-one-out.
    second_kernels, second_lengths, second_penalties : sequence, optional
        The candidates. The first kernel and length are also the proxy's.
    proxy_penalty : float, optional
        By default lambda is log(n) / n.
    sampling, reference : str or sequence
        Doses for the pseudo-outcomes, and for comparing candidates: "observed", "uniform"
        (evenly spaced), "range" (at random between the extremes), a range (low, high), or a list
        of three or more. `reference` defaults to `sampling`. The curve is reported only where it
        was sampled.
    doses : int or None
        How many to sample. None means half the number of rows.
    folds : int
        Parts into which the rows are split for selection.
    refit : bool
        Select on every fold and refit on all rows. Otherwise keep the fit of one split.
    solver : {"auto", "exact", "nystrom", "fourier"}
        "auto" is exact up to 3,000 rows, and Nystrom beyond.
    rank : int
        Of the Nystrom and Fourier solvers.
    standardise : bool
        Scale the covariates and the dose, and centre the outcome.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> case = datasets.simulate("kink", 500)
    >>> method = KimWang(kernel="laplace", solver="nystrom", rank=100)
    >>> int(dose_response(case.formula, case.data, method=method).stages().candidates.chosen.sum())
    1
    """

    kernel: KernelChoice = "matern32"
    form: str = "product"
    length: float | None = None
    dose_length: float | None = None
    first_penalty: float | str | None = None
    second_kernels: Sequence[KernelChoice] = ("matern52", "gaussian")
    second_lengths: Sequence[float] | None = None
    second_penalties: Sequence[float] | None = None
    proxy_penalty: float | None = None
    sampling: str | Sequence[float] = "observed"
    reference: str | Sequence[float] | None = None
    doses: int | None = 100
    folds: int = 2
    refit: bool = True
    solver: str = "auto"
    rank: int = 500
    standardise: bool = True

    name = "kim_wang"
    takes_levels = takes_family = False

    def __post_init__(self) -> None:
        for name in ("second_kernels", "second_lengths", "second_penalties"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(given) if np.ndim(given) else (given,))
        check_count("The number of second_kernels", len(self.second_kernels), 1)
        for kernel in (self.kernel, *self.second_kernels):
            if not callable(kernel):
                check_option("kernel", kernel, SMOOTHNESS)
        check_option("form", self.form, ["product", "joint"])
        check_option("solver", self.solver, ["auto", *solvers.SOLVERS])
        for name in ("sampling", "reference"):
            if isinstance(doses := getattr(self, name), str):
                check_option(name, doses, ["observed", "uniform", "range"])
            elif doses is not None:
                _check_between(name, doses, -np.inf, np.inf)
                check_count(f"The number of values in {name}", np.size(doses), 2)
        for name in (
            "length",
            "dose_length",
            "second_lengths",
            "second_penalties",
            "proxy_penalty",
        ):
            _check_between(name, getattr(self, name), 0, np.inf)
        _check_between(
            "first_penalty", None if self.first_penalty == "loo" else self.first_penalty, 0, np.inf
        )
        check_count("folds", self.folds, 2)
        for name, size in (("rank", self.rank), ("doses", 5 if self.doses is None else self.doses)):
            check_count(name, size, 5)
            _check_between(name, size, 4, solvers.MOST_RANK + 1)

    @classmethod
    def paper(cls) -> KimWang:
        """The settings behind the paper's figures for its synthetic design.

        Examples
        --------
        >>> KimWang.paper().form
        'joint'
        """
        return cls(
            form="joint",
            length=3,
            first_penalty=0.1,
            second_kernels=["matern52"],
            second_lengths=[3],
            second_penalties=[0.1 * 2**power for power in range(9)],
            proxy_penalty=0.1,
            sampling="range",
            doses=None,
            refit=False,
            standardise=False,
        )

    def _curve(self, study: Study, nuisances: Nuisances) -> Curve:
        return kim_wang.fit(study, nuisances, self)

    def penalty_path(self, study: Study, nuisances: Nuisances, doses: Array) -> Array:
        return kim_wang.penalty_path(study, self, doses)


@dataclass(frozen=True)
class _TestedTree:
    max_depth: int = 4
    alpha: float = 0.03
    min_share: float = 0.05

    tested: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("max_depth", self.max_depth, 1)
        _check_between("alpha", self.alpha, 0, 0.5)
        _check_between("min_share", self.min_share, 0, 0.5)


@dataclass(frozen=True)
class Tested(_TestedTree):
    """The default for subgroups: split only after a test, on all the rows, and allow for that.

    Parameters
    ----------
    max_depth : int
        The most cuts that define a group.
    alpha : float
        The level of the test for any difference, which bounds how often a constant effect splits.
    min_share : float
        The smallest group, as a share of the rows.

    Examples
    --------
    >>> from causalfx import datasets, subgroups
    >>> trial = datasets.simulate("step", 2000)
    >>> len(subgroups(trial.formula, trial.data, method=Tested(max_depth=1)).conf_int())
    2
    """

    name: ClassVar[str] = "tested"
    halves: ClassVar[bool] = False
    __test__ = False  # or pytest would collect it from any test that imports it


@dataclass(frozen=True)
class Honest(_TestedTree):
    """Choose the groups on a random half of the rows, and estimate them on the other half.

    Its intervals need no allowance for the choice, but are wider, and its groups vary with the
    seed. The settings are those of `Tested`.

    Examples
    --------
    >>> from causalfx import datasets, subgroups
    >>> trial = datasets.simulate("step", 2000)
    >>> len(subgroups(trial.formula, trial.data, method=Honest(max_depth=1)).conf_int())
    2
    """

    name: ClassVar[str] = "honest"
    halves: ClassVar[bool] = True


@dataclass(frozen=True)
class R2P:
    """Robust recursive partitioning as Lee et al. (2020) published it. Its splits are untested.

    Parameters
    ----------
    lam : float
        The weight of interval width in the criterion, against homogeneity.
    gamma : float
        The share by which a split must lower the criterion.
    alpha, homogeneity_alpha : float
        The miscoverage of the intervals in the criterion's two parts.
    min_rows : int
        The fewest calibration rows for each arm of a group.
    max_depth : int
        The most cuts that define a group.

    Examples
    --------
    >>> from causalfx import datasets, subgroups
    >>> trial = datasets.simulate("step", 2000)
    >>> "untested" in subgroups(trial.formula, trial.data, method=R2P(gamma=0.1)).warnings[0]
    True
    """

    lam: float = 0.5
    gamma: float = 0.05
    alpha: float = 0.05
    homogeneity_alpha: float = 0.8
    min_rows: int = 10
    max_depth: int = 6

    name: ClassVar[str] = "r2p"
    tested: ClassVar[bool] = False
    halves: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in ("lam", "gamma"):
            _check_between(name, getattr(self, name), -1e-12, 1 + 1e-12)
        for name in ("alpha", "homogeneity_alpha"):
            _check_between(name, getattr(self, name), 0, 1)
        check_count("min_rows", self.min_rows, 2)
        check_count("max_depth", self.max_depth, 1)


CURVE_METHODS = (TwoStage, KimWang, PlugIn, DoublyRobust, DML, GPS, IPW, Linear, Direct)
TREE_METHODS = (Tested, Honest, R2P)

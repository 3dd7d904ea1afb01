"""Two-stage kernel ridge regression as published (Kim and Wang, arXiv:2604.13410)."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
lazy from scipy.interpolate import CubicSpline

from causalfx.core.curves.curve import Curve, Trace
from causalfx.core.curves.debiased import unlinked_plug_in
from causalfx.core.curves.kim_wang import solvers
from causalfx.core.curves.kim_wang.kernels import Kernel, ProductKernel, median_distance
from causalfx.core.model.regression import as_written
from causalfx.core.nuisance.cross_fitting import fold_of
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array, Rows

AUTO_EXACT_ROWS = 3000
JOINT_GRID = 25  # a joint kernel's average is computed at so many doses, and interpolated
MOST_SAMPLED = 4000


@dataclass(frozen=True)
class _FirstStage:
    """The data on the kernel's scale, and the settings resolved against them."""

    settings: Any
    points: Array
    target: Array
    weight: Array
    kernel: Any
    origin: float  # of the dose
    unit: float
    offset: float  # of the outcome
    seed: int

    @staticmethod
    def of(study: Study, settings: Any, rows: Rows) -> _FirstStage:
        schema = study.sample.schema
        covariates, dose = as_written(rows, schema), rows.dose
        origin, unit = 0.0, 1.0
        if settings.standardise:
            origin, unit = dose.mean(), dose.std()
            spread = np.where(np.ptp(rows.numeric, axis=0) > 0, rows.numeric.std(0), 1)
            covariates[:, : len(spread)] = (rows.numeric - rows.numeric.mean(0)) / spread
        if not covariates.size:
            covariates = np.zeros((len(rows), 1))
        points = np.c_[covariates, (dose - origin) / unit]

        def kernel(length: float | None, columns: slice) -> Kernel:
            return Kernel(settings.kernel, length or median_distance(points[:, columns]))

        chosen: Any = kernel(settings.length, slice(None))
        if settings.form == "product":
            own = kernel(settings.dose_length, slice(-1, None))
            chosen = ProductKernel(kernel(settings.length, slice(-1)), own)
        offset = np.average(rows.outcome, weights=rows.weight) if settings.standardise else 0.0
        weight = rows.weight / rows.weight.mean()
        seed = study.sample.seed
        return _FirstStage(
            settings, points, rows.outcome - offset, weight, chosen, origin, unit, offset, seed
        )

    def penalty(self) -> float:
        chosen = self.settings.first_penalty
        if chosen == "loo":
            return solvers.leave_one_out_penalty(self.kernel, self.points, self.target, self.weight)
        return 0.1 * np.log(len(self.points)) if chosen is None else chosen

    def pseudo_outcomes(self, which: Any, doses: Array, penalty: float) -> Array:
        """Fit on the rows `which`, and average over the same rows at each of `doses`."""
        points, weight, solver = self.points[which], self.weight[which], self.settings.solver
        if solver == "auto":
            solver = "exact" if len(points) <= AUTO_EXACT_ROWS else "nystrom"
        rng = np.random.default_rng(self.seed)
        fit = solvers.SOLVERS[solver](
            self.kernel, points, self.target[which], weight, penalty, self.settings.rank, rng
        )
        scaled = (doses - self.origin) / self.unit
        if self.settings.form == "product":
            return fit.averaged(points[:, :-1], weight / weight.sum(), scaled)
        count = int(np.clip(8 * np.ptp(scaled) / self.kernel.length, JOINT_GRID, 200))
        grid = np.linspace(scaled.min(), scaled.max(), count)
        return CubicSpline(grid, fit.averaged(points[:, :-1], weight / weight.sum(), grid))(scaled)


@dataclass(frozen=True)
class _Smoother:
    """One second-stage kernel. Its eigendecomposition serves every penalty."""

    kernel: Kernel
    sampled: Array
    values: Array
    vectors: Array

    @staticmethod
    def of(kernel: Kernel, sampled: Array) -> _Smoother:
        values, vectors = np.linalg.eigh(kernel(sampled[:, None], sampled[:, None]))
        return _Smoother(kernel, sampled, np.maximum(values, 0), vectors)

    def coef(self, pseudo: Array, penalties: Array) -> Array:
        return self.vectors @ (
            (pseudo @ self.vectors)[:, None] / (self.values[:, None] + penalties)
        )

    def fits(self, pseudo: Array, penalties: Array, doses: Array) -> Array:
        return self.kernel(doses[:, None], self.sampled[:, None]) @ self.coef(pseudo, penalties)


@dataclass(frozen=True)
class _Mean:
    kernel: Kernel
    sampled: Array
    coef: Array
    offset: float

    def __call__(self, doses: Array) -> Array:
        return self.offset + self.kernel(doses, self.sampled[:, None]) @ self.coef


def _draw(choice: Any, observed: Array, count: int, rng: np.random.Generator) -> Array:
    """Doses from a named distribution, a range (low, high), or the user's own list."""
    if isinstance(choice, str) and choice == "range":
        return rng.uniform(observed.min(), observed.max(), count)
    if isinstance(choice, str):
        places = (np.arange(count) + 0.5) / count
        low, high = np.quantile(observed, [0.005, 0.995])
        return (
            np.quantile(observed, 0.005 + 0.99 * places)
            if choice == "observed"
            else low + (high - low) * places
        )
    return (
        rng.uniform(choice[0], choice[1], count)
        if len(choice) == 2
        else np.asarray(choice, dtype=float)
    )


def fit(study: Study, nuisances: Nuisances, settings: Any) -> Curve:
    sample = study.sample
    if settings.solver == "exact":
        solvers.check_exact_fits(sample.count)
    rows, rng = sample.gather(), np.random.default_rng(sample.seed)
    first = _FirstStage.of(study, settings, rows)
    penalty, observed = first.penalty(), np.clip(rows.dose[:, 0], *sample.schema.dose_fences[0])
    count = settings.doses or min(len(rows) // 2, MOST_SAMPLED)
    sampled = _draw(settings.sampling, observed, count, rng)
    reference = _draw(
        settings.sampling if settings.reference is None else settings.reference,
        observed,
        count,
        rng,
    )

    typical = median_distance(observed[:, None])
    lengths = np.array(settings.second_lengths or typical * np.array([1, 2, 4, 0.5]) / first.unit)
    kernels = list(product(settings.second_kernels, lengths))
    smoothers = [_Smoother.of(Kernel(k, length * first.unit), sampled) for k, length in kernels]
    penalties = np.array(settings.second_penalties or len(sampled) * np.geomspace(1e-6, 1e-1, 11))
    proxy_penalty = np.array(
        [settings.proxy_penalty or np.log(len(rows)) / len(rows) * len(sampled)]
    )

    fold = fold_of(rows, settings.folds, sample.seed)
    parts = [first.pseudo_outcomes(fold == k, sampled, penalty) for k in range(settings.folds)]
    risks = np.zeros((len(smoothers), len(penalties)))
    for held in range(settings.folds) if settings.refit else [1]:
        rest = (
            parts[1 - held]
            if settings.folds == 2
            else first.pseudo_outcomes(fold != held, sampled, penalty)
        )
        proxy = smoothers[0].fits(parts[held], proxy_penalty, reference)
        risks += [np.mean((s.fits(rest, penalties, reference) - proxy) ** 2, 0) for s in smoothers]
    best, best_penalty = np.unravel_index(np.argmin(risks), risks.shape)
    pseudo = first.pseudo_outcomes(slice(None), sampled, penalty) if settings.refit else rest
    coef = smoothers[best].coef(pseudo, penalties[[best_penalty]])[:, 0]

    candidates = {
        "kernel": np.repeat([getattr(k, "__name__", str(k)) for k, _ in kernels], len(penalties)),
        "length": np.repeat([length for _, length in kernels], len(penalties)),
        "penalty": np.tile(penalties, len(kernels)),
        "risk": risks.ravel() / (settings.folds if settings.refit else 1),
        "chosen": np.arange(risks.size) == np.argmin(risks),
    }
    # The paper has no intervals. These reach from its estimate to the default's undersmoothed fit.
    curve = unlinked_plug_in(study, nuisances.model).recentred(
        _Mean(smoothers[best].kernel, sampled, coef, first.offset),
        "Kim and Wang's two-stage kernel ridge, with intervals that reach an undersmoothed fit",
    )
    trace = Trace(sampled[:, None], pseudo + first.offset, candidates)
    chosen_by_user = not isinstance(settings.sampling, str)
    domain = (min(settings.sampling), max(settings.sampling)) if chosen_by_user else curve.domain
    notes = _misfit_notes(curve, observed, rows.outcome.std())
    return replace(curve, family=study.family.unlinked(), trace=trace, domain=domain, notes=notes)


def _misfit_notes(curve: Curve, observed: Array, spread: float) -> tuple[str, ...]:
    """A kernel whose lengths do not suit the data's units shrinks the whole curve to nothing."""
    gap = curve.basis(np.quantile(observed, [0.25, 0.5, 0.75])[:, None]) @ curve.gap
    note = (
        "This estimate is far from the default method's, as happens when the kernel's lengths do "
        "not suit the data's units. Use KimWang(), which standardises them."
    )
    return (note,) if np.abs(gap).mean() > spread / 2 else ()


def penalty_path(study: Study, settings: Any, doses: Array) -> Array:
    """The pseudo-outcomes at `doses` as lambda runs from 1e-5 to 1e-2."""
    rows = study.sample.subsample
    first = _FirstStage.of(study, settings, rows)
    penalties = len(rows) * np.geomspace(1e-5, 1e-2, 4)
    return np.array([first.pseudo_outcomes(slice(None), doses[:, 0], p) for p in penalties])

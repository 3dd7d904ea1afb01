"""The built-in learner: block kernel ridge regression, through a link, in one pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np

from causalfx.core import ridge
from causalfx.core.families import Family
from causalfx.core.features import Features
from causalfx.core.ridge import Moments, Prior
from causalfx.core.screening.signals import z_excess, z_statistics
from causalfx.rows import Array, Rows, Sample, scramble

NEWTON_STEPS = 12
FOLD_STREAM = 1
outcome_of = attrgetter("outcome")
# What a block in each role is charged for the freedom that it uses. A hidden feature only serves
# to build others. Most covariates do not modify the effect, and for a curve their products compete
# with its bends. Those along the treatment's prediction go free, or the curve would be biased.
THRIFT = dict.fromkeys(["curve", "detail", "product", "fine product", "index curve"], 1.5)
THRIFT |= {"modifier": 2.0, "hidden": np.inf}
CURVE_THRIFT = THRIFT | {"modifier": 3.0}


def fold_of(rows: Rows, folds: int, seed: int) -> Array:
    """Each row's fold. A cluster stays in one."""
    return (scramble(rows.unit, seed, FOLD_STREAM) * folds).astype(np.intp)


def _stiff_columns(features: Features, roles: list[str]) -> Array:
    """The smoothest functions of the dose, and the covariates' features in these roles."""
    wanted = np.isin(features.roles, roles)
    wanted[: features.dose_count] = ~np.isin(features.doses.kinds, ["wiggle", "surface"])
    return np.flatnonzero(wanted)


@dataclass(frozen=True)
class Spread:
    """A log-linear model of the noise's size, relative to its typical size."""

    columns: Array
    coef: Array
    limits: Array

    @staticmethod
    def fit(values: Array, residuals: Array, weight: Array, features: Features) -> "Spread | None":
        """None if the noise is even. Absolute residuals resist heavy tails better than squares."""
        # A curve averages over the covariates, so no kind of row may count for less in it.
        roles = [] if "bend" in features.roles else ["linear", "curve"]
        columns = _stiff_columns(features, roles)[:200]
        values, size = values[columns], np.abs(residuals) / (np.abs(residuals).mean() + 1e-300)
        z = z_statistics(values[1:], (weight * (size - np.average(size, weights=weight)))[None])
        if z.max(initial=0) < 3.2 and z_excess(z) < 2.5:
            return None
        block = np.unique(features.block[columns], return_inverse=True)[1]
        score, prior = np.zeros(len(size)), None
        moments = Moments.of(values, size, weight, weight.sum())
        for _ in range(4):
            working = score + np.minimum(size * np.exp(-score), 6) - 1
            moments = replace(
                moments, cross=values @ (weight * working), square=weight @ working**2
            )
            prior = ridge.tune(moments, block, start=prior, steps=3)
            coef = ridge.solve(moments.gram, moments.cross, prior.ratio)
            score = coef @ values
        coef[0] -= np.median(score)
        limits = np.quantile(score - np.median(score), [0.02, 0.98])
        return Spread(columns, coef, limits) if np.ptp(limits) > np.log(1.5) else None

    def precision(self, values: Array) -> Array:
        return np.exp(-2 * np.clip(self.coef @ values[self.columns], *self.limits))


@dataclass(frozen=True)
class Ridge:
    """A fitted model. Its coefficients predict the link of the target, centred and scaled."""

    features: Features
    link: Family
    target: Callable[[Rows], Array]
    centre: float
    scale: float
    worth: float  # turns weights into shares of one independent row
    coef: Array
    spread: Spread | None = None
    prior: Prior = None  # type: ignore[assignment]
    moments: Moments = None  # type: ignore[assignment]
    folds: tuple[Moments, ...] = ()

    def mean(self, score: Array) -> Array:
        return self.link.mean(self.centre + self.scale * score)

    def working(self, rows: Rows, values: Array) -> tuple[Array, Array]:
        """The target and weights of the least squares problem that is a Newton step from here."""
        weight = rows.weight * self.worth
        if self.link.linear:
            precision = 1.0 if self.spread is None else self.spread.precision(values)
            return (self.target(rows) - self.centre) / self.scale, weight * precision
        score = self.coef @ values
        mean = self.mean(score)
        slope = self.link.variance(mean)
        return score + (self.target(rows) - mean) / slope, weight * slope

    def measure(self, rows: Rows, values: Array) -> Moments:
        return Moments.of(values, *self.working(rows, values), self.worth * rows.weight.sum())

    def measure_folds(self, folds: int, seed: int, rows: Rows) -> tuple[Moments, ...]:
        fold = fold_of(rows, folds, seed)
        if folds > 1:
            rows = rows[np.argsort(fold, kind="stable")]
        values, ends = self.features(rows), np.cumsum(np.bincount(fold, minlength=folds))
        parts = map(slice, np.r_[0, ends], ends)
        target, weight = self.working(rows, values)
        worth = self.worth * rows.weight
        return tuple(Moments.of(values[:, p], target[p], weight[p], worth[p].sum()) for p in parts)

    def refit(self, moments: Moments, steps: int = 20) -> "Ridge":
        noise = self.link.dispersion
        charges = CURVE_THRIFT if "bend" in self.features.roles else THRIFT
        thrift = np.array([charges.get(role, 1.0) for role in self.features.roles.tolist()])
        prior = ridge.tune(moments, self.features.block, noise, self.prior, steps, thrift)
        coef = ridge.solve(moments.gram, moments.cross, prior.ratio)
        return replace(self, coef=coef, prior=prior, moments=moments)

    def repenalised(self) -> Iterator["Ridge"]:
        """The same model with the covariates' penalty ten times stronger, as it is, and weaker."""
        covariates = np.arange(len(self.coef)) >= self.features.dose_count
        for factor in (0.1, 1.0, 10.0):
            ratio = self.prior.ratio * factor**covariates
            coef = ridge.solve(self.moments.gram, self.moments.cross, ratio)
            yield replace(self, coef=coef, prior=replace(self.prior, ratio=ratio))

    def held_out_coef(self) -> Array:
        """For each fold, the coefficients fitted without it."""
        if not len(self.features.covariates.means):  # means alone cannot overfit
            return np.tile(self.coef, (len(self.folds), 1))
        rests = (self.moments - fold for fold in self.folds)
        return np.array([ridge.solve(rest.gram, rest.cross, self.prior.ratio) for rest in rests])


def fit_ridge(
    sample: Sample,
    features: Features,
    link: Family,
    target: Callable[[Rows], Array] = outcome_of,
    folds: int = 1,
) -> Ridge:
    """Iterate on the pilot, then on all the rows, where one step is usually enough."""
    pilot = sample.pilot
    observed, values = target(pilot), features(pilot)
    weight = pilot.weight
    mean = np.average(observed, weights=weight)
    scale = (float(observed[weight > 0].std()) or 1.0) if link.linear else 1.0
    worth = pilot.weight.sum() / (pilot.weight @ pilot.weight)
    start = np.zeros(len(values))
    model = Ridge(features, link, target, float(link.link(mean)), scale, worth, start)
    if sample.layout.clustered:
        model = replace(model, worth=worth / _design_effect(sample, values, observed, features))

    for _ in range(NEWTON_STEPS):
        before, model = model.coef, model.refit(model.measure(pilot, values), steps=4)
        if link.linear:
            break
        move = np.abs((model.coef - before) @ values)
        # A long step from far away overshoots, so it is cut short.
        model = replace(model, coef=before + (model.coef - before) / max(move.max() / 4, 1))
        if np.mean(move) < 0.02:
            break
    if link.linear:
        residuals = observed - model.mean(model.coef @ values)
        spread = Spread.fit(values, residuals * (weight > 0), weight * model.worth, features)
        model = replace(model, spread=spread)
    if sample.small and folds == 1:
        current = link.linear and model.spread is None
        return model.refit(model.moments if current else model.measure(pilot, values))
    for _ in range(NEWTON_STEPS):
        by_fold = sample.total(partial(model.measure_folds, folds, sample.seed))
        before, model = model.coef, model.refit(sum(by_fold[1:], by_fold[0]))
        step = model.coef - before
        # The pilot may lack a rare level or an extreme dose, so the coefficients are watched too.
        move = 4 * max(np.abs(step @ values).mean(), np.abs(step).max())
        if link.linear or sample.small or move < 1:
            break
        model = replace(model, coef=before + np.clip(step, -1, 1))
    return replace(model, folds=by_fold)


def _design_effect(sample: Sample, values: Array, target: Array, features: Features) -> float:
    """Moulton's factor: how many clustered rows say as much about the dose as one lone row."""
    stiff, target = values[_stiff_columns(features, ["linear"])], target - target.mean()
    gram = stiff @ stiff.T
    noise = target - ridge.solve(gram, stiff @ target, np.full(len(gram), 1.0)) @ stiff
    cluster = np.unique(sample.pilot.unit, return_inverse=True)[1]
    mates = np.mean(np.bincount(cluster)[cluster] - 1)
    if mates == 0:
        return 1.0

    def correlation(series: Array) -> float:
        series = series - series.mean()
        between = np.sum(np.bincount(cluster, series) ** 2) / (series @ series + 1e-300) - 1
        return float(np.clip(between / mates, 0, 1))

    shared_dose = max(map(correlation, sample.pilot.dose.T), default=1.0)
    return 1 + mates * sample.count / len(cluster) * correlation(noise) * shared_dose

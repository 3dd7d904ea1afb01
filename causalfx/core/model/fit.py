"""Fit a design by penalised, iteratively reweighted least squares, with sums over the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from causalfx.core.inference.sandwich import UnitSums
from causalfx.core.model import ridge
from causalfx.core.model.absorption import Cells, LevelEffects, absorb, cells, level_sums
from causalfx.core.model.covariates import CONSTANT, Basis, Table
from causalfx.core.model.families import Family
from causalfx.core.model.terms import (
    DOUBTFUL_MODIFIER,
    MODIFIER,
    ROUGH,
    Specification,
    Term,
    blocks_of,
)
from causalfx.core.model.variance import VarianceFunction, design_effect
from causalfx.data.rows import Array, Panel, Rows, Sample

NEWTON_STEPS = 12
WITHIN_STEPS = 25  # more, since a level with no events only ever approaches zero
LONGEST_STEP = 4.0  # of a linear predictor, since a long step from far away overshoots
TUNING_STEPS = 12
FIRST_SIGNAL = 0.05  # from which a term's variance is tuned


@dataclass(frozen=True)
class Target:
    """What a model predicts."""

    family: Family
    values: Callable[[Rows], Array] = attrgetter("outcome")

    def working(self, rows: Rows, predictor: Array) -> tuple[Array, Array]:
        """The residual and the weight of the least squares problem that is a Newton step."""
        mean = self.family.mean(predictor)
        variance = self.family.variance(mean)
        return (self.values(rows) - mean) / variance, variance

    def first_guess(self, rows: Rows, offset: float) -> Array:
        """Of the predictor about `offset`, where levels may lie too far apart for Newton steps."""
        if self.family.linear:
            return np.zeros(len(rows))
        return (
            self.family.link((self.values(rows) + self.family.mean(np.array(offset))) / 2) - offset
        )

    def offset(self, rows: Rows) -> float:
        """The link of the mean. Coefficients are fitted around it, to keep their precision."""
        return float(self.family.link(np.average(self.values(rows), weights=rows.weight)))


class Share(NamedTuple):
    """Of the confounding that a model's curved terms remove."""

    mean: float
    spread: float


@dataclass(frozen=True)
class Start:
    """A rough fit, from which a full one needs few steps."""

    design: Specification
    target: Target
    signal: Array  # of each term, as in `ridge.Blocks`
    coef: Array
    floor: Array | float = 0.0  # the least signal of each term
    design_effect: float = 1.0  # of the clusters in the subsample
    leftover: Share | None = None  # as in `Model`

    @staticmethod
    def blank(design: Specification, target: Target) -> Start:
        return Start(
            design, target, np.full(len(design.terms), FIRST_SIGNAL), np.zeros(sum(design.widths))
        )


@dataclass(frozen=True)
class Model:
    design: Specification
    target: Target
    offset: float
    weight_scale: float  # turns sampling weights into shares of one independent row
    signal: Array
    coef: Array
    floor: Array | float
    variance: VarianceFunction | None = None
    sums: ridge.Sums = None  # type: ignore[assignment]
    posterior: ridge.Posterior = None  # type: ignore[assignment]
    level_offsets: LevelEffects | None = None  # the fixed effects, about the levels' own centres
    leftover: Share | None = None  # the confounding that it leaves, if that was measured

    @property
    def family(self) -> Family:
        return self.target.family

    @property
    def rough(self) -> list[Basis]:
        """Of the rough terms that confound, and the finer ones that follow them."""
        floor = np.broadcast_to(self.floor, len(self.design.terms))
        return [term.covariates for term in compress(self.design.terms, floor)]

    @cached_property
    def fixed_effects(self) -> LevelEffects | None:
        """About the design's overall centres."""
        offsets, means = self.level_offsets, self.design.level_means
        if offsets is None or means is None:
            return None
        return replace(offsets, values=offsets.values - means.combined(self.coef).values)

    def offsets(self, rows: Rows) -> Array | float:
        """What each row's linear predictor holds besides its row of the design matrix."""
        return self.offset + (0.0 if self.level_offsets is None else self.level_offsets(rows)[0])

    def departures(self, table: Table) -> Array:
        """As the design gives them, with any fixed effects."""
        departures = self.design.departures(table, self.coef)
        if self.fixed_effects is not None:
            departures[:1] += self.fixed_effects(table.rows)
        return departures

    def predict(self, table: Table, doses: Array | None = None) -> Array:
        """The mean of each row at each of `doses`, or at its own dose."""
        departures, size = self.departures(table), self.design.treatment.size
        if doses is None:
            basis = self.design.treatment(table.rows.dose)
            varying = np.einsum("ij,ij->j", basis[: len(departures)], departures)
            return self.family.mean(self.offset + self.coef[:size] @ basis + varying)[None]
        basis = self.design.treatment(doses).T
        shared = self.offset + basis @ self.coef[:size]
        return self.family.mean(shared[:, None] + basis[:, : len(departures)] @ departures)

    def working(self, rows: Rows, matrix: Array) -> tuple[Array, Array]:
        """The response and the weights for a Newton step from here."""
        predictor = self.coef @ matrix
        residual, weight = self.target.working(rows, self.offsets(rows) + predictor)
        if self.variance is not None:
            weight = weight * self.variance.precision(matrix)
        return predictor + residual, weight * rows.weight * self.weight_scale

    def measure(self, rows: Rows, matrix: Array | None = None) -> ridge.Sums:
        matrix = self.design(Table(rows)) if matrix is None else matrix
        count = self.weight_scale * rows.weight.sum()
        return ridge.Sums.of(matrix, *self.working(rows, matrix), count)

    def refit(self, sums: ridge.Sums, steps: int = TUNING_STEPS) -> Model:
        """The finest terms stay at their floor, so the others are tuned without them."""
        design, blocks, signal = self.design, self.design.blocks(), self.signal.copy()
        tuned = np.array([not term.finest for term in design.terms])
        own = blocks_of(list(compress(design.terms, tuned)), list(compress(design.widths, tuned)))
        signal[tuned] = ridge.tune(
            sums.among(tuned[blocks.index]), own, signal[tuned], self.family.dispersion, steps
        )
        signal = np.maximum(signal, self.floor)
        return self.with_ratio(sums, blocks.ratio(sums, signal), signal)

    def with_ratio(self, sums: ridge.Sums, ratio: Array, signal: Array) -> Model:
        posterior = ridge.Posterior.of(sums, ratio, self.family.dispersion)
        return replace(self, signal=signal, coef=posterior.coef, sums=sums, posterior=posterior)

    def with_signal(self, signal: Array) -> Model:
        return self.with_ratio(self.sums, self.design.blocks().ratio(self.sums, signal), signal)

    def held_out_residuals(self, table: Table) -> Array:
        return self.target.values(table.rows) - LeaveOneOut(self).predict(table)[0]

    def noise(self, table: Table) -> Array:
        """The variance of each row's target, if the weights do not depend on the treatment."""
        typical = self.posterior.noise * np.ones(len(table.rows))
        return (
            typical
            if self.variance is None
            else typical / self.variance.precision(self.design(table))
        )


@dataclass(frozen=True)
class LeaveOneOut:
    """For a fit's own rows, what it would predict without each, given its terms and penalties."""

    model: Model

    def predict(self, table: Table, doses: Array | None = None) -> Array:
        model, rows = self.model, table.rows
        matrix, root = model.design(table), model.posterior.root
        response, weight = model.working(rows, matrix)
        whitened = ridge.lower_times(root, matrix)
        leverage = weight * np.einsum("ij,ij->j", whitened, whitened)
        of_levels: Array | float = 0.0
        if model.level_offsets is not None:
            of_levels = model.level_offsets.absorber.leverage(rows.absorbed, weight).sum(0)
        residual = (response - model.coef @ matrix) / np.maximum(1 - leverage - of_levels, 0.1)
        known = model.offsets(rows) - of_levels * residual
        if doses is None:
            return model.family.mean(known + model.coef @ matrix - leverage * residual)[None]
        influence = ridge.lower_times(root, whitened, transposed=True) * (weight * residual)
        matrices = (model.design(table, np.broadcast_to(dose, rows.dose.shape)) for dose in doses)
        predictors = [
            model.coef @ each - np.einsum("ij,ij->j", influence, each) for each in matrices
        ]
        return model.family.mean(known + np.array(predictors))


def fit_model(
    sample: Sample, table: Table, start: Start, *, weigh_by: Callable[[Term], bool] | None = None
) -> Model:
    """Iterate on the subsample, whose `table` is given, and then on all the rows.

    Rows are weighted by their noise, as far as the terms that pass `weigh_by` predict its size.
    Fixed effects, if the sample has any, are absorbed instead.
    """
    rows = sample.subsample
    weight_scale = rows.weight.sum() / (rows.weight @ rows.weight)
    model = Model(
        start.design,
        start.target,
        start.target.offset(rows),
        weight_scale / start.design_effect,
        start.signal,
        start.coef,
        start.floor,
        leftover=start.leftover,
    )
    if sample.schema.panel is not None:
        return _fit_within(model, sample, table, sample.schema.panel)
    matrix = start.design(table)
    model = _iterate(model, matrix, lambda current: current.measure(rows, matrix))
    response, weight = model.working(rows, matrix)
    residual, rough = (response - model.coef @ matrix) * np.sqrt(weight / rows.weight), model
    if sample.schema.clustered:
        model = replace(model, weight_scale=weight_scale / design_effect(sample, residual))
    if weigh_by is not None and model.family.linear:
        variance = fit_variance(model, matrix, residual, rows, weigh_by)
        model = model if variance is None else replace(model, variance=variance)
    if not sample.small:
        return _iterate(
            model, matrix, lambda current: sample.total(current.measure), tolerance=0.25
        )
    return model if model is rough else model.refit(model.measure(rows, matrix))


def _iterate(
    model: Model, matrix: Array, measure: Callable[[Model], ridge.Sums], tolerance: float = 0.03
) -> Model:
    """Newton steps, until the subsample's linear predictor moves by under `tolerance`."""
    if model.family.linear:
        return model.refit(measure(model))
    # The subsample may lack a rare level, so its coefficient is watched by itself.
    unseen = np.ptp(matrix, axis=1) == 0
    for _ in range(NEWTON_STEPS):
        before, model = model.coef, model.refit(measure(model), steps=4)
        step = model.coef - before
        move = np.abs(step @ matrix)
        longest = max(move.max(), np.abs(step[unseen]).max())
        if move.mean() < tolerance and longest < 1:
            break
        model = replace(model, coef=before + step / max(longest / LONGEST_STEP, 1))
    return model


def _fit_within(model: Model, sample: Sample, table: Table, panel: Panel) -> Model:
    """Newton steps on the coefficients and the fixed effects together, with one pass for each."""
    design, before = model.design, None
    for _ in range(WITHIN_STEPS):
        measure = partial(_measure_levels, replace(model, design=design), model.fixed_effects)
        raw, weights, by_level, count = sample.total(measure)
        sums, effects = absorb(raw, weights, by_level, count, panel)
        means, offsets = effects.of(slice(-1)), effects.of(slice(-1, None))
        if model.fixed_effects is not None:
            offsets = replace(offsets, values=offsets.values + model.fixed_effects.values)
        centred = replace(design, level_means=means)
        model = replace(model, design=centred, level_offsets=offsets).refit(sums)
        if model.family.linear:  # a second step is only for the digits that huge effects cost
            if before is not None or sums.square > 1e-6 * raw.square:
                break
            before = sums.square
            continue
        fitted = model.predict(table)[0]
        if before is not None and np.abs(fitted - before).sum() < 1e-3 * fitted.sum():
            break
        before = fitted
    return model


def restricted(model: Model, start: Start, columns: Array) -> Model:
    """A linear fit within levels, whose design is `columns` times `model`'s, so needs no pass."""
    assert model.design.level_means is not None
    sums, means = model.sums, model.design.level_means
    design = replace(start.design, level_means=replace(means, values=means.values @ columns.T))
    own = replace(model, design=design, signal=start.signal, floor=start.floor)
    return own.refit(
        replace(sums, gram=columns @ sums.gram @ columns.T, cross=columns @ sums.cross)
    )


def _measure_levels(
    model: Model, effects: LevelEffects | None, rows: Rows
) -> tuple[ridge.Sums, Cells, UnitSums, int]:
    matrix = model.design(Table(rows))
    if effects is None:
        known, predictor = 0.0, model.target.first_guess(rows, model.offset)
    else:
        known, predictor = effects(rows)[0], model.coef @ matrix
    residual, variance = model.target.working(rows, model.offset + known + predictor)
    response, weight = predictor + residual, rows.weight * model.weight_scale
    sums = ridge.Sums.of(matrix, response, weight * variance, weight.sum())
    weight = weight * variance
    by_level = level_sums(rows, np.vstack([matrix, response]) * weight)
    return sums, cells(rows, weight), by_level, len(rows)


def fit_variance(
    model: Model, matrix: Array, residual: Array, rows: Rows, wanted: Callable[[Term], bool]
) -> VarianceFunction | None:
    """A variance function in the intercept and the coarse terms that are `wanted`."""
    terms, index = model.design.terms, model.design.blocks().index
    coarse = [t.prior not in (ROUGH, MODIFIER, DOUBTFUL_MODIFIER) and wanted(t) for t in terms]
    coarse[0] = True
    columns = np.flatnonzero(np.array(coarse)[index])[:200]
    index = np.unique(index[columns], return_inverse=True)[1]
    blocks = ridge.Blocks(index, np.arange(index[-1] + 1) == 0, np.full(index[-1] + 1, 2.0))
    return VarianceFunction.fit(matrix, columns, blocks, residual, rows.weight * model.weight_scale)


def of_treatment(term: Term) -> bool:
    return term.covariates == CONSTANT


def of_covariates(term: Term) -> bool:
    return term.treatment is None

"""Doubly robust scores: for the mean under each arm, for a slope, or for the outcome itself."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from causalfx.core.dose_basis import ArmBasis, ConstantBasis, DoseBasis, LineBasis
from causalfx.core.families import BERNOULLI, Family
from causalfx.core.features import Features, Steps
from causalfx.core.learner import fit_ridge
from causalfx.core.outside import OutsidePredictor, fit_outcome
from causalfx.core.predictors import FOLDS, Predictor, RidgePredictor
from causalfx.core.screening.choose import choose_features
from causalfx.rows import Array, Rows, Sample

CLIP = 0.05  # an estimated propensity is kept above this fraction of its arm's share


def _in_arm(arm: int, rows: Rows) -> Array:
    return 1.0 * (rows.dose[:, 0] == arm)


def _clipped_dose(limits: Array, rows: Rows) -> Array:
    return np.clip(rows.dose[:, 0], *limits)


def tame_dose(sample: Sample) -> Callable[[Rows], Array]:
    return partial(_clipped_dose, sample.layout.dose_fences[0])


@dataclass(frozen=True)
class Scored:
    """Rows' scores. A group's estimate is its weighted sum of `score` over that of `mass`."""

    score: Array  # a line for each arm, or one line
    mass: Array
    doubt: Array  # variance that the scores lack where propensities were clipped, likewise
    predicted: Array  # the outcome model's value of what `score` measures
    residual: Array
    chances: Array  # each arm's propensity, or the dose's residual
    precision: Array  # up to a constant, of the score of an effect
    reach: Array  # for each arm, how far one more event would move a row's score; or no lines

    def effect(self) -> "Scored":
        """From two arms to their difference."""
        if len(self.score) == 1:
            return self
        score, predicted = np.diff(self.score, axis=0), np.diff(self.predicted, axis=0)
        doubt = self.doubt.sum(0, keepdims=True)
        return replace(self, score=score, doubt=doubt, predicted=predicted)

    def __getitem__(self, rows: Array) -> "Scored":
        return Scored(*(values[..., rows] for values in vars(self).values()))

    @staticmethod
    def join(parts: list["Scored"]) -> "Scored":
        return Scored(*(np.hstack([getattr(p, f.name) for p in parts]) for f in fields(Scored)))


@dataclass(frozen=True)
class Scorer:
    """The cross-fitted outcome and treatment models."""

    features: Features
    outcome: Predictor
    treatment: tuple[Predictor, ...]  # none if the propensity is known or there is no treatment
    target: str
    shares: Array  # of the arms
    count: int
    noise: Array  # the variance of the residuals in each arm
    event_lines: int  # one for each arm if the outcome counts events, else none
    link: Family
    event_size: float  # the outcome of a typical event

    @staticmethod
    def fit(
        sample: Sample,
        link: Family,
        learner: Any,
        classifier: Any,
        target: str,
        steps: Steps | None = None,
    ) -> "Scorer":
        pilot = sample.pilot
        features = choose_features(sample, _basis(sample), steps)
        sloped = isinstance(features.doses, LineBasis)
        link = Family() if sloped else link
        outcome = fit_outcome(sample, features, link, learner)
        plain, arms = features.for_treatment(), sample.layout.arms
        treatment: list[Predictor] = []
        if sloped:
            treatment = [RidgePredictor.fit(sample, plain, Family(), tame_dose(sample))]
        elif classifier is not None:
            treatment = [OutsidePredictor.fit(sample, classifier, partial(_in_arm, 1), dosed=False)]
        elif not pilot.propensity.size:
            modelled = range(arms == 2, arms)
            treatment = [
                RidgePredictor.fit(sample, plain, BERNOULLI, partial(_in_arm, k)) for k in modelled
            ]
        shares = noise = np.ones(1)
        if arms:
            weights = np.bincount(pilot.arm, pilot.weight, arms)
            squares = pilot.weight * (pilot.outcome - outcome.predict(pilot)[0]) ** 2
            shares, noise = weights / weights.sum(), np.bincount(pilot.arm, squares, arms) / weights
        return Scorer(
            features,
            outcome,
            tuple(treatment),
            target,
            shares,
            sample.count,
            noise,
            len(shares) * (not link.linear),
            link,
            1.0 if link.linear else np.mean(pilot.outcome[pilot.outcome > 0]),
        )

    @property
    def probes(self) -> Array:
        """The doses at which predictions give each arm's mean, or differ by the slope."""
        doses = self.features.doses
        if isinstance(doses, LineBasis):
            return np.array([[doses.centre], [doses.centre + doses.scale]])
        return doses.anchors() if isinstance(doses, ArmBasis) else np.zeros((1, 0))

    def effects(self, rows: Rows) -> Array:
        """For new rows: the effect, the slope, or with no treatment the outcome."""
        parts = (self.outcome.predict(batch, self.probes, False) for batch in rows.batches())
        means = np.hstack([np.empty((len(self.probes), 0)), *parts])
        return means[0] if len(means) == 1 else (means[1] - means[0]) / np.ptp(self.probes)

    def penalty_path(self, sample: Sample) -> Array:
        """The estimates on the pilot, with the outcome model's penalty stronger and weaker."""
        rows = sample.pilot
        model = fit_ridge(sample, self.features, self.outcome.model.link, folds=FOLDS)  # type: ignore[attr-defined]
        path = []
        for scaled in model.repenalised():
            scored = replace(
                self, outcome=RidgePredictor(scaled, scaled.held_out_coef(), sample.seed)
            )(rows)
            path.append(scored.score @ rows.weight / (scored.mass @ rows.weight))
        return np.array(path)

    def chances(self, rows: Rows, held_out: bool = True, covariates: Any = None) -> Array:
        """Each arm's probability, unclipped."""
        each = [_predict(m, covariates, rows, np.zeros((1, 1)), held_out) for m in self.treatment]
        chances = np.vstack(each) if each else rows.propensity.T
        return np.vstack([1 - chances, chances]) if len(chances) == 1 else chances / chances.sum(0)

    def clipped(self, chances: Array) -> Array:
        return np.maximum(chances, CLIP * self.shares[:, None]) if self.treatment else chances

    def __call__(self, rows: Rows, held_out: bool = True) -> Scored:
        batches = rows.batches() if len(rows) else [rows]
        return Scored.join([self._score(batch, held_out) for batch in batches])

    def _score(self, rows: Rows, held_out: bool) -> Scored:
        if not len(rows):
            lines, flat = np.zeros((len(self.shares), 0)), np.zeros(0)
            return Scored(lines, flat, lines, lines, flat, lines, flat, lines[: self.event_lines])
        covariates = self.features.covariates(rows)
        means = _predict(self.outcome, covariates, rows, self.probes, held_out)
        precision, ones = self._precision(covariates, means), np.ones((1, len(rows)))
        if isinstance(self.features.doses, ConstantBasis):
            residual = rows.outcome - means[0]
            return Scored(
                rows.outcome[None],
                ones[0],
                0 * ones,
                means,
                residual,
                ones,
                ones[0],
                self.event_size * ones[: self.event_lines],
            )
        if isinstance(self.features.doses, LineBasis):
            slope = np.diff(means, axis=0) / np.ptp(self.probes)
            surprise = rows.dose.T - _predict(self.treatment[0], covariates, rows, None, held_out)
            residual = rows.outcome - _predict(self.outcome, covariates, rows, None, held_out)[0]
            # A wild dose would decide the slope alone, so it is given no say.
            surprise *= np.clip(rows.dose.T, *self.features.doses.limits) == rows.dose.T
            unit = self.features.doses.scale**2
            score, mass = surprise * (surprise * slope + residual) / unit, surprise[0] ** 2 / unit
            return Scored(score, mass, 0 * ones, slope, residual, surprise, precision, ones[:0])

        chances = self.chances(rows, held_out, covariates)
        own = rows.arm == np.arange(len(means))[:, None]
        residual = rows.outcome - np.sum(means * own, axis=0)
        tilt, mass, weights = self.tilted(chances, own[-1])
        score = mass * means + own * weights * residual
        # Clipping hides the variance of rows that no one in the other arm resembles.
        hidden = tilt**2 / np.maximum(chances, 1 / self.count) - chances * weights**2
        doubt = self.noise[:, None] * hidden * (hidden > 1e-9) * (self.clipped(chances) > chances)
        precision = precision * tilt / np.maximum(np.sum(chances * weights**2, axis=0), 1e-12)
        reach = (own * weights * self.event_size)[: self.event_lines]
        return Scored(score, mass, doubt, means, residual, chances, precision, reach)

    def tilted(self, chances: Array, treated: Array) -> tuple[Array, Array, Array]:
        """The target's weight on each row, that row's mass, and the weight on its residual."""
        chance, clipped = chances[-1], self.clipped(chances)
        if self.target == "treated":
            return chance, 1.0 * treated, np.vstack([chance / clipped[0], np.ones(len(chance))])
        if self.target == "overlap":
            return chance * (1 - chance), (treated - chance) ** 2, chances[::-1]
        return np.ones(len(chance)), np.ones(len(chance)), 1 / clipped

    def _precision(self, covariates: Array, means: Array) -> Array:
        """Of the outcome, as a function of the covariates alone."""
        model = getattr(self.outcome, "model", None)
        if model is not None and not model.link.linear:
            variance = model.link.variance(means).mean(0)
            return 1 / np.maximum(variance, 0.2 * model.link.variance(model.mean(np.zeros(1))))
        if model is None or model.spread is None:
            return np.ones(covariates.shape[1])
        doses = np.zeros((self.features.dose_count, covariates.shape[1]))
        doses[0] = 1
        return model.spread.precision(np.vstack([doses, covariates]))


def _predict(model: Any, covariates: Any, rows: Rows, doses: Array | None, held_out: bool) -> Array:
    if isinstance(model, RidgePredictor) and covariates is not None:
        return model.from_covariates(covariates, rows, doses, held_out)
    return model.predict(rows, doses, held_out)


def _basis(sample: Sample) -> DoseBasis:
    if sample.layout.arms:
        return ArmBasis(sample.layout.arms)
    if not sample.pilot.dose.size:
        return ConstantBasis()
    dose, limits = tame_dose(sample)(sample.pilot), sample.layout.dose_fences[0]
    # Both probes must lie within the limits, where the basis is straight.
    return LineBasis(dose.mean(), min(dose.std(), limits[1] - dose.mean()), limits)

"""Methods that correct a cross-fitted outcome model with its own residuals."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalfx.core.curves import two_stage
from causalfx.core.curves.curve import Curve
from causalfx.core.dose_basis import CurveBasis, coefficients, projection
from causalfx.core.families import Family
from causalfx.core.inference import shortfall
from causalfx.core.outside import learner_name
from causalfx.core.problem import Problem
from causalfx.rows import Array, Rows


@dataclass(frozen=True)
class FirstStage:
    """The outcome model's mean over rows at the anchor doses, and what each row adds to it."""

    rows: Rows
    residual: Array
    mean: Array
    departures: Array  # a line for each anchor
    project: Array  # from values at the anchors to coefficients on the dose basis

    @staticmethod
    def fit(problem: Problem) -> "FirstStage":
        rows, anchors = problem.sample.gather(), problem.basis.anchors()
        model = problem.outcome_model
        at_anchors = np.hstack([model.predict(batch, anchors) for batch in rows.batches()])
        own = np.concatenate([model.predict(batch)[0] for batch in rows.batches()])
        mean = np.average(at_anchors, axis=1, weights=rows.weight)
        project = projection(problem.basis)
        return FirstStage(rows, rows.outcome - own, mean, at_anchors - mean[:, None], project)

    def departures_of(self, rows: Rows) -> Array:
        return self.departures[:, np.searchsorted(self.rows.position, rows.position)]

    def smoothed(
        self, problem: Problem, correction: Array, adjust: bool, selection: str | None
    ) -> Curve:
        """Regress the pseudo-outcomes, which are the mean at a row's dose plus its correction."""
        coef = coefficients(self.project, self.mean)
        mean = np.concatenate([coef @ problem.basis(batch.dose) for batch in self.rows.batches()])
        second = problem.derived(self.rows, mean + correction, adjust)
        curve = two_stage.fit(second, selection, known_spread=self.departures_of)
        return replace(curve, link=problem.link.unlinked())


def cross_fitted(problem: Problem) -> str:
    return f"debiasing cross-fitted {learner_name(problem.learner)} by weighted residuals"


def capped_weights(problem: Problem, rows: Rows) -> tuple[Array, tuple[str, ...]]:
    """Stabilised weights, none above the square root of the number of rows."""
    weights, cap = problem.density.weights(rows), np.sqrt(len(rows))
    note = (
        f"{np.sum(weights > cap):,} of the density weights were capped at {cap:.0f}, the square "
        "root of the number of rows, so near their doses the curve rests more on the outcome "
        "model. See diagnostics()."
    )
    return np.minimum(weights, cap), (note,) * bool(np.any(weights > cap))


def with_extrapolation(problem: Problem, curve: Curve) -> Curve:
    """Weights correct nothing where no rows are, nor on scales finer than they are smoothed.

    There the outcome model's error remains, so the curve is at least as uncertain as the
    built-in model's, and by its gap from that.
    """
    model = two_stage.fit(problem, selection=None, link=Family())
    extra = shortfall(*(each.noise.covariance + each.bias for each in (curve, model)))
    gap = model.cautious - curve.cautious
    return replace(curve, bias=curve.bias + extra + np.outer(gap, gap), leak=curve.leak + extra)


def doubly_robust(problem: Problem) -> Curve:
    """Kennedy, Ma, McHugh and Small (2017)."""
    first = FirstStage.fit(problem)
    weights, notes = capped_weights(problem, first.rows)
    curve = first.smoothed(problem, weights * first.residual, adjust=False, selection="evidence")
    return with_extrapolation(
        problem, replace(curve, label=f"Doubly robust, {cross_fitted(problem)}", notes=notes)
    )


def with_learner(problem: Problem, selection: str | None) -> Curve:
    """An outside first stage has no standard errors and is biased by its own smoothing.

    The built-in model estimates that bias from the cross-fitted residuals. The two-stage curve
    is corrected by it, and the plug-in curve's intervals widen by it.
    """
    first, name = FirstStage.fit(problem), learner_name(problem.learner)
    curve = first.smoothed(problem, first.residual, adjust=True, selection=selection)
    if selection is not None:
        label = f"Two stages on {name}, debiased by kernel ridge on its cross-fitted residuals"
        return replace(curve, label=label)
    mean = partial(_evaluate, problem.basis, coefficients(first.project, first.mean))
    return curve.recentred(mean, f"Plug-in {name}, with intervals that reach its debiased curve")


def _evaluate(basis: CurveBasis, coef: Array, doses: Array) -> Array:
    return basis.exact(doses) @ coef

"""Methods that correct a cross-fitted outcome model with its own residuals."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalfx.core.curves import two_stage
from causalfx.core.curves.curve import Curve
from causalfx.core.curves.slope import partial_slope
from causalfx.core.inference.estimates import shortfall
from causalfx.core.model.covariates import Table
from causalfx.core.model.families import Family
from causalfx.core.model.fit import Model, Start, Target, fit_model, of_treatment
from causalfx.core.model.treatment import CurveBasis, coefficients
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.outside import learner_name
from causalfx.core.nuisance.predictors import Predictors, fit_for_average, select_terms
from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array, Rows


@dataclass(frozen=True)
class FirstStage:
    """The cross-fitted outcome model's mean over rows on the grid, and what each row adds to it."""

    basis: CurveBasis
    rows: Rows
    residual: Array
    mean: Array
    departures: Array  # of the shape (grid, rows)

    @staticmethod
    def fit(study: Study, nuisances: Nuisances) -> FirstStage:
        rows, basis = study.sample.gather(), nuisances.model.design.treatment
        assert isinstance(basis, CurveBasis)
        cross_fit, grid = nuisances.cross_fitted(study), basis.grid()

        def predict(fit: Predictors, table: Table) -> tuple[Array, Array]:
            return fit.outcome.predict(table, grid), fit.outcome.predict(table)[0]

        on_grid, own = map(
            np.hstack, zip(*(cross_fit.apply(batch, predict) for batch in rows.batches()))
        )
        mean = np.average(on_grid, axis=1, weights=rows.weight)
        return FirstStage(basis, rows, rows.outcome - own, mean, on_grid - mean[:, None])

    @property
    def coef(self) -> Array:
        return coefficients(self.basis.projection(), self.mean)

    def departures_of(self, rows: Rows) -> Array:
        return self.departures[:, np.searchsorted(self.rows.position, rows.position)]

    def smoothed(
        self, study: Study, correction: Array, *, adjust: bool, selection: str | None
    ) -> Curve:
        """Regress the pseudo-outcomes, which are the mean at a row's dose plus its correction."""
        coef = self.coef
        mean = np.concatenate([coef @ self.basis(batch.dose) for batch in self.rows.batches()])
        rows = replace(self.rows, outcome=mean + correction)
        subsample = rows[np.searchsorted(rows.position, study.sample.subsample.position)]
        sample = replace(study.sample.of(rows), subsample=subsample)
        sample = sample if adjust else sample.without_covariates()
        model = fit_for_average(sample, select_terms(Study(sample, Family()), self.basis))
        curve = two_stage.fit(sample, model, selection, known_departures=self.departures_of)
        return replace(curve, family=study.family.unlinked())


def cross_fitted(study: Study) -> str:
    return f"debiasing cross-fitted {learner_name(study.learner)} by weighted residuals"


def capped_weights(nuisances: Nuisances, rows: Rows) -> tuple[Array, tuple[str, ...]]:
    """Stabilised weights, none above the square root of the number of rows."""
    weights, cap = nuisances.densities[0].weights(rows), np.sqrt(len(rows))
    note = (
        f"{np.sum(weights > cap):,} of the density weights were capped at {cap:.0f}, the square "
        "root of the number of rows, so near their doses the curve rests more on the outcome "
        "model. See diagnostics()."
    )
    return np.minimum(weights, cap), (note,) * bool(np.any(weights > cap))


def unlinked_plug_in(study: Study, model: Model) -> Curve:
    """The built-in first stage on the outcome's own scale, for methods that borrow its errors."""
    sample = study.sample
    if not model.family.linear:
        start = Start(
            model.design, Target(study.family.unlinked()), model.signal, 0 * model.coef, model.floor
        )
        start = replace(start, leftover=model.leftover)
        model = fit_model(sample, Table(sample.subsample), start, weigh_by=of_treatment)
    return two_stage.fit(sample, model, selection=None)


def with_extrapolation(study: Study, nuisances: Nuisances, curve: Curve) -> Curve:
    """Weights correct nothing where no rows are, nor on scales finer than they are smoothed.

    There the outcome model's error remains, so the curve is at least as uncertain as the
    built-in first stage, and by its gap from that.
    """
    model = unlinked_plug_in(study, nuisances.model)
    extra = shortfall(*(each.noise.covariance + each.bias for each in (curve, model)))
    gap = model.undersmoothed - curve.undersmoothed
    bias, null_bias = curve.bias + extra + np.outer(gap, gap), curve.null_bias + extra
    return replace(
        curve, bias=bias, null_bias=null_bias, slopes=model.slopes, leftover=model.leftover
    )


def doubly_robust(study: Study, nuisances: Nuisances) -> Curve:
    """Kennedy, Ma, McHugh and Small (2017)."""
    first = FirstStage.fit(study, nuisances)
    weights, notes = capped_weights(nuisances, first.rows)
    curve = first.smoothed(study, weights * first.residual, adjust=False, selection="evidence")
    curve = replace(curve, label=f"Doubly robust, {cross_fitted(study)}", notes=notes)
    return with_extrapolation(study, nuisances, curve)


def with_learner(study: Study, nuisances: Nuisances, selection: str | None) -> Curve:
    """An outside first stage has no standard errors and is biased by its own smoothing.

    The built-in model estimates that bias from the cross-fitted residuals. The two-stage curve
    is corrected by it, and the plug-in curve's intervals widen by it.
    """
    first, name = FirstStage.fit(study, nuisances), learner_name(study.learner)
    curve = first.smoothed(study, first.residual, adjust=True, selection=selection)
    slopes, leftover = partial_slope(study.sample, nuisances.model)
    curve = replace(curve, slopes=slopes, leftover=leftover)
    if selection is not None:
        label = f"Two stages on {name}, debiased by kernel ridge on its cross-fitted residuals"
        return replace(curve, label=label)
    mean = partial(_evaluate, first.basis, first.coef)
    return curve.recentred(mean, f"Plug-in {name}, with intervals that reach its debiased curve")


def _evaluate(basis: CurveBasis, coef: Array, doses: Array) -> Array:
    return basis.exact(doses) @ coef

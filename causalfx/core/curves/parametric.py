"""The textbook baselines that fit the formula as written."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalfx.core.curves.coefficients import Coefficients
from causalfx.core.curves.curve import Curve
from causalfx.core.curves.standardise import everyone
from causalfx.core.inference.estimates import Estimates, matrix_root
from causalfx.core.inference.sandwich import RegressionInfluence, effective_units
from causalfx.core.inference.within import WithinInfluence
from causalfx.core.model.absorption import Absorber, within
from causalfx.core.model.covariates import Table
from causalfx.core.model.families import Family, Poisson
from causalfx.core.model.regression import (
    as_written,
    glm,
    glm_within,
    least_squares,
    multinomial_logit,
    with_constant,
)
from causalfx.core.model.ridge import whitener
from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array, Panel, Rows
from causalfx.errors import DataError

SPREAD_RANK = 6  # directions in which rows' predictions depart from the curve
CELLS = 2_000_000  # predictions that are held at once
EXTREME_WEIGHT = 20
FEW_ROWS = 5
REGRESSIONS = {"gaussian": "Least squares", "binomial": "Logistic regression"}


def covariate_design(study: Study, rows: Rows) -> Array:
    return with_constant(as_written(rows, study.sample.schema))


@dataclass(frozen=True)
class _Standardised:
    """The model's mean over rows at given doses, then its derivatives by what was estimated."""

    written: Any
    fixed: Array  # the part of the design that does not move with the dose
    centre: Array
    mixing: Array  # from the centred dose terms to the rest of the design
    coef: Array
    family: Family
    share: Array
    directions: Array
    offsets: Array | float = 0.0  # the fixed effects
    level_means: Array | None = None  # of the dose's part of the design, in each row's levels

    def means(self, doses: Array) -> tuple[Array, Array]:
        terms = (self.written.at(doses) - self.centre) @ self.mixing
        size = self.fixed.shape[1]
        known = self.offsets + self.fixed @ self.coef[:size]
        return terms, self.family.mean(known + terms @ self.coef[size:])

    def __call__(self, doses: Array) -> Array:
        pieces = min(len(doses), len(doses) * len(self.share) // CELLS + 1)
        return np.vstack([self._columns(some) for some in np.array_split(doses, pieces)])

    def _columns(self, doses: Array) -> Array:
        terms, means = self.means(doses)
        mean, slope = means @ self.share, self.family.variance(means) * self.share
        on_terms = np.sum(
            terms * (slope if terms.shape[1] > 1 else slope.sum(1)[:, None])[..., None], 1
        )
        if self.level_means is not None:
            on_terms -= slope @ self.level_means
        departures = (means - mean[:, None]) @ self.directions
        gradient = np.c_[slope @ self.fixed, on_terms, departures]
        return np.c_[self.family.link(mean), gradient / self.family.variance(mean)[:, None]]


def _identified(terms: Array, fixed: Array, changes: Array) -> Array:
    """The combinations of the dose's terms that the covariates do not already span.

    The others are redundant, unless they change when the dose does.
    """
    size = np.sqrt(np.mean(terms**2, axis=0))
    size[size == 0] = 1
    beyond = (terms - fixed @ (fixed.T @ terms) / len(terms)) / size
    values, vectors = np.linalg.eigh(beyond.T @ beyond / len(terms))
    kept = values > 1e-11
    lost = np.abs(changes / size @ vectors[:, ~kept]).max(initial=0) > 1e-4
    if lost or kept.sum() + fixed.shape[1] > len(terms) - 3:
        raise DataError(
            "The terms in the treatment cannot be told apart from the covariates in these rows. "
            "Remove an interaction with a rare level, or use method='two_stage'."
        )
    return vectors[:, kept] / np.sqrt(values[kept]) / size[:, None]


def _without_levels(
    blank: _Standardised, rows: Rows, design: Array, weight: Array
) -> tuple[_Standardised, Array]:
    """With its coefficients filled in, and the fitted means."""
    offset = rows.outcome.mean() if blank.family.linear else 0.0
    coef = glm(rows.outcome - offset, design, weight, blank.family)
    coef[0] += offset
    return replace(blank, coef=coef), blank.family.mean(design @ coef)


def _within_levels(
    blank: _Standardised, rows: Rows, raw: Array, panel: Panel
) -> tuple[_Standardised, Array, Array, Absorber]:
    """Likewise, and what the fixed effects leave of the design."""
    size = blank.fixed.shape[1]
    coef, design, predictor, absorber = glm_within(rows, panel, raw, blank.family)
    means = (raw - design)[:, size:]
    offsets = predictor - design @ coef - means @ coef[size:]
    shape = replace(blank, fixed=design[:, :size], coef=coef, offsets=offsets, level_means=means)
    return shape, blank.family.mean(predictor), design, absorber


def _fit(
    study: Study,
    rows: Rows,
    named: Array,
    names: list[list[str]],
    weight: Array,
    *,
    leverage: bool,
    label: str,
) -> Curve:
    """Regress the outcome on the dose's terms and the `named` columns, and average over rows."""
    schema, written = study.sample.schema, study.written.take(rows.position)
    family, panel, terms = study.family, schema.panel, written.observed()
    if isinstance(family, Poisson) and panel is None:
        family = family.exponential()
    described = rows.weight * (study.comparisons or everyone)(Table(rows))
    centre, share = terms.mean(0), described / described.sum()
    changes, varying = written.at(written.probes()) - terms, terms - centre
    if panel is not None:
        named, terms = within(rows, panel, named.T).T, within(rows, panel, terms.T).T
    fixed = with_constant(named)
    mixing = _identified(terms - terms.mean(0), fixed, changes)
    design, none = np.c_[fixed, varying @ mixing], np.zeros((len(rows), 0))
    shape = _Standardised(written, fixed, centre, mixing, none[0], family, share, none)
    if panel is None:
        shape, fitted = _without_levels(shape, rows, design, weight)
    else:
        shape, fitted, design, absorber = _within_levels(shape, rows, design, panel)
    coef = shape.coef
    means = shape.means(written.probes())[1]
    spread = np.linalg.svd(means - (means @ share)[:, None], full_matrices=False)[2]
    shape = replace(shape, directions=spread[:SPREAD_RANK].T)

    slope = family.variance(fitted)
    root = whitener(design.T * np.sqrt(weight * slope * len(rows)))
    extra = len(shape.directions.T)
    influence = RegressionInfluence(
        bread=np.pad(root.T @ root, ((1, extra), (0, 0))),
        root=root if leverage or schema.clustered else root[:0],
    )
    free = effective_units(rows.weight) - len(coef)
    if panel is not None:
        focus = np.eye(len(coef))[fixed.shape[1] :]
        influence = WithinInfluence(influence.bread, root, absorber, panel, focus)
        free -= absorber.df * effective_units(rows.weight) / len(rows)
    direct = np.pad(shape.directions.T * share, ((1 + len(coef), 0), (0, 0)))
    residual = (rows.outcome - fitted) / slope
    meat = influence.meat(design.T, weight * slope, residual, direct, schema.clusters(rows))
    noise = influence.noise(meat, max(free, 2))
    notes: tuple[str, ...] = ()
    if schema.arms and (fewest := int(np.bincount(rows.arm).min())) < FEW_ROWS:
        noise = replace(noise, df=fewest - 1)
        notes = (f"An arm has only {fewest} rows, so its intervals assume normal noise.",)
    own = slice(1, 1 + len(coef))
    if isinstance(family, Poisson):
        coef = coef + np.log(family.knee) * np.eye(len(coef))[0]
    coefficients = Coefficients.of(
        np.c_[np.ones(len(rows)), terms, named],
        [["Intercept"], *written.names, *names],
        design if panel is None else np.c_[fixed, terms @ mixing],
        Estimates(coef, matrix_root(noise.covariance[own, own]), noise.df),
    )
    if panel is not None:
        coefficients = coefficients.without_intercept()
    first = np.eye(len(noise.covariance))[0]
    return Curve(
        shape,
        first,
        first,
        noise,
        family,
        label,
        notes=notes,
        coefficients=coefficients,
        as_written=True,
    )


def linear(study: Study) -> Curve:
    rows = study.sample.gather()
    model = REGRESSIONS.get(study.family.name, f"{study.family.name.title()} regression")
    label = f"{model} on the formula as written, averaged over rows"
    schema, names = study.sample.schema, study.written.covariate_names
    return _fit(
        study, rows, as_written(rows, schema), names, rows.weight, leverage=True, label=label
    )


def ipw(study: Study) -> Curve:
    """A marginal structural model. As in the textbook, the weights are treated as known."""
    rows = study.sample.gather()
    modifiers = study.written.take(rows.position).modifiers()
    fixed, full = with_constant(modifiers), covariate_design(study, rows)
    full = with_constant(np.c_[full, modifiers])
    logs = _log_likelihood(rows, fixed, study) - _log_likelihood(rows, full, study)
    weights = np.exp(np.minimum(logs, 50))
    label = "Marginal structural model with stabilised inverse probability weights"
    curve = _fit(
        study,
        rows,
        modifiers,
        study.written.modifier_names,
        weights * rows.weight,
        leverage=False,
        label=label,
    )
    note = (
        f"The largest weight is {weights.max():.0f}, against a mean of 1 if all is well, and the "
        f"weighted rows are worth {effective_units(weights):,.0f} of {len(rows):,}. A few rows "
        "decide the result. Restrict the rows to where the treatments overlap, or use "
        "method='two_stage'."
    )
    return replace(curve, notes=curve.notes + (note,) * bool(weights.max() > EXTREME_WEIGHT))


def _log_likelihood(rows: Rows, design: Array, study: Study) -> Array:
    """Of each row's own treatment: by a multinomial logit, or by a normal model of a dose."""
    arms, weight = study.sample.schema.arms, rows.weight / rows.weight.mean()
    if not arms:
        dose = rows.dose[:, 0] - rows.dose.mean()
        residual = dose - design @ least_squares(dose, design, weight)
        variance = weight @ residual**2 / (len(rows) - design.shape[1])
        return -(residual**2 / variance + np.log(variance)) / 2
    return multinomial_logit(rows.arm, design, weight)[np.arange(len(rows)), rows.arm]

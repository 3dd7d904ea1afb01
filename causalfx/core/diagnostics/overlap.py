"""How far rows with different treatments resemble each other. All of it is on the subsample."""

from dataclasses import dataclass

import numpy as np

from causalfx.core.inference.sandwich import effective_units
from causalfx.core.model.covariates import Standardised, Table
from causalfx.core.nuisance.density import DoseDensity
from causalfx.core.nuisance.weighting import TRIM, Weighting
from causalfx.data.rows import Array, Rows, Sample

WINDOW = 0.25  # standard deviations of the dose within which rows count as near it


@dataclass(frozen=True)
class Overlap:
    """One entry for each dose or arm."""

    unsupported: Array  # the share of rows whose like hardly ever get it
    rows: Array  # that got it, or nearly
    effective_rows: Array  # what those are worth once weighted to resemble everyone
    contrast: Array  # for each covariate, how the unsupported rows differ from the rest
    weights: Array  # for each row, what balances the covariates


def standardised_covariates(sample: Sample) -> Array:
    """Each numeric covariate and each dummy, with unit variance, in the shape (columns, rows)."""
    basis, weight = Standardised.fit(sample.subsample, sample.schema), sample.subsample.weight
    values = Table(sample.subsample)[basis][: len(basis.variables())]
    values -= (values @ weight / weight.sum())[:, None]
    return values / np.maximum(np.sqrt(values**2 @ weight / weight.sum()), 1e-9)[:, None]


def _overlap(
    sample: Sample,
    count: int,
    unsupported: Array,
    near: Array,
    weights: Array,
    tilt: Array | float = 1.0,
) -> Overlap:
    weight, scale = sample.subsample.weight, count / len(sample.subsample)
    lacking = unsupported * (weight * tilt)
    share = lacking.sum(1) / np.sum(weight * tilt)
    means = lacking @ standardised_covariates(sample).T / (lacking.sum(1)[:, None] + 1e-300)
    contrast = means / np.maximum(1 - share, 0.01)[:, None]
    effective = [effective_units((weights * weight)[own]) if own.any() else 0 for own in near]
    return Overlap(share, scale * near.sum(1), scale * np.array(effective), contrast, weights)


def dose_overlap(
    sample: Sample, count: int, density: DoseDensity, doses: Array, *, weigh: bool = True
) -> Overlap:
    """`count` is the whole sample's rows. Without `weigh`, only the support is of use."""
    rows, dose = sample.subsample, density.dose
    own = rows.dose[:, dose.column]
    near = np.abs(dose.scales(doses)[-1][:, None] - dose.scales(own)[-1]) <= WINDOW
    near &= dose.on_atom(doses[:, None]) == dose.on_atom(own)
    near &= dose.gaps.segment(doses)[:, None] == dose.gaps.segment(own)
    weights = np.minimum(density.weights(rows), np.sqrt(len(rows))) if weigh else np.ones(len(rows))
    return _overlap(
        sample, count, density.unsupported(doses, density.given(Table(rows))), near, weights
    )


def arm_overlap(sample: Sample, count: int, weighting: Weighting, propensities: Array) -> Overlap:
    own = sample.subsample.arm == np.arange(len(propensities))[:, None]
    rare = (propensities < TRIM * weighting.shares[:, None]) & (weighting.population != "overlap")
    rare[-1] &= weighting.population != "treated"
    weights = np.sum(weighting.weights(propensities) * own, axis=0)
    return _overlap(sample, count, rare, own, weights, weighting.tilt(propensities))


def imbalance(sample: Sample, weights: Array | float) -> Array:
    """Each covariate's largest gap in means between arms, or its correlation with the dose."""
    rows, values = sample.subsample, standardised_covariates(sample)
    weight = rows.weight * weights
    if sample.schema.arms:
        own = (rows.arm == np.arange(sample.schema.arms)[:, None]) * weight
        return np.ptp(values @ own.T / own.sum(1), axis=1)
    return np.abs(_correlations(values, rows, weight / weight.sum()))


def _correlations(values: Array, rows: Rows, share: Array) -> Array:
    dose, values = rows.dose[:, 0] - rows.dose[:, 0] @ share, values - (values @ share)[:, None]
    spreads = np.sqrt((values**2 @ share) * (dose**2 @ share))
    return values @ (share * dose) / np.maximum(spreads, 1e-300)

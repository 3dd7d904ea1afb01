"""Draw data with a known truth: from a design, or around a real data set."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit, logit

from causalfx.core.model.choose_family import choose_family
from causalfx.core.model.covariates import Table
from causalfx.core.model.treatment import effect_basis, reporting_basis
from causalfx.core.nuisance.cross_fitting import fit_predictors
from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array
from causalfx.datasets.curve_designs import CURVE_DESIGNS
from causalfx.datasets.subgroup_designs import SUBGROUP_DESIGNS, numbered
from causalfx.errors import CausalfxError, check_count, check_option
from causalfx.formula.design import build_design
from causalfx.formula.frames import is_dask
from causalfx.formula.roles import Request
from causalfx.formula.terms import Columns


@dataclass(frozen=True)
class Simulation:
    """Data with a known truth.

    Attributes
    ----------
    data : DataFrame
    formula : str
    truth : Series
        For a dose, the true curve, indexed by dose. For two arms, each row's true effect.

    Examples
    --------
    >>> simulate("kim_wang", 100).truth.index.name
    'dose'
    """

    data: pd.DataFrame
    formula: str
    truth: pd.Series


def _generator(overlap: float, seed: int) -> Generator:
    check_count("seed", seed, 0)
    if not isinstance(overlap, Real) or not 0 < overlap <= 1:
        raise CausalfxError(
            f"overlap must be above 0 (none) and at most 1 (randomised), not {overlap!r}."
        )
    return np.random.default_rng(seed)


def _with_overlap(dose: Array, expected: Array, overlap: float, rng: Generator) -> Array:
    """Under a half, doses move towards their expectation. Over it, some are dealt out at random."""
    if overlap <= 0.5:
        return dose + (1 - 2 * overlap) * (expected - dose)
    return np.where(rng.random(len(dose)) < 2 * overlap - 1, rng.permutation(dose), dose)


def _assign(chance: Any, overlap: float, rng: Generator) -> Array:
    odds = logit(np.clip(chance, 1e-9, 1 - 1e-9))
    return (
        rng.random(len(odds)) < expit(odds.mean() + (odds - odds.mean()) * (1 / overlap - 1))
    ).astype(int)


def simulate(name: str, n: int = 1000, *, overlap: float = 0.5, seed: int = 0) -> Simulation:
    """Draw from a design with a known truth.

    Parameters
    ----------
    name : str
        For curves: "kim_wang", "colangelo_lee", "hirano_imbens", "kang_schafer", "wiggly",
        "no_effect", "curved_confounder", "curved_modifier", "kink", "saturating", "ridge_slope"
        or "stepped_confounder". For subgroups: "paper_a", "paper_a_noisy", "paper_b", "step",
        "confounded_smooth", "crossed", "null", "confounded_null" or "interaction_null".
    n : int
        The number of rows.
    overlap : float
        1 randomises the treatment, 0.5 is the design as it is defined, and near 0 the covariates
        all but fix the treatment. Below 0.5, a randomised trial's treatment follows its first
        covariate.
    seed : int

    Examples
    --------
    >>> simulate("kink", 200, overlap=1).formula
    'y ~ treat(dose) + x1 + x2 + x3 + x4'
    """
    check_option("design", name, CURVE_DESIGNS | SUBGROUP_DESIGNS)
    check_count("n", n, 2)
    rng = _generator(overlap, seed)
    if name in CURVE_DESIGNS:
        world = CURVE_DESIGNS[name](n, rng)
        x = numbered(world.covariates)
        dose = _with_overlap(world.dose, world.expected_dose, overlap, rng)
        own = {"y": world.mean(dose) + world.noise(dose) * rng.standard_normal(n), "dose": dose}
        grid = np.linspace(*world.grid)
        truth = pd.Series(world.curve(grid), pd.Index(grid, name="dose"), name="y")
    else:
        trial = SUBGROUP_DESIGNS[name](n, rng)
        x, chance = trial.covariates, trial.chance
        if np.ndim(chance) == 0:
            chance = expit(max(1 - 2 * overlap, 0) * x.iloc[:, 0])
        arm = _assign(np.asarray(chance), overlap, rng)
        truth = pd.Series(trial.effect, x.index, float, "effect")
        own = {"y": trial.untreated + arm * truth + trial.noise * rng.standard_normal(n), "w": arm}
    formula = f"y ~ treat({list(own)[1]}) + {' + '.join(x.columns)}"
    return Simulation(pd.concat([pd.DataFrame(own), x], axis=1), formula, truth)


def semi_real(formula: str, data: Any, *, overlap: float = 0.5, seed: int = 0) -> Simulation:
    """Keep real covariates, fit a surface to the outcome, and redraw the treatment and the noise.

    The truth is the fitted surface's, which is the built-in learner's. It therefore favours the
    methods that use that learner.

    Parameters
    ----------
    formula : str
        With a plain outcome, and one plain dose or two arms.
    data : DataFrame or dict
        Its complete rows are used.
    overlap : float
        As for `simulate`. At 0.5 the confounding is as in the data.
    seed : int

    Examples
    --------
    >>> from causalfx import datasets
    >>> formula = "wt82_71 ~ treat(smkintensity82_71) + age"
    >>> datasets.semi_real(formula, datasets.load("nhefs")).data.shape
    (1566, 3)
    """
    rng = _generator(overlap, seed)
    if is_dask(data):
        raise CausalfxError(
            "semi_real() needs the rows in memory. Pass a sample of the Dask frame."
        )
    design = build_design(Request(formula), data, "drop", 0)
    if design.frame.outcomes:
        raise CausalfxError("semi_real() takes an outcome of one column, and no offset().")
    about, rows = design.description, design.sample.gather()
    treatment, outcome = about.treatments[0], about.encoder.outcome
    transformed = treatment.transform or (isinstance(outcome, Columns) and outcome.spec)
    if transformed or len(about.treatments) > 1 or len(treatment.levels) > 2:
        raise CausalfxError(
            "semi_real() needs an untransformed outcome, and one such dose or two arms."
        )
    table = design.frame.table[about.encoder.levels.read(design.frame.table)[1]].copy()
    study, real = Study(design.sample, choose_family("auto", design.sample)), Table(rows)
    fit = fit_predictors(study, reporting_basis(design.sample))
    if treatment.levels:
        dose = _assign(fit.propensities(real)[1], overlap, rng).astype(float)
        effect = np.diff(fit.model.predict(real, np.array([[0.0], [1.0]])), axis=0)[0]
        truth = pd.Series(effect, table.index, name="effect")
    else:
        expected = fit_predictors(study, effect_basis(design.sample)).treatment[0].predict(real)[0]
        drawn = expected + rng.permutation(rows.dose[:, 0] - expected)
        dose = np.clip(_with_overlap(drawn, expected, overlap, rng), treatment.low, treatment.high)
        grid = np.linspace(np.quantile(dose, 0.05), np.quantile(dose, 0.95), 41)
        truth = pd.Series(
            fit.model.predict(real, grid[:, None]).mean(1), pd.Index(grid, name=treatment.name)
        )
    mean = fit.model.predict(Table(replace(rows, dose=dose[:, None])))[0]
    residual = fit.model.held_out_residuals(real)
    if design.sample.schema.binary:
        drawn_outcome = rng.binomial(1, mean)
    elif study.family.linear:
        drawn_outcome = mean + rng.choice([-1, 1], len(mean)) * residual
    else:  # the noise multiplies, so that zeros stay zeros
        ratio = rows.outcome / fit.model.predict(real)[0]
        drawn_outcome = mean * rng.permutation(ratio) / ratio.mean()
    table[treatment.name] = treatment.show(dose)
    column = outcome.variables[0].column if isinstance(outcome, Columns) else about.outcome
    table[column] = drawn_outcome
    return Simulation(table, formula, truth)

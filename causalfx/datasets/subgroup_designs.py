"""Designs with known individual effects. Each draws one `Trial` of n rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

# The mock trial's baseline values: mean, standard deviation and recorded decimals.
VITALS = {
    "age": (66, 4.1, 0),
    "white_cells": (6.2, 1, 1),
    "lymphocytes": (0.8, 0.1, 1),
    "platelets": (183, 20.4, 0),
    "creatinine": (68, 6.6, 0),
    "ast": (31, 5.1, 0),
    "alt": (26, 5.1, 0),
    "ldh": (339, 51, 0),
    "creatine_kinase": (76, 21, 0),
}


@dataclass(frozen=True)
class Trial:
    covariates: pd.DataFrame
    untreated: Any  # the mean outcome without treatment
    effect: Any
    chance: Any = 0.5
    noise: float = 1.0


def numbered(values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(values).rename(columns=lambda j: f"x{j + 1}")


def paper_a(n: int, rng: Generator) -> Trial:
    """Synthetic A of Lee et al. (2020): a linear effect, and almost no noise."""
    x = numbered(rng.standard_normal((n, 2)))
    return Trial(x, x.x1 / 4 + x.x2, x.x1 / 2, noise=0.01)


def paper_a_noisy(n: int, rng: Generator) -> Trial:
    """Synthetic A with unit noise."""
    return replace(paper_a(n, rng), noise=1.0)


def paper_b(n: int, rng: Generator) -> Trial:
    """Synthetic B of Lee et al. (2020): a treatment that works if it is given early."""
    x = pd.DataFrame(
        {name: rng.normal(mean, sd, n).round(places) for name, (mean, sd, places) in VITALS.items()}
    )
    days = rng.integers(4, 15, n)
    x, delay = x.assign(days=days).apply(lambda v: (v - v.mean()) / v.std()), expit(days - 9)
    loadings = rng.choice([0, 0.1, 0.2, 0.3, 0.4], len(VITALS), p=[0.6] + [0.1] * 4)
    return Trial(x, 5 + delay + x[list(VITALS)] @ loadings, 4 * delay - 5, noise=0.1)


def null(n: int, rng: Generator) -> Trial:
    """A randomised trial with a constant effect and a strong, curved prognosis."""
    x = numbered(rng.standard_normal((n, 10)))
    return Trial(x, x.x1 * (2 + x.x3 / 2) + x.x2 * (1 + x.x2 / 2) + np.sin(2 * x.x3), 1.0)


def confounded_null(n: int, rng: Generator) -> Trial:
    """A constant effect, with treatment that follows the prognosis."""
    trial = null(n, rng)
    x = trial.covariates
    return replace(trial, chance=0.05 + 0.9 * expit(x.x1 + x.x2 / 2))


def interaction_null(n: int, rng: Generator) -> Trial:
    """A constant effect, confounded through a product."""
    trial = null(n, rng)
    product = trial.covariates.x1 * trial.covariates.x2
    return replace(trial, untreated=trial.untreated + product, chance=0.05 + 0.9 * expit(product))


def step(n: int, rng: Generator) -> Trial:
    """Three true groups, defined by a number and a label."""
    trial = null(n, rng)
    x = trial.covariates.drop(columns="x10").assign(group=rng.choice(list("abcd"), n))
    return replace(trial, covariates=x, effect=(x.x4 > 0) * (1.0 + x.group.isin(["a", "c"])))


def confounded_smooth(n: int, rng: Generator) -> Trial:
    """An effect that is smooth in a confounder and in another covariate."""
    trial = confounded_null(n, rng)
    return replace(trial, effect=1 + np.tanh(trial.covariates.x1) + trial.covariates.x4 / 2)


def crossed(n: int, rng: Generator) -> Trial:
    """An effect of plus or minus 1 that depends on two covariates and on neither alone."""
    trial = null(n, rng)
    return replace(trial, effect=np.sign(trial.covariates.x4 * trial.covariates.x5))


SUBGROUP_DESIGNS = {
    design.__name__: design
    for design in (
        paper_a, paper_a_noisy, paper_b, null, confounded_null, interaction_null, step,
        confounded_smooth, crossed,
    )
}  # fmt: skip

"""Confounding in shapes that share no formula with the model's terms.

Each design gives covariates and one score of them, which raises both the treatment and the outcome.
"""

import numpy as np
import pandas as pd
from scipy.special import expit


def _noise_columns(rows, count, rng):
    return pd.DataFrame(rng.standard_normal((rows, count))).add_prefix("other")


def nearest_clinic(rows, rng):
    """The distance to the nearest of nine clinics."""
    homes, clinics = rng.uniform(0, 50, (rows, 2)), rng.uniform(0, 50, (9, 2))
    distance = np.linalg.norm(homes[:, None] - clinics, axis=2).min(1)
    return _noise_columns(rows, 2, rng).assign(east=homes[:, 0], north=homes[:, 1]), distance


def night_shift(rows, rng):
    """Admissions over six weeks, in hours, with nights and weekends short of staff."""
    hour = rng.uniform(0, 6 * 168, rows)
    score = 1.0 * (hour % 24 < 7) + 0.8 * (hour % 168 > 120)
    return _noise_columns(rows, 3, rng).assign(hour=hour), score


def benefit_taper(rows, rng):
    """A benefit that grows with the children, tapers with income, and stops at an asset limit."""
    income, assets = rng.lognormal(10.2, 0.6, rows), rng.lognormal(8.5, 1.2, rows)
    children = rng.poisson(1.3, rows)
    taper = 0.25 * np.maximum(income - 12_000 - 3000 * children, 0)
    benefit = np.maximum(4000 + 2500 * children - taper, 0) * (assets < 16_000)
    return _noise_columns(rows, 3, rng).assign(
        income=income, assets=assets, children=children
    ), benefit


def kidney_function(rows, rng):
    """Stages of a clearance, which is a ratio of powers of four covariates."""
    age, weight = rng.uniform(25, 90, rows), rng.normal(78, 14, rows).clip(40)
    creatinine, female = rng.lognormal(0, 0.35, rows), rng.integers(2, size=rows)
    clearance = (140 - age) * weight * 0.85**female / (72 * creatinine)
    own = {"age": age, "weight": weight, "creatinine": creatinine, "female": female}
    return _noise_columns(rows, 4, rng).assign(**own), -np.digitize(clearance, [30, 45, 60, 90])


def disagreement(rows, rng):
    """How far five raters disagree: the range of their marks."""
    marks = rng.standard_normal((rows, 1)) + rng.standard_normal((rows, 5))
    return _noise_columns(rows, 2, rng).join(pd.DataFrame(marks).add_prefix("mark")), np.ptp(
        marks, axis=1
    )


def birth_cohort(rows, rng):
    """Booms and busts in the year of birth, which is the survey's year less the age."""
    year, age = rng.integers(1990, 2021, rows), rng.integers(20, 70, rows)
    fortune = np.convolve(rng.standard_normal(110), np.ones(6), "same")
    return _noise_columns(rows, 3, rng).assign(year=year, age=age), fortune[year - age - 1915]


SHAPES = (nearest_clinic, night_shift, benefit_taper, kidney_function, disagreement, birth_cohort)


def draw(shape, rows, seed, *, arms):
    """The data, the two treatments to contrast, and the true contrast."""
    rng = np.random.default_rng([seed, 3])
    covariates, score = shape(rows, rng)
    score = (score - np.mean(score)) / np.std(score)
    rest = score + rng.standard_normal(rows)
    if arms:
        treated = 1 * (rng.random(rows) < expit(score))
        return covariates.assign(a=treated, y=0.4 * treated + rest), (1, 0), 0.4
    dose = 0.6 * score + rng.standard_normal(rows)
    return covariates.assign(a=dose, y=2 * expit(dose) + rest), (1, -1), 2 * (expit(1) - expit(-1))

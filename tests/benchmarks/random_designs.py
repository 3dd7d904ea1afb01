"""Designs that are themselves drawn from the seed, so that no default can be tuned to them."""

import numpy as np
import pandas as pd
from scipy.special import expit

from causalfx.datasets import Simulation

POPULATION = 20_000
SHAPES = (
    lambda v, c: v,
    lambda v, c: v + c * v**2 / 2,
    lambda v, c: np.tanh(2 * (v - c)),
    lambda v, c: np.sin((1.5 + c) * v + 3 * c),
    lambda v, c: np.maximum(v - c, 0),
    lambda v, c: np.exp(-((v - c) ** 2)),
    lambda v, c: np.exp(np.clip(c * v, -3, 3)),
)


def _unit(values):
    return (values - values.mean()) / (values.std() or 1)


def _pick(options, rng):
    return options[rng.integers(len(options))]


def _covariates(rows, rng):
    """Correlated columns, some of them skewed, bounded or binary."""
    count, common = rng.choice([2, 4, 8, 15, 30]), rng.uniform(0, 0.6)
    normal = rng.standard_normal((count, rows)) + common * rng.standard_normal(rows)
    forms = (np.asarray, np.asarray, lambda v: np.exp(v / 2), np.tanh, lambda v: 1.0 * (v > 0.3))
    return np.array([_pick(forms, rng)(line) for line in normal])


def _natural(x, rng):
    """The worst of some marks, a distance, a points score, a ratio, or a rota."""
    centres, cuts = rng.standard_normal((3, len(x), 1)), rng.uniform(-1, 1, (len(x), 1))
    forms = (
        x.max(0),
        np.linalg.norm(x - centres, axis=1).min(0),
        np.minimum(np.sum(x > cuts, axis=0), 2),
        expit(x[0]) / (0.2 + expit(x[1])),
        x[1] / 2 + (x[0] * rng.uniform(1, 4) % 1 < 0.4),
    )
    return _pick(forms, rng)


def _surface(x, rng):
    """A function of the covariates: linear, additive, with a product or a step, of one index, or
    in a shape that real scores have."""
    x = np.array([_unit(line) for line in x])
    loadings = rng.standard_normal(len(x)) / np.arange(1, len(x) + 1) ** rng.choice([0, 1, 2])
    index, (first, second) = _unit(loadings @ x), x[rng.permutation(min(len(x), 4))[:2]]
    bent = [_pick(SHAPES, rng)(line, rng.uniform(-1, 1)) for line in [index, *x]]
    forms = (index, index, loadings @ bent[1:], index + first * second / 2, index + (first > 0.3))
    return _unit(_pick((*forms, bent[0], _natural(x[:4], rng), _natural(x[:4], rng)), rng))


def _noise(driver, rng):
    even, heavy = rng.standard_normal(len(driver)), rng.standard_t(4, len(driver)) / np.sqrt(2)
    return _pick((even, even, heavy, even * (0.5 + expit(2 * driver))), rng)


def _simulation(x, treatment, outcome, truth):
    covariates = pd.DataFrame(x.T).add_prefix("x")
    formula = f"y ~ treat(a) + {' + '.join(covariates)}"
    return Simulation(covariates.assign(a=treatment, y=outcome), formula, truth)


def random_curve(rows, seed):
    rng = np.random.default_rng([seed, 1])
    x = _covariates(rows + POPULATION, rng)
    shared, other, third = (_surface(x, rng) for _ in range(3))
    prognosis = rng.uniform(0.5, 2) * _unit(shared + rng.uniform(0, 1.5) * other)
    latent = _unit(rng.uniform(0.2, 1.5) * shared + rng.standard_normal(len(shared)))
    dose = _pick((latent, latent, np.exp(latent / 2), expit(1.5 * latent)), rng)
    scale = _pick((latent, _unit(dose)), rng)
    shape, place, size = _pick(SHAPES, rng), rng.uniform(-1, 1), rng.choice([0, 0.2, 0.5, 0.5, 1])
    effect = size * _unit(shape(scale, place))
    modifier = rng.uniform(0.1, 0.6) * _pick((0, 0, shared, third, _unit(prognosis)), rng)
    modified = _pick((effect, np.clip(scale, -3, 3) / 2), rng)
    outcome = prognosis + effect + modifier * modified + _noise(latent, rng)
    # The modifier averages to zero, so the curve is the effect itself.
    at = np.argsort(dose)[(np.linspace(0.04, 0.96, 31) * len(dose)).astype(int)]
    return _simulation(x[:, :rows], dose[:rows], outcome[:rows], pd.Series(effect[at], dose[at]))


def random_trial(rows, seed):
    rng = np.random.default_rng([seed, 2])
    x = _covariates(rows, rng)
    shared, other, third = (_surface(x, rng) for _ in range(3))
    prognosis = rng.uniform(0.5, 2) * _unit(shared + rng.uniform(0, 1.5) * other)
    chance = 0.05 + 0.9 * expit(rng.choice([0, 0.5, 1]) * shared - rng.choice([0, 1]))
    first, second = x[rng.permutation(len(x))[:2]]
    box = _unit(1.0 * (first > np.quantile(first, 0.4)) * (1 + (second > np.quantile(second, 0.6))))
    effect = 0.5 + rng.choice([0.3, 0.6, 1]) * _pick((third, third, box, _unit(prognosis)), rng)
    treated = 1.0 * (rng.random(rows) < chance)
    outcome = prognosis + treated * effect + _noise(other, rng)
    return _simulation(x, treated, outcome, pd.Series(effect))

"""Designs with a known dose-response curve. Each draws one `World` of n rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import expit, ndtr

from causalfx.data.rows import Array


@dataclass(frozen=True)
class World:
    covariates: Array
    expected_dose: Array
    dose: Array
    mean: Callable[[Array], Array]  # of each row's outcome, given each row's dose
    curve: Callable[[Array], Array]
    grid: tuple[float, float, int]  # where the curve is scored
    noise: Callable[[Array], Any] = np.ones_like  # the size of the noise, given the dose


def _additive(
    x: Array,
    expected: Array,
    rng: Generator,
    curve: Callable,
    rest: Any,
    reach: float,
    spread: float = 1.0,
) -> World:
    """A normal dose, and a curve plus a function of the covariates that averages zero."""
    dose = expected + spread * rng.standard_normal(len(x))
    return World(x, expected, dose, lambda a: curve(a) + rest, curve, (-reach, reach, 49))


def _modified(world: World, modifier: Array) -> World:
    """Let the slope vary with a function of the covariates that averages zero."""
    return replace(world, mean=lambda a: world.mean(a) + a * modifier)


def kim_wang(n: int, rng: Generator) -> World:
    """Kim and Wang's synthetic design: a sine curve, strong confounding and poor overlap."""
    x = rng.uniform(-1, 1, (n, 10))
    lean, level = expit(2 * x.sum(1)), 0.4 * np.sin(x).sum(1)
    dose = np.pi * (2 * rng.beta(20 * lean + 1e-8, 20 - 20 * lean + 1e-8) - 1)
    return World(
        x,
        np.pi * (2 * lean - 1),
        dose,
        lambda a: level + (1 + level) * np.sin(a),
        np.sin,
        (-np.pi, np.pi, 101),
    )


def colangelo_lee(n: int, rng: Generator) -> World:
    """Colangelo and Lee: 100 covariates, each correlated with the next, of fading importance."""
    shocks = rng.standard_normal((n, 101))
    x = (shocks[:, 1:] + shocks[:, :-1]) / np.sqrt(2)
    index = x @ np.arange(1.0, 101) ** -2
    world = _additive(
        x, ndtr(3 * index) - 0.5, rng, lambda a: a * (1.2 + a), 1.2 * index, 1.2, 0.75
    )
    return _modified(world, x[:, 0])


def hirano_imbens(n: int, rng: Generator) -> World:
    """Hirano and Imbens (2004): an exponential dose and exponential covariates."""
    x = rng.standard_exponential((n, 2))
    rate = x.sum(1)
    dose = rng.standard_exponential(n) / rate
    return World(
        x,
        1 / rate,
        dose,
        lambda a: a + rate * np.exp(-rate * a),
        lambda a: a + 2 * (1 + a) ** -3.0,
        (0.05, 2.5, 50),
    )


def kang_schafer(n: int, rng: Generator) -> World:
    """Confounders that are seen only through the distortions of Kang and Schafer (2007)."""
    a, b, c, d = rng.standard_normal((n, 4)).T
    seen = np.c_[np.exp(a / 2), 10 + b * expit(-a), (0.6 + a * c / 25) ** 3, (20 + b + d) ** 2]
    expected = a / 2 - b / 4 + c / 8 + d / 20
    return _additive(seen, expected, rng, lambda t: t * (1 - 0.3 * t), 2 * a + b + c + d, 1.8)


def wiggly(n: int, rng: Generator) -> World:
    """A fast wave and a narrow peak, with more noise at higher doses."""
    x = rng.standard_normal((n, 5))
    rest = x[:, 0] + np.abs(x[:, 1]) - np.sqrt(2 / np.pi)
    world = _additive(
        x,
        x[:, :2] @ [0.5, 0.3],
        rng,
        lambda a: 0.6 * np.sin(3 * a) + 1.2 * np.exp(-2 * (2 * a - 1) ** 2),
        rest,
        1.8,
    )
    return replace(world, noise=lambda a: 0.5 + expit(2 * a))


def no_effect(n: int, rng: Generator) -> World:
    """A flat curve and thirty weak confounders."""
    x = rng.standard_normal((n, 30))
    index = x.mean(1) * np.sqrt(30)
    return _additive(x, index, rng, np.zeros_like, index, 2.3)


def curved_confounder(n: int, rng: Generator) -> World:
    """Confounding through a product and a square."""
    x = rng.standard_normal((n, 6))
    hidden = x[:, :2].prod(1) + 0.5 * x[:, 2] ** 2 - 0.5
    return _additive(x, np.tanh(hidden), rng, np.tanh, hidden, 1.6, 0.8)


def curved_modifier(n: int, rng: Generator) -> World:
    """One covariate's square raises both the dose and the slope."""
    x = rng.uniform(-1.7, 1.7, (n, 5))
    square = x[:, 0] ** 2 - 2.89 / 3
    return _modified(_additive(x, 0.6 * square, rng, lambda a: a / 2, x[:, 1], 1.7), square)


def kink(n: int, rng: Generator) -> World:
    """No effect up to a threshold, and a straight line beyond it."""
    x = rng.standard_normal((n, 4))
    return _additive(
        x, x[:, :2] @ [0.6, -0.3], rng, lambda a: np.maximum(a - 0.3, 0), x[:, :2] @ [1, 0.5], 1.9
    )


def saturating(n: int, rng: Generator) -> World:
    """An Emax curve in a skewed dose, with age, income and sex in natural units."""
    age, log_income, sex = rng.uniform(20, 80, n), rng.normal(10, 0.7, n), rng.integers(0, 2, n)
    scale = np.exp(3 + (age - 50) / 60 + 0.2 * sex)
    rest = 0.2 * (age - 50) + 4 * (log_income - 10) + 3 * (sex - 0.5)

    def curve(dose: Array) -> Array:
        return 30 * dose / (dose + 15)

    x = np.c_[age, np.exp(log_income), sex]
    return World(
        x,
        2 * scale,
        rng.gamma(2, scale),
        lambda a: curve(a) + rest,
        curve,
        (4, 130, 43),
        lambda _: 8,
    )


def ridge_slope(n: int, rng: Generator) -> World:
    """The dose, the outcome and the slope all follow the sine of a sum of two covariates."""
    x = rng.standard_normal((n, 5))
    wave = np.sin(x[:, 0] + x[:, 1])
    return _modified(_additive(x, 0.8 * wave, rng, lambda a: a / 2, wave + x[:, 2], 1.7), wave)


def stepped_confounder(n: int, rng: Generator) -> World:
    """Confounding through thresholds."""
    x = rng.uniform(-1, 1, (n, 6))
    steps = (x[:, 0] > 0.2) + 1.0 * (x[:, 1:3] > 0).all(1) - 0.65
    return _additive(x, steps, rng, np.sin, 1.5 * steps, 1.8)


CURVE_DESIGNS = {
    design.__name__: design
    for design in (
        kim_wang, colangelo_lee, hirano_imbens, kang_schafer, wiggly, no_effect, curved_confounder,
        curved_modifier, kink, saturating, ridge_slope, stepped_confounder,
    )
}  # fmt: skip

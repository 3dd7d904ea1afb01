"""Numbers as text, with digits that follow their standard errors."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np


def decimals(std_errors: Iterable[float]) -> int:
    """Enough to show two significant digits of the smallest standard error, within reason."""
    sizes = [size for size in std_errors if np.isfinite(size) and size > 0]
    if not sizes:
        return 3
    return 1 - math.floor(math.log10(float(f"{max(min(sizes), np.median(sizes) / 10):.1e}")))


def number(value: float, places: int) -> str:
    if not np.isfinite(value):
        return ""
    if places > 6 or places < -6:
        size = math.floor(math.log10(abs(value))) if value else -places
        return f"{value:.{min(max(size + places, 0), 14)}e}"
    return f"{value:z,.{max(places, 0)}f}"


class Figure(str):
    """Estimates as text, which an export can write again with its own number of decimals."""

    template: str
    values: tuple[float, ...]

    @staticmethod
    def written(template: str, values: tuple[float, ...], write: Callable[[float], str]) -> Figure:
        figure = Figure(template.format(*map(write, values)))
        figure.template, figure.values = template, values
        return figure

    def with_digits(self, digits: int) -> Figure:
        return Figure.written(self.template, self.values, f"{{:z,.{digits}f}}".format)


def estimate(value: float, places: int, template: str = "{}") -> Figure:
    return Figure.written(template, (value,), partial(number, places=places))


def interval(low: float, high: float, places: int) -> Figure:
    template = "[{}; {}]" if max(abs(low), abs(high)) >= 1000 else "[{}, {}]"
    return Figure.written(template, (low, high), partial(number, places=places))


def label(value: object) -> str:
    """A dose or a level in full, less any digits that are only single precision's rounding."""
    if not isinstance(value, float):
        return str(value)
    short = f"{value:z.6g}"
    rounding = value % 1 and abs(value - float(short)) < 6e-8 * abs(value)
    return short if rounding else f"{value:z.12g}"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def stars(p: float) -> str:
    return "*" * sum(p < level for level in (0.1, 0.05, 0.01))


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 or share == 0 else f"{share:.1%}"

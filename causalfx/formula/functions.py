"""The functions that a formula may call, with the meanings that R gives them."""

import inspect
from functools import reduce
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_transform

from causalfx.errors import DataError


@stateful_transform
def _natural_spline(values: Any, df: int, _state: Any = None) -> Any:
    """R's ns(), whose degrees of freedom leave out the constant."""
    return TRANSFORMS["cr"](values, df=df + 1, _state=_state)


def _log(values: Any, base: Any = np.e) -> Any:
    return np.log(_counted(values)) / np.log(base)


def _counted(values: Any) -> Any:
    """True is 1 in arithmetic. NumPy would add two comparisons as a logical or."""
    return values.astype(float) if getattr(values, "dtype", None) == np.bool_ else values


def _as_numeric(values: Any) -> Any:
    if hasattr(values, "cat"):
        raise DataError(
            "as.numeric() of labels could mean their positions, as in R, or the numbers that they "
            "spell. Add the one you mean as a column, with .cat.codes or pd.to_numeric."
        )
    return _counted(values)


FUNCTIONS = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "log": _log,
    "ln": np.log,
    "log1p": np.log1p,
    "ns": _natural_spline,
    "pmax": lambda *columns: reduce(np.maximum, columns),
    "pmin": lambda *columns: reduce(np.minimum, columns),
    "c": lambda *values: list(values),
    "as_numeric": _as_numeric,
    "_counted": _counted,
    "_among": lambda values, options: values.isin(np.atleast_1d(options)),
}
KNOWN_NAMES = {*TRANSFORMS, *FUNCTIONS, "treat", "round", "float", "int", "str", "bool", "range"}
LOGARITHMS = {"log", "ln", "log2", "log10", "log1p", "arcsinh", "asinh"}


def inputs_of(name: str, from_numpy: bool) -> int | None:
    """How many arguments a NumPy function reads before the one that it would write to."""
    function = getattr(np, name, None) if from_numpy else {**TRANSFORMS, **FUNCTIONS}.get(name)
    if isinstance(function, np.ufunc):
        return function.nin
    try:
        return list(inspect.signature(function).parameters).index("out")  # type: ignore[arg-type]
    except TypeError, ValueError:
        return None

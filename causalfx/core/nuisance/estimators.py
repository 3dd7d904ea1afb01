"""Copy, seed, fit and read an estimator that follows scikit-learn's conventions."""

import copy
import inspect
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from causalfx.data.rows import Array
from causalfx.errors import CausalfxError


@dataclass(frozen=True)
class _Constant:
    value: float

    def predict(self, inputs: Array) -> Array:
        return np.full(len(inputs), self.value)


def _seed_all(part: Any, seed: int, seen: set[int]) -> None:
    """Seed whatever the user has not, however deep: steps, inner models and shuffled folds."""
    if id(part) in seen or isinstance(part, type | ModuleType):
        return
    seen.add(id(part))
    attributes = getattr(part, "__dict__", {})
    if "random_state" in attributes and part.random_state is None:
        part.random_state = seed
    contents = part if isinstance(part, dict) else attributes
    for inner in part if isinstance(part, list | tuple) else contents.values():
        _seed_all(inner, seed, seen)


def _weight_argument(learner: Any) -> str:
    """A pipeline hands weights to its last step by name, and a search to the model inside it."""
    if "sample_weight" in inspect.signature(learner.fit).parameters:
        return "sample_weight"
    if hasattr(learner, "steps"):
        name, last = learner.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    for wrapped in ("estimator", "regressor"):
        if getattr(learner, wrapped, None) is not None:
            return _weight_argument(getattr(learner, wrapped))
    if hasattr(learner, "estimators"):  # voting and stacking pass them on to every member
        return "sample_weight"
    raise CausalfxError(
        f"{type(learner).__name__}.fit takes no sample_weight, so it cannot honour weights=. Use "
        "a learner that does, or the built-in one."
    )


def fit_copy(learner: Any, seed: int, weight: Array, *data: Any, **named: Any) -> Any:
    """Fit a fresh copy, which remembers nothing of any earlier fit."""
    clone = getattr(learner, "__sklearn_clone__", None)
    learner = copy.deepcopy(clone() if clone else learner)
    _seed_all(learner, seed, set())
    if np.ptp(weight) > 0:
        named[_weight_argument(learner)] = weight / weight.mean()
    try:
        learner.fit(*data, **named)
    except Exception as error:
        raise CausalfxError(
            f"{type(learner).__name__} could not be fitted to {len(weight):,} rows: {error} "
            "Change its settings, or use the built-in learner."
        ) from error
    return learner


def fit_mean(learner: Any, seed: int, weight: Array, inputs: Array, target: Array) -> Any:
    """A model of the target's mean. Most classifiers cannot be fitted to one class alone."""
    if np.ptp(target) == 0:
        return _Constant(target[0])
    return fit_copy(learner, seed, weight, inputs, target)


def mean_of(model: Any, inputs: Array) -> Array:
    """A classifier's probability of 1, or a regressor's prediction."""
    if hasattr(model, "predict_proba"):
        classes = np.asarray(getattr(model, "classes_", [0, 1]), dtype=float)
        return checked(np.asarray(model.predict_proba(inputs)) @ classes, model, len(inputs))
    return checked(model.predict(inputs), model, len(inputs))


def checked(predictions: Any, model: Any, count: int) -> Array:
    values = np.asarray(predictions, dtype=float).reshape(-1)
    if len(values) != count or not np.isfinite(values).all():
        raise CausalfxError(
            f"{type(model).__name__} must predict one finite number for each row, and did not. "
            "Check it on its own, or use the built-in learner."
        )
    return values

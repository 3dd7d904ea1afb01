"""Causal effects from R-style formulas: dose-response curves and subgroups."""

from causalfx import datasets, methods
from causalfx.api import compare, dose_response, partition, pool, subgroups
from causalfx.core.nuisance.outside import EffectLearner
from causalfx.errors import CausalfxError, CausalfxWarning, DataError, FormulaError
from causalfx.results.curve.dose_response import DoseResponse
from causalfx.results.groups.policy import Policy
from causalfx.results.groups.subgroups import Subgroups

__all__ = [
    "CausalfxError",
    "CausalfxWarning",
    "DataError",
    "DoseResponse",
    "EffectLearner",
    "FormulaError",
    "Policy",
    "Subgroups",
    "compare",
    "datasets",
    "dose_response",
    "methods",
    "partition",
    "pool",
    "subgroups",
]

"""Causal effects from R-style formulas: dose-response curves and subgroups."""

from causalfx import datasets, methods
from causalfx.api import compare, dose_response, partition, subgroups
from causalfx.core.outside import EffectLearner
from causalfx.errors import CausalfxError, CausalfxWarning, DataError, FormulaError
from causalfx.results.dose_response import DoseResponse
from causalfx.results.subgroups import Subgroups

__all__ = [
    "CausalfxError",
    "CausalfxWarning",
    "DataError",
    "DoseResponse",
    "EffectLearner",
    "FormulaError",
    "Subgroups",
    "compare",
    "datasets",
    "dose_response",
    "methods",
    "partition",
    "subgroups",
]

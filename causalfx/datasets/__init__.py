"""Real data sets, and simulated ones with a known truth."""

from causalfx.datasets.bundled import describe, load
from causalfx.datasets.simulation import Simulation, semi_real, simulate

__all__ = ["Simulation", "describe", "load", "semi_real", "simulate"]

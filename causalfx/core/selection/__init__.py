"""Forward selection of the model's terms."""

# Importing a module registers its proposers.
from causalfx.core.selection import (
    additive,
    kernel,
    modifiers,
    pairs,
    prognosis,
    rules,
    single_index,
    steps,
    surfaces,
)

__all__ = [
    "additive",
    "kernel",
    "modifiers",
    "pairs",
    "prognosis",
    "rules",
    "single_index",
    "steps",
    "surfaces",
]

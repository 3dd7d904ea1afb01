"""A change in everyone's own dose, in the user's units."""

import numpy as np

from causalfx.core.curves.shift import Move, shift_effect
from causalfx.core.inference.estimates import Estimates, rubins_rules
from causalfx.data.rows import Array
from causalfx.errors import DataError
from causalfx.report.numbers import percent
from causalfx.results.curve.fitted import Fitted

MOST_BEYOND = 0.15  # of the rows, that may be moved to doses that no row has


def shifted(fit: Fitted, by: float, times: float) -> tuple[Estimates, str]:
    """The effect of moving each dose to `times * dose + by`, and a note on how it was found."""
    effects, notes = zip(*(_shifted(each, by, times) for each in fit.imputations))
    return rubins_rules(effects), notes[0]


def _shifted(fit: Fitted, by: float, times: float) -> tuple[Estimates, str]:
    treatment, sample = fit.doses.first, fit.study.sample
    own = treatment.observed
    usual = (own >= treatment.low) & (own <= treatment.high)
    new = np.where(usual, times * own + by, own)
    inside = np.clip(new, treatment.low, treatment.high)
    beyond = usual & (new != own) & ((new != inside) | fit.doses.unsupported(inside[:, None])[:, 0])
    if beyond.mean() > MOST_BEYOND:
        raise DataError(
            f"{fit.doses.context}That would give {percent(beyond.mean())} of the rows a value of "
            f"{treatment.name} unlike any in the data, which run from {treatment.low:.4g} to "
            f"{treatment.high:.4g}. Ask for a smaller change, or use times= to keep zeros at zero."
        )
    moved = own[new != own]
    heaped = len(np.unique(moved)) <= len(moved) / 2
    has_density = not heaped and sample.schema.panel is None
    move = _move(fit, new, by, times) if has_density else Move(treatment.to_core(new), None)
    reason = "many rows share each dose" if heaped else "there are fixed effects"
    notes = ["doubly robust" if has_density else f"from the outcome model alone, since {reason}"]
    if beyond.mean() >= 0.01:
        notes.append(f"{percent(beyond.mean())} of the new doses lie beyond the data")
    return shift_effect(sample, fit.nuisances, move), "; ".join(notes)


def _move(fit: Fitted, new: Array, by: float, times: float) -> Move:
    treatment = fit.doses.first
    source = (treatment.observed - by) / times
    seen = np.clip(source, treatment.low, treatment.high)

    def rate(doses: Array) -> Array:
        below, above, step = fit.doses.around(doses[:, None], 0)
        return (fit.doses.to_core(above) - fit.doses.to_core(below))[:, 0] / step

    stretch = np.abs(rate(seen) / rate(fit.doses.observed[:, 0])) / times * (source == seen)
    return Move(treatment.to_core(new), treatment.to_core(seen), stretch)

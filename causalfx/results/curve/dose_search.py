"""Doses found from a curve: the best one, and the one at which the mean reaches a value."""

from dataclasses import replace
from typing import Any

import numpy as np

from causalfx.core.inference.shape import best_doses, crossings, threshold_set
from causalfx.errors import listing
from causalfx.report.numbers import label
from causalfx.results.curve.fitted import Fitted


def _ranges(pieces: list[tuple[float, float]]) -> str:
    return listing((f"{low:.4g} to {high:.4g}" for low, high in pieces), last="or")


def optimum_rows(fit: Fitted, sign: int, level: float) -> list[dict[str, Any]]:
    """One row for each treatment."""
    grid = fit.doses.grid(101 if len(fit.doses.treatments) == 1 else 225)
    grid = np.unique(grid.round(), axis=0) if fit.doses.whole else grid
    scores = fit.on_link_scale(grid)
    best, plausible, peaks = best_doses(replace(scores, value=sign * scores.value), level)
    mean = fit.means(grid[[best]]).value[0]
    rows = []
    for treatment, doses in zip(fit.doses.treatments, grid.T):
        if treatment.levels:
            rivals = listing(map(label, treatment.show(doses[plausible])), 30, "or")
            rows.append(
                {
                    "estimate": treatment.show(doses)[best],
                    "mean": mean,
                    "note": f"the best may be {rivals}",
                }
            )
            continue
        low, high = doses[plausible].min(), doses[plausible].max()
        ends = [
            name
            for name, end in (("lower", doses.min()), ("higher", doses.max()))
            if end in (low, high)
        ]
        note = f"the best dose may be {listing(ends, last='or')} than the data can show" * bool(
            ends
        )
        # The true peak may lie between the points of the grid.
        step = np.median(np.diff(np.unique(doses)))
        margin = step // 2 if fit.doses.whole else step / 2
        rows.append(
            {
                "estimate": doses[best],
                "std_error": max(doses[peaks].std(), margin / np.sqrt(3)),
                "conf_low": max(low - margin, doses.min()),
                "conf_high": min(high + margin, doses.max()),
                "mean": mean,
                "note": note,
            }
        )
    return rows


def threshold_row(fit: Fitted, value: float, level: float) -> dict[str, Any]:
    doses = fit.doses.grid(801)[:, 0]
    atom = fit.doses.atom
    if atom is not None:  # the jump happens at once, and not on the way to the next dose
        doses = np.insert(doses, 1, atom + 1e-9 * (doses[1] - atom))
    scores, family = fit.on_link_scale(doses[:, None]), fit.curve.family
    low, high = (family.mean(end) - value for end in scores.interval(level))
    found = crossings(doses, family.mean(scores.value) - value)
    pieces = threshold_set(doses, low, high)
    notes = []
    if (jumped := fit.doses.unsupported(found[:, None])[:, 0]).any():
        notes.append("passed somewhere within a gap in the doses")
        after = np.searchsorted(doses, found[jumped])
        found[jumped] = doses[after]
        pieces = sorted([*pieces, *zip(doses[after - 1], doses[after])])
    if not len(found):
        notes.append(f"not reached between {doses[0]:.4g} and {doses[-1]:.4g}")
    elif len(found) > 1:
        notes.append(f"reached again at {listing(f'{dose:.4g}' for dose in found[1:])}")
    if len(pieces) > 1 or (pieces and not len(found)):
        notes.append(f"the data allow {_ranges(pieces)}")
    if pieces and (pieces[0][0] == doses[0] or pieces[-1][1] == doses[-1]):
        notes.append("the set may go on past the supported doses")
    ends = (np.min(pieces), np.max(pieces)) if pieces else (np.nan, np.nan)
    reach = 2 * float(np.max(scores.critical(level)))
    return {
        "estimate": found[0] if len(found) else np.nan,
        "std_error": (ends[1] - ends[0]) / reach if len(found) else np.nan,
        "conf_low": ends[0],
        "conf_high": ends[1],
        "note": "; ".join(notes),
    }

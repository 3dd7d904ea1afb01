"""Products of the covariates' features with the treatment's, which let its effect vary."""

import numpy as np

from causalfx.core.features import Combinations
from causalfx.core.screening.screen import COARSE, CROSSED, Screen
from causalfx.core.screening.signals import chance_bound, ranked, z_statistics
from causalfx.rows import Array

MOST_CHOSEN = 6
CLEAR = 50  # a curve's sum of squares, over the noise's variance
NEARLY = 0.8  # the share of an index's z statistic below which a column may only be echoing it


def add_modifiers(screen: Screen) -> None:
    """Every lead may modify the effect a little. Those that stand out get their own variance."""
    draft, slopes, bends = screen.draft, screen.slopes, screen.dose_bends
    signals = draft.centred(draft.dose_values[np.r_[slopes, bends]]) * screen.fit.unmodified
    curves = [screen.bends[column][0] for column in screen.leads if column in screen.bends]
    if not len(bends):  # with no curve to pay for, many more covariates can be afforded
        draft.cross(screen.pool[:60], slopes, "modifier:others")
    for slope in screen.even_slopes:
        draft.cross(screen.leads, [slope], f"modifier:leads by {draft.kinds[slope]}")
        draft.cross(curves, [slope], f"modifier:curves by {draft.kinds[slope]}")
    if screen.may_matter(draft.values[screen.leads], signals[len(slopes) :]):
        draft.cross(screen.leads, bends[:2], "modifier:leads by bend")
    _add_chosen(screen, z_statistics(draft.values, signals))


def _add_chosen(screen: Screen, z: Array) -> None:
    """`z` has a line for each feature, and a column for each of the dose's slopes and bends."""
    draft, slopes, bends = screen.draft, screen.slopes, screen.dose_bends
    strength, bound = z.max(1), chance_bound(z.size)
    for own in screen.bends.values():  # fine bends only repeat what the coarse ones show
        strength[own[CROSSED:]] = 0
    passing = ranked(strength)[: np.sum(strength > bound)]
    for column in passing[:MOST_CHOSEN]:
        if screen.depth and strength[column] > strength.max() / 2:
            _deepen(screen, column, z[column, len(slopes) :].max(initial=0) > bound)
    is_index = np.isin(passing, screen.indices)
    if len(bends):  # a curve is easily bent by columns that only echo an index
        bound = NEARLY * strength[screen.indices].max(initial=0)
    else:
        for index in passing[is_index]:
            draft.cross(screen.bends.get(index, []), slopes, f"modifier:{index} curved")
    for column in passing[~is_index][:MOST_CHOSEN]:
        if strength[column] > bound:
            draft.cross([column], slopes, f"chosen modifier:{column}")
            draft.cross([column], bends, f"chosen modifier:{column} by bend")
            own = screen.bends.get(column, [])[: COARSE + 1]
            draft.cross(own, slopes, f"chosen modifier:{column} curved")


def _deepen(screen: Screen, column: int, bent: bool) -> None:
    """With many rows, a modifier that is seen at all is worth following closely."""
    draft, owner = screen.draft, screen.owners.get(column, column)
    if owner in screen.bends or owner in screen.leads or owner in screen.indices:
        forms = screen.crossed_bends(owner) + screen.cutoffs[owner]
        draft.cross(forms, screen.slopes, f"chosen modifier:{owner} curved")
    if bent:
        wiggles = np.flatnonzero(draft.kinds == "wiggle")[: screen.depth]
        draft.cross([column], wiggles, f"chosen modifier:{column} by wiggle")


def add_scaling(screen: Screen) -> None:
    """Let the curve's size grow with the prognosis, as when causes multiply."""
    draft, prognosis = screen.draft, screen.fit.coef[0]
    even = np.r_[0, screen.even_slopes, screen.dose_bends]
    functions = draft.dose_values[even]
    curve = draft.centred(screen.fit.curve[None] @ draft.dose_values)[0]
    weights = np.linalg.lstsq(functions @ functions.T, functions @ curve)[0]
    size, spread = np.std(weights @ functions), np.std(prognosis @ draft.values[: len(prognosis)])
    # A curve that is mostly noise would only lead the product to the outliers that made it.
    if size**2 * draft.weight.sum() > CLEAR * screen.fit.noise and spread > 1e-3:
        draft.shape = np.bincount(even, weights / size)
        column = draft.add(Combinations(prognosis[None] / spread), "hidden:prognosis")
        draft.cross(column, [len(draft.kinds)], "scaling:prognosis")

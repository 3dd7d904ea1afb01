"""Choose the first stage's features on the pilot rows.

Every covariate enters linearly. Curves and products go to those that predict the outcome *or*
the treatment, since a term that is weak in one and strong in the other still confounds.
"""

from collections import Counter
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from causalfx.core.axes import Axis
from causalfx.core.dose_basis import DoseBasis
from causalfx.core.draft import Draft, RoughFit
from causalfx.core.features import Bends, Combinations, Cutoff, Features, Products, Steps
from causalfx.rows import Array, Sample

LEADS = 12  # covariates that get curves, unless more of them show a need
COARSE = 4  # bends that every lead gets
PAIRED = 6  # leads whose products all enter
MOST_PAIRS = 10
PAIR_POOL = 150
STEP = 20.0  # the squared z statistics from which a covariate gets a step
STRONG = 4.0  # a z statistic that chance does not give


def choose_features(sample: Sample, doses: DoseBasis, steps: Steps | None = None) -> Features:
    """Build the features in rounds, each screened against what the last one left unexplained."""
    screen = _Screen(sample, doses)
    if len(screen.draft.values):
        screen.add_curves()
        screen.add_indices()
        screen.add_detail()
        screen.add_modifiers()
    if steps is not None:
        screen.draft.cross(screen.draft.add(steps, "steps"), screen.slopes, "modifier:steps")
    return screen.draft.features()


def z_statistics(left: Array, right: Array) -> Array:
    """Self-normalised sums of products of each pair of lines, which heavy tails cannot inflate."""
    return np.abs(left @ right.T) / np.sqrt(left**2 @ (right**2).T + 1e-300)


def _threshold(candidates: int) -> float:
    """A size that the largest of so many null statistics seldom reaches."""
    return np.sqrt(2 * np.log(candidates + 1)) + 0.6


def z_excess(z: Array) -> float:
    """How far a block's statistics together exceed chance, for the column in which they do most."""
    return float(np.max(np.sum(z**2 - 1, axis=0), initial=0) / np.sqrt(2 * max(len(z), 1)))


def sharpest_step(values: Array, residuals: Array) -> tuple[float, float]:
    """The squared z statistic of the greatest break in the residuals along `values`, and its place.

    A smooth fit to a step leaves residuals of opposite signs just before and just after it.
    """
    order = np.argsort(values)
    ordered = values[order]
    edges = np.r_[0, np.flatnonzero(np.diff(ordered) > 1e-6) + 1, len(values)]
    sums = np.zeros((2, len(residuals), len(values) + 1))
    np.cumsum([residuals[:, order], residuals[:, order] ** 2], axis=2, out=sums[:, :, 1:])
    cuts, reach = edges[1:-1], max(len(values) // 12, 10)
    start = edges[np.searchsorted(edges, np.maximum(cuts - reach, 0), side="right") - 1]
    end = edges[np.searchsorted(edges, np.minimum(cuts + reach, len(values)))]
    change = sums[0][:, end] + sums[0][:, start] - 2 * sums[0][:, cuts]
    size = np.sum(change**2 / (sums[1][:, end] - sums[1][:, start] + 1e-300), axis=0)
    if not len(cuts):
        return 0.0, 0.0
    best = cuts[np.argmax(size)]
    return float(size.max()) - len(residuals), float(ordered[best - 1] + ordered[best]) / 2


def _ranked(strength: Array) -> Array:
    return np.argsort(-strength.round(6), kind="stable")


class _Screen:
    fit: RoughFit

    def __init__(self, sample: Sample, doses: DoseBasis) -> None:
        self.draft, self.sample = Draft(sample, doses), sample
        self.slopes = np.flatnonzero(np.isin(doses.kinds, ["line", "warped", "jump"]))
        # A product with a skewed dose is best known on its warped scale, where no row is far out.
        skewed = np.r_[doses.kinds[1:] == "warped", False]
        self.even_slopes = self.slopes[~skewed[self.slopes]]
        self.dose_bends = np.flatnonzero(doses.kinds == "bend")
        self.bends: dict[int, Any] = {}
        self.fine: dict[int, Axis] = {}
        self.paired: set[tuple[int, int]] = set()
        self.indices: list[int] = []
        self.cutoffs: Counter = Counter()  # a covariate is scanned until it shows none, or twice

    def _may_matter(self, values: Array, signals: Array) -> bool:
        """With few rows every block is kept, in case. With many, one that the pilot cannot see
        in either the outcome or the treatment confounds too little to be worth its time."""
        return self.sample.small or z_excess(z_statistics(values, signals)) > 2.5

    def add_curves(self) -> None:
        """Pick the leading covariates, and give each a few bends."""
        draft = self.draft
        self.fit = draft.fit()
        lines, numeric = draft.values, draft.lines.families == 0
        squares = draft.centred(np.minimum(lines**2, 9) * numeric[:, None])
        signals = self.fit.signals
        missed = np.maximum(z_statistics(squares, signals), z_statistics(lines, signals)).max(1)
        strength = np.maximum(self.fit.z.max(0), missed)
        for column in _ranked(self.fit.z[0])[:LEADS]:
            if self.fit.z[0, column] > 2 * STRONG and numeric[column]:
                draft.labels[column] = "linear:strong"
        order = _ranked(strength)
        wanted = len(lines) if len(lines) <= LEADS else np.clip(np.sum(strength > 3), 4, LEADS)
        self.leads = order[: max(wanted, min(np.sum(missed > STRONG), 3 * LEADS))]
        self.pool = order[:PAIR_POOL]
        self.waiting = {column: self._axis(column) for column in self.leads}
        if self.sample.small:
            self._add_waiting_bends()

    def _axis(self, column: int) -> Axis | None:
        values = self.draft.values[column]
        distinct = len(np.unique(values[:: len(values) // 2000 + 1].round(9)))
        rank = min(int(np.clip(12 * (self.sample.count / 1000) ** 0.2, 8, 32)), distinct - 2)
        return Axis.fit(values, np.array([values.min(), values.max()]), rank) if rank > 0 else None

    def _coarse(self, column: int, axis: Axis) -> Bends:
        table = axis.table[:COARSE]
        if axis.warp.bent:  # an effect may be straight on the warped scale
            own = axis.place(self.draft.values[column])
            table = np.vstack([(np.linspace(0, 1, table.shape[1]) - own.mean()) / own.std(), table])
        return Bends(column, replace(axis, table=table))

    def _add_bends(self, column: int, axis: Axis | None, role: str = "curve") -> None:
        self.waiting.pop(column, None)
        if axis is not None:
            labels = [f"{role}:warp {column}"] * axis.warp.bent
            labels += [f"{role}:{column}"] * min(axis.rank, COARSE)
            self.bends[column] = self.draft.add(self._coarse(column, axis), *labels)
            self.fine[column] = replace(axis, table=axis.table[COARSE:])

    def _add_waiting_bends(self) -> int:
        before, signals = len(self.bends), self.fit.signals
        for column, axis in list(self.waiting.items()):
            if axis is None:
                continue
            wider = Bends(column, replace(axis, table=axis.table[: 3 * COARSE]))
            values = np.empty(0) if self.sample.small else self.draft.preview(wider)[0]
            if self._may_matter(values[:COARSE], signals) or self._may_matter(values, signals):
                self._add_bends(column, axis)
        return len(self.bends) - before

    def add_indices(self) -> None:
        """Add the linear predictions of the treatment, and perhaps of the outcome, as covariates.

        Shrinking along the treatment's prediction would leak confounding into the effect.
        """
        honest = self.fit.used < len(self.draft.rows) / 8  # or else they are mostly fitted noise
        for weights in self.fit.coef[1:4]:
            self._add_index(weights, "index", least=1e-3, curved=honest)
        # The outcome's own prediction adds more noise to a curve than it removes. It also holds
        # each row's own noise, which cross-fitting cannot take out, so it must be a lean one.
        if self.fit.used < len(self.draft.rows) / 15 and not len(self.dose_bends):
            self._add_index(self.fit.coef[0], "index", least=0.3, curved=True)

    def _add_index(self, weights: Array, role: str, least: float, curved: bool) -> None:
        draft = self.draft
        spread = np.std(weights @ draft.values[: len(weights)])
        if spread <= least:
            return
        (index,) = draft.add(Combinations(weights[None] / spread), f"{role}:{len(self.indices)}")
        self.indices.append(index)
        if curved:
            self._add_bends(index, self._axis(index), "index curve")
        draft.cross([index], self.dose_bends, f"index modifier:{index} by bend")
        for slope in self.even_slopes:
            kind = draft.kinds[slope]
            draft.cross([index], [slope], f"index modifier:{index} by {kind}")
            draft.cross(self.bends.get(index, [])[:3], [slope], f"modifier:{index} bent by {kind}")

    def add_detail(self) -> None:
        """Add steps, finer bends and products of pairs, where the residuals ask for them."""
        draft = self.draft
        for _ in range(6):
            self.fit = draft.fit()
            if not (
                self._add_waiting_bends()
                or self._add_cutoffs()
                or self._add_fine_bends() + self._add_pairs()
            ):
                break
        # What the treatment's prediction owes to curves is a direction that confounds too.
        curves = np.array(
            [label.startswith(("curve", "detail", "product")) for label in draft.labels]
        )
        # Products too weak to be seen one by one can still confound together.
        rest = [p for p in combinations(sorted(self.leads[:PAIRED]), 2) if p not in self.paired]
        products = Products(*np.reshape(rest, (-1, 2)).T.astype(int))
        if rest and self._may_matter(draft.preview(products)[0], self.fit.residuals):
            draft.add(products, "product:all")
        for weights in self.fit.coef[1:4]:
            self._add_index(weights * curves[: len(weights)], "curved index", 0.15, curved=False)

    def _add_cutoffs(self) -> int:
        added = 0
        for column in (c for c in self.leads if c in self.bends and self.cutoffs[c] < 2):
            size, threshold = sharpest_step(self.draft.values[column], self.fit.residuals)
            self.cutoffs[column] += 1 if size > STEP else 2
            if size > STEP:
                self.draft.add(Cutoff(column, threshold), f"detail:step {len(self.draft.labels)}")
                added += 1
        return added

    def _add_fine_bends(self) -> int:
        before = len(self.fine)
        for column, axis in list(self.fine.items()):
            values = replace(axis, table=axis.table[:8]).look_up(self.draft.values[column])
            if z_excess(z_statistics(values, self.fit.residuals)) > 3.5:
                self.draft.add(Bends(column, self.fine.pop(column)), f"detail:{column}")
        return before - len(self.fine)

    def _add_pairs(self) -> int:
        bent = [column for column in self.leads if column in self.bends]
        columns = np.r_[self.pool, [self.bends[column][0] for column in bent]].astype(int)
        owner, values = np.r_[self.pool, bent].astype(int), self.draft.values[columns]
        signals = self.fit.signals
        z = np.max([z_statistics(values * signal, values) for signal in signals], axis=0)
        family = self.draft.lines.families[owner]
        related = (owner[:, None] == owner) | ((family[:, None] == family) & (family > 0))
        z[related | np.tri(len(z), dtype=bool)] = 0
        passing = np.argwhere(z > _threshold(int(np.count_nonzero(z)) * len(signals)))
        before = len(self.paired)
        for i, j in passing[_ranked(z[tuple(passing.T)])]:
            pair = (min(owner[i], owner[j]), max(owner[i], owner[j]))
            if pair in self.paired or len(self.paired) >= min(before + 4, MOST_PAIRS):
                continue
            self.paired.add(pair)
            for column in pair:
                if column not in self.bends:
                    self._add_bends(column, self._axis(column))
            sides = [np.r_[column, self.bends.get(column, [])[:3]].astype(int) for column in pair]
            left, right = (side.ravel() for side in np.meshgrid(*sides))
            labels = [f"product:{pair}"] + [f"product:{pair} curved"] * (len(left) - 1)
            self.draft.add(Products(left, right), *labels)
        return len(self.paired) - before

    def add_modifiers(self) -> None:
        """Let the effect of the treatment vary with the covariates."""
        draft, bends = self.draft, self.dose_bends
        if not len(self.slopes):
            return
        dose_columns = np.r_[self.slopes, bends]
        signals = draft.centred(draft.dose_values[dose_columns]) * self.fit.unmodified
        z = z_statistics(draft.values, signals)
        curves = np.array([self.bends[c][0] for c in self.leads if c in self.bends], dtype=int)
        if not len(bends):  # with no curve to pay for, many more covariates can be afforded
            draft.cross(self.pool[:60], self.slopes, "modifier:others")
        for slope in self.even_slopes:
            draft.cross(self.leads, [slope], f"modifier:leads by {draft.kinds[slope]}")
            draft.cross(curves, [slope], f"modifier:curves by {draft.kinds[slope]}")
        if self._may_matter(draft.values[self.leads], signals[len(self.slopes) :]):
            draft.cross(self.leads, bends[:2], "modifier:leads by bend")
        # Single products that stand out get variances of their own.
        strength = z.max(1)
        strength[self.indices] = 0
        for column in _ranked(strength)[:6]:
            if strength[column] > _threshold(z.size):
                draft.cross([column], self.slopes, f"modifier:{column}")
                draft.cross([column], bends, f"modifier:{column} by bend")
                draft.cross(self.bends.get(column, []), self.slopes, f"modifier:{column} curved")

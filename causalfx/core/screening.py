"""Choose the first stage's features on the pilot rows.

Every covariate enters linearly. Curves and products go to those that predict the outcome *or*
the treatment, since a term that is weak in one and strong in the other still confounds.
"""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from causalfx.core import ridge
from causalfx.core.axes import Axis
from causalfx.core.dose_basis import DoseBasis
from causalfx.core.features import (
    Bends,
    Combinations,
    Covariates,
    Features,
    Lines,
    Products,
    Stage,
    Steps,
)
from causalfx.rows import Array, Sample

LEADS = 12  # covariates that get curves, unless more of them show a need
COARSE = 4  # bends that every lead gets
PAIRED = 6  # leads whose products all enter
MOST_PAIRS = 10
PAIR_POOL = 150
STRONG = 4.0  # the z statistic from which a feature gets a prior variance of its own
OUTCOME_INDEX = True


def choose_features(sample: Sample, doses: DoseBasis, steps: Steps | None = None) -> Features:
    """Build the features in rounds, each screened against what the last one left unexplained."""
    draft = _Draft(sample, doses)
    if len(draft.values):
        draft.add_curves()
        draft.add_detail()
        draft.add_indices()
        draft.add_modifiers()
    if steps is not None:
        draft.cross(draft.add(steps, "steps"), draft.slopes, "modifier:steps")
    return draft.features()


def z_statistics(left: Array, right: Array) -> Array:
    """Self-normalised sums of products of each pair of lines, which heavy tails cannot inflate."""
    return np.abs(left @ right.T) / np.sqrt(left**2 @ (right**2).T + 1e-300)


def _threshold(candidates: int) -> float:
    """A size that the largest of so many null statistics seldom reaches."""
    return np.sqrt(2 * np.log(candidates + 1)) + 0.6


def _ranked(strength: Array) -> Array:
    return np.argsort(-strength.round(6), kind="stable")


class _Draft:
    """Features under construction, with their values on the pilot."""

    def __init__(self, sample: Sample, doses: DoseBasis) -> None:
        self.rows = rows = sample.pilot
        self.count = sample.count
        self.weight = rows.weight * rows.weight.sum() / (rows.weight @ rows.weight)
        self.share = rows.weight / rows.weight.sum()
        self.doses, self.kinds, self.dose_values = doses, doses.kinds, doses(rows.dose)
        self.slopes = np.flatnonzero(np.isin(self.kinds, ["line", "warped", "jump"]))
        self.dose_bends = np.flatnonzero(self.kinds == "bend")
        self.lines = Lines.fit(rows, sample.layout)
        values = self.lines(rows)
        self.means = values @ self.share
        self.values = values - self.means[:, None]
        self.stages: list[Stage] = []
        self.labels = [f"linear:{family}" for family in self.lines.families]
        self.products: dict[tuple[int, int], str] = {}
        self.bends: dict[int, Any] = {}
        self.axes: dict[int, Axis] = {}
        # The outcome, then the treatment in the forms that are screened against.
        straight = "warped" if "warped" in self.kinds and len(rows.dose.T) == 1 else "line"
        targets = np.vstack([rows.outcome, self.dose_values[self.kinds == straight]])
        targets = targets - (targets @ self.share)[:, None]
        self.targets = targets / np.maximum(targets.std(1), 1e-300)[:, None]

    def add(self, stage: Stage, *labels: str) -> Array:
        """Append a stage, with one label for all its features or one for each."""
        new = np.empty((stage.size, len(self.rows)))
        stage.fill(self.values, self.rows, new)
        means = new @ self.share
        self.stages.append(stage)
        self.labels += list(labels) * (stage.size if len(labels) == 1 else 1)
        self.means = np.r_[self.means, means]
        self.values = np.vstack([self.values, new - means[:, None]])
        return np.arange(len(self.values) - stage.size, len(self.values))

    def cross(self, columns: Any, dose_columns: Any, label: str) -> None:
        self.products |= {(int(d), int(c)): label for d in dose_columns for c in columns}

    def fit(self) -> None:
        """Rough fits of the outcome and the treatment on the features so far."""
        features = self.features()
        values = np.vstack([self.dose_values, self.values, self._product_values(features)])
        root = np.sqrt(self.weight)
        scaled = values * root
        gram, cross = scaled @ scaled.T, scaled @ (self.targets * root).T
        covariates = np.r_[0, np.arange(len(values))[features.covariate_part]]
        self.coef = np.zeros((len(self.targets), len(values)))
        self.z = np.zeros_like(self.coef)
        self.used = 0.0
        for line, target in enumerate(self.targets):
            own = covariates if line else np.arange(len(values))
            square = self.weight @ target**2
            moments = ridge.Moments(gram[np.ix_(own, own)], cross[own, line], square, root @ root)
            prior = ridge.tune(moments, features.block[own], steps=3)
            inverse = ridge.inverse_root(moments.gram, prior.ratio)
            variance = np.einsum("ij,ij->j", inverse, inverse)
            self.coef[line, own] = inverse.T @ (inverse @ moments.cross)
            self.z[line, own] = np.abs(self.coef[line, own]) / np.sqrt(prior.noise * variance)
            self.used = max(self.used, float(np.sum(1 - variance / prior.ratio)))
        self.residuals = (self.targets - self.coef @ values) * self.weight
        # What is left of the outcome, times the treatment, points to what modifies the effect.
        self.signals = np.vstack([self.residuals, self.residuals[0] * self.residuals[1:]])
        self.coef, self.z = (
            self.coef[:, features.covariate_part],
            self.z[:, features.covariate_part],
        )

    def _product_values(self, features: Features) -> Array:
        return self.values[features.left] * self.dose_values[features.right]

    def add_curves(self) -> None:
        """Pick the leading covariates, and give each a few bends."""
        self.fit()
        self.linear_coef, self.linear_used = self.coef, self.used
        lines, numeric = self.values, self.lines.families == 0
        squares = np.minimum(lines**2, 9) * numeric[:, None]
        curved = z_statistics(squares - (squares @ self.share)[:, None], self.signals).max(1)
        modifies = z_statistics(lines, self.signals).max(1)
        strength = np.maximum(self.z.max(0), np.maximum(curved, modifies))
        for column in _ranked(self.z[0])[:LEADS]:
            if self.z[0, column] > 2 * STRONG and numeric[column]:
                self.labels[column] = "linear:strong"
        order = _ranked(strength)
        self.pool = order[:PAIR_POOL]
        needed = np.sum(np.maximum(curved, modifies) > STRONG)
        wanted = len(lines) if len(lines) <= LEADS else np.clip(np.sum(strength > 3), 4, LEADS)
        self.leads = order[: max(wanted, min(needed, 3 * LEADS))]
        for column in self.leads:
            self._add_bends(column, "curve")

    def _add_bends(self, column: int, role: str) -> None:
        values = self.values[column]
        distinct = len(np.unique(values[:2000].round(9)))
        if distinct < 3 or column in self.bends:
            return
        limits = np.array([values.min(), values.max()])
        rank = int(np.clip(12 * (self.count / 1000) ** 0.2, 8, 32))
        axis = self.axes[column] = Axis.fit(values, limits, min(rank, distinct - 2))
        table = axis.table[:COARSE]
        labels = [f"{role}:{column}"] * len(table)
        if axis.warp.bent:  # an effect may be straight on the warped scale
            places = np.linspace(0, 1, table.shape[1])
            own = axis.place(values)
            line = (places - own.mean()) / own.std()
            table, labels = np.vstack([line, table]), [f"{role}:warp {column}", *labels]
        self.bends[column] = self.add(Bends(column, replace(axis, table=table)), *labels)

    def add_detail(self) -> None:
        """Add finer bends and products of pairs, where the residuals ask for them."""
        self.paired: set[tuple[int, int]] = set()
        for _ in range(3):
            self.fit()
            if not self._add_fine_bends() + self._add_pairs():
                break
        # Products too weak to be seen one by one can still confound together.
        rest = [p for p in combinations(sorted(self.leads[:PAIRED]), 2) if p not in self.paired]
        if rest:
            self.add(Products(*np.transpose(rest)), "product:all")

    def _add_fine_bends(self) -> int:
        added = 0
        for column, axis in list(self.axes.items()):
            if axis.rank > COARSE:
                fine = replace(axis, table=axis.table[COARSE:])
                z = z_statistics(fine.look_up(self.values[column])[:8], self.residuals)
                if np.max(np.sum(z**2 - 1, axis=0)) > 14:
                    self.add(Bends(column, fine), f"detail:{column}")
                    del self.axes[column]
                    added += 1
        return added

    def _add_pairs(self) -> int:
        bent = [column for column in self.leads if column in self.bends]
        columns = np.r_[self.pool, [self.bends[column][0] for column in bent]].astype(int)
        owner = np.r_[self.pool, bent].astype(int)
        values = self.values[columns]
        z = np.max([z_statistics(values * signal, values) for signal in self.signals], axis=0)
        family = self.lines.families[owner]
        related = (owner[:, None] == owner) | ((family[:, None] == family) & (family > 0))
        z[related | np.tri(len(z), dtype=bool)] = 0
        passing = np.argwhere(z > _threshold(np.count_nonzero(z) * len(self.signals)))
        before = len(self.paired)
        for i, j in passing[_ranked(z[tuple(passing.T)])]:
            pair = (min(owner[i], owner[j]), max(owner[i], owner[j]))
            if pair in self.paired or len(self.paired) >= min(before + 4, MOST_PAIRS):
                continue
            self.paired.add(pair)
            for column in pair:
                self._add_bends(column, "curve")
            sides = [np.r_[column, self.bends.get(column, [])[:3]].astype(int) for column in pair]
            left, right = (side.ravel() for side in np.meshgrid(*sides))
            labels = [f"product:{pair}"] + [f"product:{pair} curved"] * (len(left) - 1)
            self.add(Products(left, right), *labels)
        return len(self.paired) - before

    def add_indices(self) -> None:
        """Add the predictions of the treatment, and perhaps of the outcome, as covariates.

        Shrinking along the treatment's prediction would leak confounding into the effect.
        """
        lines = len(self.linear_coef.T)
        self.indices: list[int] = []
        for weights in self.linear_coef[1:4]:
            self._add_index(weights, "index", least=1e-3, curved=True)
        for weights in self.coef[1:4]:
            self._add_index(np.r_[np.zeros(lines), weights[lines:]], "index", 0.15, curved=False)
        # The outcome's own prediction adds more noise to a curve than it removes.
        if not len(self.dose_bends) and self.linear_used < len(self.rows) / 8 and OUTCOME_INDEX:
            self._add_index(self.linear_coef[0], "hidden", least=0.3, curved=True)

    def _add_index(self, weights: Array, role: str, least: float, curved: bool) -> None:
        spread = np.std(weights @ self.values[: len(weights)])
        if spread > least:
            (index,) = self.add(Combinations(weights[None] / spread), f"{role}:{len(self.indices)}")
            self.indices.append(index)
            if curved:
                self._add_bends(index, "index curve")

    def add_modifiers(self) -> None:
        """Let the effect of the treatment vary with the covariates."""
        if not len(self.slopes):
            return
        bends = self.dose_bends
        curves = np.array([self.bends[c][0] for c in self.leads if c in self.bends])
        if not len(bends):  # with no curve to pay for, many more covariates can be afforded
            self.cross(self.pool[:60], self.slopes, "modifier:others")
        for slope in self.slopes:
            kind = self.kinds[slope]
            self.cross(self.leads, [slope], f"modifier:leads by {kind}")
            self.cross(curves, [slope], f"modifier:curves by {kind}")
            for index in self.indices:
                self.cross([index], [slope], f"index modifier:{index} by {kind}")
                self.cross(self.bends.get(index, [])[:3], [slope], f"modifier:{index}s by {kind}")
        self.cross(self.leads, bends[:2], "modifier:leads by bend")
        for index in self.indices:
            self.cross([index], bends, f"index modifier:{index} by bend")
        # Single products that stand out get variances of their own.
        treatment = self.dose_values[np.r_[self.slopes, bends]]
        treatment = treatment - (treatment @ self.share)[:, None]
        z = z_statistics(self.values, treatment * self.residuals[0]).max(1)
        z[self.indices] = 0
        for column in _ranked(z)[:6]:
            if z[column] > _threshold(z.size * len(treatment)):
                self.cross([column], self.slopes, f"modifier:{column}")
                self.cross([column], bends, f"modifier:{column} by bend")
                self.cross(self.bends.get(column, []), self.slopes, f"modifier:{column} curved")

    def features(self) -> Features:
        """A label names a block, and the part before its colon is the block's role."""
        products = sorted(self.products)
        right, left = np.array(products, dtype=int).reshape(-1, 2).T
        straight = ("constant", "line", "warped", "jump")
        labels = [f"{'line' if kind in straight else 'bend'}:{kind}" for kind in self.kinds]
        labels += self.labels + [self.products[pair] for pair in products]
        numbers: dict[str, int] = {}
        block = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
        roles = np.array([label.partition(":")[0] for label in labels])
        covariates = Covariates(self.lines, tuple(self.stages), self.means)
        return Features(self.doses, covariates, left, right, block, roles)

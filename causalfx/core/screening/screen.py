"""The covariates that lead, their bends, and the indices that sum them.

Every covariate enters linearly. Curves go to those that predict the outcome *or* the treatment,
since a term that is weak in one and strong in the other still confounds.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from causalfx.core.axes import Axis
from causalfx.core.dose_basis import DoseBasis
from causalfx.core.features import Bends, Combinations, Cutoff
from causalfx.core.screening.draft import Draft
from causalfx.core.screening.signals import ranked, z_excess, z_statistics
from causalfx.rows import Array, Sample

LEADS = 12  # covariates that get curves, unless more of them show a need
COARSE = 4  # bends that every lead gets
CROSSED = 3  # of those, how many enter products at 1,000 rows
QUIET = 0.2  # noise below this share of the variance is as good as more rows
POOL = 150  # covariates that are searched for products
STRONG = 4.0  # a z statistic that chance does not give


class Screen:
    """A draft, and what is known about its columns. `fit` is the latest rough fit."""

    def __init__(self, sample: Sample, doses: DoseBasis) -> None:
        self.draft, self.sample = Draft(sample, doses), sample
        self.slopes = np.flatnonzero(np.isin(doses.kinds, ["line", "warped", "jump"]))
        # A product with a skewed dose is best known on its warped scale, where no row is far out.
        skewed = np.r_[doses.kinds[1:] == "warped", False]
        self.even_slopes = self.slopes[~skewed[self.slopes]]
        self.dose_bends = np.flatnonzero(doses.kinds == "bend")
        self.bends: dict[int, list[int]] = {}
        self.fine: dict[int, Axis] = {}  # the bends that each column has yet to get
        self.cutoffs: dict[int, list[int]] = defaultdict(list)
        self.owners: dict[int, int] = {}  # the column of which a bend or a cutoff is a function
        self.indices: list[int] = []

    @property
    def depth(self) -> int:
        """Further bends for products. Without them, bias outgrows noise in large or clean data."""
        # Only a curve needs more of them for more rows, since scores are doubly robust.
        rows = self.sample.count if len(self.dose_bends) else min(self.sample.count, 2000)
        worth = rows / 1000 * max(QUIET / max(self.fit.noise, 1e-9), 1)
        return int(np.clip(CROSSED * worth**0.16, CROSSED, 8)) - CROSSED

    def may_matter(self, values: Array, signals: Array) -> bool:
        """With few rows every block is kept, in case. With many, one that the pilot cannot see
        in either the outcome or the treatment confounds too little to be worth its time."""
        return self.sample.small or z_excess(z_statistics(values, signals)) > 2.5

    def add_curves(self) -> None:
        """Pick the leading covariates, and give each a few bends."""
        draft = self.draft
        self.fit = draft.fit()
        self.linear_coef = self.fit.coef
        lines, numeric = draft.values, draft.lines.families == 0
        squares = draft.centred(np.minimum(lines**2, 9) * numeric[:, None])
        signals = self.fit.signals
        missed = np.maximum(z_statistics(squares, signals), z_statistics(lines, signals)).max(1)
        strength = np.maximum(self.fit.z.max(0), missed)
        for column in ranked(self.fit.z[0])[:LEADS]:
            if self.fit.z[0, column] > 2 * STRONG and numeric[column]:
                draft.labels[column] = "linear:strong"
        order = ranked(strength)
        wanted = len(lines) if len(lines) <= LEADS else np.clip(np.sum(strength > 3), 4, LEADS)
        self.leads = order[: max(wanted, min(np.sum(missed > STRONG), 3 * LEADS))]
        self.pool = order[:POOL]
        self.waiting = {column: self._axis(column) for column in self.leads}
        if self.sample.small:
            self.add_waiting_bends()

    def add_waiting_bends(self) -> int:
        before, signals = len(self.bends), self.fit.signals
        for column, axis in list(self.waiting.items()):
            if axis is None:
                continue
            wider = Bends(column, replace(axis, table=axis.table[: 3 * COARSE]))
            values = np.empty(0) if self.sample.small else self.draft.preview(wider)[0]
            if self.may_matter(values[:COARSE], signals) or self.may_matter(values, signals):
                self.add_bends(column)
        return len(self.bends) - before

    def _axis(self, column: int) -> Axis | None:
        values = self.draft.values[column]
        distinct = len(np.unique(values[:: len(values) // 2000 + 1].round(9)))
        rank = min(int(np.clip(12 * (self.sample.count / 1000) ** 0.2, 8, 32)), distinct - 2)
        return Axis.fit(values, np.array([values.min(), values.max()]), rank) if rank > 0 else None

    def add_bends(self, column: int, role: str = "curve") -> None:
        axis = self.waiting.pop(column) if column in self.waiting else self._axis(column)
        if axis is None:
            return
        table, labels = axis.table[:COARSE], [f"{role}:{column}"] * min(axis.rank, COARSE)
        if axis.warp.bent:  # an effect may be straight on the warped scale
            own = axis.place(self.draft.values[column])
            table = np.vstack([(np.linspace(0, 1, table.shape[1]) - own.mean()) / own.std(), table])
            labels.insert(0, f"{role}:warp {column}")
        self.bends[column] = self._add_forms(Bends(column, replace(axis, table=table)), *labels)
        self.fine[column] = replace(axis, table=axis.table[COARSE:])

    def add_fine_bends(self, column: int, count: int) -> None:
        axis = self.fine[column]
        if len(axis.table[:count]):
            finer = Bends(column, replace(axis, table=axis.table[:count]))
            self.bends[column] += self._add_forms(finer, f"detail:{column}")
            self.fine[column] = replace(axis, table=axis.table[count:])

    def add_cutoff(self, column: int, threshold: float) -> None:
        label = f"detail:step {len(self.draft.labels)}"
        self.cutoffs[column] += self._add_forms(Cutoff(column, threshold), label)

    def _add_forms(self, stage: Bends | Cutoff, *labels: str) -> list[int]:
        added = self.draft.add(stage, *labels).tolist()
        self.owners |= dict.fromkeys(added, stage.source)
        return added

    def crossed_bends(self, column: int) -> list[int]:
        """The bends of a column that is known to interact, as many as the rows can support."""
        if column not in self.bends:
            self.add_bends(column)
        if column in self.bends:
            self.add_fine_bends(column, max(CROSSED + self.depth - len(self.bends[column]), 0))
        return self.bends.get(column, [])[: CROSSED + self.depth]

    def add_indices(self) -> None:
        """Add the linear predictions of the treatment, and perhaps of the outcome, as covariates.

        Shrinking along the treatment's prediction would leak confounding into the effect.
        """
        honest = self.fit.used < len(self.draft.rows) / 8  # or else they are mostly fitted noise
        for weights in self.fit.coef[1:4]:
            self.add_index(weights, "index", least=1e-3, curved=honest)
        # The outcome's own prediction adds more noise to a curve than it removes. It also holds
        # each row's own noise, which cross-fitting cannot take out, so it must be a lean one.
        if self.fit.used < len(self.draft.rows) / 15 and not len(self.dose_bends):
            self.add_index(self.fit.coef[0], "index", least=0.3, curved=True)

    def add_index(self, weights: Array, role: str, least: float, curved: bool) -> None:
        draft = self.draft
        spread = np.std(weights @ draft.values[: len(weights)])
        if spread <= least:
            return
        (index,) = draft.add(Combinations(weights[None] / spread), f"{role}:{len(self.indices)}")
        self.indices.append(index)
        if curved:
            self.add_bends(index, "index curve")
        draft.cross([index], self.dose_bends, f"index modifier:{index} by bend")
        for slope in self.even_slopes:
            kind, bends = draft.kinds[slope], self.bends.get(index, [])[:CROSSED]
            draft.cross([index], [slope], f"index modifier:{index} by {kind}")
            draft.cross(bends, [slope], f"modifier:{index} bent by {kind}")

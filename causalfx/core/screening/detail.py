"""Steps, finer bends, products of pairs, curved sums and rules, as the residuals ask."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from causalfx.core.features import Products
from causalfx.core.sandwich import effective_units
from causalfx.core.screening.rules import strongest_rule
from causalfx.core.screening.screen import COARSE, CROSSED, Screen
from causalfx.core.screening.signals import (
    chance_bound,
    ranked,
    sharpest_step,
    z_excess,
    z_statistics,
)
from causalfx.core.screening.single_index import most_bent, promise, pursue, whitener

ROUNDS = 12
PAIRED = 6  # leads whose products all enter
MOST_PAIRS = 10
STEP = 20.0  # the squared z statistics from which a covariate gets a step
MOST_STEPS = 2  # in one covariate
RULE = 36.0  # the squared z statistics from which a rule is added
RULED = 8  # leads that a rule may use
MOST_SUMS = 3
MOST_SUMMED = 40  # covariates in a curved sum
FEW_SUMMED = 3.5  # a sum of fewer may really be a pair, while one of more shows in all its pairs
FINE = 8  # bends that are tested at a time


class Detail:
    """The search for them, which remembers what it has added or ruled out."""

    def __init__(self, screen: Screen) -> None:
        self.screen, self.draft = screen, screen.draft
        self.paired: set[tuple[int, int]] = set()
        self.stepless: set[int] = set()
        self.sums = 0

    def add(self) -> None:
        """Each round is screened against what the last one left unexplained."""
        screen = self.screen
        for _ in range(ROUNDS):
            screen.fit = self.draft.fit()
            if screen.add_waiting_bends() or self._add_cutoffs():
                continue
            summed = self._add_curved_sum()
            if summed > FEW_SUMMED or summed + self._add_fine_bends() + self._add_pairs():
                continue
            if not self._add_rule():
                break
        self._add_weak_products()
        self._add_curved_indices()

    def _add_weak_products(self) -> None:
        """Products too weak to be seen one by one can still confound together."""
        screen, draft = self.screen, self.draft
        rest = [p for p in combinations(sorted(screen.leads[:PAIRED]), 2) if p not in self.paired]
        products = Products(*np.reshape(rest, (-1, 2)).T.astype(int))
        if rest and screen.may_matter(draft.preview(products)[0], screen.fit.residuals):
            draft.add(products, "product:all")

    def _add_curved_indices(self) -> None:
        """What the treatment's prediction owes to curves is a direction that confounds too."""
        screen, roles = self.screen, ("curve", "detail", "product", "fine product")
        curves = [label.startswith(roles) for label in self.draft.labels]
        for weights in screen.fit.coef[1:4]:
            screen.add_index(weights * curves[: len(weights)], "curved index", 0.15, curved=False)

    def _add_cutoffs(self) -> int:
        screen, added = self.screen, 0
        for column in (c for c in screen.leads if c in screen.bends and c not in self.stepless):
            size, threshold = sharpest_step(self.draft.values[column], screen.fit.residuals)
            if size > STEP:
                screen.add_cutoff(column, threshold)
                added += 1
            if size <= STEP or len(screen.cutoffs[column]) == MOST_STEPS:
                self.stepless.add(column)
        return added

    def _add_curved_sum(self) -> float:
        """Add a weighted sum of covariates along which the treatment or the outcome still bends.

        Returns the effective number of covariates in it, or 0 if there is none.
        """
        screen, draft = self.screen, self.draft
        columns = screen.pool[: min(MOST_SUMMED, len(draft.rows) // 12)]
        if self.sums == MOST_SUMS or len(columns) < 2:
            return 0
        whiten = whitener(draft.values[columns])
        lines, ones = whiten.T @ draft.values[columns], np.ones((1, len(draft.rows)))
        # Pursuing pure noise lowers the deviance by three or four for each covariate.
        chance = max(3 * len(columns) + 20, 5 * len(columns))
        predictions = screen.linear_coef @ draft.values[: len(draft.lines.families)]
        for target, residual in reversed(list(enumerate(screen.fit.residuals))):
            # A small miss in the treatment confounds little unless the outcome shows it too.
            least = chance * (3 if target else 1)
            for start in (lines @ predictions[target], most_bent(lines, residual)):
                if promise(lines, start, residual) < 0.4 * least:
                    continue
                extend = draft.extender(screen.fit, target)
                weights, gain = pursue(lines, start, ones, extend, least)
                if gain <= least:
                    continue
                if target == 0:  # the outcome's curve may differ with the treatment
                    factors = np.vstack([ones, draft.dose_values[screen.even_slopes[:1]]])
                    weights = pursue(lines, weights, factors, extend, 0)[0]
                on_lines = np.bincount(columns, whiten @ weights)
                screen.add_index(on_lines, "index", least=0, curved=True)
                self.sums += 1
                return effective_units(on_lines**2)
        return 0

    def _add_fine_bends(self) -> int:
        added = 0
        for column, axis in list(self.screen.fine.items()):
            values = replace(axis, table=axis.table[:FINE]).look_up(self.draft.values[column])
            if z_excess(z_statistics(values, self.screen.fit.residuals)) > 3.5:
                # All the rows can make out bends about twice as fine as the pilot can.
                z = z_statistics(axis.look_up(self.draft.values[column]), self.screen.fit.residuals)
                seen = np.flatnonzero(z.max(1) > 3.5).max(initial=0) + 1
                self.screen.add_fine_bends(column, max(2 * seen + COARSE, FINE))
                added += 1
        return added

    def _add_pairs(self) -> int:
        screen, draft = self.screen, self.draft
        bent = [column for column in screen.leads if column in screen.bends]
        columns = np.r_[screen.pool, [screen.bends[column][0] for column in bent]].astype(int)
        owner, values = np.r_[screen.pool, bent].astype(int), draft.values[columns]
        signals = screen.fit.signals
        z = np.max([z_statistics(values * signal, values) for signal in signals], axis=0)
        family = draft.lines.families[owner]
        related = (owner[:, None] == owner) | ((family[:, None] == family) & (family > 0))
        z[related | np.tri(len(z), dtype=bool)] = 0
        passing = np.argwhere(z > chance_bound(int(np.count_nonzero(z)) * len(signals)))
        before = len(self.paired)
        for i, j in passing[ranked(z[tuple(passing.T)])]:
            pair = (min(owner[i], owner[j]), max(owner[i], owner[j]))
            if pair not in self.paired and len(self.paired) < min(before + 4, MOST_PAIRS):
                self.paired.add(pair)
                self._add_products(*pair)
        return len(self.paired) - before

    def _add_products(self, first: int, second: int) -> None:
        screen, label = self.screen, f"product:{first} by {second}"
        smooth = [[column, *screen.crossed_bends(column)] for column in (first, second)]
        left, right = (side.ravel() for side in np.meshgrid(*smooth))
        order = np.maximum(*np.meshgrid(*map(np.arange, map(len, smooth)))).ravel()
        labels = np.where(order > CROSSED, f"fine {label}", f"{label}, curved").tolist()
        self.draft.add(Products(left, right), label, *labels[1:])
        if screen.cutoffs[first] or screen.cutoffs[second]:
            stepped = [screen.cutoffs[column] or [column] for column in (first, second)]
            left, right = (side.ravel() for side in np.meshgrid(*stepped))
            self.draft.add(Products(left, right), f"{label}, stepped")

    def _add_rule(self) -> bool:
        screen, draft = self.screen, self.draft
        rule, strength = strongest_rule(draft.values, screen.leads[:RULED], screen.fit.residuals)
        if rule is None or strength < RULE:
            return False
        draft.add(rule, f"detail:rule {len(draft.labels)}")
        return True

"""The result of Subgroups.policy()."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfx.core.inference.estimates import check_level
from causalfx.core.policy.gain import Plans
from causalfx.core.policy.planner import Assignment
from causalfx.core.trees.partition import Partition
from causalfx.data.chunks import one_blas_thread
from causalfx.data.rows import Array, Rows
from causalfx.errors import CausalfxError, check_option
from causalfx.formula.design import Description
from causalfx.formula.source import Source
from causalfx.report import curve_plots, numbers
from causalfx.report.labels import Labels
from causalfx.report.parts import Notes, Table
from causalfx.report.summary import Summary
from causalfx.results import common, labelled
from causalfx.results.groups import per_row
from causalfx.results.groups.rules import Rules

VERSUS = ["no one", "everyone", "random"]
PLOTTED_BUDGETS = np.arange(11) / 10


class Policy(common.Reported):
    """A short rule for whom to treat, and with which arm. Printing it prints its summary.

    Examples
    --------
    >>> from causalfx import datasets, subgroups
    >>> trial = datasets.simulate("step", 2000)
    >>> policy = subgroups(trial.formula, trial.data).policy(budget=0.3)
    >>> "x4" in str(policy)
    True
    """

    def __init__(
        self,
        about: Description,
        source: Source,
        partition: Partition,
        warnings: tuple[str, ...],
        cost: float,
        budget: float | None,
        goal: str,
        max_depth: int,
    ) -> None:
        _check(cost, budget, goal, max_depth)
        self._about, self._source, self._partition = about, source, partition
        self._cost, self._budget, self._goal = cost, budget, goal
        with one_blas_thread():
            self._plans = Plans(partition, cost, 1 if goal == "max" else -1, max_depth)
            self._rule = self._plans.rule(budget or 1.0)
            self._gains = self._plans.gains({budget or 1.0: self._rule})
        self._words = Rules(about.encoder, self._plans.rows.splitters)
        self.nobs, self.warnings = about.nobs, warnings

    def assign(self, data: Any = None) -> pd.Series:
        """Each row's treatment, in the data's own labels. It is missing for an incomplete row.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> policy = subgroups(trial.formula, trial.data).policy(budget=0.3)
        >>> bool(0.2 < policy.assign().mean() <= 0.3)
        True
        """
        treatment = self._about.treatments[0]
        encoder = self._about.encoder.restricted(self._rule.tree.columns(), False)
        sample = self._partition.study.sample
        labels = pd.Series(treatment.levels).to_numpy()
        measure = partial(_arms_of, self._rule, treatment.name, labels)
        return per_row.answer(data, self._source, sample, encoder, measure)[treatment.name]

    def conf_int(self, *, level: float = 0.95) -> pd.DataFrame:
        """The rule's gain for each row of the population, net of cost, against three others.

        `versus` is treating "no one", "everyone", or as many at "random". With several arms,
        everyone gets the best one. Under ``goal="min"`` a gain is a fall in the outcome.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> subgroups(trial.formula, trial.data).policy().conf_int().versus.tolist()
        ['no one', 'everyone', 'random']
        """
        return common.estimates_table({"versus": VERSUS}, self._gains, level)

    def summary(self, *, level: float = 0.95) -> Summary:
        """The rule, and what it gains.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> print(subgroups(trial.formula, trial.data).policy().summary().title)
        Who should get which w, to raise y most?
        """
        about, rows, rule = self._about, self._plans.rows, self._rule
        treatment, outcome = about.treatments[0], common.outcome_words(about)
        verb = "raise" if self._goal == "max" else "lower"
        terms = f"Each treatment costs {self._cost:g}, in units of {outcome}."
        if self._budget is not None:
            terms += f" At most {100 * self._budget:g}% can be treated."
        if (study := self._partition.study).population != "all":
            terms += f" Shares and gains are among {common.population_words(about, study)}."
        method = "The gains allow for the same rows having chosen the rule, by cross-validation."
        head = [
            ("Rows", common.rows_words(about), ""),
            ("Terms", terms, ""),
            ("Method", method, ""),
        ]
        shares = self._plans.shares(rule.tree.assign(rows))
        lines = [
            [self._words(path), numbers.label(treatment.levels[arm]), numbers.percent(share)]
            for path, arm, share in zip(rule.tree.leaves(), rule.arms, shares)
        ]
        best = f"{treatment.name} = {numbers.label(treatment.levels[self._plans.best_arm])}"
        others = ["no one", f"everyone, with {best}", "as many at random"]
        gains = common.printed_estimates(
            self.conf_int(level=level),
            {"Against treating": others},
            "Net gain for each row",
            f"{100 * level:g}% interval",
            1,
        )
        parts: list[Any] = [
            Notes(head),
            Table(["If", f"Give {treatment.name}", "Share"], lines, 1),
            gains,
        ]
        summary = Summary(
            f"Who should get which {treatment.name}, to {verb} {outcome} most?",
            parts
            + common.paragraphs("Warning", self.warnings)
            + common.paragraphs("Assumes", [common.assumption(about)]),
        )
        return self._rewordable(summary, level=level)

    def plot(
        self, ax: Any = None, *, level: float = 0.95, labels: Mapping[str, str] | None = None
    ) -> Any:
        """Draw the gain of the best rule under each budget, with a band. Returns the Axes.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 500)
        >>> subgroups(trial.formula, trial.data).policy().plot().get_xlabel()
        'Budget: the largest share treated'
        """
        check_level(level)
        with one_blas_thread():
            rules = {budget: self._plans.rule(budget) for budget in PLOTTED_BUDGETS.tolist()}
            gains = self._plans.gains(rules)[:: len(VERSUS)]
        interval, band = (np.array(gains.interval(level, uniform)) for uniform in (False, True))
        line = curve_plots.Series("Estimate", PLOTTED_BUDGETS, gains.value, interval, band)
        gain = f"Net gain in {common.outcome_words(self._shown(labels)._about)} for each row"
        return curve_plots.curves(
            ax, [line], ("Budget: the largest share treated", gain, None), level
        )

    def _relabelled(self, labels: Labels) -> Self:
        about = labelled.description(self._about, labels)
        words = replace(self._words, encoder=about.encoder, quoted=False)
        return self._with(_about=about, _words=words, warnings=tuple(map(labels, self.warnings)))


def _arms_of(rule: Assignment, name: str, labels: Array, rows: Rows) -> dict[str, Array]:
    return {name: labels[rule(rows)]}


def _check(cost: Any, budget: Any, goal: str, max_depth: Any) -> None:
    check_option("goal", goal, ["max", "min"])
    if not isinstance(cost, Real) or not 0 <= float(cost) < np.inf:
        raise CausalfxError(f"cost is zero or more, in the outcome's units; not {cost!r}.")
    if budget is not None and (not isinstance(budget, Real) or not 0 < float(budget) <= 1):
        raise CausalfxError(
            f"budget is the largest share treated, over 0 and at most 1, as in budget=0.25; not "
            f"{budget!r}."
        )
    if max_depth not in (1, 2):
        raise CausalfxError(
            f"max_depth is 1 or 2, so that the rule stays short; not {max_depth!r}."
        )

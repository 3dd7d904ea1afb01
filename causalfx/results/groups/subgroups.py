"""The result of subgroups() and partition()."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfx.core.diagnostics.sensitivity import Estimand
from causalfx.core.inference.estimates import Estimates, check_level, wald_test
from causalfx.core.trees.estimation import ByScores
from causalfx.core.trees.partition import Partition
from causalfx.errors import CausalfxError, DataError, check_count, check_option
from causalfx.formula.design import Description
from causalfx.formula.source import Source
from causalfx.report.labels import Labels
from causalfx.report.summary import Summary
from causalfx.results import labelled, panel
from causalfx.results.checks.diagnostics import Diagnostics
from causalfx.results.checks.sensitivity import Sensitivity
from causalfx.results.common import (
    Reported,
    key_name,
    outcome_words,
    tests_table,
    warn,
)
from causalfx.results.groups import per_row, views
from causalfx.results.groups.along import curve_along
from causalfx.results.groups.named import check_not_predicted, own_leaves
from causalfx.results.groups.policy import Policy
from causalfx.results.groups.rules import Rules
from causalfx.results.groups.stability import recurrences
from causalfx.results.groups.tables import Tables
from causalfx.results.model import terms_table


class Subgroups(Reported):
    """Groups with different effects. Printing it prints its summary.

    With a continuous treatment an effect is a slope. From `partition` it is the mean outcome. With
    three or more arms, tables have a row for each arm against the control.

    Attributes
    ----------
    nobs : int
        The number of rows used.
    warnings : tuple of str
        The reasons for care that the summary lists.

    Examples
    --------
    >>> from causalfx import datasets, subgroups
    >>> trial = datasets.simulate("step", 2000)
    >>> tree = subgroups(trial.formula, trial.data)
    >>> tree.conf_int().rule[0][:2]
    'x4'
    """

    def __init__(
        self, about: Description, source: Source, partition: Partition, notes: list[str]
    ) -> None:
        self._about, self._source, self._partition = about, source, partition
        self._rules = Rules(about.encoder, partition.search.rows.splitters)
        self._table = Tables(about, partition.study)
        self.nobs = about.nobs
        self.warnings = tuple(notes)

    def conf_int(self, *, level: float = 0.95, uniform: bool = False) -> pd.DataFrame:
        """One row for each group: its rule, its number of rows, and its average effect.

        Parameters
        ----------
        level : float
            The coverage.
        uniform : bool
            Give intervals that cover for all the groups at once.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> list(tree.conf_int())[:4]
        ['subgroup', 'rule', 'n', 'estimate']
        """
        paths = self._partition.tree.leaves()
        keys = {"subgroup": np.arange(1, len(paths) + 1), "rule": list(map(self._rules, paths))}
        return self._table(
            keys | {"n": self._partition.counts.sum(1)}, self._partition.groups, level, uniform
        )

    def average_effect(self, *, level: float = 0.95) -> pd.DataFrame:
        """The effect over all the rows, none held back.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> bool(tree.average_effect().p_value[0] < 0.001)
        True
        """
        return self._table({}, self._partition.overall.effect, level)

    def model(self) -> pd.DataFrame:
        """What was adjusted for: the outcome model's terms, with their degrees of freedom.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> subgroups(trial.formula, trial.data).model().term[:2].tolist()
        ['Intercept', 'w']
        """
        if self._partition.study.learner is not None:
            raise CausalfxError(
                "model() describes the built-in outcome model, and this fit uses learner=."
            )
        return terms_table(self._partition.nuisances.model, self._about)

    def differences(
        self, *, scale: str | None = None, level: float = 0.95, uniform: bool = False
    ) -> pd.DataFrame:
        """The difference in effect between each pair of groups, or the ratio of their ratios.

        `scale` defaults to that of the fit. The other one compares the same effects the other way.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> tree.differences()[["subgroup", "versus"]].values[0].tolist()
        [2, 1]
        """
        groups, own = self._partition.groups, self._partition.study.scale
        check_option("scale", scale := scale or own, ["difference", "ratio"])
        if self._partition.tree.cut is None:
            raise CausalfxError(
                "No subgroups were found, so there are none to compare. See effects()."
            )
        first, second = np.triu_indices(len(self._partition.counts), 1)
        groups = groups if scale == own else _rescaled(groups, scale)
        table = replace(self._table, study=replace(self._partition.study, scale=scale))
        gaps = groups[table.rows_of(second)] - groups[table.rows_of(first)]
        keys = {"subgroup": second + 1, "versus": first + 1}
        return table(keys, gaps, level, uniform, 1 if scale == own else None)

    def assign(self, data: Any = None) -> pd.Series:
        """Each row's `subgroup`, on the caller's index. It is missing for an incomplete row.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> int(tree.assign(trial.data.assign(x4=-2.0)).max()) <= 2
        True
        """
        tree = self._partition.tree
        return self._per_row(data, partial(per_row.groups_of, tree), tree.columns())["subgroup"]

    def predict(self, data: Any = None) -> pd.Series | pd.DataFrame:
        """Each row's estimated effect, which is finer than its group's.

        With three or more arms it is a data frame, with a column for each against the control.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> len(tree.predict(trial.data.head(3)))
        3
        """
        names, partition = [*self._table.arms] or ["estimate"], self._partition
        effects = partial(per_row.effects_of, partition.model, partition.study.scale, names)
        table = self._per_row(data, effects).clip(*self._table.bounds())
        return table if self._table.arms else table["estimate"]

    def predict_interval(self, data: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        """Conformal intervals for individual effects: `estimate`, `low` and `high`.

        They come from a model of half of the rows, so `estimate` differs a little from
        `predict`. They cover each row's own effect, noise and all, so they are wide.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> list(tree.predict_interval(trial.data.head(3)))
        ['estimate', 'low', 'high']
        """
        check_level(level)
        if reason := self._no_intervals():
            raise CausalfxError(f"predict_interval() {reason}. Use conf_int() for the groups.")
        table = self._per_row(
            data,
            partial(per_row.intervals_of, self._partition.conformal(), level),
            known_propensity=True,
        )
        if isinstance(table, pd.DataFrame):
            if borrowed := int(table["borrowed"].sum()):
                warn(
                    f"For {borrowed:,} rows, their own group has too few held-out rows for a "
                    f"{100 * level:g}% interval, so they are calibrated on an enclosing group. "
                    "Lower `level` for coverage within each group."
                )
            if short := int(table["short"].sum()):
                warn(
                    f"For {short:,} rows one arm is so unlikely that no finite interval is "
                    "guaranteed. Theirs use the largest held-out error, and may cover less often."
                )
        return table[["estimate", "low", "high"]].clip(*self._outcome_bounds())

    def effects(self, by: Any, *, level: float = 0.95, uniform: bool = False) -> pd.DataFrame:
        """Effects in groups named in advance, on all their rows.

        Parameters
        ----------
        by : str or Series
            A column, or a label for each row of the data, such as ``pd.qcut(df.income, 4)``.
            Ranges of `predict` are refused, since they were not named in advance.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> tree.effects("group")["group"].tolist()
        ['a', 'b', 'c', 'd']
        """
        return self._table(*self._named(by), level, uniform)

    def _named(self, by: Any) -> tuple[dict[str, Any], Estimates]:
        name, labels, label = self._source.grouping(by)
        partition, is_column = self._partition, self._source.is_column(by)
        leaves = own_leaves(partition, label)
        if leaves is None:
            check_not_predicted(partition, label, is_column=is_column)
        if leaves is None or is_column:
            estimates, counts = partition.means_by(label, labels)
        else:  # which keep their allowance for having been found
            estimates = partition.groups[self._table.rows_of(leaves)]
            counts = partition.counts.sum(1)[leaves]
        return {key_name(name): labels, "n": counts}, estimates

    def effect_curve(
        self, column: str, *, at: Any = None, level: float = 0.95, uniform: bool = False
    ) -> pd.DataFrame:
        """The average effect among the rows at each value of one covariate.

        Parameters
        ----------
        column : str
            If it holds labels or at most five values, this is `effects`.
        at : number or sequence, optional
            By default, values across the middle 95% of the column.
        uniform : bool
            Give a band that covers at all of them at once.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> curve = subgroups(trial.formula, trial.data).effect_curve("x4", at=[-1, 1.5])
        >>> bool(curve.conf_high[0] < curve.conf_low[1])
        True
        """
        return self._table(*self._along(column, at), level, uniform)

    def _along(self, column: str, at: Any = None) -> tuple[dict[str, Any], Estimates]:
        key = key_name(column)
        if (found := curve_along(self._source, self._partition, column, at)) is not None:
            return {key: found[0]}, found[1]
        keys, estimates = self._named(column)
        return {key: keys[key]}, estimates

    def policy(
        self, cost: float = 0, budget: float | None = None, goal: str = "max", *, max_depth: int = 2
    ) -> Policy:
        """A short rule for whom to treat, or with which arm, and an interval for what it gains.

        Parameters
        ----------
        cost : float
            Of treating one row, in the outcome's units.
        budget : float, optional
            The largest share of the rows that can be treated.
        goal : {"max", "min"}
            Whether the outcome is one to raise, or one to avoid.
        max_depth : {1, 2}
            The most covariates that decide one row's treatment.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> gains = subgroups(trial.formula, trial.data).policy(budget=0.3).conf_int()
        >>> bool(gains.set_index("versus").conf_low["random"] > 0)
        True
        """
        if not self._partition.study.sample.schema.arms or self._about.encoder.absorbed:
            raise CausalfxError(
                "policy() needs a treatment with arms, and no fixed effects. Cut a dose into "
                "levels, or decide from the groups of conf_int()."
            )
        self._need_own_covariates("policy()")
        fit = self._about, self._source, self._partition, self.warnings
        return Policy(*fit, cost, budget, goal, max_depth)

    def sorted_groups(self, k: int = 4, *, level: float = 0.95) -> pd.DataFrame:
        """Effects in `k` groups, from the least predicted benefit to the most, and top less bottom.

        A model of half of the rows ranks the others, so no row is ranked by its own outcome.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> tree.sorted_groups(3).subgroup.tolist()
        ['1', '2', '3', '3 - 1']
        """
        check_count("k", k, 2)
        self._need_one_contrast("sorted_groups()")
        names = [str(rank) for rank in range(1, min(k, self.nobs) + 1)]
        groups, counts = self._partition.means_by(self._partition.benefit_label(len(names)), names)
        keys = {"subgroup": [*names, f"{k} - 1"], "n": [*counts, counts[0] + counts[-1]]}
        estimates = Estimates.stack([groups, groups[-1:] - groups[:1]])
        return self._table(keys, estimates, level, differences=[0] * len(names) + [1])

    def scores(self) -> pd.DataFrame:
        """Each row's score, from which every group's estimate can be recomputed.

        A group's effect is ``sum(weight * score) / sum(weight * mass)`` over its rows with
        `estimation` true, which by default are all of them. Without weights, that is the mean of
        `score`. Under "honest", in the plainest case, its interval is the ordinary t interval.
        The default's is wider where a cut was narrowly made. A tree with no split reports
        `average_effect()`, which by default is a regression's. For a ratio or three arms, each
        arm has a column of the scores of its mean, before any allowance.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> first = tree.scores().query("subgroup == 1 and estimation")
        >>> bool(abs(first.score.mean() - tree.conf_int().estimate[0]) < 1e-9)
        True
        """
        if not isinstance(estimator := self._partition.estimator, ByScores):
            raise CausalfxError(
                "With fixed effects one regression estimates all the groups, so no row has a "
                "score of its own. Use effects() for groups that you name."
            )
        self._need_own_covariates("scores()")
        by_arm = self._table.arms or self._partition.study.scale == "ratio"
        arms = self._about.treatments[0].levels if by_arm else ()
        measure = partial(per_row.scores_of, self._partition, estimator, arms)
        return per_row.of_fitted_rows(self._source, self._partition.study.sample, measure)

    def quality(self, data: Any = None, truth: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        """The variance of effects across groups and within them, and the mean interval width.

        Parameters
        ----------
        data : DataFrame, optional
            Rows to judge on, best fresh ones.
        truth : sequence, optional
            Their true effects. By default the predicted ones stand in.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> row = tree.quality(trial.data, trial.truth).iloc[0]
        >>> bool(row.v_across > row.v_in)
        True
        """
        self._need_one_contrast("quality()")
        groups = self.assign(data)
        if not isinstance(groups, pd.Series):
            raise CausalfxError("quality() takes rows in memory. Pass a sample of the Dask frame.")
        effects = np.asarray(self.predict(data) if truth is None else truth)
        if effects.shape != groups.shape or effects.dtype.kind not in "iuf":
            raise DataError(f"truth= needs one number for each of the {len(groups):,} rows.")
        by_group = pd.Series(effects).groupby(groups.to_numpy(float, na_value=np.nan))
        row = {"v_across": by_group.mean().var(ddof=0), "v_in": by_group.var(ddof=0).mean()}
        if not self._no_intervals():
            intervals = self.predict_interval(data, level=level)
            row["width"] = (intervals["high"] - intervals["low"]).mean()
        return pd.DataFrame([row])

    def stability(self, repeats: int = 20) -> pd.DataFrame:
        """How often each covariate and each rule recurs when the tree is grown again.

        Each time it sees a random four fifths of the rows, or under "honest" a fresh half.
        A rule recurs if a new group shares 80% of the rows that are in either.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> tree.stability(3).values[0].tolist()
        ['first split', 'x4', 1.0]
        """
        check_count("repeats", repeats, 1)
        return recurrences(self._partition, self._rules, repeats)

    def tests(self) -> pd.DataFrame:
        """Tests of no effect on average, and of the same effect everywhere.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> tree.tests().index.tolist()
        ['no_effect', 'constant_effect']
        """
        overall, about = self._partition.overall.effect, self._about
        if not about.treatments:
            null = f"the average of {outcome_words(about)} is the same for every kind of row"
            return tests_table({"constant_mean": (null, *self._partition.test)})
        test = overall.value[0] / max(overall.std_error[0], 1e-300), overall.p_values()[0]
        null = f"{about.treatments[0].name} has no effect on {outcome_words(about)} on average"
        return tests_table(
            {
                "no_effect": (null, *(wald_test(overall) if self._table.arms else test)),
                "constant_effect": (
                    "the effect is the same for every kind of row",
                    *self._partition.test,
                ),
            }
            | panel.pretrend_test(about, self._partition.overall.pretrend)
        )

    def diagnostics(self) -> Diagnostics:
        """Overlap, balance, and how well and how firmly the outcome model fits.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> tree.diagnostics().overlap.unsupported.tolist()
        [0.0, 0.0]
        """
        self._need_treatment("diagnostics()")
        panel.need_both_arms(self._partition.study, "diagnostics()")
        return Diagnostics.of_partition(self._about, self._partition)

    def sensitivity(self, subgroup: int | None = None, *, level: float = 0.95) -> Sensitivity:
        """How strong an unmeasured confounder must be to explain an effect away.

        By default the table has the average effect and then every group's.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> tree.sensitivity(2).table.quantity.tolist()
        ['the effect in group 2']
        """
        self._need_treatment("sensitivity()")
        self._need_one_contrast("sensitivity()")
        if self._partition.study.scale == "ratio":
            raise CausalfxError("sensitivity() is for differences. Fit again without scale=.")
        partition, study = self._partition, self._partition.study.on_subsample()
        panel.need_both_arms(study, "sensitivity()")
        group, count = partition.tree.assign(study.sample.subsample), len(partition.groups.value)
        if subgroup is not None and subgroup not in range(1, count + 1):
            raise CausalfxError(f"There is no subgroup {subgroup!r}. They run from 1 to {count}.")
        chosen = [int(subgroup)] if subgroup else list(range(1 + count * (count > 1)))
        names = [f"the effect in group {g}" if g else "the average effect" for g in chosen]
        estimands = [
            Estimand(study, partition.nuisances, group == g - 1 if g else slice(None))
            for g in chosen
        ]
        scales = np.array([estimand.scale() for estimand in estimands])
        estimates = Estimates.side_by_side([partition.overall.effect, partition.groups])[chosen]
        return Sensitivity.of(self._about, names, estimates, scales, level, estimands[0])

    def summary(self, *, level: float = 0.95) -> Summary:
        """The tree, each group's effect and counts, the tests, and what they assume.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> print(tree.summary().title)
        For whom does w (1 against 0) change y most?
        """
        tables = self.conf_int(level=level), self.average_effect(level=level), self.tests()
        summary = views.summarise(
            self._table, self._partition, self._rules, *tables, self.warnings, level
        )
        return self._rewordable(summary, level=level)

    def plot(
        self,
        ax: Any = None,
        *,
        kind: str = "forest",
        along: str | None = None,
        level: float = 0.95,
        labels: Mapping[str, str] | None = None,
    ) -> Any:
        """Draw the groups' effects ("forest"), the "tree", or the "spread" within each group.

        A "curve" draws `effect_curve` of the column `along`. Returns the Axes.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> tree.plot().get_xlabel()
        'Effect of w (1 against 0) on y, with 95% interval'
        """
        check_option("kind", kind, ["forest", "tree", "spread", "curve"])
        if (kind == "curve") != (along is not None):
            raise CausalfxError("Pass kind='curve' and along= together, as in along='age'.")
        shown = self._shown(labels)
        if along is not None:
            curve, name = self._along(along), Labels(labels)(along)
            table, band = (self._table(*curve, level, uniform) for uniform in (False, True))
            return views.plot_curve(ax, shown._table, name, table, band, level)
        table = shown.conf_int(level=level)
        return views.plot(ax, kind, shown._table, self._partition, shown._rules, table, level)

    def _relabelled(self, labels: Labels) -> Self:
        about = labelled.description(self._about, labels)
        return self._with(
            _about=about,
            _rules=replace(self._rules, encoder=about.encoder, quoted=False),
            _table=replace(self._table, about=about),
            warnings=tuple(map(labels, self.warnings)),
        )

    def _outcome_bounds(self) -> tuple[float, float]:
        """Of one row's effect or outcome. A new count may well be the largest yet."""
        family = self._partition.study.family
        if family.bounds() == (0, 1):
            return self._table.bounds()
        return (-np.inf if self._about.treatments else family.low), np.inf

    def _per_row(
        self,
        data: Any,
        measure: Any,
        splitters: list[int] | None = None,
        known_propensity: bool = False,
    ) -> Any:
        encoder = self._about.encoder.restricted(splitters, known_propensity)
        return per_row.answer(data, self._source, self._partition.study.sample, encoder, measure)

    def _no_intervals(self) -> str:
        if self._about.clusters or self._about.encoder.absorbed:
            return "needs independent rows, so it is not offered with cluster= or fixed effects"
        if self._table.arms or self._partition.study.scale == "ratio":
            return "is for a difference between two arms"
        schema = self._partition.study.sample.schema
        if schema.pseudo or schema.rate or self._about.imputations:
            return "needs each row's own values, so takes no censored time, offset() or gaps"
        continuous = self._about.treatments and not self._about.treatments[0].levels
        return "needs two arms, since no row shows its own slope" if continuous else ""

    def _need_one_contrast(self, question: str) -> None:
        if self._table.arms:
            raise CausalfxError(f"{question} takes two arms. Fit the control and one other arm.")

    def _need_own_covariates(self, question: str) -> None:
        if self._about.imputations:
            raise CausalfxError(
                f"{question} needs each row's own covariates, and some were imputed. Fit again "
                "with missing='drop', or decide from the groups of conf_int()."
            )

    def _need_treatment(self, question: str) -> None:
        if not self._about.treatments:
            raise CausalfxError(f"{question} checks a causal claim, and partition() makes none.")


def _rescaled(groups: Estimates, scale: str) -> Estimates:
    """Effects on the scale on which subtracting them gives their difference, or their ratio."""
    if scale == "difference":
        return groups.mapped(np.exp(groups.value), np.exp(groups.value))
    if np.ptp(np.sign(groups.value)) or np.any(groups.p_values() > 0.05):
        raise DataError(
            "A ratio of effects needs them all to be clearly on one side of zero. For groups by "
            "risk ratio, fit with subgroups(..., scale='ratio')."
        )
    return groups.mapped(np.log(np.abs(groups.value)), 1 / groups.value)

"""The result of subgroups() and partition()."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalfx.core.diagnostics.sensitivity import Estimand
from causalfx.core.inference.estimates import Estimates, check_level
from causalfx.core.trees.estimation import ByScores
from causalfx.core.trees.partition import Partition
from causalfx.errors import CausalfxError, DataError, check_count, check_option
from causalfx.formula.design import Description
from causalfx.formula.source import Source
from causalfx.report.summary import Summary
from causalfx.results import panel
from causalfx.results.checks.diagnostics import Diagnostics
from causalfx.results.checks.sensitivity import Sensitivity
from causalfx.results.common import (
    Reported,
    estimates_table,
    key_name,
    outcome_words,
    tests_table,
    warn,
)
from causalfx.results.groups import per_row, views
from causalfx.results.groups.rules import Rules
from causalfx.results.groups.stability import recurrences
from causalfx.results.model import terms_table


class Subgroups(Reported):
    """Groups with different effects. Printing it prints its summary.

    With a continuous treatment an effect is a slope. From `partition` it is the mean outcome.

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
        return self._table({}, self._partition.overall, level)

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

    def differences(self, *, level: float = 0.95, uniform: bool = False) -> pd.DataFrame:
        """The difference in effect between each pair of groups.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> tree.differences()[["subgroup", "versus"]].values[0].tolist()
        [2, 1]
        """
        groups = self._partition.groups
        if len(groups.value) == 1:
            raise CausalfxError(
                "No subgroups were found, so there are none to compare. See effects()."
            )
        first, second = np.triu_indices(len(groups.value), 1)
        return estimates_table(
            {"subgroup": second + 1, "versus": first + 1},
            groups[second] - groups[first],
            level,
            uniform,
            bounds=self._bounds(1),
        )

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
        used = [node.cut.column for _, node in tree.nodes() if node.cut]
        return self._per_row(data, partial(per_row.groups_of, tree), used)["subgroup"]

    def predict(self, data: Any = None) -> pd.Series:
        """Each row's estimated effect, which is finer than its group's.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> len(tree.predict(trial.data.head(3)))
        3
        """
        return self._per_row(data, partial(per_row.effects_of, self._partition.model))[
            "estimate"
        ].clip(*self._bounds())

    def predict_interval(self, data: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        """Conformal intervals for individual effects: `estimate`, `low` and `high`.

        They come from the model of the discovery rows, so `estimate` differs a little from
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

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> tree.effects("group")["group"].tolist()
        ['a', 'b', 'c', 'd']
        """
        name, labels, label = self._source.grouping(by)
        estimates, counts = self._partition.means_by(label, labels)
        return self._table({key_name(name): labels, "n": counts}, estimates, level, uniform)

    def sorted_groups(self, k: int = 4, *, level: float = 0.95) -> pd.DataFrame:
        """Effects in `k` groups, from the least predicted benefit to the most, and top less bottom.

        The discovery rows' model ranks the estimation rows, so no row is ranked by its own outcome.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> tree.sorted_groups(3).subgroup.tolist()
        ['1', '2', '3', '3 - 1']
        """
        check_count("k", k, 2)
        names = [str(rank) for rank in range(1, min(k, self.nobs) + 1)]
        groups, counts = self._partition.means_by(self._partition.benefit_label(len(names)), names)
        keys = {"subgroup": [*names, f"{k} - 1"], "n": [*counts, counts[0] + counts[-1]]}
        bounds = np.transpose([self._bounds()] * len(names) + [self._bounds(1)])
        estimates = Estimates.stack([groups, groups[-1:] - groups[:1]])
        return estimates_table(keys, estimates, level, bounds=tuple(bounds))

    def scores(self) -> pd.DataFrame:
        """Each row's score, from which every group's interval can be recomputed.

        A group's effect is ``sum(weight * score) / sum(weight * mass)`` over its rows with
        `estimation` true. Without weights, that is the mean of `score`. In the plainest case
        its interval is the ordinary t interval. See the methods page for the general one.
        A tree with no split reports `average_effect()`, which by default is a regression's.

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
        return self._per_row(None, partial(per_row.scores_of, self._partition, estimator))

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
        """How often each covariate and each rule recurs when the rows are split afresh.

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
        overall, about = self._partition.overall, self._about
        if not about.treatments:
            null = f"the average of {outcome_words(about)} is the same for every kind of row"
            return tests_table({"constant_mean": (null, *self._partition.test)})
        statistic = overall.value[0] / max(overall.std_error[0], 1e-300)
        null = f"{about.treatments[0].name} has no effect on {outcome_words(about)} on average"
        return tests_table(
            {
                "no_effect": (null, statistic, overall.p_values()[0]),
                "constant_effect": (
                    "the effect is the same for every kind of row",
                    *self._partition.test,
                ),
            }
            | panel.pretrend_test(about, self._partition.pretrend)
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
        estimates = Estimates.side_by_side([partition.overall, partition.groups])[chosen]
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
        return views.summarise(
            self._about, self._partition, self._rules, *tables, self.warnings, level
        )

    def plot(self, ax: Any = None, *, kind: str = "forest", level: float = 0.95) -> Any:
        """Draw the groups' effects ("forest"), the "tree", or the "spread" within each group.

        Returns the Axes.

        Examples
        --------
        >>> from causalfx import datasets, subgroups
        >>> trial = datasets.simulate("step", 2000)
        >>> tree = subgroups(trial.formula, trial.data)
        >>> tree.plot().get_xlabel()
        'Effect of w (1 against 0) on y, with 95% interval'
        """
        check_option("kind", kind, ["forest", "tree", "spread"])
        return views.plot(
            ax, kind, self._about, self._partition, self._rules, self.conf_int(level=level), level
        )

    def _table(
        self, keys: dict[str, Any], estimates: Estimates, level: float, uniform: bool = False
    ) -> pd.DataFrame:
        return estimates_table(
            keys,
            estimates,
            level,
            uniform,
            p_values=bool(self._about.treatments),
            bounds=self._bounds(),
        )

    def _bounds(self, differences: int = 0) -> tuple[float, float]:
        """Of a group's estimate, or of a difference between two. A slope has none."""
        treatments = self._about.treatments
        if treatments and not treatments[0].levels:
            return -np.inf, np.inf
        return self._partition.study.family.bounds(differences + len(treatments))

    def _outcome_bounds(self) -> tuple[float, float]:
        """Of one row's effect or outcome. A new count may well be the largest yet."""
        family = self._partition.study.family
        if family.bounds() == (0, 1):
            return self._bounds()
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
        continuous = self._about.treatments and not self._about.treatments[0].levels
        return "needs two arms, since no row shows its own slope" if continuous else ""

    def _need_treatment(self, question: str) -> None:
        if not self._about.treatments:
            raise CausalfxError(f"{question} checks a causal claim, and partition() makes none.")

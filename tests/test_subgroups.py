"""Subgroups against known truths."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import CURVE, TRIAL, assert_near, covered, sample
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression

from causalfx import (
    CausalfxError,
    CausalfxWarning,
    DataError,
    EffectLearner,
    datasets,
    partition,
    subgroups,
)
from causalfx.core.trees import search
from causalfx.formula import subsample
from causalfx.methods import Honest


def stepped(rows=2000, seed=0):
    return sample(lambda df: df.w * (1 + 2 * (df.x > 0)) + df.x + df.e, rows, seed)


def rows_of(rule, df):
    """Apply a printed rule as a reader would."""
    query = re.sub(r"\{(.*?)\}", lambda found: repr(found[1].split(", ")), rule)
    return df.eval(query, engine="python")


def test_a_step_is_found_with_its_rule_effects_and_counts():
    df = stepped()
    tree = subgroups(TRIAL + " + z + g", df)
    table = tree.conf_int()
    assert len(table) == 2 and abs(float(table.rule[0].removeprefix("x <= "))) < 0.1
    assert_near(table, [1, 3], 0.12)
    assert_near(tree.differences(), 2, 0.16)
    control, treated = df.w[tree.assign() == 1].value_counts().sort_index()
    assert re.search(rf"1\. x <= \S+ +{control} +{treated} ", str(tree))


def test_a_constant_effect_has_no_subgroups_and_says_what_could_be_missed():
    tree = subgroups(TRIAL, sample(lambda df: df.w + df.x + df.e))
    assert re.search(r"No subgroups found.*less than about 0\.[3-5]", " ".join(str(tree).split()))
    assert tree.conf_int()[["rule", "n"]].values.tolist() == [["all rows", 1000]]
    assert tree.conf_int().estimate[0] == tree.average_effect().estimate[0]


@pytest.mark.parametrize("name", ["null", "confounded_null", "interaction_null"])
def test_a_constant_effect_is_seldom_split(name):
    cases = (datasets.simulate(name, 600, seed=seed) for seed in range(40))
    assert sum(len(subgroups(case.formula, case.data).conf_int()) > 1 for case in cases) <= 4


def test_group_intervals_cover_under_confounding():
    hits = []
    for seed in range(25):
        case = datasets.simulate("confounded_smooth", 1500, seed=seed)
        tree = subgroups(case.formula, case.data)
        truth, table = case.truth.groupby(tree.assign()).mean().to_numpy(), tree.conf_int()
        hits += ((table.conf_low <= truth) & (truth <= table.conf_high)).tolist()
    assert len(hits) > 75 and 0.89 <= np.mean(hits) <= 0.995


def test_an_effect_of_two_covariates_and_of_neither_alone_is_found():
    case = datasets.simulate("crossed", 2000)
    tree = subgroups(case.formula, case.data)
    assert case.truth.groupby(tree.assign()).transform("mean").var() > 0.8


def test_the_printed_rules_give_the_same_rows_as_assign():
    df = sample(rows=6000).assign(
        age=lambda df: (50 + 10 * df.x).round(1).astype("float32"),
        day=lambda df: pd.Timestamp("2020-01-01") + pd.to_timedelta((400 * df.u).round(), "D"),
        member=lambda df: df.z > 0,
    )
    df["y"] = (
        df.w * (3 * (df.age > 54) + 2 * df.g.isin(["a", "c"]) + 2 * (df.u > 0.5) + 2 * df.member)
        + df.e
    )
    tree = subgroups("y ~ treat(w) + age + g + day + member", df)
    rules = tree.conf_int().set_index("subgroup").rule
    assert all(
        word in " ".join(rules)
        for word in ("age > ", "g in {a, c}", "day <= '2020-07", "member == True")
    )
    for group, rule in rules.items():
        assert rows_of(rule, df).equals(tree.assign().eq(group).rename(None)), rule


def test_a_group_interval_can_be_recomputed_by_hand():
    tree = subgroups(TRIAL, stepped())
    scores, row = tree.scores().query("subgroup == 2 and estimation").score, tree.conf_int().iloc[1]
    by_hand = stats.t.interval(0.95, len(scores) - 1, scores.mean(), scores.sem())
    assert by_hand == pytest.approx((row.conf_low, row.conf_high))


def test_the_estimation_rows_outcomes_play_no_part_in_choosing_the_groups():
    df = stepped()
    tree = subgroups(TRIAL + " + z", df, method="honest")
    changed = df.assign(y=df.y + 5 * df.w * (df.z > 0) * tree.scores().estimation)
    assert (
        subgroups(TRIAL + " + z", changed, method="honest")
        .conf_int()
        .rule.equals(tree.conf_int().rule)
    )


def test_groups_sorted_by_benefit_rise_and_differ():
    table = subgroups(TRIAL, sample(lambda df: df.w * df.x + df.e, 3000)).sorted_groups()
    quarters = np.array([-1.271, -0.325, 0.325, 1.271])  # the normal's means by quarter
    assert_near(table, [*quarters, 2.542], 0.2)
    assert table.p_value.iloc[-1] < 0.001


def test_effects_in_named_groups_use_any_column():
    df = stepped().assign(side=lambda df: np.where(df.x > 0, "high", "low"))
    table = subgroups(TRIAL, df).effects("side")
    assert_near(table, [3, 1], 0.08)
    assert table.n.tolist() == df.side.value_counts().sort_index().tolist()


def test_split_on_limits_the_rules_and_the_summary_lists_both_roles():
    df = sample(lambda df: df.w * (3 * df.x + 2 * df.z) + df.e)
    tree = subgroups(TRIAL, df, split_on="z")
    assert len(tree.conf_int()) > 1 and not tree.conf_int().rule.str.contains("x").any()
    assert "adjusted for x and z. Groups may be defined by z." in " ".join(str(tree).split())


def test_a_text_treatment_is_compared_with_its_control():
    df = stepped().assign(w=lambda df: np.where(df.w, "drug", "placebo"))
    assert_near(subgroups(TRIAL, df).average_effect(), 2, 0.08)
    assert_near(subgroups("y ~ treat(w, control='drug') + x", df).average_effect(), -2, 0.08)


def test_a_continuous_treatment_is_grouped_by_slope():
    tree = subgroups(
        CURVE + " + z", sample(lambda df: df.d * (1 + 2 * (df.z > 0)) + df.x + df.e, 3000)
    )
    truth = pd.Series(1 + 2 * (sample(rows=3000).z > 0)).groupby(tree.assign()).mean()
    assert tree.conf_int().rule[0].startswith("z <= ")
    assert_near(tree.conf_int(), truth, 0.15)
    assert tree.predict({"x": [0, 0], "z": [-1, 1]}).tolist() == pytest.approx([1, 3], abs=0.2)


def test_partition_intervals_cover_in_each_group_however_noisy():
    def draw(seed):
        return sample(lambda df: 4 * (df.x > 0) + df.e * np.where(df.x > 0, 3, 0.3), 6000, seed)

    groups, fresh = partition("y ~ x + z", draw(0), method=Honest(max_depth=1)), draw(1)
    limits = groups.predict_interval(fresh, level=0.9)
    coverage = fresh.y.between(limits.low, limits.high).groupby(groups.assign(fresh)).mean()
    assert coverage.tolist() == pytest.approx([0.9, 0.9], abs=0.03)


def test_individual_intervals_cover_when_treatment_is_confounded():
    def draw(seed):
        df = sample(rows=4000, seed=seed).assign(w=lambda df: df.d + df.u > 0.5)
        effect = 1 + np.exp(df.x) * df.z  # the untreated are mostly where this varies little
        return df.assign(effect=effect, y=df.w * effect + df.e / 10)

    fresh = draw(1)
    limits = subgroups(TRIAL, draw(0)).predict_interval(fresh, level=0.8)
    assert 0.85 <= fresh.effect.between(limits.low, limits.high).mean() <= 0.95


def test_small_groups_borrow_their_calibration_and_say_so():
    case = datasets.simulate("paper_a", 300)
    tree = subgroups(case.formula, case.data)
    with pytest.warns(CausalfxWarning, match="enclosing group"):
        assert np.isfinite(tree.predict_interval()).all(axis=None)
    with pytest.raises(DataError, match="Lower `level`"):
        tree.predict_interval(level=0.999)


def test_individual_intervals_are_refused_for_clusters():
    tree = subgroups(TRIAL, stepped().assign(k=lambda df: df.index % 50), cluster="k")
    assert len(tree.conf_int()) > 1
    with pytest.raises(CausalfxError, match="cluster="):
        tree.predict_interval()


def test_r2p_explains_the_papers_design_and_warns_that_it_is_untested():
    case = datasets.simulate("paper_b", 2300)
    with pytest.warns(CausalfxWarning, match="untested, and were chosen on the rows"):
        tree = subgroups(case.formula, case.data[:300], method="r2p")
    quality = tree.quality(case.data[300:], case.truth[300:]).iloc[0]
    assert quality.v_in < 0.1 * quality.v_across and quality.width < 1.5


class TwoLines:
    def fit(self, Y, T, X):
        self.arms = [LinearRegression().fit(X[arm == T], Y[arm == T]) for arm in (0, 1)]

    def effect(self, X):
        return self.arms[1].predict(X) - self.arms[0].predict(X)


@pytest.mark.parametrize(
    "learner", [HistGradientBoostingRegressor(max_iter=25), EffectLearner(TwoLines())]
)
def test_outside_learners_find_the_step(learner):
    df = stepped()
    tree = subgroups(TRIAL, df, learner=learner)
    assert len(tree.conf_int()) > 1 and tree.predict().corr(df.x) > 0.6
    assert_near(tree.conf_int(), (1 + 2 * (df.x > 0)).groupby(tree.assign()).mean(), 0.35)


@pytest.mark.parametrize(("method", "share"), [("tested", 1.0), ("honest", 0.9)])
def test_a_large_sample_is_searched_in_part_and_estimated_in_full(monkeypatch, method, share):
    monkeypatch.setattr(subsample, "SUBSAMPLE_ROWS", 1500)
    monkeypatch.setattr(search, "MOST_SEARCHED_ROWS", 4000)
    df = stepped(20_000)
    tree = subgroups(TRIAL, df, method=method)
    assert tree.scores().estimation.mean() == pytest.approx(share, abs=0.01)
    assert_near(tree.conf_int(), (1 + 2 * (df.x > 0)).groupby(tree.assign()).mean(), 0.1)


def test_too_few_rows_to_search_still_give_the_overall_effect():
    tree = subgroups(TRIAL, sample(lambda df: df.w + df.e / 4, 25))
    assert "too few" in str(tree) and covered(tree.average_effect(), 1)


def test_a_step_is_not_cut_again_where_a_smooth_model_sees_a_ramp():
    trials = (datasets.simulate("step", 4000, seed=seed) for seed in range(30))
    groups = [len(subgroups(trial.formula, trial.data).conf_int()) for trial in trials]
    assert groups.count(3) >= 25

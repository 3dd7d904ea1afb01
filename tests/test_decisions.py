"""Groups from all the rows, several arms, ratios, effect curves and policies."""

import itertools

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import assert_near, assert_same, covered, sample
from scipy import stats
from scipy.special import expit

from causalfx import CausalfxError, dose_response, subgroups
from causalfx.core.inference.estimates import Estimates
from causalfx.core.policy.planner import Planner
from causalfx.core.trees.tested import after_selection, given_selection, merged
from causalfx.core.trees.tree import Cut, Tree
from causalfx.formula.design import build_design
from causalfx.formula.roles import Request
from causalfx.methods import Tested

FORMULA = "y ~ treat(w) + x + z + g"


def trial(effect, rows=2000, seed=0):
    df = sample(rows=rows, seed=seed)
    return df.assign(gain=df.eval(effect)).eval("y = w * gain + z + e")


@pytest.fixture(scope="module")
def stepped():
    df = trial("2.0 * (x > 0) - 0.5")
    return df, subgroups(FORMULA, df)


@pytest.mark.parametrize("cluster", [None, "k"])
def test_the_default_table_does_not_depend_on_the_seed(cluster):
    df = trial("x / 2").assign(k=lambda df: df.index % 100)
    first, second = (subgroups(FORMULA, df, seed=s, cluster=cluster).conf_int() for s in (0, 1))
    pd.testing.assert_frame_equal(first, second)
    assert len(first) > 1


def test_nor_on_the_order_of_the_rows():
    df = trial("x / 2")
    first, second = (subgroups(FORMULA, each).conf_int() for each in (df, df[::-1]))
    assert first.rule.tolist() == second.rule.tolist()
    assert_same(first, second, rtol=0.01)


def test_clear_groups_pay_nothing_for_having_been_found(stepped):
    df, tree = stepped
    named = subgroups(FORMULA, df.assign(group=tree.assign())).effects("group")
    assert (tree.conf_int().std_error / named.std_error).mean() < 1.15
    assert tree.scores().estimation.all()
    np.testing.assert_allclose(
        tree.scores().groupby("subgroup").score.mean(), tree.conf_int().estimate
    )


@pytest.mark.parametrize("size", [0.5, 2.0, 3.5, 6.0])
def test_a_gap_that_shows_only_when_large_is_still_covered(size):
    seen = stats.truncnorm(3.2 - size, np.inf, loc=size).ppf(np.linspace(0.0025, 0.9975, 200))
    mean, variance = np.transpose([given_selection(z, 3.2) for z in seen])
    assert np.mean(np.abs(mean - size) < 1.96 * np.sqrt(np.maximum(variance, 1))) > 0.88
    assert given_selection(9.0, 3.2) == pytest.approx((9, 1), abs=0.01)


@pytest.mark.parametrize(
    ("effects", "thresholds"), [([0, 0.1, 5], [1]), ([0, 5, 5.1], [0]), ([0, 5, 0], [0, 1])]
)
def test_neighbours_that_cannot_be_told_apart_are_merged_even_across_branches(effects, thresholds):
    tree = Tree(Cut(0, 0), (Tree(), Tree(Cut(0, 1), (Tree(), Tree()))))
    smaller = merged(tree, Estimates(np.array(effects, float), np.eye(3)))
    assert [node.cut.threshold for _, node in smaller.nodes() if node.cut] == thresholds


def test_a_range_is_written_once_and_selects_its_rows():
    df = trial("3.0 * (abs(x) < 0.7)")
    tree = subgroups(FORMULA, df)
    middle = tree.conf_int().iloc[1]
    assert " < x <= " in middle.rule and len(df.query(middle.rule)) == middle.n


def test_poor_overlap_and_a_skewed_outcome_give_no_false_groups():
    p_values = []
    for seed in range(30):
        df = sample(seed=seed).assign(w=lambda df: df.u < expit(3 * df.x - 4))
        tree = subgroups("y ~ treat(w) + x + z", df.assign(y=np.exp(-df.x / 2) * (3 + df.e)))
        p_values.append(tree.tests().p_value["constant_effect"])
    assert np.mean(np.array(p_values) < 0.05) <= 0.17 and min(p_values) > 1e-4
    assert "at the 3% level" in str(subgroups(FORMULA, trial("0 * x", rows=100), split_on="g"))


@pytest.fixture(scope="module")
def three():
    df = sample(rows=4500).assign(low=lambda df: 0.2 + 0.3 * (df.z > 0))
    arm = np.select([df.u < df.low, df.u < 0.7], ["a", "control"], "b")
    df = df.assign(w=arm, middle=0.7 - df.low)
    return df.assign(y=2 * (df.w == "a") * (df.x > 0) + (df.w == "b") + df.z + df.e)


@pytest.mark.parametrize("method", ["tested", "honest"])
@pytest.mark.parametrize("propensity", [None, {"a": "low", "b": 0.3, "control": "middle"}])
def test_three_arms_get_a_row_for_each_group_and_arm(three, method, propensity):
    formula = "y ~ treat(w) + x" + " + z" * (propensity is None)
    tree = subgroups(formula, three, method=method, propensity=propensity)
    table, share = tree.conf_int(), (three.x > 0).groupby(tree.assign()).mean()
    assert table.w.tolist() == ["a", "b"] * len(share) and len(share) > 1
    assert_near(table, np.c_[2 * share, share**0].ravel(), 0.45)
    assert_near(tree.average_effect(), [1, 1], 0.08)
    assert tree.predict().columns.tolist() == ["a", "b"]
    assert len(tree.differences()) == len(share) * (len(share) - 1)


@pytest.mark.parametrize(
    ("chances", "message"),
    [
        ({"a": 0.5, "b": 0.5}, "chance for each"),
        (dict(a=0.3, b=0.3, control=0.3), "add up"),
        (0.3, "dict"),
    ],
)
def test_chances_that_do_not_fit_the_arms_are_refused(three, chances, message):
    with pytest.raises(CausalfxError, match=message):
        subgroups(FORMULA, three, propensity=chances)


def risks(ratio, seed=0):
    df = sample(rows=8000, seed=seed)
    return df.assign(y=df.u < (0.08 + 0.27 * (df.z > 0)) * np.where(df.w, ratio(df), 1))


def test_a_constant_risk_ratio_splits_by_difference_and_not_by_ratio():
    df = risks(lambda df: 2)
    assert subgroups(FORMULA, df).conf_int().rule[0].startswith("z")
    by_ratio = subgroups(FORMULA, df, scale="ratio")
    assert by_ratio.tests().p_value["constant_effect"] > 0.001
    assert_near(by_ratio.average_effect(), 2, 0.1)


def test_groups_by_risk_ratio_get_their_ratios():
    df = risks(lambda df: 1 + 1.5 * (df.x > 0))
    tree = subgroups(FORMULA, df, scale="ratio")
    assert tree.conf_int().rule[0].startswith("x")
    assert_near(tree.effects(df.x > 0), [1, 2.5], 0.15)
    assert tree.predict()[df.x > 1].median() == pytest.approx(2.5, abs=0.5)


def test_curves_by_level_can_be_compared_as_a_ratio():
    fit = dose_response("y ~ treat(w)", risks(lambda df: 2).eval("high = z > 0"), by="high")
    assert_near(fit.differences(scale="ratio"), 0.35 / 0.08, 0.5)


def crossed(interaction):
    df = sample(rows=3000).assign(v=lambda df: np.where(df.u < expit(df.x), "yes", "no"))
    return df.assign(y=df.w * (1 + df.x) + (df.v == "yes") * (2 + interaction * df.w) + df.x + df.e)


@pytest.mark.parametrize("interaction", [0, 0.8])
def test_two_treatments_have_a_mean_for_each_cell_and_a_test_that_they_add_up(interaction):
    fit = dose_response("y ~ treat(w) + treat(v) + x", crossed(interaction))
    table = fit.conf_int()
    assert table[["w", "v"]].values.tolist() == [[0, "no"], [0, "yes"], [1, "no"], [1, "yes"]]
    assert_near(table, [0, 2, 1, 3 + interaction], 0.08)
    assert (fit.tests().p_value["no_interaction"] < 0.001) == bool(interaction)
    assert_near(fit.contrast({"w": 1, "v": "yes"}, versus=(1, "no")), 2 + interaction, 0.1)


def test_a_product_of_two_treatments_as_written_has_rs_coefficients():
    df = crossed(0.8)
    fit = dose_response("y ~ treat(w) * treat(v) + x", df, method="linear")
    expected = smf.ols("y ~ C(w) * v + x", df).fit(cov_type="HC2")
    np.testing.assert_allclose(fit.model().estimate, expected.params)
    assert fit.tests().statistic["no_interaction"] == pytest.approx(expected.tvalues.iloc[3] ** 2)


@pytest.mark.parametrize("treatment", ["w", "d"])
def test_the_effect_curve_follows_one_covariate_and_averages_over_the_rest(treatment):
    df = sample(rows=6000).assign(k=lambda df: df.index % 600)
    df["y"] = df[treatment] * (df.x**2 / 2 + df.z) + df.x + df.e
    tree = subgroups(f"y ~ treat({treatment}) + x + z", df, weights="u", cluster="k")
    curve = tree.effect_curve("x", at=[-1.2, 0, 1.2])
    assert_near(curve, curve.x**2 / 2, 0.16)
    assert covered(tree.effect_curve("u", uniform=True, level=0.999), 0.5)
    assert tree.effect_curve("g").g.tolist() == ["a", "b", "c"]


def test_groups_made_from_predictions_are_refused_and_the_trees_own_keep_their_allowance():
    df = trial("x / 2 + z / 2")
    tree = subgroups(FORMULA, df)
    for groups in (pd.qcut(tree.predict(), 4), (tree.predict(df) > 0.5).to_numpy()):
        with pytest.raises(CausalfxError, match="sorted_groups"):
            tree.effects(groups)
    with pytest.raises(CausalfxError, match="sorted_groups"):
        subgroups(FORMULA, df.assign(top=tree.predict() > 0.5)).effects("top")
    assert_same(tree.effects(tree.assign()), tree.conf_int())
    assert len(tree.effects(np.where(df.x > 0, "high", "low"))) == 2


@pytest.mark.parametrize("seed", range(3))
def test_the_planner_finds_the_best_tree_of_two_cuts(seed):
    df = sample(rows=400, seed=seed).assign(
        x=lambda df: df.index % 4, z=lambda df: df.index // 4 % 4
    )
    request = Request("y ~ treat(w) + x + z", splits=True)
    rows = build_design(request, df, "drop", 0).sample.subsample
    gain = np.random.default_rng(seed).choice([-1.0, 1.0], (4, 4))[df.x, df.z]
    sides = [df[name].to_numpy() <= place for name in "xz" for place in range(4)]
    best = max(
        sum(
            max(gain[side & part].sum(), 0)
            for side, cut in ((a, b), (~a, c))
            for part in (cut, ~cut)
        )
        for a, b, c in itertools.product(sides, repeat=3)
    )
    rule = Planner(rows, np.array([0 * gain, gain]), (0, 0)).best(2, 1.0)
    assert gain @ rule(rows) == best


def test_a_policy_treats_those_who_gain_and_says_how_much(stepped):
    df, tree = stepped
    policy = tree.policy(cost=0.25)
    treated, net = policy.assign(), df.gain - 0.25
    assert np.mean(treated == (df.x > 0)) > 0.93
    gain = np.mean(treated * net)
    assert_near(
        policy.conf_int(), [gain, gain - net.mean(), gain - treated.mean() * net.mean()], 0.06
    )


def test_a_budget_is_spent_on_the_best_and_never_exceeded(stepped):
    df, tree = stepped
    treated = tree.policy(budget=0.2).assign()
    assert 0.18 < treated.mean() <= 0.2 and df.gain[treated == 1].mean() > 1.3


def test_a_policy_can_avoid_an_outcome_or_treat_no_one(stepped):
    df, tree = stepped
    assert np.mean(tree.policy(goal="min").assign() == (df.x < 0)) > 0.9
    dear = tree.policy(cost=10)
    assert not dear.assign().any() and dear.conf_int().estimate[0] == 0


def test_a_policy_picks_each_rows_best_arm_in_the_users_labels(three):
    policy = subgroups(FORMULA, three).policy()
    assert np.mean(policy.assign() == np.where(three.x > 0, "a", "b")) > 0.93
    assert policy.assign({"x": [2, np.nan], "z": [0, 0], "g": ["a", "a"]}).isna().tolist() == [
        False,
        True,
    ]


def test_a_policy_seldom_claims_a_gain_where_there_is_none():
    fits = (subgroups(FORMULA, trial("0 * x", rows=500, seed=seed)) for seed in range(30))
    assert np.mean([fit.policy(budget=0.25).conf_int().conf_low[0] > 0 for fit in fits]) <= 0.1


def test_weights_move_a_policys_budget_and_dask_changes_nothing(stepped):
    df = stepped[0].assign(k=lambda df: np.where(df.x > 0, 3.0, 1.0))
    policies = [
        subgroups(FORMULA, data, weights="k").policy(budget=0.3)
        for data in (df, dd.from_pandas(df, npartitions=3))
    ]
    assert 0.27 < np.average(policies[0].assign(), weights=df.k) <= 0.3
    assert_same(*(policy.conf_int() for policy in policies))


@pytest.mark.parametrize(
    "options", [{"budget": 25}, {"budget": 0}, {"cost": -1}, {"goal": "most"}, {"max_depth": 3}]
)
def test_a_policy_refuses_bad_terms(stepped, options):
    with pytest.raises(CausalfxError, match=next(iter(options))):
        stepped[1].policy(**options)


def test_cells_of_two_covariates_are_not_taken_for_ranges_of_predictions():
    df = sample(rows=3000).eval("a = x > 0").eval("b = z > 0").eval("y = w * (2 * a + 4 * b) + e")
    tree = subgroups("y ~ treat(w) + a + b", df, method=Tested(max_depth=1))
    assert_near(tree.effects(df.a + 2 * df.b), [0, 2, 4, 6], 0.1)


def test_the_plotted_band_is_of_the_size_of_the_gain(stepped):
    low, high = stepped[1].policy().plot().get_ylim()
    assert -0.3 < low < 0 and 0.7 < high < 1.2


def test_a_gap_that_a_more_precise_test_found_with_ease_pays_only_for_the_merging():
    groups = Estimates(np.array([0.0, 4.5]), np.eye(2))
    tree = Tree(Cut(0, 0.0, z=8.0), (Tree(), Tree()))
    easily, narrowly = (np.diff(after_selection(tree, groups, m).value)[0] for m in (50.0, 1.0))
    by_merging_alone = np.sqrt(2) * given_selection(4.5 / np.sqrt(2), stats.norm.isf(0.025))[0]
    assert easily == pytest.approx(by_merging_alone) and narrowly < easily - 1

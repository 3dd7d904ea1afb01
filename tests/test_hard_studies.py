"""Studies in which a plausible shortcut gives a confident wrong number."""

import numpy as np
import pandas as pd
import pytest
from helpers import CURVE, TRIAL, assert_near, assert_same, covered, sample
from scipy.special import expit

from causalfx import datasets, dose_response, subgroups


def test_costs_whose_noise_grows_with_their_mean_do_not_flatten_the_curve():
    hits = []
    for seed in range(20):
        df = sample(seed=seed).assign(d=lambda df: df.d - df.x / 2)
        df["y"] = np.exp(0.3 * df.d + df.x / 2 + df.z / 2) * -np.log(df.u)
        hits.append(covered(dose_response(CURVE + " + z", df).conf_int(at=1.5), np.exp(0.7)))
    assert sum(hits) >= 17


@pytest.mark.parametrize("whole_years", [False, True])
def test_a_threshold_in_a_confounder_is_not_taken_for_an_effect(whole_years):
    for seed in range(4):
        df = sample(rows=5000, seed=seed)
        df["x"] = (10 * df.x).round() if whole_years else df.x
        df = df.assign(d=1.5 * (df.x > 0) + df.z, y=2 * (df.x > 0) + df.e)
        assert_near(dose_response(CURVE, df).average_slope(), 0, 0.04)


@pytest.fixture
def finely_confounded():
    df = sample(rows=3000).eval("c = sin(4 * x * z) + sin(3 * x + 9 * u * z)")
    return df.assign(d=df.c + np.random.default_rng(99).standard_normal(3000), y=df.c + df.e / 2)


def test_groups_allow_for_the_confounding_that_the_overall_effect_does(finely_confounded):
    df = finely_confounded.assign(y=lambda df: df.y + df.w * df.d)
    tree = subgroups(CURVE + " + z + u + w", df, split_on="w")
    for table in (tree.conf_int(), tree.effects(df.w)):
        assert covered(table, [0, 1])
    held = tree.scores().query("estimation").groupby("subgroup").sum()
    np.testing.assert_allclose(held.score / held.mass, tree.conf_int().estimate)


def test_confounding_too_fine_for_the_rows_is_allowed_for_and_reported(finely_confounded):
    fit = dose_response(CURVE + " + z + u", finely_confounded)
    assert covered(fit.average_effect(), 0)
    assert (
        fit.warnings[0].startswith("Some confounding may remain")
        and "u, x and z" in fit.warnings[0]
    )
    left, sampling_error, *_ = fit.diagnostics().confounding.iloc[0]
    assert 3 * sampling_error < fit.average_effect().estimate[0] < left < 0.5


def test_terms_do_not_follow_the_noise_of_clusters_that_share_their_dose():
    errors, hits = [], []
    for seed in range(20):
        sites = sample(rows=40, seed=seed).eval("d = x**2 / 2 + z").eval("y = d + x**2 + e / 2")
        df = sites.loc[sites.index.repeat(30)].reset_index(names="site")
        df["y"] += sample(rows=1200, seed=100 + seed).e
        table = dose_response(CURVE, df, cluster="site").average_effect()
        errors.append(table.std_error[0])
        hits.append(covered(table, 1))
    # Least squares on the sites' means, told the true form, has a standard error of 0.09.
    assert np.median(errors) < 0.13 and sum(hits) >= 15


def test_a_level_of_by_keeps_its_own_jump_in_large_data():
    df = sample(rows=40_000).assign(d=lambda df: 5 * df.w + df.d.clip(lower=0))
    df["y"] = 2 * (df.d > 5 * df.w) + 0.2 * df.d + df.x + df.e
    assert_near(dose_response(CURVE, df, by="w").average_slope(), 0.2, 0.2)


@pytest.mark.parametrize("seed", range(3))
def test_counts_in_levels_that_the_subsample_barely_saw_do_not_blow_up(seed):
    rng, often = np.random.default_rng(seed), 1 / np.arange(1, 151) ** 1.5
    df = sample(rows=40_000, seed=seed).assign(k=rng.choice(150, 40_000, p=often / often.sum()))
    rate = np.exp(rng.normal(-2, 2, 150))[df.k]
    fit = dose_response(CURVE + " + C(k)", df.assign(y=rng.poisson(rate)))
    assert_near(fit.conf_int(at=0), rate.mean(), 0.1 * rate.mean())


def test_a_count_that_is_nearly_always_zero_is_estimated_in_large_data():
    df = sample(lambda df: (df.u < 0.002) * np.ceil(np.exp(1 + df.z)), 100_000)
    assert_near(dose_response(CURVE, df).conf_int(at=0), df.y.mean(), df.y.mean())


def test_an_arm_with_no_events_is_not_known_to_be_safe():
    df = pd.DataFrame({"w": np.arange(1000) < 100, "y": np.arange(1000) >= 985})
    fit = dose_response("y ~ treat(w)", df)
    assert fit.conf_int().conf_high[1] == pytest.approx(0.036, abs=0.005)  # the exact limit
    assert fit.tests().p_value["flat"] > 0.2
    assert subgroups("y ~ treat(w)", df).average_effect().p_value[0] > 0.2


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("method", ["two_stage", "doubly_robust"])
def test_a_small_arm_with_no_buyers_is_not_known_to_spend_less(family, method):
    df = pd.DataFrame({"w": np.arange(1000) < 100, "y": 19.99 * (np.arange(1000) >= 985)})
    fit = dose_response("y ~ treat(w)", df, family=family, method=method)
    assert fit.contrast().p_value[0] > 0.2  # Fisher's exact test gives 0.39


def test_the_flat_test_keeps_its_size_with_few_events():
    draws = (sample(lambda df: df.u < expit(df.x / 2 - 4.2), seed=seed) for seed in range(60))
    assert sum(dose_response(CURVE, df).tests().p_value["flat"] < 0.05 for df in draws) <= 6


def test_rounding_error_makes_no_subgroups():
    df = sample().assign(w=lambda df: 1 * (df.u < expit(df.x)), y=lambda df: df.w + df.x + 2 * df.z)
    assert len(subgroups(TRIAL + " + z", df).conf_int()) == 1


@pytest.mark.parametrize("count", [50, 100])
def test_many_weak_confounders_of_two_arms_leave_no_bias(count):
    errors = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        df = pd.DataFrame(rng.standard_normal((1000, count))).add_prefix("x")
        index = df.sum(axis=1) / np.sqrt(count)
        w = rng.random(1000) < expit(index)
        df = df.assign(w=w, y=w + 2 * index + rng.normal(size=1000))
        errors.append(dose_response("y ~ treat(w) + .", df).contrast(1, versus=0).estimate[0] - 1)
    # Least squares, which is the true model here, has a standard error of 0.073.
    assert np.sqrt(np.mean(np.square(errors))) < 1.5 * 0.073


@pytest.mark.filterwarnings("ignore:Overlap is poor")
@pytest.mark.parametrize("seed", range(4))
def test_a_bend_that_a_close_covariate_could_mimic_is_not_ruled_out(seed):
    df = sample(seed=seed).eval("d = x + z / 4").eval("y = 0.3 * d**2 + x + 0.2 * (x**2 - 1) + e")
    assert_near(dose_response(CURVE, df).conf_int(at=[-1.5, 0, 1.5]), [0.675, 0, 0.675], 1.2)


def eight_covariates(rows, seed):
    """A formula, covariates, their standardised sum, and two draws of noise."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.standard_normal((rows, 8))).add_prefix("x")
    total = x.sum(axis=1) / np.sqrt(8)
    return f"y ~ treat(d) + {' + '.join(x)}", x, total, *rng.standard_normal((2, rows))


@pytest.mark.parametrize("shape", [np.cos, np.sin])
@pytest.mark.parametrize("seed", range(3))
def test_confounding_by_a_wave_in_a_sum_of_covariates_is_removed(shape, seed):
    formula, x, total, first, second = eight_covariates(3000, seed)
    wave = 1.5 * shape(2 * total)
    fit = dose_response(formula, x.assign(d=wave + first, y=wave + second))
    assert_near(fit.average_slope(), 0, 0.05)  # 0.04 even if the sum is given


def test_a_wave_in_a_sum_of_covariates_costs_a_trial_no_precision():
    formula, x, total, coin, noise = eight_covariates(2000, 0)
    df = x.assign(d=coin > 0, y=2 * np.cos(2 * total) + (coin > 0) + noise)
    assert_near(dose_response(formula, df).contrast(True, versus=False), 1, 1.1 * 2 / np.sqrt(2000))


def test_thresholds_that_confound_together_leave_no_bias_in_large_data():
    case = datasets.simulate("stepped_confounder", 100_000)
    assert_near(dose_response(case.formula, case.data).contrast(1, versus=-1), 2 * np.sin(1), 0.03)


@pytest.mark.parametrize("seed", range(3))
def test_the_interval_at_a_kink_covers_in_large_data(seed):
    case = datasets.simulate("kink", 100_000, seed=seed)
    assert_near(dose_response(case.formula, case.data).conf_int(at=0.3), 0, 0.05)


@pytest.mark.filterwarnings("ignore:.*far from its other values")
def test_one_huge_dose_with_a_huge_outcome_does_not_blur_the_curve():
    df = sample(rows=2000)
    df.loc[:1, ["d", "y"]] = [[500, 500], [900, 900]]
    assert_near(dose_response(CURVE, df).conf_int(at=[-1, 0, 1]), [-1, 0, 1], 0.08)


def test_confounding_by_a_rule_in_three_covariates_is_removed():
    changes = []
    for seed in range(6):
        formula, x, _, first, second = eight_covariates(3000, seed)
        eligible = 1.5 * x.eval("x0 > 0 and x1 < 0.2 and x2 > -0.5")
        fit = dose_response(formula, x.assign(d=eligible + first, y=eligible + x.x3 + second))
        changes.append(fit.contrast(1, versus=-1).estimate[0])
    assert abs(np.mean(changes)) < 0.05


@pytest.mark.filterwarnings("ignore:.*far from its other values")
def test_a_cluster_whose_dose_is_miscoded_does_not_stop_the_fit():
    df = sample(rows=2000).assign(k=lambda df: df.index // 10)
    df["d"] = df.d.mask(df.k == 0, 999)
    assert_near(dose_response(CURVE, df, cluster="k").conf_int(at=[-1, 1]), [-1, 1], 0.08)


def test_counts_at_doses_that_the_subsample_never_saw_do_not_blow_up():
    rng = np.random.default_rng(1031)
    x = pd.DataFrame(rng.normal(size=(30_000, 5))).add_prefix("x")
    dose = 0.6 * x.x0 + 0.4 * x.x1 + rng.normal(size=len(x))
    counts = rng.poisson(np.exp(0.3 * dose + (x.x0 + x.x2) / 2) * rng.gamma(2, 0.5, len(x)))
    fit = dose_response(f"y ~ treat(d) + {' + '.join(x)}", x.assign(d=dose, y=counts))
    assert_near(fit.conf_int(at=[-2, 0, 2]), np.exp([-0.35, 0.25, 0.85]), 0.3)


def test_a_flat_curve_of_skewed_costs_gets_no_product_with_the_prognosis():
    df = sample(lambda df: np.exp(0.6 * df.x + df.z / 2 + df.e), rows=200)
    assert not dose_response(CURVE + " + z", df).model().term.str.contains("predicted y").any()


@pytest.mark.parametrize("seed", range(1000, 1006))
def test_no_curved_sum_is_found_in_the_noise_of_many_covariates(seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.standard_normal((2000, 50))).add_prefix("x")
    treated = rng.random(2000) < expit(6 * x.mean(axis=1))
    outcome = 10 * x.mean(axis=1) + 1.5 * treated * (x.x1 > 0) + rng.standard_normal(2000)
    fit = dose_response(f"y ~ treat(w) + {' + '.join(x)}", x.assign(w=treated, y=outcome))
    assert not fit.model().term.str.contains("index|kernel").any()


def seasonal(df):
    day = np.floor(3650 * df.u)
    return df.assign(x=pd.Timestamp("2010") + pd.to_timedelta(day, "D")), np.sin(
        2 * np.pi * day / 365
    )


def coded(df):
    state = (40 * df.u).astype(int)
    return df.assign(x=state), np.random.default_rng(1).standard_normal(40)[state]


def mapped(df):
    return df, np.sin(2 * np.hypot(df.x, df.z)) + np.maximum(df.x, df.z)


@pytest.mark.parametrize("design", [seasonal, coded, mapped])
def test_confounding_in_a_shape_that_no_formula_names_is_removed(design):
    df = sample(rows=2000).assign(own=lambda df: df.d - df.x)
    df, score = design(df)
    df = df.assign(d=score + df.own, w=score + df.own > 0, y=score + df.e)
    for treatment, within in (("d", 0.04), ("w", 0.15)):
        assert_near(
            dose_response(f"y ~ treat({treatment}) + x + z", df).average_effect(), 0, within
        )


@pytest.mark.filterwarnings("ignore:Overlap is poor")
def test_a_sharp_curve_in_a_curved_propensity_is_not_taken_for_an_effect():
    effects = []
    for seed in range(6):
        df = sample(rows=4000, seed=seed)
        propensity = expit(4 * (np.abs(df.x) - 0.8) + 2 * np.tanh(2 * df.z))
        df = df.assign(w=df.u < propensity, y=3 * propensity + df.e / 2)
        effects.append(dose_response(TRIAL + " + z", df).average_effect().estimate[0])
    assert abs(np.mean(effects)) < 0.05  # an additive model is off by 0.23


def test_a_threshold_on_a_sum_of_curves_is_not_taken_for_an_effect():
    slopes = []
    for seed in range(6):
        formula, x, _, first, second = eight_covariates(3000, seed)
        severe = 1.5 * (np.exp(x.iloc[:, :5]).sum(axis=1) > 7)
        fit = dose_response(formula, x.assign(d=severe + first, y=severe + second))
        slopes.append(fit.average_effect().estimate[0])
    assert abs(np.mean(slopes)) < 0.035  # least squares is off by 0.21


def test_a_fine_shape_in_two_confounders_is_found_in_a_few_hundred_rows():
    hits = []
    for seed in range(6):
        df = sample(rows=400, seed=seed).assign(x=lambda df: expit(df.x))
        df = df.eval("c = 2 * sin(14 * u) * cos(16 * x)").eval("d = c / 2 + z").eval("y = c + e")
        hits.append(covered(dose_response(CURVE + " + u", df).average_effect(), 0))
    assert sum(hits) >= 5


def test_a_kernel_that_learns_from_some_rows_does_not_depend_on_their_order():
    df = sample(rows=5001).eval("c = sin(2 * x * z + u)").eval("w = c + d - x > 0")
    fits = [dose_response(TRIAL + " + z + u", each.eval("y = c + e")) for each in (df, df[::-1])]
    assert fits[0].model().term.str.startswith("kernel").any()
    assert_same(*(fit.contrast() for fit in fits), rtol=1e-3)


def test_intervals_cover_an_intricate_confounder_in_three_hundred_rows():
    errors = []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        df = pd.DataFrame(rng.standard_normal((300, 7))).add_prefix("x")
        score = np.linalg.norm(df.iloc[:, :4] - df.iloc[:, 1:5].to_numpy(), axis=1)
        score = (score - score.mean()) / score.std()
        df["w"] = score + rng.logistic(size=300) > 0
        df["y"] = df.w + score + rng.standard_normal(300)
        effect = dose_response("y ~ treat(w) + .", df).average_effect().iloc[0]
        errors.append((effect.estimate - 1) / effect.std_error)
    assert np.mean(np.abs(errors) < 2) >= 0.75  # a linear adjustment is off by five errors


def test_many_straight_confounders_seldom_bring_in_a_kernel():
    kernels = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        df = pd.DataFrame(rng.standard_normal((600, 60))).add_prefix("x")
        score = df.to_numpy() @ rng.standard_normal(60) / 8
        df = df.assign(w=score + rng.logistic(size=600) > 0, y=score + rng.standard_normal(600))
        kernels += dose_response("y ~ treat(w) + .", df).model().term.str.contains("kernel").any()
    assert kernels <= 2

"""Slopes, contrasts, optima, thresholds, tests, by=, diagnostics and sensitivity."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from helpers import CURVE, TRIAL, assert_near, covered, sample
from scipy.special import expit

from causalfx import CausalfxError, DataError, dose_response, subgroups


def test_a_contrast_names_both_doses_and_uses_their_covariance():
    df = sample()
    table = dose_response(CURVE, df, method="linear").contrast(2, versus=1)
    reference = smf.ols("y ~ d + x", df).fit(cov_type="HC2")
    assert table[["d", "versus"]].values.tolist() == [[2, 1]]
    assert table.estimate[0] == pytest.approx(reference.params["d"])
    assert table.std_error[0] == pytest.approx(reference.bse["d"])
    fit = dose_response(CURVE, df)
    assert fit.contrast(1.01, versus=1).std_error[0] < fit.conf_int(at=1).std_error[0] / 10


def test_a_ratio_of_risks_names_its_scale_and_reference():
    fit = dose_response(CURVE, sample(lambda df: df.u < expit(df.d - 1), 3000))
    risks = expit(np.array([0.0, -1.0]))
    ratio = fit.contrast(1, versus=0, scale="ratio")
    assert ratio[["versus", "scale"]].values.tolist() == [[0, "ratio"]]
    assert_near(ratio, risks[0] / risks[1], 0.3)
    assert_near(fit.contrast(1, versus=0, scale="odds_ratio"), np.e, 0.6)


def test_ratios_are_refused_where_they_mean_nothing():
    fit = dose_response(CURVE, sample())
    with pytest.raises(DataError, match="positive"):
        fit.contrast(1, versus=-1, scale="ratio")
    with pytest.raises(CausalfxError, match="0/1 outcome"):
        fit.contrast(2, versus=1, scale="odds_ratio")


def test_the_slope_is_the_derivative_of_the_curve():
    fit = dose_response(CURVE, sample(lambda df: df.u < expit(np.sin(df.d))))
    slope, rise = fit.slope(at=0.5), fit.contrast(0.501, versus=0.499)
    assert slope.estimate[0] == pytest.approx(rise.estimate[0] / 0.002, rel=1e-3)
    assert slope.std_error[0] == pytest.approx(rise.std_error[0] / 0.002, rel=1e-3)


def test_the_average_slope_is_nearly_as_precise_as_least_squares():
    ratios = []
    for seed in range(10):
        df = sample(lambda df: 0.12 * df.d + df.x + df.e, seed=seed)
        table = dose_response(CURVE, df).average_slope()
        assert_near(table, 0.12, 0.1)
        ratios.append(table.std_error[0] / smf.ols("y ~ d + x", df).fit().bse["d"])
    assert max(ratios) < 1.5


def test_a_threshold_has_a_confidence_set_or_says_that_it_is_not_reached():
    fit = dose_response(CURVE, sample(lambda df: 2 * df.d + df.x + df.e))
    table = fit.threshold(1)
    assert covered(table, 0.5) and table.conf_high[0] - table.conf_low[0] < 0.3
    missed = fit.threshold(50)
    assert np.isnan(missed.estimate[0]) and missed.note[0].startswith("not reached between")


@pytest.mark.parametrize(("sign", "goal"), [(-1, "max"), (1, "min")])
def test_the_optimum_is_found_within_a_narrow_set(sign, goal):
    fit = dose_response(CURVE, sample(lambda df: sign * (df.d - 0.5) ** 2 + df.x + df.e))
    table = fit.optimum(goal=goal)
    assert covered(table, 0.5) and table.conf_high[0] - table.conf_low[0] < 1.5


def test_the_tests_keep_their_size_and_have_power():
    p_values = np.array(
        [
            dose_response(CURVE, sample(lambda df, b=b: b * df.d + df.x + df.e, 400, seed))
            .tests()
            .p_value
            for b in (0, 0.25)
            for seed in range(40)
        ]
    )
    rejected = p_values < 0.05
    assert rejected[:40, 0].mean() <= 0.1 and rejected[:, 1].mean() <= 0.1
    assert rejected[40:, 0].mean() >= 0.8


def test_by_gives_each_level_its_curve_and_tests_their_shapes():
    df = sample(lambda df: df.d * (1 + df.w) + df.x + df.e, 2000)
    fit = dose_response(CURVE, df, by="w")
    assert_near(fit.conf_int(at=[-1, 1]), [-1, 1, -2, 2], 0.2)
    assert_near(fit.differences(at=[-1, 1]), [-1, 1], 0.25)
    assert fit.tests().p_value["same_shape"] < 0.001
    parallel = dose_response(CURVE, df.assign(y=df.d + 3 * df.w + df.x + df.e), by="w")
    assert parallel.tests().p_value["same_shape"] > 0.01


def test_noise_that_a_cluster_shares_cancels_between_levels_of_by():
    df = sample(rows=2000).assign(k=lambda df: df.index % 40)
    df["y"] += 5 * df.z[df.k].to_numpy()
    fit = dose_response(CURVE, df, by="w", cluster="k", method="linear")
    assert fit.differences(at=0).std_error[0] < fit.conf_int(at=0).std_error[0] / 2


def closed_form_robustness(df, formula, name):
    fit = smf.ols(formula, df).fit()
    f = abs(fit.tvalues[name]) / np.sqrt(fit.df_resid)
    return (np.sqrt(f**4 + 4 * f**2) - f**2) / 2


def test_sensitivity_agrees_with_the_closed_form_for_a_linear_truth():
    df = sample(lambda df: 0.5 * df.d + df.x + df.e, 3000)
    expected, fit = closed_form_robustness(df, "y ~ d + x", "d"), dose_response(CURVE, df)
    for result in (
        fit.sensitivity(),
        fit.sensitivity(1, versus=-1),
        subgroups(CURVE, df).sensitivity(),
    ):
        assert result.table.robustness_value[0] == pytest.approx(expected, rel=0.05)
    df["y"] = df.w + df.x + df.e
    expected = closed_form_robustness(df, "y ~ w + x", "w")
    for call in (dose_response, subgroups):
        assert call(TRIAL, df).sensitivity().table.robustness_value[0] == pytest.approx(
            expected, rel=0.03
        )


def test_a_yardstick_bounds_the_bias_from_an_omitted_twin_closely():
    df = sample(rows=9000)
    # The twins are made exactly alike, and unrelated to each other and to the noise.
    columns = df[["x", "z", "d", "e"]] - df[["x", "z", "d", "e"]].mean()
    df[["x", "z", "d", "e"]] = np.linalg.qr(columns)[0] * np.sqrt(len(df))
    df = df.eval("d = d + x / 2 + z / 2").eval("y = d + x + z + e")
    result = dose_response(CURVE, df).sensitivity()
    estimate, worst = result.table.estimate[0], result.yardsticks.adjusted_estimate[0]
    assert 0.98 < (estimate - worst) / (estimate - 1) < 1.3


def test_diagnostics_show_imbalance_and_what_weighting_leaves_of_it():
    df = sample(rows=3000).assign(w=lambda df: df.u < expit(df.x), d=lambda df: df.d - df.x / 2)
    for result in (dose_response(CURVE, df), dose_response(TRIAL, df), subgroups(TRIAL, df)):
        checks = result.diagnostics()
        assert checks.balance.before[0] > 0.4 and checks.balance.after[0] < 0.1
        assert (checks.overlap.effective_rows < checks.overlap.rows + 1).all()
        assert (
            0.5 < checks.first_stage.r_squared[0] < 0.9 and checks.first_stage.penalty_shift[0] < 1
        )


def test_diagnostics_show_that_light_smokers_cannot_make_large_cuts(nhefs):
    fit = dose_response("wt82_71 ~ treat(smkintensity82_71) + age + smokeintensity", nhefs)
    large, none = fit.diagnostics(at=[-30, 0]).overlap.itertuples()
    assert large.unsupported > 0.3 and large.who == "low smokeintensity" and none.unsupported < 0.01


def test_a_level_under_a_half_is_taken_for_alpha():
    fit = dose_response(CURVE, sample())
    for question in (
        fit.conf_int,
        fit.slope,
        fit.average_slope,
        fit.optimum,
        fit.summary,
        fit.plot,
    ):
        with pytest.raises(CausalfxError, match="not alpha"):
            question(level=0.05)


def test_the_yardstick_for_a_rare_arm_is_the_gain_in_the_mean_square_weight():
    df = sample(rows=9000).assign(x=lambda df: np.sign(df.x), z=lambda df: np.sign(df.z))
    df["w"] = df.u < expit(0.75 * (df.x + df.z) - 3.2)
    df["y"] = df.w * (df.x + df.z) + df.e

    def precision(chance):
        return np.mean(1 / (chance * (1 - chance)))

    gain = precision(df.w.groupby(df.x).transform("mean")) / precision(df.w.mean()) - 1
    for call in (dose_response, subgroups):
        result = call(TRIAL, df).sensitivity()
        assert result.yardsticks.treatment_share[0] == pytest.approx(gain, rel=0.02)
        assert result.table.estimate[0] > 0.35 and result.yardsticks.adjusted_estimate[0] < 0
        assert "inverse propensity weights" in result.sentence

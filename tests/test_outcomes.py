"""Censored times, counts over an exposure, and cells of trials."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import assert_near, assert_same, sample
from scipy.special import expit
from statsmodels.duration.survfunc import SurvfuncRight

from causalfx import CausalfxError, dose_response, subgroups


def followed(log_rate, log_loss=lambda df: -0.7 + 0 * df.x, rows=2000, seed=0):
    """Times to the event and to censoring are exponential, at these rates."""
    df = sample(rows=rows, seed=seed).assign(w=lambda df: 1 * (df.u < expit(df.x)))
    draws = np.random.default_rng([seed, 1]).exponential(size=(2, rows))
    death, loss = draws / np.exp([log_rate(df), log_loss(df)])
    return df.assign(time=np.minimum(death, loss), died=1 * (death <= loss))


@pytest.mark.parametrize("digits", [1, 9])
def test_without_covariates_a_risk_is_kaplan_meiers_with_greenwoods_error(digits):
    df = followed(lambda df: -df.w / 2, rows=600).round({"time": digits})
    table = dose_response("Surv(time, died, horizon=1) ~ treat(w)", df).conf_int()
    for arm, row in enumerate(table.itertuples()):
        curve = SurvfuncRight(df.time[df.w == arm], df.died[df.w == arm])
        last = np.searchsorted(curve.surv_times, 1, side="right") - 1
        assert row.estimate == pytest.approx(1 - curve.surv_prob[last], abs=1e-6)
        assert row.std_error == pytest.approx(curve.surv_prob_se[last], rel=0.02)


@pytest.mark.parametrize(("call", "plain"), [("Surv", "I(time <= 1)"), ("rmst", "pmin(time, 1)")])
def test_without_censoring_the_outcome_is_the_plain_one(call, plain):
    df, options = followed(lambda df: df.x, lambda df: df.x - 50), {"method": "linear"}
    found = dose_response(f"{call}(time, died, horizon=1) ~ treat(w) + x", df, **options)
    expected = dose_response(f"{plain} ~ treat(w) + x", df, family="gaussian", **options)
    assert_same(found.conf_int(), expected.conf_int())


@pytest.mark.parametrize("call", ["Surv", "rmst"])
def test_censoring_that_follows_a_covariate_and_the_dose_does_not_bias_the_curve(call):
    df = followed(lambda df: df.z - df.d / 2, lambda df: df.z + df.d / 4 - 0.7, rows=5000)
    rates = np.exp(df.z.to_numpy() - np.array([[-1], [0], [1]]) / 2)
    truth = (1 - np.exp(-rates)) / (rates if call == "rmst" else 1)
    fit = dose_response(f"{call}(time, died, horizon=1) ~ treat(d) + x + z", df, weights="u")
    assert_near(fit.conf_int(at=[-1, 0, 1]), truth.mean(1), 0.025)


def test_groups_are_found_in_censored_times():
    df = followed(lambda df: df.x / 2 - 1.5 * df.w * (df.z > 0), rows=4000)
    df["status"] = df.died.map({0: "alive", 1: "dead"})
    tree = subgroups("Surv(time, status == 'dead', horizon=1) ~ treat(w) + x + z", df)
    rate = np.exp(df.x / 2)
    gain = np.exp(-rate) - np.exp(-rate * np.exp(-1.5 * (df.z > 0)))
    assert tree.conf_int().rule[0].startswith("z")
    assert_near(tree.effects(df.z > 0), gain.groupby(df.z > 0).mean(), 0.035)
    assert "censoring says nothing" in " ".join(str(tree).split())


@pytest.fixture(scope="module")
def counts():
    df = sample(rows=2000).assign(years=lambda df: np.exp(df.z / 2 + df.x / 2))
    rate = np.exp(0.3 * df.w + df.x / 2 - 1)
    return df.assign(rate=rate, events=np.random.default_rng(1).poisson(rate * df.years))


def test_linear_with_an_offset_is_the_poisson_regression(counts):
    fit = dose_response("events ~ treat(w) + x + offset(log(years))", counts, method="linear")
    model = smf.glm("events ~ w + x", counts, family=sm.families.Poisson(), exposure=counts.years)
    expected = model.fit(cov_type="HC0")
    np.testing.assert_allclose(fit.model().estimate, expected.params, rtol=1e-6)
    np.testing.assert_allclose(fit.model().std_error, expected.bse, rtol=0.06)


@pytest.mark.parametrize("call", [dose_response, subgroups])
def test_an_offset_gives_the_rate_over_all_the_exposure(counts, call):
    truth = np.average(np.exp(counts.x / 2 - 1) * np.expm1(0.3), weights=counts.years * counts.u)
    fit = call("events ~ treat(w) + x + offset(log(years))", counts, weights="u")
    assert_near(fit.average_effect(), truth, 0.05)
    assert "events / years" in str(fit)


@pytest.fixture(scope="module")
def cells():
    df = sample(lambda df: 1 * (df.u < 0.2 + 0.5 * df.w * (df.g == "a")), rows=1500)
    return df.groupby(["w", "g"]).y.agg(hits="sum", n="size").reset_index()


@pytest.mark.parametrize("call", [dose_response, subgroups])
def test_cells_equal_one_row_for_each_trial(cells, call):
    trials = cells.loc[cells.index.repeat(cells.n)]
    trials["y"] = 1 * (trials.groupby(level=0).cumcount() < trials.hits)
    found = call("cbind(hits, n - hits) ~ treat(w) + g", cells)
    assert_same(found.conf_int(), call("y ~ treat(w) + g", trials).conf_int())
    assert found.nobs == 1500


def test_answers_for_each_row_are_for_each_cell(cells):
    tree = subgroups("cbind(hits, n - hits) ~ treat(w) + g", cells)
    assert tree.predict().index.equals(cells.index)
    assert_near(tree.effects(cells.g == "a"), [0, 0.5], 0.05)


def test_linear_on_cells_is_the_binomial_regression(cells):
    fit = dose_response("cbind(hits, n - hits) ~ treat(w) + g", cells, method="linear")
    expected = smf.glm("hits + I(n - hits) ~ w + g", cells, family=sm.families.Binomial()).fit()
    assert fit.model().estimate[1] == pytest.approx(expected.params["w"])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Surv(time, died) ~ treat(w)", r"horizon=0\.\d"),
        ("Surv(time, died, 5) ~ treat(w)", "horizon=5"),
        ("Surv(time, died, horizon=-1) ~ treat(w)", "horizon=5"),
        ("Surv(time, died, horizon=50) ~ treat(w)", "Almost no one"),
        ("Surv(x, died, horizon=1) ~ treat(w)", "zero or more"),
        ("rmst(time, died + 1, horizon=1) ~ treat(w)", "An event is 1"),
        ("Surv(time, g, horizon=1) ~ treat(w)", "comparison"),
        ("Surv(time, died, horizon=1) ~ treat(w) + time", "part of the outcome"),
        ("Surv(time, died, horizon=1) ~ treat(w) | g", "no fixed effects"),
        ("died ~ treat(d) + offset(log(w))", "above zero"),
        ("x ~ treat(w) + offset(log(time))", "zero or more"),
        ("died ~ treat(w) + x:offset(log(time))", "once and alone"),
        ("cbind(died, w - died) ~ treat(d)", "no more hits than trials"),
        ("cbind(u, died) ~ treat(d)", "whole numbers"),
        ("x ~ treat(d) + cbind(w, died)", "once and alone"),
    ],
)
def test_bad_times_exposures_and_counts_are_refused(formula, message):
    with pytest.raises(CausalfxError, match=message):
        dose_response(formula, followed(lambda df: 0 * df.x, rows=300))


def test_dask_is_refused():
    lazy = dd.from_pandas(pd.DataFrame(followed(lambda df: df.x)), npartitions=2)
    with pytest.raises(CausalfxError, match="in memory"):
        dose_response("Surv(time, died, horizon=1) ~ treat(w)", lazy)


def test_each_level_of_by_has_its_own_hazards():
    df = followed(lambda df: 2 * (df.z > 0) - 1.5, lambda df: 2 * (df.z > 0) - 2, rows=4000)
    fit = dose_response(
        "Surv(time, died, horizon=1) ~ treat(w)", df.eval("side = z > 0"), by="side"
    )
    assert_near(fit.conf_int(), np.repeat(1 - np.exp(-np.exp([-1.5, 0.5])), 2), 0.03)


def test_a_censored_time_takes_a_confounder_with_gaps():
    df = followed(lambda df: df.x, rows=3000)
    df["x"] = df.x.mask(df.e > 0.6)
    fit = dose_response("Surv(time, died, horizon=1) ~ treat(w) + x", df, missing="adjust")
    assert_near(fit.contrast(), 0, 0.03)


def test_a_cohort_that_is_never_followed_to_the_horizon_gets_a_warning():
    df = followed(lambda df: df.x / 2 - 1, lambda df: 0 * df.x - 2)
    end = np.where(df.z > 0.5, 0.2 + 0.4 * df.e.rank(pct=True), 5)
    late = df.assign(time=np.minimum(df.time, end), died=df.died * (df.time <= end))
    plain, cut = (
        dose_response("Surv(time, died, horizon=1) ~ treat(w) + z", d) for d in (df, late)
    )
    assert not plain.warnings and "hardly ever reaches the horizon" in cut.warnings[0]

"""The default curve estimator against known truths."""

import numpy as np
import pandas as pd
import pytest
from helpers import CURVE, assert_near, assert_same, covered, sample
from scipy.special import expit

from causalfx import CausalfxWarning, DataError, datasets, dose_response
from causalfx.data import rows
from causalfx.formula import frames, subsample
from causalfx.methods import TwoStage


@pytest.mark.parametrize("name", ["curved_confounder", "curved_modifier", "ridge_slope"])
def test_the_curve_recovers_a_truth_that_a_linear_adjustment_misses(name):
    case = datasets.simulate(name, 3000)
    errors = {
        method: np.mean(
            (
                dose_response(case.formula, case.data, method=method).predict(case.truth.index)
                - case.truth
            )
            ** 2
        )
        for method in ("two_stage", "linear")
    }
    assert errors["two_stage"] < 0.01 < errors["linear"] / 3


def test_intervals_and_bands_cover_at_their_level():
    doses, pointwise, uniform = np.linspace(-2, 2, 15), [], []
    for seed in range(60):
        fit = dose_response(CURVE, sample(lambda df: np.sin(df.d) + df.x + df.e, 300, seed))
        table = fit.conf_int(at=doses)
        pointwise.append(
            np.mean((table.conf_low <= np.sin(doses)) & (np.sin(doses) <= table.conf_high))
        )
        uniform.append(covered(fit.conf_int(at=doses, uniform=True), np.sin(doses)))
    assert 0.92 <= np.mean(pointwise) <= 0.995 and np.mean(uniform) >= 0.85


def test_the_proxy_rule_recovers_the_curve_too():
    df = sample(lambda df: np.sin(df.d) + df.x + df.e)
    fit = dose_response(CURVE, df, method=TwoStage(selection="proxy"))
    assert_near(fit.conf_int(at=[-1.5, 0, 1.5]), np.sin([-1.5, 0, 1.5]), 0.2)


@pytest.mark.parametrize("options", [{}, {"weights": "u", "cluster": "k"}, {"by": "g"}])
@pytest.mark.parametrize(
    "formula", ["y ~ treat(d) + x + g", "I(y > 0) ~ treat(d) + bs(x, df=4)", "y ~ treat(w) + x"]
)
def test_chunked_and_unchunked_fits_agree(monkeypatch, formula, options):
    monkeypatch.setattr(subsample, "SUBSAMPLE_ROWS", 600)
    monkeypatch.setattr(subsample, "RAREST_ROWS", 100)
    df = sample(rows=3000).assign(k=lambda df: df.index % 70)
    whole = dose_response(formula, df, **options).conf_int()
    monkeypatch.setattr(frames, "PARTITION_ROWS", 431)
    monkeypatch.setattr(rows.Rows.batches, "__defaults__", (97,))
    assert_same(whole, dose_response(formula, df, **options).conf_int())


def test_a_fit_from_a_subsample_agrees_with_one_that_holds_every_row(monkeypatch):
    df = sample(lambda df: np.sin(df.d) + df.x**2 + df.e, 20_000)
    subsampleed = dose_response(CURVE, df).conf_int(at=[-2, 0, 2])
    monkeypatch.setattr(subsample, "SUBSAMPLE_ROWS", 20_000)
    assert_same(subsampleed, dose_response(CURVE, df).conf_int(at=[-2, 0, 2]), rtol=0.7)
    assert_near(subsampleed, np.sin([-2, 0, 2]) + 1, 0.08)


def test_a_saturating_curve_bends_and_its_slope_falls():
    df = sample().assign(d=lambda df: 60 * df.u, y=lambda df: np.log1p(df.d) + df.x + df.e)
    fit = dose_response(CURVE, df)
    slopes = fit.slope(at=[3, 15, 50])
    assert_near(fit.conf_int(at=[2, 10, 50]), np.log1p([2, 10, 50]), 0.25)
    assert slopes.estimate.is_monotonic_decreasing and covered(slopes, 1 / np.array([4, 16, 51]))
    assert fit.tests().p_value["linear"] < 0.001


def test_a_dose_far_outside_the_data_is_refused():
    df = sample()
    fit, reach = dose_response(CURVE, df), np.ptp(df.d)
    assert np.isfinite(fit.predict(df.d.max() + 0.09 * reach)).all()
    with pytest.raises(DataError, match="far outside the data"):
        fit.predict(df.d.max() + 0.11 * reach)


def test_a_transformed_dose_is_reported_in_its_own_units():
    df = sample().assign(dose=lambda df: np.exp(df.d / 2))
    fit = dose_response("y ~ treat(log(dose)) + x", df)
    assert_near(fit.conf_int(at=[0.5, 1, 2]), 2 * np.log([0.5, 1, 2]), 0.2)
    assert_near(fit.slope(at=[1, 2]), [2, 1], 0.8)


def test_a_skewed_dose_in_whole_numbers_is_followed():
    df = sample(rows=2000).assign(d=lambda df: np.round(np.exp(1 + df.d / 2)))
    fit = dose_response(CURVE, df.assign(y=np.sqrt(df.d) + df.x + df.e))
    assert_near(fit.conf_int(at=[1, 3, 9]), np.sqrt([1, 3, 9]), 0.2)


@pytest.mark.parametrize("method", ["two_stage", "doubly_robust", "dml", "direct"])
def test_a_jump_at_a_mass_of_zeros_is_not_blurred(method):
    df = sample(rows=3000).assign(d=lambda df: np.where(df.w, 3 * df.u, 0))
    df["y"] = 2 * (df.d > 0) + df.d / 2 + df.x + df.e
    assert_near(dose_response(CURVE, df, method=method).conf_int(at=[0, 0.2, 2]), [0, 2.1, 3], 0.3)


@pytest.mark.parametrize(
    "method", ["two_stage", "plug_in", "doubly_robust", "kim_wang", "linear", "dml", "gps"]
)
def test_risks_and_their_bands_stay_between_0_and_1(method):
    df = sample(lambda df: df.u < expit(2 * df.d + df.x - 2))
    band = dose_response(CURVE, df, method=method).conf_int(at=np.linspace(-4, 4, 30), uniform=True)
    assert band.conf_low.min() >= 0 and band.conf_high.max() <= 1
    assert band.estimate[9] < 0.15 and band.estimate[22] > 0.6  # where the doses are common


def test_a_zero_one_outcome_may_be_numbers_flags_or_labels():
    df = sample(lambda df: df.u < expit(df.d - df.x))
    expected = dose_response(CURVE, df).conf_int()
    for y in (df.y.astype(int), df.y.map({True: "yes", False: "no"})):
        assert_same(expected, dose_response(CURVE, df.assign(y=y)).conf_int())


def test_means_of_counts_are_right_and_positive():
    df = sample(lambda df: np.random.default_rng(1).poisson(np.exp(df.d / 2 + df.x / 2 - 1)), 3000)
    fit = dose_response(CURVE, df)
    assert_near(fit.conf_int(at=[-2, 0, 2]), np.exp(np.array([-2, 0, 2]) / 2 - 1 + 1 / 8), 0.15)
    assert fit.conf_int(at=np.linspace(-4, 4, 20), uniform=True).conf_low.min() > 0


def test_a_joint_surface_recovers_an_interaction_of_two_doses():
    df = sample(lambda df: np.sin(df.d) + df.d * df.z / 2 + df.x + df.e, 3000)
    fit = dose_response("y ~ treat(d) + treat(z) + x", df)
    at = pd.DataFrame({"d": [-1, -1, 1, 1], "z": [-1, 1, -1, 1]})
    assert_near(fit.conf_int(at=at), np.sin(at.d) + at.d * at.z / 2, 0.2)
    assert_near(fit.slope(at={"d": 1, "z": 0}), [np.cos(1), 0.5], 0.3)
    assert_near(fit.contrast({"d": 1, "z": 1}, versus={"d": 1, "z": -1}), [1], 0.25)


def test_three_doses_fit_at_once():
    df = sample(lambda df: df.d + df.z - 2 * df.u + df.x + df.e, 2000)
    fit = dose_response("y ~ treat(d) + treat(z) + treat(u) + x", df)
    assert_near(fit.average_slope(), [1, 1, -2], 0.3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("effect", "truth"), [("x", 0), ("d", 2), ("abs(x + 1)", 0), ("abs(d + 1)", 2)]
)
def test_a_dose_that_its_covariate_all_but_fixes_gets_a_wide_interval(effect, truth, seed):
    df = sample(seed=seed).eval("d = x + 0.05 * z").eval(f"y = {effect} + e")
    with pytest.warns(CausalfxWarning, match=r"Overlap is poor: \d+ rows .*(low|high) x"):
        table = dose_response(CURVE, df).contrast(1, versus=-1)
    assert_near(table, truth, 4)
    assert table.std_error[0] > 0.5


def test_ordinary_confounding_gets_no_warning():
    assert dose_response(CURVE, sample()).warnings == ()

"""The one number of a fit, the effect of a shift, and the model behind them."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import CURVE, METHODS, TRIAL, assert_near, assert_same, covered, sample

from causalfx import CausalfxError, DataError, compare, dose_response, subgroups


@pytest.mark.parametrize("rows", [1000, 40_000])
def test_the_average_effect_is_the_partially_linear_slope_and_as_precise_as_least_squares(rows):
    df = sample(lambda df: np.tanh(df.d) + df.x + df.e, rows)
    reference = smf.ols("y ~ d + x", df).fit(cov_type="HC2")
    row = dose_response(CURVE, df).average_effect().iloc[0]
    assert row.estimate == pytest.approx(reference.params.d, abs=reference.bse.d / 2)
    assert row.std_error == pytest.approx(reference.bse.d, rel=0.1)


@pytest.mark.parametrize("method", [m for m in METHODS if m not in ("direct", "gps", "ipw")])
def test_logarithms_give_an_elasticity(method):
    df = sample().assign(d=lambda df: np.exp(df.d / 3), y=lambda df: np.exp(df.x + df.e) / df.d**2)
    assert_near(
        dose_response("log(y) ~ treat(log(d)) + x", df, method=method).average_effect(), -2, 0.12
    )


@pytest.mark.parametrize("formula", [CURVE, TRIAL])
def test_the_average_effect_is_the_same_in_both_calls_and_heads_every_table(formula):
    df = sample(lambda df: df.d / 2 + df.w + df.x + df.e)
    fit = dose_response(formula, df)
    assert_same(fit.average_effect(), subgroups(formula, df).average_effect(), rtol=0.2)
    for table in (compare([fit]).table, fit.sensitivity().table):
        assert table.estimate[0] == pytest.approx(fit.average_effect().estimate[0])


def test_a_contrast_of_levels_needs_no_arguments():
    table = dose_response("y ~ treat(g) + x", sample()).contrast()
    assert table[["g", "versus"]].values.tolist() == [["b", "a"], ["c", "a"]]


def test_the_average_slope_is_the_drawn_curves_and_says_that_it_leaves_out_a_jump():
    df = sample(lambda df: df.w * (2 + df.u**2) + df.x + df.e).assign(d=lambda df: df.w * df.u)
    fit = dose_response(CURVE, df)
    table = fit.average_slope()
    assert table.estimate[0] == pytest.approx(
        fit.slope(at=df.d[df.d > 0]).estimate.mean(), rel=0.01
    )
    assert "jump at d = 0" in table.note[0]


@pytest.mark.parametrize("spread", [1, 0.2])
def test_a_shift_is_covered_with_good_overlap_and_with_poor(spread):
    hits = []
    for seed in range(40):
        df = sample(rows=500, seed=seed).eval(f"d = x + {spread} * z").eval("y = sin(d) + x + e")
        # The mean of sin(d + 0.2) - sin(d), for a normal d.
        truth = np.sin(0.2) * np.exp(-(1 + spread**2) / 2)
        table = dose_response(CURVE, df).shift(0.2)
        hits.append(covered(table, truth) and table.std_error[0] < 0.02 / spread)
    assert np.mean(hits) >= 0.85 and table.note[0].startswith("doubly robust")


def test_a_shift_of_whole_doses_rests_on_the_outcome_model_and_says_so():
    df = sample(rows=2000).assign(d=lambda df: np.round(np.exp(1.5 + df.d / 3)))
    table = dose_response(CURVE, df.eval("y = d / 2 + x + e")).shift(times=0.9)
    assert_near(table, -df.d.mean() / 20, 0.02)
    assert "outcome model alone" in table.note[0]


def test_a_shift_to_doses_that_no_one_has_is_refused():
    fit = dose_response(CURVE, sample().assign(d=lambda df: df.w * df.u))
    with pytest.raises(DataError, match="times="):
        fit.shift(-0.5)
    with pytest.raises(CausalfxError, match="one number"):
        fit.shift(1, times=2)


def test_the_model_of_linear_is_the_regressions_table():
    df = sample()
    table = dose_response("y ~ treat(d) + I(d**2) + x + g", df, method="linear").model()
    reference = smf.ols("y ~ d + I(d**2) + x + g", df).fit(cov_type="HC2")
    order = ["Intercept", "d", "I(d ** 2)", "x", "g[T.b]", "g[T.c]"]
    assert table.term.str.replace(" ", "").tolist() == [
        "Intercept",
        "d",
        "I(d**2)",
        "x",
        "g=b",
        "g=c",
    ]
    np.testing.assert_allclose(table.estimate, reference.params[order])
    np.testing.assert_allclose(table.std_error, reference.bse[order])


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_model_of_linear_with_a_family_has_the_glms_coefficients(family):
    df = sample(lambda df: 1 * (df.w + df.x + df.e > 1))
    reference = smf.glm("y ~ w * x", df, family=getattr(sm.families, family.title())()).fit()
    table = (
        dose_response("y ~ treat(w) * x", df, method="linear", family=family)
        .model()
        .set_index("term")
    )
    np.testing.assert_allclose(
        table.estimate[["Intercept", "w[1]", "x", "w:x[1]"]], reference.params, rtol=1e-5
    )

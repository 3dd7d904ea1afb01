"""Gaps in the covariates and the outcome, and fits to several imputations."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import CURVE, TRIAL, assert_near, assert_same, sample
from scipy import stats
from scipy.special import expit

from causalfx import CausalfxError, compare, dose_response, partition, pool, subgroups


def confounded(outcome="w + x + e", rows=2000, seed=0):
    return sample(rows=rows, seed=seed).eval("w = 1 * (d > 0)").eval(f"y = {outcome}")


def masked(df, column, log_odds):
    return df.assign(**{column: df[column].mask(df.u < expit(df.eval(log_odds)))})


@pytest.mark.parametrize(("formula", "treatment"), [(TRIAL, "w"), (CURVE, "d")])
def test_a_confounder_whose_gaps_follow_the_outcome_is_still_adjusted_for(formula, treatment):
    df = masked(confounded(f"{treatment} + x + e", 4000), "x", f"y - {treatment} - 1")
    fit = dose_response(formula, df, missing="adjust")
    assert fit.nobs == len(df) and "missing at random" in " ".join(str(fit).split())
    assert_near(fit.average_effect(), 1, 0.08)


def test_imputations_keep_a_bend_that_a_linear_model_of_them_would_lose():
    df = sample(rows=2000).eval("w = 1 * (x**2 + z > 1)").eval("y = w + x**2 + e")
    assert_near(
        dose_response(TRIAL, masked(df, "x", "0 * x - 1"), missing="adjust").contrast(), 1, 0.15
    )


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_labels_and_dates_with_gaps_are_imputed_and_the_data_is_left_alone(dtype):
    df = sample(rows=1500).assign(g=lambda df: df.g.astype(dtype))
    level = 1.5 * (df.g == "a") - 1.5 * (df.g == "b")
    df = df.assign(w=1 * (level + 2 * df.z > 0), day=pd.to_datetime(df.x * 100, unit="D"))
    df = df.assign(
        y=df.w + level + df.e, day=df.day.mask(df.index % 9 == 0), g=df.g.mask(df.u < 0.3)
    )
    before = df.copy()
    assert_near(dose_response("y ~ treat(w) + g + day", df, missing="adjust").contrast(), 1, 0.09)
    pd.testing.assert_frame_equal(df, before)


@pytest.mark.parametrize("call", [dose_response, subgroups])
def test_drop_out_is_allowed_for_and_dropping_says_that_it_matters(call):
    df = masked(confounded("w * (1 + x) + e", 4000), "y", "1.5 * x - 0.5")
    dropped = call(TRIAL, df)
    assert dropped.average_effect().conf_high[0] < 0.9
    assert "differ from the rest in w and x" in dropped.warnings[0]
    assert_near(call(TRIAL, df, missing="adjust").average_effect(), 1, 0.09)


def test_rows_that_are_dropped_at_random_or_for_no_weight_get_no_warning():
    df = confounded().assign(weight=lambda df: 1 * (df.x < 1))
    assert not dose_response(TRIAL, masked(df, "y", "0 * x - 1"), weights="weight").warnings


def test_dask_gives_the_same_note_on_dropped_rows():
    df = masked(confounded(), "y", "2.0 * (g == 'a') - 2")
    notes = [dose_response(f"{TRIAL} + g", d).warnings for d in (df, dd.from_pandas(df, 3))]
    assert notes[0] == notes[1] and "in g," in notes[0][0]


def test_without_covariates_missing_outcomes_leave_each_arms_mean_and_error():
    df = masked(sample(lambda df: 1.0 * (df.e > df.w)), "y", "w - 1")
    table = dose_response("y ~ treat(w)", df, missing="adjust").conf_int()
    np.testing.assert_allclose(table.estimate, df.groupby("w").y.mean(), atol=1e-3)
    np.testing.assert_allclose(table.std_error, df.groupby("w").y.sem(), rtol=0.03)


def test_complete_data_is_fitted_as_it_is():
    assert_same(*(dose_response(CURVE, sample(), missing=m).conf_int() for m in ("adjust", "drop")))


def test_each_level_of_by_has_its_own_models_of_what_is_missing():
    df = confounded("w * (1 + x) * (2 * (z > 0) - 1) + e", 4000).eval("side = z > 0")
    table = dose_response(TRIAL, masked(df, "y", "x"), by="side", missing="adjust").contrast()
    assert_near(table, [-1, 1], 0.12)


def test_weights_and_clusters_reach_an_adjusted_fit():
    df = masked(sample(lambda df: 2 * df.w * (df.z > 0) + df.x + df.e), "x", "0 * x - 1.5")
    df = df.assign(weight=1 + 3 * (df.z > 0), site=(df.z.rank() // 25).astype(int))
    plain, clustered = (
        dose_response(TRIAL, df, weights="weight", cluster=cluster, missing="adjust").contrast()
        for cluster in (None, "site")
    )
    assert_near(plain, 1.6, 0.12)
    assert clustered.std_error[0] > 1.3 * plain.std_error[0]


def test_groups_are_found_in_a_covariate_with_gaps_and_no_row_is_assigned_by_a_guess():
    df = masked(confounded("2 * w * (x > 0) + x + e"), "x", "y / 3 - 1.5")
    tree = subgroups(TRIAL, df, missing="adjust")
    assert_near(tree.conf_int().iloc[[0, -1]], [0, 2], 0.4)
    assert tree.assign().isna().equals(df.x.isna()) and tree.conf_int().n.sum() == len(df)
    assert tree.effect_curve("x", at=1).conf_low[0] > 1
    for question in (tree.scores, tree.policy, tree.predict_interval):
        with pytest.raises(CausalfxError, match="own"):
            question()


def test_a_plain_partition_takes_gaps_in_its_outcome():
    df = masked(sample(lambda df: df.x + df.e, 3000), "y", "x")
    assert_near(partition("y ~ x", df, missing="adjust").average_effect(), 0, 0.05)


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        (TRIAL, lambda df: dd.from_pandas(df, 2), "needs all the rows in memory"),
        (TRIAL, lambda df: df.assign(x=np.nan), "x has 0 values"),
        (TRIAL, lambda df: df.assign(y=df.y.mask(df.w == 1)), "w = 1 has 0 rows"),
        (TRIAL, lambda df: df.assign(y=df.y.mask(df.x > 0)), "hardly ever has an outcome"),
        (f"{TRIAL} | g", lambda df: masked(df, "x", "z"), "no fixed effects"),
        ("cbind(w, 2) ~ treat(d) + x", lambda df: masked(df, "x", "z"), "cbind"),
    ],
)
def test_gaps_that_cannot_be_adjusted_for_are_refused(formula, change, message):
    with pytest.raises(CausalfxError, match=message):
        dose_response(formula, change(sample()), missing="adjust")


def imputed_fits(formula, outcome="y", **options):
    df = confounded(rows=400).eval(f"y = {outcome}")
    frames = (df.assign(x=df.x.mask(df.u < 0.3, sample(rows=400, seed=s).x)) for s in (1, 2, 3, 4))
    return [dose_response(formula, each, **options) for each in frames]


@pytest.mark.parametrize(
    ("call", "question"),
    [
        ((TRIAL,), lambda fit: fit.contrast()),
        ((CURVE,), lambda fit: fit.contrast([1, 2], versus=0)),
        ((CURVE,), lambda fit: fit.average_effect()),
        ((CURVE,), lambda fit: fit.shift(0.2)),
        ((CURVE,), lambda fit: fit.slope(at=[0, 1])),
        ((CURVE, "y > 0"), lambda fit: fit.conf_int(at=[0, 1])),
    ],
)
def test_pooling_is_rubins_rules_worked_by_hand(call, question):
    fits = imputed_fits(*call)
    tables, pooled = pd.concat(map(question, fits)), question(pool(fits))
    within = (tables.std_error**2).groupby(level=0).mean()
    estimates = tables.estimate.groupby(level=0)
    np.testing.assert_allclose(pooled.estimate, estimates.mean())
    np.testing.assert_allclose(pooled.std_error**2, within + 1.25 * estimates.var())


def test_pooled_coefficients_have_barnard_and_rubins_degrees_of_freedom():
    fits = imputed_fits(CURVE, method="linear")
    rows = pd.DataFrame([fit.model().iloc[-1] for fit in fits])
    pooled = pool(fits).model().iloc[-1]
    lost, complete = 1.25 * rows.estimate.var() / pooled.std_error**2, 400 - 3
    df = 1 / (lost**2 / 3 + (complete + 3) / (complete * (complete + 1) * (1 - lost)))
    reach = stats.t.ppf(0.975, df) * pooled.std_error
    assert pooled.conf_high == pytest.approx(rows.estimate.mean() + reach)
    assert "Imputations" in str(compare([pool(fits), fits[0]]))


def test_only_fits_of_one_call_are_pooled():
    first, second, *_ = fits = imputed_fits(TRIAL, method="linear")
    for given, message in [
        ([first], "two or more"),
        (first, "two or more"),
        ([first, dose_response(CURVE, sample())], "treatment"),
        ([first, dose_response(TRIAL, sample(), method="linear")], "number of rows"),
        ([pool(fits), second], "pooled already"),
    ]:
        with pytest.raises(CausalfxError, match=message):
            pool(given)


def test_a_column_that_is_only_multiplied_by_the_treatment_is_never_made_up():
    df, formula = masked(sample(), "z", "x"), f"{CURVE} + treat(d):z"
    fits = (dose_response(formula, df, method="linear", missing=m) for m in ("adjust", "drop"))
    assert_same(*(fit.model() for fit in fits))

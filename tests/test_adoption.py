"""A treatment that units take up at different times, and keep."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import assert_near, assert_same, covered, sample

from causalfx import CausalfxError, CausalfxWarning, datasets, dose_response, subgroups

FORMULA = "y ~ treat(w) + x + z | unit + time"


def adopters(units=120, starts=(2, 4, 6, 99), rows_in_cell=1, seed=0):
    """The effect grows with each period, and early adopters have higher outcomes throughout."""
    df = sample(rows=units * 8 * rows_in_cell, seed=seed)
    df["unit"], df["time"] = np.divmod(df.index // rows_in_cell, 8)
    df["start"] = np.array(starts)[df.unit % len(starts)]
    df = df.assign(w=1 * (df.time >= df.start), z=df.z[df.unit].to_numpy())
    df["gain"] = df.w * (1 + df.time - df.start)
    return df.assign(y=df.gain + df.z - df.start.clip(upper=8) + np.sin(df.time) + df.x + df.e)


def test_the_default_matches_did2s_on_castle():
    fit = dose_response("l_homicide ~ treat(post) + C(sid) + C(year)", datasets.load("castle"))
    row = fit.average_effect().iloc[0]
    assert row.estimate == pytest.approx(0.0669, abs=1e-4)
    assert row.std_error == pytest.approx(0.057, rel=0.05)
    assert "50 clusters of sid" in str(fit)


def test_the_estimate_is_the_weighted_mean_of_outcomes_less_their_imputations():
    df = adopters().sample(frac=0.8, random_state=0)
    df = df[df.groupby("unit").w.transform("min") == 0]
    untreated, treated = df[df.w == 0], df[df.w == 1]
    model = smf.wls("y ~ C(unit) + C(time)", untreated, weights=untreated.u).fit()
    expected = np.average([model.predict(treated), treated.y], axis=1, weights=treated.u)
    fit = dose_response("y ~ treat(w) | unit + time", df, weights="u")
    np.testing.assert_allclose(fit.predict(), expected)


@pytest.mark.parametrize("call", [dose_response, subgroups])
def test_the_default_is_right_where_two_way_fixed_effects_are_not(call):
    df = adopters()
    assert_near(call(FORMULA, df).average_effect(), df.gain[df.w == 1].mean(), 0.15)
    textbook = dose_response(FORMULA, df, method="linear", cluster="unit")
    assert not covered(textbook.average_effect(), df.gain[df.w == 1].mean())
    assert "may be biased" in str(textbook)


def test_adoption_is_recognised_in_large_repeated_cross_sections():
    df = adopters(units=12, rows_in_cell=400)
    fit = dose_response("y ~ treat(w) + x + C(time) + C(unit)", df)
    assert fit.average_effect().estimate[0] == pytest.approx(df.gain[df.w == 1].mean(), abs=0.08)
    assert "In each unit, w stays on from the time" in str(fit)


@pytest.mark.parametrize(
    "labels",
    [
        [f"wave {number}" for number in range(5, 13)],
        ["May", "June", "July", "August", "September", "October", "November", "December"],
        pd.date_range("2020-06", periods=8, freq="MS"),
        pd.period_range("2020Q1", periods=8, freq="Q"),
    ],
)
def test_periods_may_be_labelled_as_people_do(labels):
    df = adopters().sample(frac=1, random_state=0)
    named = df.assign(time=pd.Series(labels)[df.time].set_axis(df.index))
    assert_same(*(dose_response(FORMULA, each).average_effect() for each in (df, named)))


def test_units_numbered_in_order_of_adoption_are_not_taken_for_time():
    df = adopters().assign(unit=lambda df: df.unit - 1000 * df.start)
    assert "In each unit, w stays on" in str(dose_response(FORMULA, df))


def test_rows_that_cannot_be_imputed_are_left_out_and_counted():
    df = adopters(starts=(0, 2, 4, 6))
    usable = df[(df.start > 0) & (df.time < 6)]
    whole, part = (dose_response("y ~ treat(w) | unit + time", each) for each in (df, usable))
    assert_same(whole.average_effect(), part.average_effect())
    words = " ".join(str(whole).split())
    assert whole.nobs == len(usable) and f"{len(df) - len(usable)} treated rows cannot" in words
    assert "30 of the 120 levels of unit" in words and "2 of the 8 levels of time" in words


def test_a_row_whose_unit_and_period_are_never_linked_is_left_out():
    early, late = adopters(), adopters(seed=1).eval("unit = unit + 500").eval("time = time + 8")
    stray = early[early.w == 1][:1].assign(time=9)
    both = pd.concat([early, late])
    fits = [
        dose_response("y ~ treat(w) | unit + time", df) for df in (both, pd.concat([both, stray]))
    ]
    assert_same(*(fit.average_effect() for fit in fits))


def test_a_trend_before_treatment_is_found_and_chance_seldom_passes_for_one():
    chance = [
        dose_response(FORMULA, adopters(units=40, seed=seed)).tests().p_value["pre_trend"]
        for seed in range(40)
    ]
    assert np.mean(np.array(chance) < 0.05) <= 0.15
    with pytest.warns(CausalfxWarning, match="departs from the common trend"):
        dose_response(FORMULA, adopters().eval("y = y + 0.5 * time * (start < 99)"))


def test_groups_get_their_own_effect_on_the_treated():
    df = adopters(units=600).eval("gain = gain + 3 * w * (z > 0)").eval("y = y + 3 * w * (z > 0)")
    tree, treated = subgroups(FORMULA, df), df.w == 1
    assert tree.conf_int().rule[0].startswith("z")
    assert_near(tree.conf_int(), df.gain[treated].groupby(tree.assign()).mean().to_numpy(), 0.4)
    assert np.corrcoef(tree.predict(), df.z > 0)[0, 1] > 0.8


def test_what_imputation_cannot_answer_is_refused():
    with pytest.raises(CausalfxError, match="Leave target= out"):
        dose_response(FORMULA, adopters(), target="overlap")
    with pytest.raises(CausalfxError, match="HonestDiD"):
        dose_response(FORMULA, adopters()).sensitivity()


@pytest.mark.parametrize("labels", [("pre", "post"), (1, 0)])
def test_the_arm_that_units_adopt_may_be_the_reference(labels):
    df = adopters()
    plain, flipped = (
        dose_response(FORMULA, each) for each in (df, df.assign(w=np.array(labels)[df.w]))
    )
    table = flipped.average_effect()
    assert table.estimate[0] == pytest.approx(-plain.average_effect().estimate[0])
    assert f"those with w = {labels[1]}" in str(flipped)


def test_a_few_units_that_switch_back_do_not_bring_back_the_bias():
    df = adopters()
    df.loc[7, ["w", "y", "gain"]] = 0, df.y[7] - df.gain[7], 0
    fit = dose_response(FORMULA, df)
    assert_near(fit.average_effect(), df.gain[df.w == 1].mean(), 0.15)
    assert "except in 1." in " ".join(str(fit).split())


@pytest.mark.parametrize("treatment", ["w", "d"])
@pytest.mark.parametrize("sets", ["unit + time", "time + unit"])
def test_a_long_panel_is_clustered_by_its_units(treatment, sets):
    df = sample(rows=800)
    df["unit"], df["time"] = np.divmod(df.index, 40)
    df = df.assign(w=(df.unit >= 10) & (df.time >= 20), y=df.groupby("unit").e.cumsum())
    assert "20 clusters of unit" in str(dose_response(f"y ~ treat({treatment}) | {sets}", df))
    with pytest.warns(CausalfxWarning, match="too few to cluster by"):
        dose_response(f"y ~ treat({treatment}) | {sets}", df[df.unit.between(6, 13)])


def test_by_may_not_part_treated_rows_from_their_past():
    df = adopters().eval("late = time > 4")
    with pytest.raises(CausalfxError, match=r"effects\('late'\)"):
        dose_response(FORMULA, df, by="late")
    truth = df[df.w == 1].groupby("late").gain.mean()
    assert_near(subgroups(FORMULA, df).effects("late"), truth, 0.3)

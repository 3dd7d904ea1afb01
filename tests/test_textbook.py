"""The bundled data against published and independently computed figures."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_near, covered

from causalfx import CausalfxWarning, datasets, dose_response, subgroups

# The covariates of Hernán and Robins, Causal Inference: What If.
L = (
    "sex + race + age + I(age**2) + C(education) + smokeintensity + I(smokeintensity**2) + smokeyrs"
    " + I(smokeyrs**2) + C(exercise) + C(active) + wt71 + I(wt71**2)"
)
PROGRAM_12_4 = f"wt82_71 ~ treat(smkintensity82_71) + I(smkintensity82_71**2) + {L}"


def test_standardisation_gives_the_textbook_means(nhefs):
    fit = dose_response(
        f"wt82_71 ~ treat(qsmk) + {L} + qsmk:smokeintensity", nhefs, method="linear"
    )
    assert fit.predict().tolist() == pytest.approx([1.756213, 5.273587], abs=1e-6)
    assert fit.contrast(1, versus=0).estimate[0] == pytest.approx(3.517374, abs=1e-6)


def test_weighting_gives_the_textbook_effect_and_standard_error(nhefs):
    row = dose_response(f"wt82_71 ~ treat(qsmk) + {L}", nhefs, method="ipw").contrast(1, versus=0)
    assert [row.estimate[0], row.std_error[0]] == pytest.approx([3.440535, 0.525494], abs=1e-6)


def test_weighting_gives_the_curve_of_program_12_4(nhefs):
    fit = dose_response(PROGRAM_12_4, nhefs.query("smokeintensity <= 25"), method="ipw")
    table = fit.conf_int(at=[-20, -10, 0, 10, 20])
    assert table.estimate.tolist() == pytest.approx(
        [5.2623, 3.3639, 2.0045, 1.1841, 0.9027], abs=1e-4
    )
    assert table.std_error.tolist() == pytest.approx(
        [0.6767, 0.3230, 0.2951, 0.4674, 1.3088], abs=1e-4
    )
    assert not any("largest weight" in warning for warning in fit.warnings)


def test_program_12_4_without_its_filter_warns_of_its_weight(nhefs):
    with pytest.warns(CausalfxWarning, match="largest weight is 180"):
        dose_response(PROGRAM_12_4, nhefs, method="ipw")


def test_quitting_smoking_adds_about_three_and_a_half_kilograms(nhefs):
    effect = dose_response(f"wt82_71 ~ treat(qsmk) + {L}", nhefs).contrast(1, versus=0)
    assert 3.2 < effect.estimate[0] < 3.7 and 0.4 < effect.std_error[0] < 0.6


def test_nsw_without_covariates_is_the_difference_in_means():
    tree = subgroups("re78 ~ treat(treat)", datasets.load("nsw"))
    assert tree.average_effect().estimate[0] == pytest.approx(1794.34, abs=0.5)
    assert tree.average_effect().std_error[0] == pytest.approx(671, rel=0.01)


def test_nsw_in_small_integers_does_not_overflow():
    nsw = datasets.load("nsw").astype({"age": "int8", "treat": "int8"})
    fit = dose_response("re78 ~ treat(treat) + age + I(age**2)", nsw, method="linear")
    assert fit.contrast(1, versus=0).estimate[0] == pytest.approx(1736.06, abs=0.01)


def test_nsw_against_the_survey_recovers_the_experiment_for_the_treated():
    both = pd.concat([datasets.load("nsw").query("treat == 1"), datasets.load("cps")])
    formula = "re78 ~ treat(treat) + age + educ + black + hisp + marr + nodegree + re74 + re75"
    effect = dose_response(formula, both, target="treated").contrast(1, versus=0)
    assert abs(effect.estimate[0] - 1794) < 700 and effect.std_error[0] < 900
    with pytest.warns(CausalfxWarning, match="target='treated'"):
        assert dose_response(formula, both).contrast(1, versus=0).std_error[0] > 2000


def test_thornton_keeps_its_jump_at_zero():
    thornton = datasets.load("thornton").astype({"tinc": "float32"})
    fit = dose_response("got ~ treat(tinc) + age + distvct", thornton, cluster="villnum")
    small = thornton.tinc[thornton.tinc.between(0.01, 0.5)]
    assert fit.predict(0).iloc[0] == pytest.approx(0.34, abs=0.015)
    assert fit.predict(small).mean() == pytest.approx(0.68, abs=0.02)
    offered = dose_response("got ~ treat(any)", thornton.dropna(), cluster="villnum").contrast(
        1, versus=0
    )
    assert [offered.estimate[0], offered.std_error[0]] == pytest.approx(
        [0.451060, 0.022733], rel=0.02
    )


def test_rand_has_five_means():
    rand = datasets.load("rand_hie")
    fit = dose_response("mdvis ~ treat(coinsurance) + disea + physlm", rand)
    table = fit.conf_int()
    assert table.coinsurance.tolist() == [0, 25, 50, 95, 100]
    assert table.conf_low[0] > table.conf_high[2] > table.estimate[3]
    # Most rows have a value of disea that no one in the last plan has.
    assert rand.disea.isin(rand.disea[rand.coinsurance == 100]).mean() < 0.5
    assert "Overlap is poor" in fit.warnings[0] and table.std_error[4] > 1
    crude = dose_response("mdvis ~ treat(coinsurance)", rand).predict()
    np.testing.assert_allclose(crude, rand.groupby("coinsurance").mdvis.mean(), rtol=1e-4)


def test_eligibility_raises_savings_most_at_high_incomes():
    savings = datasets.load("401k")
    formula = "nettfa ~ treat(e401k) + inc + age + fsize + marr + male"
    tree = subgroups(formula, savings)
    assert covered(tree.average_effect(), 9.4) and tree.conf_int().n.min() > 400
    assert_near(tree.effects(pd.qcut(savings.inc, 4)), [2.269, 4.464, 7.112, 19.145], 5)
    first = tree.stability(10).query("kind == 'first split'").iloc[0]
    assert first["name"] == "inc" and first.share >= 0.8


@pytest.mark.parametrize("name", ["nhefs", "nsw", "cps", "thornton", "401k", "rand_hie", "castle"])
def test_every_bundled_variable_is_described(name):
    text = str(datasets.describe(name))
    assert all(f"  {column} " in text for column in datasets.load(name)) and "Licence" in text

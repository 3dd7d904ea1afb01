"""The outcome's family, and the values that an estimate can take."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import CURVE, METHODS, NUMBERS, TRIAL, assert_near, assert_same, sample
from scipy.special import expit

from causalfx import CausalfxError, DataError, dose_response, partition, subgroups


def counts(rows=600, seed=0):
    rng = np.random.default_rng([seed, 1])
    return sample(lambda df: rng.poisson(np.exp(df.d / 2 + df.x / 2 + df.w / 2 - 1)), rows, seed)


def spending(rows, seed):
    return sample(lambda df: np.round(np.exp(5 + df.x + 1.5 * df.e) * (df.u < 0.7)), rows, seed)


ANSWERS = {
    **{m: lambda df, m=m: dose_response(CURVE, df, method=m).conf_int(at=[0, 2]) for m in METHODS},
    "arms": lambda df: dose_response(TRIAL, df).contrast(1, versus=0),
    "groups": lambda df: subgroups(TRIAL + " + d", df).conf_int(),
    "slopes": lambda df: subgroups(CURVE, df).conf_int(),
    "partition": lambda df: partition("y ~ x", df).conf_int(),
}


@pytest.mark.parametrize("factor", [0.1, 1e-12, 3e9])
@pytest.mark.parametrize("answer", ANSWERS)
def test_multiplying_a_count_multiplies_every_result(answer, factor):
    df = counts()
    assert_same(ANSWERS[answer](df), ANSWERS[answer](df.assign(y=df.y * factor))[NUMBERS] / factor)


@pytest.mark.parametrize("seed", range(20))
def test_skewed_spending_stays_among_the_outcomes_that_were_seen(seed):
    df = spending(200, seed)
    band = dose_response(CURVE, df).conf_int(uniform=True)
    assert band.estimate.max() < df.y.max() and band.conf_high.max() < 1.3 * df.y.max()
    assert band.conf_low.min() >= 0


def test_an_outcome_that_is_additive_in_a_skewed_covariate_gets_no_log_link():
    df = sample(rows=2000).assign(d=lambda df: 2 * df.u + (df.x > 0), x=lambda df: np.exp(df.x))
    df["y"] = np.random.default_rng(1).poisson(df.d + 4 * df.x)
    fit = dose_response(CURVE, df)
    assert "gaussian" in str(fit)
    assert_near(fit.contrast(2.5, versus=0.5), 2, 0.6)


@pytest.mark.parametrize("call", [dose_response, subgroups])
def test_the_summary_names_the_family_that_was_chosen_or_asked_for(call):
    df = counts()
    assert "poisson, with the log link" in str(call(TRIAL + " + d", df))
    assert "gaussian" in str(call(TRIAL + " + d", df, family="gaussian"))
    assert "binomial, with the logit link" in str(call("I(y > 0) ~ treat(w) + x", df))


def test_a_share_may_be_binomial():
    df = sample(lambda df: expit(df.d + df.e), 2000)
    truth = [expit(dose + np.random.default_rng(0).normal(size=10**6)).mean() for dose in (-2, 2)]
    assert_near(dose_response(CURVE, df, family="binomial").conf_int(at=[-2, 2]), truth, 0.02)


def test_linear_with_a_family_is_that_glm():
    df = counts()
    reference = smf.glm("y ~ d + x", df, family=sm.families.Poisson()).fit()
    ratio = dose_response(CURVE, df, method="linear", family="poisson").contrast(
        1, versus=0, scale="ratio"
    )
    assert ratio.estimate[0] == pytest.approx(np.exp(reference.params["d"]))


def test_a_family_that_cannot_describe_the_outcome_is_refused():
    with pytest.raises(DataError, match="zero or more"):
        dose_response(CURVE, sample(), family="poisson")
    with pytest.raises(DataError, match="from 0 to 1"):
        subgroups(TRIAL, counts(), family="binomial")
    with pytest.raises(CausalfxError, match="no link"):
        dose_response(CURVE, counts(), method="gps", family="poisson")
    with pytest.raises(CausalfxError, match="Unknown family"):
        dose_response(CURVE, counts(), family="gamma")


@pytest.mark.parametrize("family", ["auto", "gaussian"])
def test_a_difference_in_risk_stays_within_one(family):
    df = sample(rows=80).assign(y=lambda df: df.w != (df.index == 0))
    tree = subgroups(TRIAL, df, family=family)
    contrast = dose_response(TRIAL, df, family=family).contrast(1, versus=0)
    for table in (contrast, tree.average_effect(), tree.conf_int()):
        assert table.conf_high[0] == 1 and 0.9 < table.estimate[0] <= 1
    assert tree.predict().max() <= 1 and tree.predict_interval(level=0.6).high.max() <= 1


@pytest.mark.parametrize("outcome", ["log(y)", "np.log10(y)", "log1p(y)", "I(100 * log(y))"])
def test_a_ratio_of_logarithms_is_refused(outcome):
    fit = dose_response(f"{outcome} ~ treat(w)", sample(lambda df: np.exp(6 + df.e)))
    with pytest.raises(CausalfxError, match="geometric means"):
        fit.contrast(1, versus=0, scale="ratio")

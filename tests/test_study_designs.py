"""Weights, clusters, arms and target populations, in both calls."""

import numpy as np
import pandas as pd
import pytest
from helpers import CURVE, METHODS, TRIAL, assert_near, assert_same, covered, sample
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from causalfx import CausalfxError, CausalfxWarning, dose_response, subgroups

CALLS = {
    **{
        m: lambda df, m=m, **o: dose_response(CURVE, df, method=m, **o).conf_int(at=[-1, 0, 1])
        for m in METHODS
    },
    "arms": lambda df, **o: dose_response(TRIAL, df, **o).conf_int(),
    "subgroups": lambda df, **o: subgroups(TRIAL, df, **o).average_effect(),
}


@pytest.mark.parametrize("call", CALLS)
def test_rescaling_the_weights_changes_nothing(call):
    df = sample(rows=400)
    assert_same(CALLS[call](df, weights="u"), CALLS[call](df.assign(u=df.u * 1e6), weights="u"))


@pytest.mark.parametrize("call", CALLS)
def test_weights_move_the_answer_to_the_weighted_population(call):
    df = sample(lambda df: 3 * (df.z > 0) * (1 + df.w) + df.e).assign(
        k=lambda df: np.where(df.z > 0, 9, 1)
    )
    truth = {"arms": [2.7, 5.4], "subgroups": 2.7}.get(call, 4.05)  # unweighted, 5/9 of these
    assert_near(CALLS[call](df, weights="k"), truth, 0.35)


@pytest.mark.parametrize("call", CALLS)
def test_repeating_every_row_and_clustering_on_it_gives_about_the_original_intervals(call):
    df = sample(rows=600).assign(row=range(600), d=lambda df: df.d - 0.7 * df.x)
    once, thrice = CALLS[call](df), CALLS[call](pd.concat([df] * 3), cluster="row")
    assert (thrice.std_error / once.std_error).mean() == pytest.approx(1, abs=0.25)


def test_intervals_cover_with_forty_clusters_that_share_dose_and_noise():
    hits = []
    for seed in range(60):
        df = sample(rows=600, seed=seed).assign(k=lambda df: df.index % 40)
        df = df.assign(d=df.d[df.k].to_numpy(), x=df.x[df.k].to_numpy())
        fit = dose_response(
            CURVE, df.assign(y=df.d + df.x + df.z[df.k].to_numpy() + df.e), cluster="k"
        )
        hits.append([covered(fit.conf_int(at=0), 0), covered(fit.average_slope(), 1)])
    assert np.mean(hits, axis=0).min() >= 0.87 and np.mean(hits) < 1
    assert "in 40 clusters of k" in str(fit)


def test_fixed_effects_for_the_clusters_leave_the_intervals_sane():
    df = sample(rows=1200).assign(k=lambda df: df.index % 30)
    df["y"] += df.z[df.k].to_numpy()
    for method in ("two_stage", "linear"):
        assert_near(
            dose_response(CURVE + " + C(k)", df, cluster="k", method=method).average_slope(),
            1,
            0.08,
        )


def confounded_arms():
    df = sample(rows=6000).assign(chance=lambda df: expit(df.x - 1))
    return df.assign(w=df.u < df.chance).assign(y=lambda df: df.w * (1 + df.x) + df.x**2 + df.e)


@pytest.mark.parametrize("target", ["all", "treated", "overlap"])
def test_each_target_population_gets_its_own_effect(target):
    df = confounded_arms()
    tilt = {"all": 1 + 0 * df.x, "treated": df.chance, "overlap": df.chance * (1 - df.chance)}[
        target
    ]
    truth = np.average(1 + df.x, weights=tilt)
    assert_near(dose_response(TRIAL, df, target=target).contrast(True, versus=False), truth, 0.06)
    assert_near(subgroups(TRIAL, df, target=target).average_effect(), truth, 0.06)


def test_a_known_propensity_removes_confounding_that_no_covariate_shows():
    df = confounded_arms()
    assert_near(subgroups("y ~ treat(w) + z", df, propensity="chance").average_effect(), 1, 0.2)
    assert not covered(subgroups("y ~ treat(w) + z", df).average_effect(), 1)


def test_a_classifier_or_a_number_can_give_the_propensity():
    classifier = LogisticRegression()
    assert_near(
        subgroups(TRIAL, confounded_arms(), propensity=classifier).average_effect(), 1, 0.06
    )
    assert not hasattr(classifier, "coef_")
    assert_near(dose_response(TRIAL, sample(), propensity=0.5).contrast(1, versus=0), 0, 0.12)


def test_three_arms_get_doubly_robust_means():
    df = sample(rows=4000).assign(
        arm=lambda df: np.select([df.d < -1, df.d < 1], ["low", "mid"], "high")
    )
    df["y"] = df.arm.map({"low": 0, "mid": 1, "high": 3}) + df.x + df.e
    fit = dose_response("y ~ treat(arm, control='low') + x", df)
    assert fit.conf_int().arm.tolist() == ["low", "high", "mid"]
    assert_near(fit.conf_int(), [0, 3, 1], 0.4)
    assert "doubly robust means" in str(fit) and fit.optimum().estimate[0] == "high"


@pytest.mark.parametrize("call", [dose_response, subgroups])
def test_arms_that_barely_overlap_get_a_warning_and_a_wide_interval(call):
    df = sample().assign(w=lambda df: 3 * df.x + df.z > 0, y=lambda df: df.w + df.x + df.e)
    with pytest.warns(CausalfxWarning, match=r"\d+ rows .* high x.* low x.*target='overlap'"):
        fit = call(TRIAL, df)
    table = fit.average_effect() if call is subgroups else fit.contrast(True, versus=False)
    assert covered(table, 1) and table.std_error[0] > 0.25


@pytest.mark.parametrize(
    ("call", "formula", "options", "message"),
    [
        (dose_response, CURVE, {"target": "treated"}, "two arms"),
        (dose_response, CURVE, {"propensity": 0.5}, "two arms"),
        (dose_response, TRIAL, {"method": "ipw", "target": "treated"}, "'two_stage'"),
        (dose_response, TRIAL, {"method": "gps"}, "continuous dose"),
        (dose_response, CURVE + " + treat(z)", {"method": "dml"}, "one dose"),
        (dose_response, CURVE, {"method": "linear", "learner": LogisticRegression()}, "no learner"),
        (subgroups, TRIAL, {"method": "r2p", "weights": "u"}, "'honest'"),
        (subgroups, CURVE, {"method": "r2p"}, "two arms"),
    ],
)
def test_what_a_method_cannot_honour_it_refuses(call, formula, options, message):
    with pytest.raises(CausalfxError, match=message):
        call(formula, sample(), **options)

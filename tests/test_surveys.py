"""Strata and two-way clusters."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from helpers import CURVE, TRIAL, assert_same, sample

from causalfx import CausalfxError, datasets, dose_response, subgroups

DESIGN = {"strata": "stratum", "weights": "weight"}


@pytest.fixture(scope="module")
def survey():
    """Strata by age, and three clusters in each, whose labels recur."""
    df = datasets.load("401k")
    return df.assign(stratum=df.age // 2, psu=df.index % 3, weight=1 + df.fsize / 2)


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [(None, [1.6028, 0.087755, 0.12657]), ("psu", [1.3308, 0.16978, 0.1785])],
)
def test_strata_match_rs_survey_package(survey, cluster, expected):
    """Of svyglm's coefficient, and of svyby's two means."""
    options = DESIGN | {"cluster": cluster}
    linear = dose_response("nettfa ~ treat(e401k) + inc", survey, method="linear", **options)
    means = dose_response("age ~ treat(e401k)", survey, **options).conf_int()
    found = [linear.average_effect().std_error[0], *means.std_error]
    assert found == pytest.approx(expected, rel=0.03)


def test_levels_of_by_share_their_strata(survey):
    options = DESIGN | {"method": "linear", "cluster": "psu"}
    apart = dose_response("age ~ treat(e401k)", survey, by="marr", **options).differences()
    joint = dose_response("age ~ treat(e401k) * marr", survey, **options).model().set_index("term")
    assert apart.std_error[0] == pytest.approx(joint.std_error["marr"], rel=0.02)


@pytest.mark.parametrize("method", ["two_stage", "doubly_robust", "linear"])
def test_strata_remove_their_own_differences_from_the_error(method):
    df = sample().assign(stratum=lambda df: df.index % 10)
    df["y"] = df.w + 3 * df.stratum + df.e
    formula = "y ~ treat(w) + C(stratum)"
    errors = dose_response(formula, df, method=method, strata="stratum").conf_int().std_error
    assert errors.to_numpy() == pytest.approx(500**-0.5, rel=0.15)


def crossed(seed=0):
    df = sample(rows=3600, seed=seed)
    df["firm"], df["year"] = np.divmod(df.index % 1800, 40)
    shocks = df[["z", "e"]].to_numpy()
    shared = shocks[df.firm] + shocks[100 + df.year]
    df["d"] += shared[:, 0]
    return df.assign(w=1 * (df.d > 0), y=df.x + df.e + shared[:, 1])


def test_two_way_clusters_match_statsmodels():
    df = crossed()
    groups = {"groups": df[["firm", "year"]].to_numpy()}
    expected = smf.ols("y ~ d + x", df).fit(cov_type="cluster", cov_kwds=groups).bse
    found = dose_response(CURVE, df, method="linear", cluster=["firm", "year"]).model()
    np.testing.assert_allclose(found.std_error, expected, rtol=0.04)


@pytest.mark.parametrize("call", [dose_response, subgroups])
def test_both_ways_count_in_either_order(call):
    df = crossed()
    first, second, one = (
        call(TRIAL, df, cluster=ways).average_effect()
        for ways in (["firm", "year"], ("year", "firm"), ["firm"])
    )
    assert_same(first, second)
    assert first.std_error[0] > 1.1 * one.std_error[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": ["firm", "year", "g"]}, "one or two columns"),
        ({"cluster": ["firm", "year"], "strata": "g"}, "only one beside strata="),
        ({"cluster": ["firm", "g"]}, "g has only 3 clusters"),
        ({"cluster": "firm", "strata": "firm"}, "two sampling units"),
        ({"strata": "g", "method": "gps"}, "takes no strata="),
    ],
)
def test_a_design_that_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(CausalfxError, match=message):
        dose_response(CURVE, crossed(), **options)

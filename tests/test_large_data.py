"""Confounding that the subsample's terms leave, and that all the rows can measure."""

import dask.dataframe as dd
import numpy as np
import pytest
from helpers import CURVE, assert_near, assert_same, sample

from causalfx import dose_response, subgroups
from causalfx.core.inference.neighbours import bias_seen
from causalfx.data.clusters import Clusters

pytestmark = pytest.mark.filterwarnings("ignore:Some confounding may remain")
ROWS = 30_000


def confounded(score, seed=0):
    """The dose does nothing."""
    df = sample(rows=ROWS, seed=seed).assign(k=lambda df: df.index // 10)
    df["c"] = score(df) / score(df).std()
    return df.assign(d=df.c + df.z, y=df.c + df.e)


def cycle_and_lottery(df):
    """A cycle, which is easily found, and luck that differs between 2,000 narrow bands."""
    luck = np.random.default_rng(7).standard_normal(2000)
    return np.sin(60 * df.u) + 0.25 * luck[(2000 * df.u).astype(int)]


@pytest.mark.parametrize(
    ("absorbed", "options"),
    [("", {}), ("", {"weights": "size"}), ("", {"cluster": "few"}), (" | k", {})],
)
def test_neighbours_reveal_confounding_that_no_term_can_follow(absorbed, options):
    df = confounded(cycle_and_lottery).eval("size = 1 + w").eval("few = k % 30")
    fit = dose_response("y ~ treat(d) + u" + absorbed, df, **options)
    assert_near(fit.average_effect(), 0, 0.15)
    assert_near(fit.contrast(1, versus=0), 0, 0.15)
    assert_near(fit.shift(1), 0, 0.15)
    assert_near(fit.conf_int(), 0, 0.6)
    assert fit.tests().p_value["flat"] > 0.001
    uncorrected = fit.average_effect().estimate[0] - fit.diagnostics().confounding.correction[0]
    assert uncorrected > 8 * fit.diagnostics().confounding.std_error[0]


def test_so_they_do_for_groups_arms_and_a_yes_or_no_outcome():
    df = confounded(cycle_and_lottery).eval("d = d > 0").eval("y = y > 0")
    tree = subgroups("y ~ treat(d) + u", df)
    assert_near(tree.effects(df.w), 0, 0.06)
    assert tree.diagnostics().confounding.correction[0] < -0.01


def test_the_correction_does_not_depend_on_the_partitions():
    df, formula = confounded(cycle_and_lottery), "y ~ treat(d) + u"
    whole, parted = (dose_response(formula, data) for data in (df, dd.from_pandas(df, 4)))
    assert_same(whole.conf_int(), parted.conf_int())


def test_a_shape_that_the_terms_have_caught_costs_little_precision():
    df = confounded(lambda df: np.sin(12 * (df.u - df.x / 3)))
    assert_near(dose_response(CURVE + " + u", df).average_effect(), 0, 2.5 / np.sqrt(ROWS))


def seen_in_cells(confounding, own_share, seed):
    """For the slope of a line that ignores the confounder of 1,000 cells."""
    rng, cell = np.random.default_rng(seed), np.arange(ROWS) // 30
    luck, policy = rng.standard_normal((2, 1000))[:, cell]
    dose = luck / 4 + own_share * rng.standard_normal(ROWS) + (1 - own_share) * policy
    influence, outcome = dose / (dose @ dose), confounding * luck + rng.standard_normal(ROWS)
    residual, none = outcome - dose * (influence @ outcome), np.zeros((ROWS, 0))
    clusters = Clusters(np.arange(ROWS), none, False, np.zeros(0), none)
    points = np.c_[cell, rng.random(ROWS) / 100]
    seen = bias_seen(influence, residual, np.ones(ROWS), points, clusters)
    return *seen, confounding * influence @ luck


def test_exact_neighbours_see_the_omitted_variable_bias():
    seen, variance, apart, bias = seen_in_cells(0.5, 1, seed=0)
    assert seen / apart == pytest.approx(bias, abs=4 * np.sqrt(variance))
    assert bias > 20 * np.sqrt(variance)


def test_without_confounding_they_see_only_noise_of_the_size_that_they_claim():
    z = [seen / np.sqrt(var) for seen, var, *_ in (seen_in_cells(0, 1, s) for s in range(20))]
    assert 0.5 < np.sqrt(np.mean(np.square(z))) < 1.6


def test_neighbours_with_the_same_dose_claim_to_show_nothing():
    assert seen_in_cells(0.5, 0, seed=0)[2] == pytest.approx(0, abs=1e-6)


def test_leftover_confounding_does_not_pass_for_a_bend_when_the_dose_is_skewed():
    for seed in range(3):
        df = confounded(cycle_and_lottery, seed).eval("d = c + exp(z / 1.5)")
        assert dose_response("y ~ treat(d) + u", df).tests().p_value.min() > 0.001

"""Far doses keep their rows, and nothing is claimed in a wide gap."""

import numpy as np
import pytest
from helpers import CURVE, assert_near, covered, sample

from causalfx import DataError, dose_response, subgroups


def top_dose(share, rows=2000):
    doses = np.random.default_rng(1).choice([0, 1, 2, 5, 10, 20], rows)
    df = sample(rows=rows).assign(d=lambda df: np.where(df.u < share, 100, doses))
    return df.assign(y=np.where(df.d == 100, -3, df.d / 10) + df.x + df.e)


def two_clumps():
    df = sample(rows=2000).assign(d=lambda df: df.d + 3 * np.sign(df.d))
    return df.assign(y=3 * np.exp(-(df.d**2) / 4) + (df.d > 0) + df.x + df.e)


@pytest.mark.parametrize("share", [0.03, 0.3])
@pytest.mark.parametrize("method", ["two_stage", "plug_in", "doubly_robust", "dml"])
def test_a_far_dose_has_its_own_mean_and_does_not_bend_the_rest(method, share):
    fit = dose_response(CURVE, top_dose(share), method=method)
    assert_near(fit.conf_int(at=[0, 10, 20, 100]), [0, 1, 2, -3], 0.25)


def test_a_far_group_of_many_doses_has_its_own_mean_in_large_data():
    df = top_dose(0.02, 60_000).assign(d=lambda df: df.d + (df.d == 100) * df.z)
    assert_near(dose_response(CURVE, df).conf_int(at=[0, 20, 100]), [0, 2, -3], 0.06)


def test_a_real_far_dose_counts_in_a_slope():
    df = top_dose(0.05)
    assert_near(subgroups(CURVE, df).average_effect(), np.polyfit(df.d, df.y - df.x, 1)[0], 0.01)


def test_a_likely_code_is_named_and_its_outcomes_do_not_move_the_curve():
    df = top_dose(0.05).replace({"d": {100: 999}})
    fit = dose_response(CURVE, df)
    assert "d reaches 999" in fit.warnings[0] and "mean of their own" in fit.warnings[0]
    moved = dose_response(CURVE, df.assign(y=df.y + 5 * (df.d == 999)))
    np.testing.assert_allclose(fit.predict(), moved.predict(), atol=0.02)


def test_a_wide_gap_is_left_out_of_tables_and_plots_and_refused():
    fit = dose_response(CURVE, two_clumps())
    assert fit.conf_int().d.abs().min() >= 3 and fit.diagnostics().overlap.d.abs().min() >= 3
    assert "nothing is shown there" in " ".join(str(fit).split())
    assert np.isnan(fit.plot().lines[0].get_ydata()).sum() == 1
    assert_near(fit.conf_int(at=[-4, 4]), 3 * np.exp(-4) + np.array([0, 1]), 0.15)
    for question in (
        fit.predict,
        lambda at: fit.slope(at=at),
        lambda at: fit.contrast(4, versus=at),
    ):
        with pytest.raises(DataError, match="wide gap"):
            question(0)


def test_a_threshold_that_is_passed_within_a_gap_may_be_anywhere_in_it():
    table = dose_response(CURVE, two_clumps()).threshold(0.65)
    assert covered(table, -2.9) and covered(table, 2.9) and "gap" in table.note[0]


@pytest.mark.parametrize("doses", [[0, 10, 20, 30, 40, 50], [1, 2, 4, 8, 16, 32, 64]])
def test_doses_between_regular_values_stay_answerable(doses):
    df = sample().assign(d=np.resize(doses, 1000), y=lambda df: df.d / 10 + df.x + df.e)
    assert_near(dose_response(CURVE, df).conf_int(at=[5, 25, 45]), [0.5, 2.5, 4.5], 0.4)

"""The other methods, outside learners, and data with a known truth."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from helpers import CURVE, METHODS, TRIAL, assert_near, sample
from scipy.spatial.distance import cdist
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso
from sklearn.neighbors import KNeighborsRegressor

from causalfx import CausalfxError, DataError, datasets, dose_response
from causalfx.core.curves.kim_wang import solvers
from causalfx.core.curves.kim_wang.kernels import SMOOTHNESS, Kernel
from causalfx.core.nuisance.density import DoseDensity
from causalfx.methods import KimWang

DOSES = np.array([-1.0, 0.0, 1.0])


def mild(rows=2000):
    """Confounding with good overlap, and a straight curve."""
    return sample(rows=rows).assign(
        d=lambda df: df.d - 0.6 * df.x, y=lambda df: df.d + 2 * df.x + df.e
    )


@pytest.mark.parametrize("method", [m for m in METHODS if m not in ("direct", "gps")])
def test_each_adjusting_method_recovers_a_confounded_line(method):
    assert_near(dose_response(CURVE, mild(), method=method).conf_int(at=DOSES), DOSES, 0.3)


def test_direct_gives_the_confounded_line_and_says_so():
    fit = dose_response(CURVE, mild(), method="direct")
    assert_near(fit.average_slope(), 1 + 2 * 0.4 / 1.16, 0.1)
    assert "confounded" in str(fit)


@pytest.mark.parametrize("skewed", [False, True])
def test_gps_matches_a_direct_computation(skewed):
    df = mild(500)
    df["d"] = np.exp(df.d / 2) - 2 if skewed else df.d
    residual = df.d - np.polyval(line := np.polyfit(df.x, df.d, 1), df.x)

    def terms(dose):
        score = np.exp(-((dose - np.polyval(line, df.x)) ** 2) / (2 * residual.var(ddof=0)))
        return np.column_stack(np.broadcast_arrays(1, dose, dose**2, score, score**2, dose * score))

    coef = np.linalg.lstsq(terms(df.d), df.y)[0]
    expected = [(terms(dose) @ coef).mean() for dose in DOSES]
    np.testing.assert_allclose(
        dose_response(CURVE, df, method="gps").predict(DOSES), expected, atol=0.01
    )


@pytest.mark.parametrize("method", ["doubly_robust", "dml"])
def test_a_right_density_rescues_a_useless_outcome_model(method):
    fit = dose_response(CURVE, mild(6000), method=method, learner=DummyRegressor())
    assert_near(fit.contrast(1, versus=-1), 2, 0.4)


@pytest.mark.parametrize("method", ["doubly_robust", "dml"])
def test_a_right_outcome_model_rescues_a_useless_density(monkeypatch, method):
    monkeypatch.setattr(DoseDensity, "weights", lambda self, rows: np.exp(rows.numeric[:, 0] / 2))
    assert_near(dose_response(CURVE, mild(6000), method=method).contrast(1, versus=-1), 2, 0.2)


def test_the_density_follows_a_skewed_dose_whose_spread_varies():
    df = sample(rows=6000).assign(d=lambda df: np.exp(0.2 * df.x + 0.4 * np.exp(0.2 * df.x) * df.z))
    balance = dose_response(CURVE, df, method="doubly_robust").diagnostics().balance
    assert balance.before[0] > 0.35 and balance.after[0] < 0.1


@pytest.mark.parametrize("method", ["two_stage", "plug_in", "doubly_robust", "dml"])
@pytest.mark.parametrize(
    "learner",
    [Lasso(0.3), RandomForestRegressor(10, min_samples_leaf=10), KNeighborsRegressor(15)],
    ids=lambda m: type(m).__name__,
)
def test_intervals_hold_with_an_outside_learner(method, learner):
    fit = dose_response(CURVE, mild(800), method=method, learner=learner)
    assert_near(fit.conf_int(at=DOSES), DOSES, 0.6)
    assert type(learner).__name__ in " ".join(str(fit).split())
    assert not hasattr(learner, "n_features_in_")


def test_an_outside_learner_is_seeded_and_honours_weights_or_is_refused():
    forest, df = RandomForestRegressor(5), sample(rows=200)
    first, second = (dose_response(TRIAL, df, learner=forest, weights="u").predict() for _ in "12")
    assert first.equals(second) and forest.random_state is None
    with pytest.raises(CausalfxError, match="sample_weight"):
        dose_response(CURVE, df, learner=KNeighborsRegressor(), weights="u")


@pytest.mark.parametrize("name", SMOOTHNESS)
def test_named_kernels_match_scikit_learn(name):
    points = np.random.default_rng(0).standard_normal((6, 3))
    np.testing.assert_allclose(
        Kernel(name, 1.7)(points, points), Matern(1.7, nu=SMOOTHNESS[name])(points)
    )


def pseudo_outcomes(df, seed=0, **settings):
    method = KimWang(sampling=[-1, -0.5, 0.3, 1], **settings)
    return (
        dose_response(CURVE, df, method=method, seed=seed).stages().pseudo_outcomes.pseudo_outcome
    )


def test_pseudo_outcomes_match_kernel_ridge_averaged_row_by_row():
    df = sample(rows=200)
    reference = KernelRidge(alpha=0.3, kernel="rbf", gamma=1 / 8).fit(df[["x", "d"]], df.y)
    expected = [reference.predict(df[["x"]].assign(d=dose)).mean() for dose in (-1, -0.5, 0.3, 1)]
    settings = {"length": 2, "dose_length": 2, "first_penalty": 0.3, "standardise": False}
    for kernel in ("gaussian", lambda a, b: np.exp(-cdist(a, b, "sqeuclidean") / 2)):
        for form in ("product", "joint"):
            np.testing.assert_allclose(
                pseudo_outcomes(df, kernel=kernel, form=form, **settings), expected, atol=1e-5
            )


@pytest.mark.parametrize(
    ("solver", "ranks"), [("nystrom", (8, 40, 300)), ("fourier", (8, 100, 2000))]
)
def test_low_rank_solvers_converge_to_the_exact_one(solver, ranks):
    df = sample(lambda df: np.sin(2 * df.d) + df.x + df.e, 300)
    exact = pseudo_outcomes(df, solver="exact")
    errors = [
        np.mean(
            [abs(pseudo_outcomes(df, seed, solver=solver, rank=rank) - exact) for seed in range(4)]
        )
        for rank in ranks
    ]
    assert errors[0] > errors[1] > errors[2] and errors[2] < 0.03


def test_the_leave_one_out_penalty_matches_refitting_without_each_row():
    df, kernel = sample(rows=40), Kernel("matern32", 1.0)
    points, penalties = df[["x", "d"]].to_numpy(), np.geomspace(1e-4, 100, 25)
    matrix = kernel(points, points)

    def miss(row, penalty):
        rest = np.arange(40) != row
        return df.y[row] - matrix[row, rest] @ np.linalg.solve(
            matrix[rest][:, rest] + penalty * np.eye(39), df.y[rest]
        )

    errors = [sum(miss(row, penalty) ** 2 for row in range(40)) for penalty in penalties]
    assert (
        solvers.leave_one_out_penalty(kernel, points, df.y.to_numpy(), np.ones(40))
        == penalties[np.argmin(errors)]
    )
    assert_near(
        dose_response(CURVE, mild(400), method=KimWang(first_penalty="loo", folds=3)).conf_int(
            at=DOSES
        ),
        DOSES,
        0.4,
    )


def test_the_exact_solver_refuses_a_matrix_that_is_too_large():
    with pytest.raises(DataError, match="nystrom"):
        dose_response(CURVE, sample(rows=50_000), method=KimWang(solver="exact"))


def test_the_candidate_with_the_least_risk_is_chosen():
    case = datasets.simulate("kim_wang", 300)
    table = dose_response(case.formula, case.data, method=KimWang.paper()).stages().candidates
    assert table.penalty.tolist() == [0.1 * 2**i for i in range(9)]
    assert table.risk[table.chosen].tolist() == [table.risk.min()]


@pytest.mark.parametrize("name", datasets.curve_designs.CURVE_DESIGNS)
def test_a_randomised_dose_shows_the_stated_truth_with_no_adjustment(name):
    case = datasets.simulate(name, 30_000, overlap=1)
    truth = case.truth.iloc[5:-5:6]
    table = dose_response("y ~ treat(dose)", case.data).conf_int(at=truth.index)
    assert_near(table, truth, 0.06 * case.data.y.std())


def test_overlap_sets_how_closely_the_treatment_follows_the_covariates():
    for name, treatment in (("kink", "dose"), ("confounded_null", "w")):
        data = [datasets.simulate(name, 3000, overlap=overlap).data for overlap in (1, 0.5, 0.1)]
        randomised, usual, tight = (df[treatment].corr(df.x1) for df in data)
        assert abs(randomised) < 0.06 and 0.25 < usual < tight - 0.15


def test_semi_real_data_has_a_truth_that_a_fit_recovers(nhefs):
    case = datasets.semi_real("wt82_71 ~ treat(smkintensity82_71) + age + wt71", nhefs)
    assert_near(dose_response(case.formula, case.data).conf_int(at=case.truth.index), case.truth, 2)
    trial = datasets.semi_real("death ~ treat(qsmk) + age", nhefs, overlap=1)
    assert_near(
        dose_response("death ~ treat(qsmk)", trial.data).contrast(1, versus=0),
        trial.truth.mean(),
        0.03,
    )
    assert trial.data.age.equals(nhefs.age)


def with_a_far_covariate():
    return mild(200).assign(x=lambda df: df.x.where(df.index > 0, 40))


def test_linear_is_least_squares_even_with_a_far_covariate():
    df = with_a_far_covariate()
    table = dose_response(CURVE, df, method="linear").contrast(1, versus=0)
    assert table.estimate[0] == pytest.approx(smf.ols("y ~ d + x", df).fit().params["d"])


def test_ipw_with_three_arms_weights_by_a_multinomial_logit():
    df = with_a_far_covariate().assign(arm=lambda df: np.digitize(df.d, [-0.5, 0.5]))
    propensities = smf.mnlogit("arm ~ x", df).fit(disp=0).predict()
    weights = 1 / propensities[df.index, df.arm]
    expected = smf.wls("y ~ 0 + C(arm)", df, weights=weights).fit().params
    fit = dose_response("y ~ treat(arm) + x", df, method="ipw")
    np.testing.assert_allclose(fit.predict(), expected, atol=1e-5)


def test_linear_takes_an_arm_of_three_rows():
    df = sample(rows=100).assign(w=lambda df: 1 * (df.index < 3))
    reference = smf.ols("y ~ w + x", df).fit(cov_type="HC2")
    row = dose_response(TRIAL, df, method="linear").contrast(1, versus=0).iloc[0]
    assert [row.estimate, row.std_error] == pytest.approx([reference.params.w, reference.bse.w])
    assert (row.conf_high - row.estimate) / row.std_error == pytest.approx(4.303, abs=1e-3)


def test_the_papers_settings_follow_doses_beyond_its_own_design():
    df = sample(rows=600).assign(d=lambda df: 10 + df.d, y=lambda df: df.d + df.x + df.e)
    fit = dose_response(CURVE, df, method=KimWang.paper())
    assert fit.predict([9, 11]).tolist() == pytest.approx([9, 11], abs=0.5)


def test_kim_wang_reports_nothing_where_it_sampled_no_dose():
    fit = dose_response(CURVE, sample(rows=300), method=KimWang(sampling=(-1, 1)))
    assert fit.conf_int().d.abs().max() <= 1
    with pytest.raises(DataError, match="sampling="):
        fit.predict(2)

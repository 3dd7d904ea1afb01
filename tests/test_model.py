"""The model's parts against direct computations: its fit, its selection and its intervals."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.formula.api as smf
from helpers import CURVE, TRIAL, sample
from scipy import optimize, stats

from causalfx import datasets, dose_response, subgroups
from causalfx.core.inference.leftover import REVERSAL, STEPS_LEFT, USUAL_STEP
from causalfx.core.inference.undersmoothed import Functionals, undersmooth
from causalfx.core.model import ridge
from causalfx.core.model.covariates import Index, Standardised, Table
from causalfx.core.model.families import FAMILIES, Family
from causalfx.core.model.fit import LeaveOneOut, Start, Target, fit_model
from causalfx.core.model.splines import Spline
from causalfx.core.model.terms import UNPENALISED, Specification, Term, TreatmentBasis
from causalfx.core.model.treatment import LineBasis, reporting_basis
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.study import Study
from causalfx.core.selection.pairs import Product
from causalfx.core.selection.rules import MOVE, Condition, Rule, _child_strength
from causalfx.core.selection.search import Offer, Search
from causalfx.formula.design import build_design
from causalfx.formula.roles import Request


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fitted(formula, df):
    rows = build_design(Request(formula), df, "drop", 0).sample
    return rows, Nuisances.fit(Study(rows, Family()), reporting_basis(rows)).model


def test_tuning_finds_the_maximum_of_the_marginal_likelihood(rng):
    design, index = (
        np.vstack([np.ones(80), rng.standard_normal((10, 80))]),
        np.repeat([0, 1, 2], [1, 5, 5]),
    )
    target = rng.standard_normal(11) * np.array([0, 2, 0.4])[index] @ design + rng.standard_normal(
        80
    )
    sums, blocks = (
        ridge.Sums.of(design, target, np.ones(80), 80),
        ridge.Blocks(index, np.arange(3) == 0, np.ones(3)),
    )
    fit = ridge.Posterior.of(
        sums, blocks.ratio(sums, ridge.tune(sums, blocks, np.ones(3), None, 20))
    )

    def deviance(logs):
        covariance = (design.T * np.r_[1e4, np.exp(logs[:2])][index]) @ design
        return -stats.multivariate_normal(cov=covariance + np.exp(logs[2]) * np.eye(80)).logpdf(
            target
        )

    expected = np.exp(optimize.minimize(deviance, np.zeros(3), method="Nelder-Mead").x)
    assert [*fit.ratio[[1, 6]] * fit.noise, fit.noise] == pytest.approx(expected, rel=0.05)


def test_a_blocks_evidence_is_the_ratio_of_the_two_marginal_likelihoods(rng):
    design, target = rng.standard_normal((5, 40)), rng.standard_normal(40)
    ratio = np.array([2, 2, 0.3, 0.3, 0.3])
    fit = ridge.Posterior.of(ridge.Sums.of(design, target, np.ones(40), 40), ratio, noise=1.0)
    with_it, without = (
        stats.multivariate_normal(cov=np.eye(40) + (design.T * own) @ design).logpdf(target)
        for own in (ratio, ratio * [1, 1, 0, 0, 0])
    )
    assert fit.likelihood(slice(2, 5)).log_bayes_factors(ratio[-1:]) == pytest.approx(
        with_it - without
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_a_familys_variance_is_the_derivative_of_its_mean(name):
    family, predictor = FAMILIES[name].for_outcome(0, 1), np.array([-3, -0.5, 0.7])
    mean = family.mean(predictor)
    assert family.link(mean) == pytest.approx(predictor)
    assert family.variance(mean) == pytest.approx(
        (family.mean(predictor + 1e-7) - mean) / 1e-7, rel=1e-5
    )


def test_a_tabulated_spline_matches_the_exact_one(rng):
    values = rng.lognormal(size=2000)
    spline = Spline.fit(values, np.array([values.min(), values.max()]), 18)
    assert spline.warp.bent
    np.testing.assert_allclose(spline.look_up(values), spline.exact(values), atol=0.02)


def test_predictions_and_averages_agree_with_the_design_matrix(rng):
    rows, model = fitted(CURVE + " + g", sample(lambda df: np.sin(df.d) * (2 + df.x) + df.e, 300))
    table, design = Table(rows.subsample), model.design
    model, matrix = replace(model, coef=rng.standard_normal(len(model.coef))), design(table)
    np.testing.assert_allclose(model.predict(table)[0], model.offset + model.coef @ matrix)
    doses = design.treatment(table.rows.dose)
    np.testing.assert_allclose(design.averaged(table, doses, np.eye(300)), matrix, atol=1e-12)


def test_leaving_a_row_out_equals_refitting_without_it():
    rows, model = fitted(CURVE, sample(rows=100))
    rest, table = rows.subsample[1:], Table(rows.subsample)
    sums = model.measure(rest)
    direct = replace(model, coef=ridge.solve(sums.gram, sums.cross, model.posterior.ratio))
    doses = np.array([[-1.0], [1.0]])
    np.testing.assert_allclose(
        LeaveOneOut(model).predict(table, doses)[:, 0], direct.predict(table, doses)[:, 0]
    )


def test_sampling_variance_and_shrinkage_add_up_to_the_posterior_variance():
    rows, model = fitted(CURVE + " + z", sample(lambda df: np.sin(df.d) + df.x**2 + df.e, 300))
    wide = undersmooth(model)
    errors, root = Functionals.of(wide, np.eye(5, len(wide.coef)), rows), wide.posterior.root
    posterior = wide.posterior.noise * (root.T @ root)[:5, :5]
    np.testing.assert_allclose(errors.assumed_noise() + errors.shrinkage(), posterior, atol=1e-9)
    assert np.all(wide.signal >= model.signal) and not errors.leftover.any()


def last_step(df):
    """For the dose's slope, if the covariate's term were the finest."""
    rows = build_design(Request(CURVE), df, "drop", 0).sample
    table, line = Table(rows.subsample), LineBasis.fit(rows)
    covariate = Term(Standardised.fit(table.rows, rows.schema), prior=UNPENALISED, finest=True)
    design = Specification.of(line, [*line.terms(), covariate], table)
    model = fit_model(rows, table, Start.blank(design, Target(Family())))
    return Functionals.of(model, np.eye(3)[1:2], rows).leftover[0] / STEPS_LEFT / df.d.std(ddof=0)


@pytest.mark.parametrize("strength", [0.0, 0.15, 1.0])
def test_the_last_step_is_the_omitted_variable_bias_given_hausmans_variance(strength):
    df = sample(lambda df: df.d + strength * df.x + df.e, 400)
    short, long = (smf.ols(formula, df).fit() for formula in ("y ~ d", "y ~ d + x"))
    step = short.params["d"] - long.params["d"]
    variance = long.bse["d"] ** 2 - short.bse["d"] ** 2 * long.scale / short.scale
    shares = np.linspace(-30, 30, 600_001)
    prior = np.where(shares > 0, 1 - REVERSAL, REVERSAL) / (np.abs(shares) + USUAL_STEP) ** 2
    posterior = prior * stats.norm.pdf(step, step * shares, np.sqrt(variance))
    expected = step * np.sqrt(np.average(shares**2, weights=posterior))
    assert last_step(df) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("noise", "spare"), [("even", 0.0), ("by cluster", 0.0), ("even", 0.5)])
def test_the_rule_admits_a_real_term_and_seldom_a_useless_one(noise, spare):
    admitted = []
    for seed in range(60):
        df = sample(rows=400, seed=seed).assign(k=lambda df: df.index % 20)
        if noise == "by cluster":
            df = df.assign(z=df.z[df.k].to_numpy(), e=df.e[df.k].to_numpy())
        request = Request("y ~ z", cluster="k" if noise == "by cluster" else None, treated=False)
        search = Search(
            build_design(request, df.assign(y=spare * df.z + df.e), "drop", 0).sample,
            TreatmentBasis(),
            [Target(Family())],
        )
        search.add(TreatmentBasis().terms()[0])
        search.refit()
        admitted.append(search.judge(Offer(Term(search.linear(0)), 0)).passed)
    assert np.mean(admitted) == 1 if spare else np.mean(admitted) < 0.13


@pytest.mark.parametrize(
    ("shape", "term"),
    [
        (lambda df: df.x**2, "spline(x)"),
        (lambda df: df.x * df.z, "product(x, z)"),
        (lambda df: 3 * ((df.x > 0.3) & (df.z < 0.4)), "rule(x, z)"),
        (lambda df: np.sin(200 * df.u), "cycle(u)"),
        (lambda df: df.w * df.z, "w × z"),
    ],
)
def test_the_selection_finds_the_term_that_is_there(shape, term):
    table = dose_response(TRIAL + " + z + u", sample(lambda df: shape(df) + df.e, 2000)).model()
    assert table.set_index("term").df[term] > 0.9


def test_a_rules_screen_is_the_squared_z_statistic_of_its_interaction(rng):
    first, second = rng.random((2, 400)) < [[0.3], [0.6]]
    second = second | (first & (rng.random(400) < 0.5))  # correlated, as dummies are
    scores = 0.7 * first * second + rng.standard_normal(400)
    design = np.column_stack([np.ones(400), first, second, first * second])
    scores -= design[:, :3] @ np.linalg.lstsq(design[:, :3], scores)[0]
    expected = np.linalg.lstsq(design, scores)[0][3] ** 2 / np.linalg.inv(design.T @ design)[3, 3]
    found = _child_strength(scores[None], first[None], np.float32(second[None]))
    assert found == pytest.approx(np.full((1, 2), expected), rel=1e-3)


def test_a_finer_spline_is_mostly_new_beside_the_coarse_one():
    rows = build_design(Request("y ~ u", treated=False), sample(rows=5000), "drop", 0).sample
    search = Search(rows, TreatmentBasis(), [Target(Family())])
    coarse = search.smooth(search.linear(0))
    known, finer = (
        search.table[coarse].T,
        search.table[coarse.finer(search.table, np.ones(12))[0]].T,
    )
    repeated = known @ np.linalg.lstsq(known, finer)[0]
    assert np.sum(repeated**2) < np.sum(finer**2) / 2


def test_a_rules_neighbours_span_its_conditions_and_a_moved_threshold():
    rows = build_design(Request("y ~ x + z", treated=False), sample(), "drop", 0).sample
    search = Search(rows, TreatmentBasis(), [Target(Family())])
    rule = Rule(search.standardised, (Condition(0, 1, 0.0), Condition(1, -1, 0.5)))
    neighbours = search.table[rule.finer(search.table, np.ones(1))[0]].T
    x, z = search.covariates[:2]
    truth = 2.0 * (x > 0) - (z < 0.5) + ((x > MOVE) & (z < 0.5))
    np.testing.assert_allclose(neighbours @ np.linalg.lstsq(neighbours, truth)[0], truth, atol=1e-9)


def test_a_curves_tangent_follows_a_small_turn_of_its_index():
    rows = build_design(Request("y ~ x + z", treated=False), sample(rows=3000), "drop", 0).sample
    search = Search(rows, TreatmentBasis(), [Target(Family())])
    table, inputs = search.table, search.linear(0, 1)
    index, turned = (Index.fit([(inputs, np.array([1, tilt]))], table) for tilt in (0, 0.1))
    curve = search.smooth(index)
    coef = np.linalg.lstsq(table[curve].T, np.cos(2 * table[index][0]))[0]
    change = coef @ (table[replace(curve, source=turned)] - table[curve])
    tangent = table[curve.finer(table, coef)[-1]].T
    assert np.var(change - tangent @ np.linalg.lstsq(tangent, change)[0]) < 0.1 * np.var(change)


def test_a_linear_truth_gets_hardly_any_other_terms():
    tables = (
        dose_response(
            TRIAL + " + z + u", sample(lambda df: df.w + df.x + df.z + df.e, seed=s)
        ).model()
        for s in range(20)
    )
    assert np.mean([table.df.sum() for table in tables]) < 7  # least squares has 5


@pytest.mark.parametrize("seed", range(3))
def test_a_product_with_a_rare_level_vanishes_in_the_other_rows(seed):
    df = sample(seed=seed).assign(rare=lambda df: 1.0 * (df.index < 3))
    rows = build_design(Request("y ~ rare + x", treated=False), df, "drop", 0).sample
    search = Search(rows, TreatmentBasis(), [Target(Family())])
    values = search.table[Product.fit((search.linear(0), search.linear(1)), search.table)]
    assert np.count_nonzero(values) == 3


@pytest.mark.parametrize("seed", range(3))
def test_a_smooth_term_that_came_first_does_not_hide_a_sharp_modifier(seed):
    case = datasets.simulate("crossed", 3000, seed=seed)
    errors = subgroups(case.formula, case.data).predict() - case.truth
    assert np.sqrt(np.mean(errors**2)) < 0.4  # a product of splines leaves over 0.5


@pytest.mark.parametrize("nudge", [0.01, 30])
@pytest.mark.parametrize("shape", [lambda index: index, np.cos])
def test_a_rows_outcome_does_not_reach_its_own_held_out_prediction(rng, shape, nudge):
    df = sample(rows=400).assign(**{f"v{i}": rng.standard_normal(400) for i in range(20)})
    df["y"] = df.w + 3 * shape(df.filter(like="v").sum(axis=1) / 4) + df.e
    formula = "y ~ treat(w) + " + " + ".join(df.filter(like="v"))

    def predictions(data):
        partition = subgroups(formula, data, method="honest")._partition
        rows = partition.study.sample.subsample
        return rows.outcome - partition.estimator.scorer(rows).residual

    moved = predictions(df.assign(y=df.y + nudge * (df.index == 0))) - predictions(df)
    assert abs(moved[0]) < 1e-12 and np.abs(moved).max() > 1e-5

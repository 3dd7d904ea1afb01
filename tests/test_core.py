"""The core's fast paths against direct computations."""

import math

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import linalg, stats

from causalfx.core.inference.estimates import Estimates, wald_test
from causalfx.core.inference.moments import MomentSums
from causalfx.core.inference.sandwich import RegressionInfluence
from causalfx.core.trees.conformal import conformal_radius
from causalfx.core.trees.r2p import R2PSearch
from causalfx.core.trees.scan import Evidence, Scan
from causalfx.core.trees.tree import Binning, short_threshold
from causalfx.data.clusters import Clusters
from causalfx.methods import R2P


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def one_way(rows, units=None):
    none = np.zeros((rows, 0), int)
    return Clusters(np.arange(rows) if units is None else units, none, units is not None, [], none)


def least_squares_noise(design, outcome, clusters, pieces):
    residual, inverse = sm.OLS(outcome, design).fit().resid, np.linalg.inv(design.T @ design)
    influence = RegressionInfluence(inverse, np.linalg.cholesky(inverse).T)
    parts = [
        influence.meat(
            design[rows].T,
            np.ones(len(rows)),
            residual[rows],
            0.0,
            one_way(len(outcome), clusters)[rows],
        )
        for rows in np.array_split(np.arange(len(outcome)), pieces)
    ]
    return influence.noise(sum(parts[1:], parts[0]), 1).covariance


def test_the_sandwich_is_statsmodels_hc2_even_on_thirty_rows(rng):
    design, outcome = np.c_[np.ones(30), rng.standard_normal((30, 2))], rng.standard_normal(30)
    expected = sm.OLS(outcome, design).fit(cov_type="HC2").cov_params()
    np.testing.assert_allclose(least_squares_noise(design, outcome, None, 4), expected)


def test_the_cluster_sandwich_is_cr2_when_clusters_share_their_features(rng):
    clusters = np.arange(200) % 20
    design, outcome = (
        np.c_[np.ones(20), rng.standard_normal(20)][clusters],
        rng.standard_normal(200),
    )
    solve = np.linalg.pinv(design)
    annihilate, pulls = np.eye(200) - design @ solve, []
    for own in clusters == np.arange(20)[:, None]:
        correction = np.linalg.inv(linalg.sqrtm(annihilate[own][:, own]))
        pulls.append(solve[:, own] @ correction @ (annihilate @ outcome)[own])
    expected = np.transpose(pulls) @ pulls * 20 / 19
    np.testing.assert_allclose(least_squares_noise(design, outcome, clusters, 7), expected)


def test_group_means_have_the_usual_standard_errors(rng):
    scores, inside = (
        1e9 + rng.standard_normal((1, 50)),
        np.array([np.arange(50) < 20, np.arange(50) >= 20]),
    )
    means = MomentSums.of(
        np.full(2, 1e9), scores, np.ones(50), 1.0 * inside, clusters=one_way(50)
    ).estimates()
    assert means.std_error == pytest.approx(
        [stats.sem(scores[0, rows]) for rows in inside], rel=1e-6
    )
    assert means.df == pytest.approx([19, 29])


def test_a_band_for_independent_estimates_is_sidaks():
    critical = Estimates(np.zeros(10), np.eye(10)).critical(0.95, uniform=True)
    assert critical == pytest.approx(stats.norm.ppf((1 + 0.95**0.1) / 2), abs=0.04)


def test_the_wald_test_is_chi_squared_and_ignores_repeated_estimates():
    estimates = Estimates(np.array([1.0, 2.0, 3.0]), np.array([[1.0, 0], [0, 1], [1, 1]]))
    assert wald_test(estimates)[1] == pytest.approx(stats.chi2.sf(5, 2), rel=1e-4)


@pytest.mark.parametrize(
    ("count", "level", "rank"),
    [(99, 0.55, 55), (19, 0.95, 19), (100, 0.9, 91), (18, 0.95, math.inf)],
)
def test_the_conformal_radius_is_the_exact_order_statistic(count, level, rank):
    assert conformal_radius(-np.arange(1.0, count + 1), np.ones(count), np.ones(1), level) == rank


def test_conformal_intervals_cover_heavy_tails_at_the_stated_rate(rng):
    hits = [
        abs(d[0]) <= conformal_radius(d[1:], np.ones(19), np.ones(1), 0.9)
        for d in rng.standard_t(2, (4000, 20))
    ]
    assert np.mean(hits) == pytest.approx(0.9, abs=3 * math.sqrt(0.09 / 4000))


@pytest.mark.parametrize(
    ("low", "high", "short"),
    [
        (54, 55, 54),
        (0.1234, 0.31, 0.2),
        (-0.013, 0.002, 0),
        (1e9 + 0.25, 1e9 + 0.5, 1e9 + 0.3),
        (-3.5e-9, -2.1e-9, -3e-9),
    ],
)
def test_thresholds_are_the_shortest_numbers_in_their_gap(low, high, short):
    assert short_threshold(low, high) == short


@pytest.mark.parametrize("clustered", [False, True])
def test_the_binned_scan_matches_a_loop_over_cuts(rng, clustered):
    values, scores = rng.integers(10, size=(300, 1)).astype(float), rng.standard_normal(300)
    units, binning = np.arange(300) // (3 if clustered else 1), Binning.fit(values, (0,))
    evidence = Evidence(
        binning(values),
        scores,
        np.ones(300),
        np.ones(300),
        one_way(300, units if clustered else None),
    )
    for cut, z in enumerate(Scan(evidence, binning.labelled).z[0, :9]):
        left = values[:, 0] <= cut
        pulls = np.bincount(units, (left - left.mean()) * (scores - scores.mean()))
        assert z == pytest.approx(pulls.sum() / np.linalg.norm(pulls))


def test_the_r2p_search_matches_the_published_criterion_in_a_loop(rng):
    values, arm = rng.integers(12, size=(200, 2)).astype(float), np.arange(200) % 2
    predicted, residual = np.sqrt(values[:, 1]), rng.standard_normal(200) / 10

    def radius(rows, alpha):
        sizes = [np.sort(np.abs(residual[rows & (arm == a)])) for a in (0, 1)]
        return sum(
            s[min(math.ceil((len(s) + 1) * math.sqrt(1 - alpha)), len(s)) - 1] for s in sizes
        )

    def impurity(rows):
        outside = np.maximum(
            np.abs(predicted[rows] - predicted[rows].mean()) - radius(rows, 0.8), 0
        )
        return rows.sum() * (radius(rows, 0.05) + outside.mean() / 2)

    cuts = [(column, cut) for column in (0, 1) for cut in range(2, 10)]
    best = min(
        cuts, key=lambda c: impurity(values[:, c[0]] <= c[1]) + impurity(values[:, c[0]] > c[1])
    )
    binning = Binning.fit(values, (0, 0))
    cut = R2PSearch(R2P(), binning, binning(values), predicted, residual, arm, 2)(np.arange(200))
    assert (cut.column, cut.threshold) == best

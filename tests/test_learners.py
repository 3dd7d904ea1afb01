"""Outside estimators are copied, seeded, weighted and read as scikit-learn means them to be."""

import numpy as np
import pytest
from helpers import TRIAL, assert_near, assert_same, sample
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import check_random_state

from causalfx import EffectLearner, dose_response, subgroups


@pytest.mark.parametrize("learner", [RandomForestClassifier(10), LogisticRegression()])
def test_an_arm_with_no_events_has_no_risk(learner):
    df = sample(lambda df: (df.u < 0.1) & (df.w == 0))
    tree = subgroups(TRIAL, df, learner=learner)
    assert tree.predict().mean() == pytest.approx(-0.1, abs=0.04)
    assert_near(tree.average_effect(), -0.1, 0.03)


def test_a_forest_that_was_fitted_before_forgets_its_trees():
    df = sample(rows=200)
    fresh, used = (RandomForestRegressor(5, warm_start=True, random_state=0) for _ in "12")
    used.fit(df[["z"]], 100 + df.e)
    assert_same(*(dose_response(TRIAL, df, learner=forest).conf_int() for forest in (fresh, used)))


@pytest.mark.filterwarnings("ignore:.*sample_weight")
@pytest.mark.parametrize(
    "wrap",
    [
        make_pipeline,
        lambda model: Pipeline([("outer", make_pipeline(model))]),
        lambda model: GridSearchCV(model, {"alpha": [1.0]}, cv=2),
        lambda model: GridSearchCV(make_pipeline(model), {"ridge__alpha": [1.0]}, cv=2),
    ],
)
def test_weights_reach_a_model_inside_a_pipeline_or_a_search(wrap):
    df = sample(lambda df: df.x * (df.u < 0.5) + df.e, 200)
    fits = (
        dose_response(TRIAL, df, learner=model, weights="u") for model in (Ridge(), wrap(Ridge()))
    )
    assert_same(*(fit.conf_int() for fit in fits))


class RandomEffects:
    """Like EconML's estimators, it has a seed and inner models, and no get_params."""

    def __init__(self):
        self.random_state, self.models = None, [RandomForestRegressor(3)]

    def fit(self, Y, T, X):
        self.models[0].fit(X, Y + check_random_state(self.random_state).normal(size=len(Y)))

    def effect(self, X):
        return self.models[0].predict(X)


@pytest.mark.parametrize(
    "learner",
    [
        EffectLearner(RandomEffects()),
        GridSearchCV(Ridge(), {"alpha": np.geomspace(1, 100, 6)}, cv=KFold(2, shuffle=True)),
    ],
)
def test_a_seed_reaches_every_nested_generator_and_not_the_global_one(learner):
    df, state = sample(rows=200), np.random.get_state()  # noqa: NPY002
    first, second = (dose_response(TRIAL, df, learner=learner).conf_int() for _ in "12")
    assert first.equals(second)
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002

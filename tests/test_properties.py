"""What must never change a result, and what must hold for any input."""

import pickle
from contextlib import suppress

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, NUMBERS, assert_same, sample

from causalfx import CausalfxError, dose_response, partition, subgroups

TERMS = ["x", "z", "g", "pay"]
KINDS = [*METHODS, "arms", "honest", "r2p"]


def data(seed=0):
    df = sample(rows=500, seed=seed).assign(
        pay=lambda df: np.exp(3 * df.u), d=lambda df: df.d - df.x / 2
    )
    return df.assign(y=np.sin(df.d) + df.x * (1 + 2 * df.w) + np.log(df.pay) + (df.g == "a") + df.e)


def answer(kind, df, terms=TERMS, doses=(-1, 0, 1), **options):
    rest = " + ".join(terms)
    if kind in ("honest", "r2p"):
        return subgroups(f"y ~ treat(w) + {rest}", df, method=kind, **options).conf_int()
    if kind == "arms":
        return dose_response(f"y ~ treat(w) + {rest}", df, **options).contrast(1, versus=0)
    fit = dose_response(f"y ~ {rest} + treat(d)", df, method=kind, **options)
    return fit.contrast(doses[1:], versus=doses[0])


@pytest.mark.parametrize("kind", KINDS)
def test_the_order_of_terms_and_columns_and_the_names_of_labels_change_nothing(kind):
    df = data()
    other = (
        df.assign(g=df.g.map({"a": "z", "b": "m", "c": "k"}))
        .rename(columns={"x": "zz"})
        .iloc[:, ::-1]
    )
    first, second = answer(kind, df), answer(kind, other, ["pay", "g", "z", "zz"])
    assert_same(first.sort_values("estimate"), second.sort_values("estimate"))


@pytest.mark.parametrize(("scale", "offset"), [(1e9, 0), (1e-9, 0), (1, 1e9), (2.54, -40)])
@pytest.mark.parametrize("kind", KINDS)
def test_units_and_offsets_change_nothing(kind, scale, offset):
    df = data()
    moved = df.assign(**{column: df[column] * scale + offset for column in ("y", "d", "x", "pay")})
    table = answer(kind, moved, doses=np.array([-1, 0, 1]) * scale + offset)
    assert_same(answer(kind, df), table[NUMBERS] / scale, rtol=0.01 if offset > 1 else 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_row_order_moves_an_answer_by_much_less_than_a_standard_error(seed):
    df = data(seed)
    shuffled = df.sort_values("y")
    assert_same(answer("two_stage", df), answer("two_stage", shuffled), rtol=0.01)
    assert_same(answer("arms", df), answer("arms", shuffled), rtol=0.35)


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_fixes_the_result_and_neither_the_data_nor_global_randomness_is_touched(kind):
    df = data().astype({"w": "int8"})
    df.loc[3, "x"] = np.nan
    before, state = df.copy(), np.random.get_state()[1].copy()  # noqa: NPY002
    assert answer(kind, df, seed=5).equals(answer(kind, df, seed=5))
    pd.testing.assert_frame_equal(df, before)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


def test_the_callers_arrays_stay_writeable_and_later_edits_do_not_reach_the_result():
    columns = {name: values.to_numpy().copy() for name, values in data().items()}
    fit, tree = (
        dose_response("y ~ treat(d) + x", columns, weights="u"),
        subgroups("y ~ treat(w) + x", columns),
    )
    before = str(fit), str(fit.diagnostics()), tree.predict().sum()
    for name in ("y", "d", "x", "u"):
        columns[name][:] = 1
    assert before == (str(fit), str(fit.diagnostics()), tree.predict().sum())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("outcome", ["y", "I(y > 1)"])
def test_intervals_nest_by_level_and_bands_contain_them(method, outcome):
    fit = pickle.loads(
        pickle.dumps(dose_response(f"{outcome} ~ treat(d) + bs(x, df=4)", data(), method=method))
    )
    tables = [fit.conf_int(level=0.8), fit.conf_int(), fit.conf_int(uniform=True)]
    for inner, outer in zip(tables, tables[1:]):
        assert (outer.conf_low <= inner.conf_low).all() and (
            inner.conf_high <= outer.conf_high
        ).all()
        assert (outer.conf_high - outer.conf_low).mean() > (inner.conf_high - inner.conf_low).mean()


def test_a_tree_pickles_with_all_that_it_can_do():
    df = data()
    tree = subgroups("y ~ treat(w) + scale(x) + g", df)
    copy = pickle.loads(pickle.dumps(tree))
    assert str(copy) == str(tree) and copy.predict_interval(df).equals(tree.predict_interval(df))
    assert copy.effects("g").equals(tree.effects("g"))


def random_column(rng, rows):
    kinds = [
        lambda: rng.standard_normal(rows),
        lambda: rng.standard_normal(rows) * 10.0 ** rng.integers(-8, 9),
        lambda: rng.lognormal(0, 2.5, rows),
        lambda: rng.standard_cauchy(rows),
        lambda: rng.poisson(rng.choice([0.2, 3]), rows),
        lambda: rng.integers(rng.choice([2, 4, 7, 30]), size=rows),
        lambda: rng.random(rows) < rng.choice([0.05, 0.5]),
        lambda: rng.random(rows) * (rng.random(rows) < rng.choice([0.1, 0.6])),
        lambda: rng.choice(["p", "q", "r"][: rng.integers(2, 4)], rows),
        lambda: np.where(rng.random(rows) < 0.1, np.nan, rng.random(rows)),
    ]
    return kinds[rng.integers(len(kinds))]()


def random_fit(seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice([25, 60, 300])
    df = pd.DataFrame({name: random_column(rng, rows) for name in "ytabc"})
    df = df.assign(
        k=rng.integers(15, size=rows), u=rng.lognormal(size=rows), s=rng.integers(2, size=rows)
    )
    terms = list(
        rng.choice(
            ["a", "b", "c", "a:b", "C(s)", "a*c", "log(u)", "bs(u, df=4)", "treat(t):s"],
            rng.integers(4),
        )
    )
    options = {
        name: value for name, value in (("cluster", "k"), ("weights", "u")) if rng.random() < 0.25
    }
    formula, call = (
        " + ".join(["y ~ treat(t)", *terms]),
        rng.choice(["curve", "curve", "tree", "partition"]),
    )
    if call == "curve":
        method = rng.choice(METHODS) if rng.random() < 0.7 else "two_stage"
        return dose_response(
            formula, df, method=str(method), by="s" if rng.random() < 0.2 else None, **options
        )
    if call == "tree":
        return subgroups(formula, df, method=str(rng.choice(["honest", "r2p"])), **options)
    return partition("y ~ a + b + c", df, **options)


def question_everything(fit, draw):
    """The table and the summary must always answer. The other questions may be refused."""
    assert np.isfinite(fit.conf_int()[NUMBERS]).all(axis=None) and "nan" not in str(fit).split()
    questions = ["tests", "slope", "average_slope", "average_effect", "differences", "optimum"]
    for name in [*questions, "model", "sorted_groups", "quality"]:
        with suppress(CausalfxError):
            table = getattr(fit, name, fit.conf_int)()
            assert np.isfinite(table.select_dtypes("number")).all(axis=None), name
    for make in (lambda: fit, fit.diagnostics, fit.sensitivity):
        with suppress(CausalfxError):
            assert "nan" not in str(result := make()).split()
            if draw:
                plt.close(result.plot().figure)


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_many_random_formulas_and_frames_fit_and_the_rest_get_a_clear_error(first):
    fits = {}
    for seed in range(first, first + 50):
        with suppress(CausalfxError):
            fits[seed] = random_fit(seed)
    assert len(fits) >= 15  # about half are drawn with too few rows, or with labels as the outcome
    for seed, fit in fits.items():
        question_everything(fit, draw=seed % 10 == 0)

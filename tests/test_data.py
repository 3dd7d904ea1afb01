"""Data frames as people have them: the clean result, or an error that names the cause."""

import io
import re
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import CURVE, METHODS, TRIAL, assert_near, assert_same, sample

from causalfx import CausalfxError, CausalfxWarning, DataError, dose_response, subgroups
from causalfx.methods import Honest, KimWang

FULL = "y ~ treat(d) + x + g + k + flag"


@pytest.fixture(scope="module")
def clean():
    df = sample(rows=300).assign(k=lambda df: 60 + df.index % 7, flag=lambda df: df.z > 0)
    return df.assign(y=df.y + 4 * df.w * (df.g == "a") + df.flag)


@pytest.fixture
def df(clean):
    return clean.copy()


def answers(data):
    curve = dose_response(FULL + " + I(k**2)", data).conf_int(at=[-1, 1])
    return pd.concat([curve, subgroups(FULL.replace("(d)", "(w)"), data).conf_int()])


def through_stata(df):
    file = io.BytesIO()
    df.astype({"g": "category"}).to_stata(file, write_index=False)
    return pd.read_stata(io.BytesIO(file.getvalue()))


FORMS = {
    "small integers": lambda df: df.astype({"k": "int8", "w": "uint8"}),
    "nullable": lambda df: df.convert_dtypes(),
    "arrow": lambda df: df.convert_dtypes(dtype_backend="pyarrow"),
    "arrow dictionary": lambda df: df.astype(
        {"g": pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))}
    ),
    "string[python]": lambda df: df.astype({"g": "string[python]"}),
    "string[pyarrow]": lambda df: df.astype({"g": "string[pyarrow]"}),
    "objects": lambda df: df.astype(object),
    "decimals": lambda df: df.assign(x=df.x.map(Decimal)),
    "sparse": lambda df: df.astype({"k": "Sparse[float]"}),
    "unused category": lambda df: df.assign(g=pd.Categorical(df.g, ["unused", "c", "b", "a"])),
    "stata": through_stata,
    "polars": pl.from_pandas,
    "polars categories": lambda df: pl.from_pandas(df).cast({"g": pl.Categorical}),
    "polars enum": lambda df: pl.from_pandas(df).cast({"g": pl.Enum(["a", "b", "c"])}),
    "dict of lists": lambda df: df.to_dict("list"),
    "dict of arrays": lambda df: {name: df[name].to_numpy() for name in df},
    "repeated index": lambda df: df.set_axis([7] * len(df)),
    "multi-index": lambda df: df.set_index(["g", "k"], drop=False),
    "empty rows": lambda df: df.reindex(np.arange(0, 300, 0.5)).set_axis(["a"] * 600),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_data_gives_the_same_answer(df, form):
    assert_same(answers(df), answers(FORMS[form](df)))


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t,
        lambda t: t.dt.tz_localize("Asia/Tokyo"),
        lambda t: t.dt.date,
        lambda t: t - t.min(),
        lambda t: t.astype("timestamp[s][pyarrow]"),
    ],
)
def test_dates_are_covariates_like_the_days_that_they_count(df, convert):
    days = (100 * df.x).round()
    dated = df.assign(x=convert(pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")))
    assert_same(
        dose_response(CURVE, df.assign(x=days)).conf_int(), dose_response(CURVE, dated).conf_int()
    )


@pytest.mark.parametrize("method", METHODS)
def test_redundant_covariates_and_a_level_with_one_row_do_no_harm(method):
    df = sample(lambda df: df.d + df.e).assign(
        one=1, same="a", twin=lambda df: df.x, both=lambda df: df.x + df.z
    )
    df.loc[0, "g"] = "lonely"
    fit = dose_response("y ~ treat(d) + x + z + g + one + same + twin + both", df, method=method)
    assert_near(fit.contrast(1, versus=0), 1, 0.5)


def test_more_covariates_than_rows_fit_or_are_refused():
    wide = pd.DataFrame(np.random.default_rng(1).standard_normal((80, 120))).add_prefix("v")
    df = wide.join(sample(rows=80)[["y", "d", "x", "w"]])
    assert_near(dose_response("y ~ treat(d) + .", df).average_slope(), 1, 0.6)
    assert_near(subgroups("y ~ treat(w) + .", df).average_effect(), 0, 0.6)
    with pytest.raises(DataError, match="two_stage"):
        dose_response("y ~ treat(d) + .", df, method="linear")


@pytest.mark.parametrize("method", METHODS)
def test_no_covariates_are_needed(method):
    fit = dose_response("y ~ treat(z)", sample(lambda df: df.z + df.e), method=method)
    assert_near(fit.conf_int(at=[-1, 1]), [-1, 1], 0.25)


def test_one_filter_drops_rows_counts_them_and_keeps_the_index(df):
    df = df.assign(school=df.index % 30.0).set_axis([f"r{i}" for i in range(300)])
    df.loc[["r0", "r1"], "x"] = df.loc["r2", "school"] = df.loc["r3", "z"] = np.nan
    df.loc["r4", "u"] = 0
    formula, options = (
        "y ~ treat(w) + bs(x, df=4) + scale(z) + g",
        {"cluster": "school", "weights": "u"},
    )
    tree = subgroups(formula, df, **options)
    assert (
        "5 dropped (x missing in 2, z missing in 1, school missing in 1, zero weight in 1)"
        in " ".join(str(tree).split())
    )
    assert (
        tree.assign().index.equals(df.index)
        and tree.assign().isna().tolist() == [True] * 5 + [False] * 295
    )
    assert_same(tree.conf_int(), subgroups(formula, df[5:], **options).conf_int())
    with pytest.raises(DataError, match="x missing in 2"):
        subgroups(formula, df, missing="raise")


def test_empty_rows_are_counted_as_such(df):
    assert "2 dropped (2 empty)" in str(dose_response(CURVE, df.reindex(range(302))))


def test_new_data_is_read_with_the_fitted_levels(df):
    tree = subgroups(
        "y ~ treat(w) + g + k", df.astype({"k": "category"}).assign(y=df.y + df.w * df.k)
    )
    np.testing.assert_allclose(tree.predict(df), tree.predict())
    with pytest.raises(DataError, match="g has 'z'.*'a', 'b' and 'c'"):
        tree.assign(df.assign(g="z"))
    with pytest.raises(DataError, match="no column 'g'"):
        tree.predict(df.drop(columns="g"))
    assert tree.predict(df.assign(g=None)).isna().all() and tree.assign(df[:0]).empty


def with_cells(column, *cells):
    def change(df):
        text = df[column].astype(str).astype(object)
        text[: len(cells)] = cells
        return df.assign(**{column: text})

    return change


@pytest.mark.parametrize(
    ("change", "formula", "message"),
    [
        (with_cells("x"), CURVE, "x holds numbers stored as text"),
        (with_cells("k"), FULL, r"(?s)pd.to_numeric.*C\(k\)"),
        (with_cells("x", "n/a", "."), CURVE, "'n/a' and '.'"),
        (with_cells("y", "12%", "$1,200"), CURVE, r"y holds .*'12%' and '\$1,200'"),
        (with_cells("w", "."), TRIAL, "w holds numbers stored as text"),
        (with_cells("g", "A ", "B"), FULL, "g spells one label in several ways"),
        (with_cells("g", "a.", "ｂ"), FULL, "g spells one label in several ways"),
        (with_cells("g", "n/a"), FULL, "may mean missing"),
        (
            lambda df: df.assign(w=np.resize(["Yes", "yes ", "YES", "No"], 300)),
            TRIAL,
            "'Yes', 'yes ' and 'YES'",
        ),
        (
            lambda df: df.assign(x=np.resize(["2020-01-31", "2021-02-01"], 300)),
            CURVE,
            "to_datetime",
        ),
        (lambda df: df.rename(columns={"x": "X "}), CURVE, "Did you mean 'X '"),
        (lambda df: df.assign(x=[f"p{i}" for i in range(300)]), CURVE, "looks like an ID"),
        (lambda df: df.assign(id=range(300)), "y ~ treat(d) + x + id", "looks like an ID"),
        (lambda df: df.assign(x=df.x / (df.index > 0)), CURVE, "x has infinite"),
        (lambda df: df.assign(x=df.x * 1e200), CURVE, "Rescale"),
        (lambda df: df.assign(x=df.x + 1j), CURVE, "real numbers"),
        (lambda df: df.assign(x=[[1]] * 300), CURVE, "one value in each cell"),
        (lambda df: df.assign(y=3.0), CURVE, "outcome y is constant"),
        (lambda df: df.assign(y=df.g), CURVE, "y has 3 labels"),
        (lambda df: df.assign(d=3.0), CURVE, "treatment d is constant"),
        (lambda df: df.assign(y=df.y.where(df.w == 1)), TRIAL, "arm is empty"),
        (lambda df: df, "y ~ treat(g, control='e') + x", "arm is empty"),
        (lambda df: df.assign(w=df.index < 3), TRIAL, "at least 5"),
        (lambda df: df.assign(d=df.x - 2 * df.z), CURVE + " + z", "d is determined by x and z"),
        (lambda df: df.assign(w=df.x > 0), TRIAL, "w is determined by x"),
        (lambda df: df.assign(w=df.g == "b"), TRIAL + " + g", "w is determined by g"),
        (lambda df: df.assign(z=np.exp(df.d)), CURVE + " + z", "d is determined by z"),
        (lambda df: df.assign(z=df.d > 0), CURVE + " + z", "another name"),
        (lambda df: df.assign(z=df.y * 2.2), CURVE + " + z", "y is determined by z"),
        (lambda df: df.assign(z=df.y + df.x), CURVE + " + z", "y is determined by x and z"),
        (lambda df: df[:12], CURVE, "Only 12 complete rows"),
        (lambda df: df[:0], CURVE, "Only 0 complete rows"),
        (lambda df: df.assign(x=np.nan), CURVE, "x missing in 300"),
        (lambda df: pd.concat([df, df.x], axis=1), CURVE, "Two columns are named x"),
        (lambda df: df.to_numpy(), CURVE, "not ndarray"),
        (lambda df: pl.from_pandas(df).lazy(), CURVE, "collect"),
        (lambda df: {"y": [1, 2], "d": [1], "x": [1]}, CURVE, "same length"),
    ],
)
@pytest.mark.parametrize("call", [dose_response, subgroups])
def test_bad_data_is_refused_with_its_cause(df, call, change, formula, message):
    with pytest.raises(CausalfxError, match=message):
        call(formula, change(df))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "x"}, "negative weights"),
        ({"weights": "g"}, "must hold numbers"),
        ({"weights": np.ones(300)}, "name of one column"),
        ({"cluster": "g"}, "only 3 clusters"),
        ({"cluster": "G"}, "Did you mean 'g'"),
        ({"method": "two-stage"}, "Unknown method"),
        ({"missing": "omit"}, "'drop', 'raise' or 'adjust'"),
        ({"target": "att"}, "Unknown target"),
        ({"propensity": 1.0}, "strictly between"),
        ({"propensity": "x"}, "strictly between"),
        ({"learner": "forest"}, "fit and predict"),
        ({"seed": None}, "whole number"),
    ],
)
@pytest.mark.parametrize("call", [dose_response, subgroups])
def test_a_bad_option_is_refused(df, call, options, message):
    with pytest.raises(CausalfxError, match=message):
        call(TRIAL, df, **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: KimWang(kernel="rbf"),
        lambda: KimWang(length=-1),
        lambda: KimWang(rank=10**6),
        lambda: Honest(max_depth=0),
    ],
)
def test_a_bad_setting_is_refused(make):
    with pytest.raises(CausalfxError):
        make()


@pytest.mark.parametrize(
    "spell",
    [
        "{:.2f}%".format,
        "${:,.2f}".format,
        "{:.2f} kg".format,
        lambda v: f"{v:.2f}".replace(".", ","),
        lambda v: f"{v:.2f}".replace("-", "−"),
        lambda v: f"({-v:.2f})" if v < 0 else str(v),
        lambda v: f"{-v:.2f}-" if v < 0 else str(v),
    ],
)
def test_decorated_numbers_are_refused_with_an_offending_cell(df, spell):
    df["x"] = (-abs(df.x) * 1000).round(2).map(spell)
    with pytest.raises(DataError, match=re.escape(repr(df.x[0]))) as error:
        dose_response(CURVE, df)
    assert "replace(" not in str(error.value)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda df: df.to_csv(sep=";", index=False), "wt82_71;qsmk;wt71"),
        (lambda df: df.to_csv(sep=";", decimal=",", index=False), "wt82_71;qsmk;wt71"),
        (lambda df: df.to_csv(sep="\t", index=False), r"wt82_71\\tqsmk"),
        (lambda df: df.to_csv(decimal=",", index=False), "numbers stored as text"),
        (lambda df: "Survey of 1982,,\n" + df.to_csv(index=False), "Survey of 1982"),
        (lambda df: "Survey of 1982\n" + df.to_csv(index=False), "Survey of 1982"),
        (lambda df: df.to_csv(index=False) * 2, "numbers stored as text"),
        (lambda df: df.rename(columns=str.upper).to_csv(index=False), "Did you mean 'WT82_71'"),
        (lambda df: df.to_csv(), "looks like an ID"),
    ],
)
def test_a_misread_file_is_refused_with_what_was_read(nhefs, save, message):
    saved = save(nhefs.loc[:200, ["wt82_71", "qsmk", "wt71"]].dropna())
    with pytest.raises(CausalfxError, match=message):
        dose_response("wt82_71 ~ treat(qsmk) + .", pd.read_csv(io.StringIO(saved)))


@pytest.mark.parametrize("code", [9999, -99])
@pytest.mark.parametrize("column", ["d", "x", "y"])
@pytest.mark.parametrize("rows", [1000, 30_000])
def test_an_outlier_is_named_and_does_not_wreck_the_curve(rows, column, code):
    df = sample(lambda df: np.sin(df.d) + df.x + df.e, rows)
    expected = dose_response(CURVE, df).conf_int(at=[-1, 0, 1])
    df.loc[17, column] = code
    with pytest.warns(CausalfxWarning, match=f"{column} reaches {code}"):
        table = dose_response(CURVE, df).conf_int(at=[-1, 0, 1])
    if column != "y":
        assert_same(expected, table, rtol=0.5)


def test_a_real_outlier_in_a_covariate_keeps_its_effect():
    df = sample().assign(
        x=lambda df: df.x.where(df.index > 0, 500), y=lambda df: df.d + df.x + df.e
    )
    assert_near(dose_response(CURVE, df).contrast(1, versus=0), 1, 0.15)


def test_a_miscoded_dose_does_not_decide_a_slope():
    df = sample().assign(d=lambda df: df.d.where(df.index > 0, 9999))
    assert_near(subgroups(CURVE, df).average_effect(), 1, 0.05)


def test_a_factor_with_a_thousand_levels_is_adjusted_for():
    df = sample(rows=8000).assign(k=lambda df: df.index % 1000)
    shift = df.z[df.k].to_numpy()
    df = df.assign(d=df.d + shift, y=df.d + 3 * shift + df.x + df.e)
    assert_near(dose_response(CURVE + " + C(k)", df).average_slope(), 1, 0.03)


def test_five_hundred_covariates_are_adjusted_for():
    wide = pd.DataFrame(np.random.default_rng(1).standard_normal((3000, 500))).add_prefix("v")
    df, index = sample(rows=3000), wide.sum(axis=1) / 22
    df = wide.assign(d=df.z + index, y=df.z + 2 * index + df.e)
    assert_near(dose_response("y ~ treat(d) + .", df).average_slope(), 1, 0.05)


LIMITS = """
import resource, numpy as np, causalfx
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**30,) * 2)
rng = np.random.default_rng(0)
data = {name: rng.normal(size=200_000) for name in "yd"}
data |= {name: rng.integers(1500, size=200_000) for name in "abc"}
data["many"] = rng.integers(50_000, size=200_000)
for terms in ("C(many)", "C(a):C(b)", "C(a) + C(b) + C(c)", "bs(a, df=100000)"):
    try:
        causalfx.dose_response("y ~ treat(d) + " + terms, data, method="dml")
    except causalfx.CausalfxError as error:
        print("limit" in str(error) or "up to" in str(error))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc")
def test_a_design_past_the_limits_is_refused_before_it_is_allocated():
    run = subprocess.run([sys.executable, "-c", LIMITS], capture_output=True, text=True)
    assert run.stdout.split() == ["True"] * 4, run.stderr


@pytest.mark.parametrize(("column", "code"), [("y", -99), ("x", 999), ("flag", 9), ("w", -99)])
def test_a_code_for_missing_is_named_however_common(df, column, code):
    df[column] = df[column].astype(float).where(df.index >= 60, code)
    with pytest.warns(CausalfxWarning, match=f"{column} reaches {code}"):
        dose_response("flag ~ treat(w) + x" if column == "flag" else TRIAL, df)


@pytest.mark.parametrize("role", ["cluster", "by"])
def test_blank_text_does_not_become_a_group(df, role):
    df["k"] = np.resize(["", *"abcdefghijk"], 300)
    with pytest.raises(DataError, match="may mean missing"):
        dose_response(CURVE, df, **{role: "k"})


def test_the_event_is_the_second_label_whatever_its_case_or_as_declared(df):
    expected = dose_response("flag ~ treat(d)", df).conf_int()
    jobs = pd.Categorical.from_codes(1 * df.flag, ["Unemployed", "Employed"])
    for labels in (df.flag.map({False: "no", True: "Yes"}), jobs):
        assert_same(expected, dose_response("flag ~ treat(d)", df.assign(flag=labels)).conf_int())


def test_questions_that_would_mislead_are_refused_or_warned_of(df):
    tree = subgroups(TRIAL, df)
    with pytest.raises(DataError, match="before treatment"):
        tree.effects(df.y > 0)
    with pytest.raises(DataError, match="averages over x"):
        dose_response(CURVE, df).predict({"d": 1, "x": 0})
    with pytest.warns(CausalfxWarning, match="extrapolations"):
        tree.predict({"x": [20]})


def long_ids(rows):
    return [None] + [2**60 + row % 60 for row in range(1, rows)]


@pytest.mark.parametrize("table", [pl.DataFrame, dict])
def test_long_ids_stay_apart_beside_a_missing_one(df, table):
    data = table(df[["y", "d", "x"]].to_dict("list") | {"id": long_ids(len(df))})
    assert "in 60 clusters" in str(dose_response(CURVE, data, cluster="id"))


def test_long_ids_that_floats_have_merged_are_refused(df):
    with pytest.raises(DataError, match="too long for floating point"):
        dose_response(CURVE, df.assign(id=np.array(long_ids(len(df)), float)), cluster="id")


@pytest.mark.parametrize("table", [dict, pl.DataFrame, lambda c: pd.DataFrame(c, copy=False)])
def test_a_result_on_large_data_does_not_follow_later_edits(table):
    df = sample(lambda df: df.w + df.e, 30_000).assign(k=lambda df: 1 * (df.z > 0))
    columns = {name: df[name].to_numpy().copy() for name in "ywxk"}
    tree = subgroups(TRIAL, table(columns))
    before = tree.effects("k"), tree.scores(), tree.predict()
    for values in columns.values():
        values[:] = 0
    for old, new in zip(before, (tree.effects("k"), tree.scores(), tree.predict())):
        assert old.equals(new)


def test_one_dominant_weight_is_noticed_in_large_data():
    df = sample(rows=100_000).assign(k=lambda df: np.where(df.index == 7, 100_000, 1))
    with pytest.warns(CausalfxWarning, match="One row carries 50%"):
        dose_response(CURVE, df, weights="k")


def test_one_outcome_past_1_in_large_data_is_not_taken_for_a_risk():
    df = sample(lambda df: 2.0 * (df.u < 0.3) + 4 * (df.index == 7), 60_000)
    assert "binomial" not in str(dose_response("I(y / 2) ~ treat(d) + x", df))


@pytest.mark.parametrize("name", ["covariate", "r_squared", "treatment", "rows", "mean"])
def test_by_may_share_a_name_with_a_column_of_a_table(df, name):
    fit = dose_response(CURVE, df.rename(columns={"w": name}), by=name)
    assert len(fit.diagnostics().balance) == 2 and "Balance" in str(fit.diagnostics())
    assert fit.optimum().treatment.tolist() == ["d", "d"]


def test_a_binary_covariate_that_separates_the_outcome_is_adjusted_for():
    df = sample(lambda df: 12 * (df.x > 0) + df.w / 2 + df.e, 2000).assign(male=lambda df: df.x > 0)
    with pytest.warns(CausalfxWarning, match="do not overlap between the levels of male"):
        assert_near(dose_response("y ~ treat(w) + male", df).contrast(1, versus=0), 0.5, 0.06)


def test_clusters_may_differ_by_a_full_stop(df):
    df["k"] = np.resize(
        [f"{letter}{end}" for letter in "abcdefghijklmno" for end in ("", ".")], 300
    )
    assert "in 30 clusters" in str(dose_response(CURVE, df, cluster="k"))

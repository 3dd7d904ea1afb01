"""The formula language, and the ways in which formulaic would silently misread it."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from helpers import CURVE, TRIAL, assert_same, sample

from causalfx import DataError, FormulaError, dose_response, partition, subgroups


@pytest.fixture
def df():
    return sample(rows=300).assign(k=lambda df: 1 + df.index % 4)


def slope(formula, df):
    return dose_response(formula, df, method="linear").contrast(1, versus=0).estimate[0]


@pytest.mark.parametrize(
    ("ours", "patsys"),
    [
        ("x*z + g", "x*z + g"),
        ("x:g + (x + z + u)**2", "x:g + (x + z + u)**2"),
        ("g/x", "g/x"),
        ("log(u) + sqrt(u) + I(x**2)", "np.log(u) + np.sqrt(u) + I(x**2)"),
        ("bs(x, df=5)", "bs(x, df=5)"),
        ("scale(x) + center(z)", "x + z"),
        ("poly(x, 3)", "x + I(x**2) + I(x**3)"),
        ("poly(x, 2, raw=TRUE)", "x + I(x**2)"),
        ("ns(x, 3)", "cr(x, df=4)"),
        ("factor(k) + as.factor(w)", "C(k) + w"),
        ("i.k + c.x", "C(k) + x"),
        ("C(k, contr.sum) + Q('x')", "C(k) + x"),
        ("C(x > 0) + I(g == 'a') + {x + z}", "I(x > 0) + I(g == 'a') + I(x + z)"),
        ("np.where(x > 0, z, 0) - 1", "np.where(x > 0, z, 0)"),
        (". - e - u", "x + z + w + g + k"),
    ],
)
def test_a_formula_spans_what_patsy_builds(df, ours, patsys):
    expected = smf.ols(f"y ~ d + {patsys}", df).fit().params["d"]
    assert slope(f"y ~ treat(d) + {ours}", df) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        "treat",
        "C",
        "I",
        "log",
        "scale",
        "np",
        "any",
        "a.b",
        "my dose",
        "年齢",
        "a+b",
        "class",
        "estimate",
    ],
)
def test_any_name_can_be_a_column(df, name):
    quoted = name if name.replace(".", "").isidentifier() and name != "class" else f"`{name}`"
    expected = slope("y ~ treat(d) + log(u) + I(x*2) + C(k)", df)
    assert slope(
        f"y ~ treat(d) + log(u) + I({quoted}*2) + C(k)", df.rename(columns={"x": name})
    ) == pytest.approx(expected)
    fit = dose_response(f"y ~ treat({quoted}) + x", df.rename(columns={"d": name}))
    assert fit.conf_int().columns[0].startswith(name) and name in str(fit)


def test_the_dot_leaves_out_columns_with_another_role(df):
    df = df[["y", "d", "x", "u", "w"]].assign(school=df.index % 30)
    options = {"weights": "u", "cluster": "school", "by": "w"}
    assert_same(
        dose_response("y ~ treat(d) + .", df, **options).conf_int(),
        dose_response(CURVE, df, **options).conf_int(),
    )


def test_columns_inside_transforms_are_found_for_the_row_filter(df):
    df.loc[3, "x"] = df.loc[5, "z"] = np.nan
    assert dose_response("y ~ treat(d) + scale(x) + bs(z, df=4)", df).nobs == 298


def test_terms_in_the_treatment_are_fitted_as_written_or_already_covered(df):
    formula = "y ~ treat(d) + I(d**2) + treat(d):x + x"
    reference = smf.ols("y ~ d + I(d**2) + d:x + x", df).fit()
    assert dose_response(formula, df, method="linear").predict(2).iloc[0] == pytest.approx(
        reference.predict(df.assign(d=2)).mean()
    )
    flexible = dose_response("y ~ treat(d) + I(d**2) + treat(d):x", df)
    assert_same(flexible.conf_int(), dose_response(CURVE, df).conf_int())
    assert "already covers" in str(flexible)


def test_c_takes_each_value_of_a_dose_as_a_level(df):
    df["d"] = df.index % 8
    assert dose_response("y ~ treat(C(d)) + x", df).conf_int().d.tolist() == list(range(8))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ d + x", r"treat\(\)"),
        ("y ~ treat(d) + x^2", r"I\(x\*\*2\)"),
        ("y ~ treat(d) + x**2", r"I\(x\*\*2\)"),
        ("y ~ treat(d) + (x)**2", r"not a power"),
        ("y ~ treat(d) + I(k^2)", r"Write \*\*"),
        ("y ~ treat(d) + x - zz", "Did you mean 'z'"),
        ("y ~ treat(d) + X", r"(?s)Did you mean 'x'.*\n +\^"),
        ("y ~ treat(d) + log(message)", "no column 'message'"),
        ("y ~ treat(d) + I(x - x.mean())", r"center\(\)"),
        ("y ~ treat(d) + I(x > np.median(x))", "other rows"),
        ("y ~ treat(d) + I(x.rank())", "other rows"),
        ("y ~ treat(d) + (1 | g)", "random effects.*mixedlm"),
        ("y ~ treat(d) | g | d ~ z", "instrumental.*pyfixest"),
        ("y ~ x + [treat(d) ~ z]", "instrumental.*linearmodels"),
        ("y ~ treat(d) + x | z + x", "instrumental"),
        ("y ~ treat(d) | g | 0 | g", "cluster="),
        ("y ~ treat(d) | g[x]", "slopes.*fixest"),
        ("y ~ treat(d) | g^w", "ngroup"),
        ("y ~ treat(d) | g +", "joined by"),
        ("y ~ treat(d) | log(u)", "plain columns"),
        ("y ~ treat(d) | d", "cannot be a fixed effect"),
        ("y ~ treat(d) + i(w, ref=0) | g", "event studies.*pyfixest"),
        ("y ~ treat(d) + EntityEffects", "after a bar"),
        ("y ~ treat(d) + x-z", "never added"),
        ("y ~ treat(d) + lag(x)", "other rows"),
        ("y ~ treat(d) + I(k > 1 & k < 4)", "brackets"),
        ("y ~ treat(C(g, Treatment('b')))", "control="),
        ("y ~ treat(d) + x z", "Join terms"),
        ("y ~ treat(d) + x##z", "a:b"),
        ("y ~ treat(d) + ifelse(x > 0, 1, 0)", "np.where"),
        ("y ~ treat(d) + s(x)", "already smooths"),
        ("y ~ treat(d) + log(x", "left open"),
        ("y ~ treat(d) + x +", "stray"),
        ("y ~ treat(d) + x ~ z", "one ~"),
        ("y + z ~ treat(d)", "one outcome"),
        ("~ treat(d)", "one outcome"),
        ("treat(d) ~ x", "right of ~"),
        ("y ~ log(treat(d))", "outermost"),
        ("y ~ treat(d, x)", "one column"),
        ("y ~ treat('d')", "no column"),
        ("y ~ treat(d, control=0)", "versus=0"),
        ("y ~ treat(d) + d", "also among the covariates"),
        ("y ~ treat(d) + x + exp(y)", "outcome y is also"),
        ("y ~ treat(d) + bs(x, df=1)", "Cannot evaluate"),
        ("y ~ treat(d) + (x + z + u + e + k + w)**9*(x + z + u + e + k + w)**9", "limit"),
    ],
)
def test_a_bad_formula_is_refused_with_its_remedy(df, formula, message):
    with pytest.raises(FormulaError, match=message):
        dose_response(formula, df)


def test_the_other_calls_refuse_the_wrong_kind_of_formula(df):
    with pytest.raises(FormulaError, match=r"treat\(\)"):
        subgroups("y ~ w + x", df)
    with pytest.raises(FormulaError, match=r"subgroups\(\)"):
        partition(TRIAL, df)


@pytest.mark.parametrize("term", ["log(x)", "log(k - 1)", "I(1 / (k - 1))"])
def test_a_transform_that_is_undefined_names_its_term(df, term):
    with pytest.raises(DataError, match="infinite or undefined") as error:
        dose_response(f"y ~ treat(d) + z + {term}", df)
    assert str(error.value).startswith(term)


def test_transforms_remember_their_state_for_new_rows(df):
    tree = subgroups("y ~ treat(w) + scale(x) + bs(z, df=4)", df.assign(y=df.y + 3 * df.w * df.x))
    np.testing.assert_allclose(tree.predict(df[:3]), tree.predict()[:3])
    with pytest.raises(DataError, match=rf"bs\(z, df=4\) is defined from {df.z.min():.6g}"):
        tree.predict(df.assign(z=99))


@pytest.mark.parametrize("terms", ["treat(w)*x", "treat(w)*g", "treat(i.w) + w:x + x"])
def test_levels_interact_as_written(df, terms):
    reference = smf.ols("y ~ w*g" if "g" in terms else "y ~ w*x", df).fit()
    expected = (reference.predict(df.assign(w=1)) - reference.predict(df.assign(w=0))).mean()
    assert slope(f"y ~ {terms}", df) == pytest.approx(expected)


def test_an_interaction_with_an_empty_cell_is_refused(df):
    with pytest.raises(DataError, match="cannot be told apart"):
        slope("y ~ treat(w)*g", df.query("g != 'a' or w == 0"))


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I((x > 0) + (z > 0))", lambda df: 1 * (df.x > 0) + (df.z > 0)),
        ("I((x > 0) - (g == 'a'))", lambda df: 1 * (df.x > 0) - (df.g == "a")),
        ("I(-(x > 0) + k.isin([1, 2]))", lambda df: df.k.isin([1, 2]) - 1 * (df.x > 0)),
        ("np.add(x > 0, z > 0)", lambda df: 1 * (df.x > 0) + (df.z > 0)),
        ("pmax(x, z, e)", lambda df: df[["x", "z", "e"]].max(axis=1)),
        ("pmin(x, 0)", lambda df: df.x.clip(upper=0)),
        ("I(x + log(u, 10))", lambda df: df.x + np.log10(df.u)),
        ("I(x + log(u, base=2))", lambda df: df.x + np.log2(df.u)),
        ("I(g %in% c('a', 'c'))", lambda df: df.g != "b"),
        ("I(k %in% c(1, 4) + x)", lambda df: df.k.isin([1, 4]) + df.x),
        ("x %in% z", lambda df: df.x * df.z),
        ("as.numeric(x > 0)", lambda df: df.x > 0),
    ],
)
def test_a_term_has_the_value_that_r_gives_it(df, term, values):
    expected = slope("y ~ treat(d) + v", df.assign(v=values))
    assert slope(f"y ~ treat(d) + {term}", df) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    "term",
    ["np.maximum(x, z, e)", "np.log(u, 10)", "sqrt(u, e)", "np.round(x, 1, e)", "np.exp(x, out=e)"],
)
def test_an_argument_that_numpy_would_overwrite_is_refused(df, term):
    with pytest.raises(FormulaError, match="column to overwrite"):
        dose_response(f"y ~ treat(d) + {term}", df)


@pytest.mark.parametrize("term", ["as.numeric(g)", "as.numeric(factor(k))"])
def test_the_numbers_of_labels_are_not_guessed(df, term):
    with pytest.raises(FormulaError, match="cat.codes"):
        dose_response(f"y ~ treat(d) + {term}", df)

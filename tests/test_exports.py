"""Tables and plots for a paper: labels, digits, captions, rows, and defaults that read well."""

import pickle
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import CURVE, TRIAL, sample

from causalfx import CausalfxError, compare, dose_response, subgroups

NAMES = {"y": "y_raw", "w": "w_raw", "d": "d_raw", "x": "x_raw", "g": "g_raw", "k": "k_raw"}
LABELS = {name: f"{old.upper()} ($ & %)" for old, name in NAMES.items()}


@pytest.fixture(scope="module")
def results():
    df = sample(lambda df: 2 * df.w * (df.x > 0) + df.d + df.e).assign(k=lambda df: df.index % 40)
    df = df.assign(x=df.x.mask(df.x.rank() % 50 == 0), d=np.exp(df.d / 2)).rename(columns=NAMES)
    curve = dose_response("y_raw ~ treat(log(d_raw)) + x_raw", df, by="g_raw", cluster="k_raw")
    arms = dose_response("y_raw ~ treat(w_raw) + x_raw | k_raw", df)
    tree = subgroups("y_raw ~ treat(w_raw) + x_raw + g_raw", df)
    return {
        "curve": curve,
        "arms": arms,
        "tree": tree,
        "policy": tree.policy(cost=1),
        "comparison": compare([curve, curve]),
        "groups side by side": compare([tree, tree]),
        "diagnostics": curve.diagnostics(),
        "sensitivity": tree.sensitivity(),
    }


@pytest.mark.parametrize("export", ["to_latex", "to_markdown", "to_html"])
def test_labels_replace_every_name_stay_text_and_change_no_number(results, export):
    for name, result in results.items():
        plain, labelled = getattr(result, export)(), getattr(result, export)(labels=LABELS)
        assert "raw" in plain and not re.search(r"_raw", labelled), name
        assert "($ & %)" not in labelled, name
    tables = (results["arms"].to_markdown(labels=each) for each in (None, LABELS))
    assert len({tuple(re.findall(r"[\d.]*\d", table)) for table in tables}) == 1


def test_plots_take_the_same_labels(results):
    for name, result in results.items():
        figure = result.plot(labels=LABELS).figure
        words = " ".join(text.get_text() for text in figure.findobj(plt.Text))
        assert "_raw" not in words and "& %)" in " ".join(words.split()), name
        plt.close(figure)


def test_a_column_named_as_a_common_word_or_a_function_leaves_those_alone():
    df = sample().rename(columns={"w": "treat", "x": "any", "z": "of"})
    labels = {"treat": "Training", "any": "Age", "of": "Income"}
    text = subgroups("y ~ treat(treat) + any + of", df).to_markdown(labels=labels)
    assert "adjusted for Age and Income. Groups may be defined by any of these" in text


def test_a_summary_keeps_its_doses_and_level_under_labels_and_after_pickling():
    summary = dose_response(CURVE, sample()).summary(at={"d": [0.25]}, level=0.9)
    text = pickle.loads(pickle.dumps(summary)).to_markdown(labels={"d": "Dose"}, digits=4)
    assert re.search(r"\| +0\.25 \| +-?\d\.\d{4} \|", text) and "90% interval" in text


def test_digits_round_the_estimates_themselves():
    fit = dose_response(TRIAL, sample(), method="linear")
    row = fit.contrast().iloc[0]
    text = compare([fit]).to_markdown(digits=7)
    assert f"{row.estimate:.7f}" in text and f"({row.std_error:.7f})" in text


def test_a_caption_or_a_label_makes_a_floating_table(results):
    latex = results["arms"].to_latex(caption="50% of R&D", label="tab:a_b")
    assert latex.startswith("\\begin{table}") and latex.endswith("\\end{table}\n")
    assert r"\caption{50\% of R\&D}\label{tab:a_b}" in latex
    assert results["arms"].to_html(caption="<b>").count("<b>&lt;b&gt;</b>") == 1


def test_chosen_rows_keep_their_errors_and_the_foot_says_what_each_fit_has():
    df = sample().assign(k=lambda df: df.index % 40)
    fits = {
        "A": dose_response(CURVE, df, method="linear"),
        "B": dose_response(f"{CURVE} + z + u | k", df, method="linear", cluster="k"),
    }
    text = compare(fits).to_markdown(rows=["average effect"], labels={"Average effect": "Slope"})
    rows = [[c.strip() for c in line.split("|")[1:-1]] for line in text.splitlines() if "|" in line]
    assert [row[0] for row in rows[2:4]] == ["Slope", ""]
    assert rows[4:8] == [
        ["Controls: x", "Yes", "Yes"],
        ["Controls: z and u", "No", "Yes"],
        ["Fixed effects: k", "No", "Yes"],
        ["Clustered by", "", "k"],
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["Income"]}, "takes a dict"),
        ({"digits": -1}, "whole number"),
        ({"rows": ["nothing"]}, "No row is named 'nothing'. The rows are"),
        ({"label": "a}b"}, "key for references"),
    ],
)
def test_bad_options_of_an_export_are_refused(results, options, message):
    with pytest.raises(CausalfxError, match=message):
        results["arms"].to_latex(**options)


def test_a_whole_dose_is_reported_at_whole_values():
    df = sample().assign(d=lambda df: (12 + 3 * df.d).round()).eval("y = e - (d - 12.3)**2 / 9")
    fit = dose_response(CURVE, df)
    assert set(fit.conf_int().d) <= set(df.d) and fit.optimum().estimate[0] in (12, 13)


def test_doses_stored_in_single_precision_print_as_they_were_typed():
    typed = np.array([0.083, 0.25, 0.417, 0.583, 0.75, 0.917])
    df = sample().assign(d=lambda df: typed.astype(np.float32).astype(float)[df.index % 6])
    assert " 0.417 " in str(dose_response(CURVE, df))


def test_a_table_has_rows_where_a_curve_rises_steeply_and_then_levels_off():
    df = sample(rows=3000).assign(d=lambda df: 20 * np.exp(df.d))
    fit = dose_response(CURVE, df.eval("y = 5 * d / (d + 10) + e / 4"))
    table = compare([fit]).table
    means = table.estimate[table.quantity.str.startswith("Mean")]
    assert means.min() < 2 and means.diff().max() < 1.6


@pytest.mark.parametrize("shape", ["d", "-d", "d**2", "0 * d"])
def test_the_legend_covers_neither_the_band_nor_the_doses(shape):
    ax = dose_response(CURVE, sample(lambda df: df.eval(shape) + df.e)).plot()
    ax.figure.canvas.draw()
    tops = [each.get_transform().transform(each.get_paths()[0].vertices) for each in ax.collections]
    assert np.vstack(tops)[:, 1].max() < ax.get_legend().get_window_extent().y0
    plt.close(ax.figure)


def test_rows_that_lack_a_match_are_described_by_their_own_values():
    df = sample(rows=3000).assign(old=lambda df: 1 * (df.z > -0.5))
    df["year"] = pd.Series(np.where(df.x > 0, "1988", df.g.map({"a": "1986"}).fillna("1987")))
    df["w"] *= (df.old == 1) | (df.year == "1988")
    (note,) = dose_response("y ~ treat(w) + old + C(year)", df).warnings
    assert "old = 0 and year other than 1988," in note


def test_an_export_can_be_its_tables_alone(results):
    lines = results["arms"].to_markdown(notes=False).splitlines()[1:]
    assert len(lines) > 5 and all(line.startswith("|") for line in lines if line)


def test_each_level_is_hatched_only_where_its_own_overlap_is_poor():
    df = sample(rows=3000).assign(d=lambda df: df.x + df.z / 2)
    ax = dose_response(CURVE, df, by="g").plot()
    spans = [p.vertices[:, 0] for c in ax.collections if c.get_hatch() for p in c.get_paths()]
    assert spans and all(np.abs(span).min() > 0.4 and np.ptp(np.sign(span)) == 0 for span in spans)
    plt.close(ax.figure)


def test_decimals_line_up_under_stars_and_parentheses():
    df = sample(lambda df: df.w + df.e)
    table = compare({"one": dose_response("y ~ treat(w) + x", df)}, stars=True)
    figures = [line for line in repr(table).splitlines() if re.search(r"\d\.\d+[*)]*$", line)]
    assert "***" in figures[0] and len({line.rindex(".") for line in figures}) == 1
    assert r"\makebox[1.5em][l]{)}" in table.to_latex(digits=4)


def test_a_table_too_large_for_the_page_is_cut_and_loses_no_row_or_column():
    fit = dose_response("y ~ treat(d) + x", sample(lambda df: df.d + df.e), method="linear")
    names = [f"Specification{number}" for number in range(9)]
    table = compare(dict.fromkeys(names, fit), at=np.linspace(-1, 1, 21))
    pages = table.to_latex(caption="Many", label="tab:many").split(r"\begin{table}")[1:]
    assert len(pages) > 2 and all(page.count("\\\\\n") < 42 for page in pages)
    assert [r"\label" in page for page in pages] == ["continued" not in page for page in pages]
    for name in names:
        own = [part for part in "".join(pages).split(r"\toprule") if name in part]
        assert sum(part.count("Mean at") for part in own) == 21
        assert all(part.count("Specification") <= 5 for part in own)


def test_effects_against_different_controls_all_stand_above_the_means():
    df = sample(lambda df: df.w + df.e)
    fits = [dose_response(f"y ~ treat(w, control={arm})", df, method="linear") for arm in (0, 1)]
    assert (
        re.findall("Effect of|Mean at", repr(compare(fits))) == ["Effect of"] * 2 + ["Mean at"] * 2
    )

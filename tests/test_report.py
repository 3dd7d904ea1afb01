"""Summaries, exports and plots."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import CURVE, TRIAL, sample
from wcwidth import wcswidth

from causalfx import compare, datasets, dose_response, partition, subgroups
from causalfx.report import numbers
from causalfx.report.parts import Table
from causalfx.report.summary import Summary

SNAPSHOTS = Path(__file__).parent / "snapshots"
SMOKING = "wt82_71 ~ treat(smkintensity82_71) + age + sex + wt71 + smokeintensity + C(education)"


def smoking(**options):
    return dose_response(SMOKING, datasets.load("nhefs"), **options)


def comparison():
    return compare(
        [smoking(method=method) for method in ("linear", "two_stage")], at=[-10, 0], stars=True
    )


PRINTED = {
    "curve.txt": smoking,
    "diagnostics.txt": lambda: smoking().diagnostics(),
    "sensitivity.txt": lambda: smoking().sensitivity(),
    "arms.txt": lambda: dose_response(
        "death ~ treat(qsmk) + age", datasets.load("nhefs"), by="sex"
    ),
    "subgroups.txt": lambda: subgroups("nettfa ~ treat(e401k) + inc + age", datasets.load("401k")),
    "no_subgroups.txt": lambda: subgroups("re78 ~ treat(treat) + age + educ", datasets.load("nsw")),
    "comparison.txt": comparison,
    "comparison.md": lambda: comparison().to_markdown(),
    "comparison.tex": lambda: comparison().to_latex(),
    "comparison.html": lambda: comparison().to_html(),
}


@pytest.mark.parametrize("name", PRINTED)
def test_what_is_printed_matches_its_snapshot(name):
    """After a deliberate change, rewrite them with UPDATE_SNAPSHOTS=1 and read the difference."""
    text = str(PRINTED[name]()).rstrip() + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (SNAPSHOTS / name).write_text(text, encoding="utf-8")
    assert text == (SNAPSHOTS / name).read_text(encoding="utf-8")
    assert not name.endswith(".txt") or max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (1.23456, 0.0123, "1.235"),
        (1794.34, 671, "1,794"),
        (-0.0001, 0.5, "0.00"),
        (1.2341e-9, 2.1e-11, "1.234e-09"),
        (5.0, 0.0996, "5.00"),
    ],
)
def test_digits_follow_the_standard_error(value, error, text):
    assert numbers.number(value, numbers.decimals([error])) == text


AWKWARD = ["007", "1e3", "1.50", "a|b", "*x*_y_", "<b>&</b>", "[1] 50% ≤ $5", "年齢"]


def awkward():
    return Summary("<i>#1</i>", [Table(["name_1", "n"], [[label, "1"] for label in AWKWARD], 1)])


def test_text_tables_keep_labels_and_align_wide_characters():
    lines = str(awkward()).splitlines()[4:-1]
    assert [line[2:].rsplit(maxsplit=1)[0] for line in lines] == AWKWARD
    assert len(set(map(wcswidth, lines))) == 1


def test_html_keeps_labels_as_text():
    page = ElementTree.fromstring(awkward().to_html())
    assert [row[0].text.strip() for row in page.findall(".//tbody/tr")] == AWKWARD
    assert page[0].text == "<i>#1</i>"


def test_markdown_keeps_labels_as_text():
    cells = [
        re.split(r"(?<!\\)\|", line)[1].strip() for line in awkward().to_markdown().splitlines()[4:]
    ]
    assert [re.sub(r"\\(.)", r"\1", cell) for cell in cells] == AWKWARD
    assert not any(re.search(r"(?<!\\)[*_<$\[]", cell) for cell in cells)


def test_latex_escapes_once_and_braces_a_leading_bracket():
    latex = awkward().to_latex()
    assert r"{[}1{]} 50\% $\leq$ \$5" in latex and r"name\_1" in latex and r"$<$b$>$\&" in latex
    assert latex.count(r"\toprule") == latex.count(r"\bottomrule") == 1


def hostile_names():
    df = sample(lambda df: df.w * 4 * (df.g == "a") + df.d + df.x + df.e, 600)
    df["g"] = df.g.map({"a": "_low", "b": "$5 to $10", "c": "cost_$_per_$"})
    return df.rename(
        columns={"y": "y_$_a_$", "d": "d_$_a_$", "x": "x_$_a_$", "z": "z_$_a_$", "w": "w_$_a_$"}
    )


def named(formula):
    return re.sub(r"\b([ydxzw])\b", r"`\1_$_a_$`", formula)


def curve(formula=CURVE, **options):
    return dose_response(named(formula), hostile_names(), **options)


def tree():
    return subgroups(named(TRIAL + " + g"), hostile_names())


PLOTS = {
    "curve": lambda ax: curve().plot(ax),
    "by": lambda ax: curve(by="g").plot(ax),
    "levels": lambda ax: curve("y ~ treat(g) + x").plot(ax),
    "surface": lambda ax: curve(CURVE + " + treat(z)").plot(ax),
    "compare": lambda ax: compare({"_a": curve(), "$b_$": curve(method="linear")}).plot(ax),
    "compare trees": lambda ax: compare([tree(), tree()]).plot(ax),
    "smoothing": lambda ax: curve().stages().plot(ax),
    "overlap": lambda ax: curve().diagnostics().plot(ax),
    "propensities": lambda ax: tree().diagnostics().plot(ax),
    "balance": lambda ax: tree().diagnostics().plot(ax, kind="balance"),
    "sensitivity": lambda ax: curve().sensitivity().plot(ax),
    "forest": lambda ax: tree().plot(ax),
    "tree": lambda ax: tree().plot(ax, kind="tree"),
    "spread": lambda ax: tree().plot(ax, kind="spread"),
    "partition": lambda ax: partition(named("y ~ x + g"), hostile_names()).plot(ax),
}


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_uses_the_given_axes_and_draws_users_names_as_text(name):
    figure, ax = plt.subplots()
    settings = dict(mpl.rcParams)
    assert PLOTS[name](ax) is ax and plt.get_fignums() == [figure.number]
    figure.canvas.draw()
    with_dollars = [
        text
        for text in figure.findobj(mpl.text.Text)
        if "$" in text.get_text() and text.get_visible()
    ]
    assert with_dollars and not any(text.get_parse_math() for text in with_dollars)
    assert dict(mpl.rcParams) == settings


def test_a_curve_plot_shows_the_estimates_and_every_level_in_its_legend():
    fit = curve(by="g")
    ax = fit.plot()
    assert "_low" in [text.get_text() for text in ax.get_legend().get_texts()]
    doses, heights = ax.lines[0].get_data()
    np.testing.assert_allclose(heights[40:60], fit.conf_int(at=doses[40:60]).estimate[:20])


def test_many_long_rules_do_not_overlap():
    df = sample(lambda df: df.w * (df.x + df.z + 3 * df.u) + df.e / 10, 3000)
    df = df.rename(
        columns={"x": "household_income_last_year", "z": "distance_to_the_nearest_clinic"}
    )
    found = subgroups(
        "y ~ treat(w) + household_income_last_year + distance_to_the_nearest_clinic + u", df
    )
    assert len(found.conf_int()) >= 8
    for kind in ("forest", "tree"):
        ax = found.plot(kind=kind)
        ax.figure.canvas.draw()
        boxes = [text.get_window_extent() for text in (ax.texts or ax.get_yticklabels())]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)

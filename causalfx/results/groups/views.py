"""A subgroup result's summary and plots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalfx.core.nuisance.outside import learner_name
from causalfx.core.trees.partition import Partition
from causalfx.errors import listing
from causalfx.formula.column_summary import FEW_VALUES
from causalfx.formula.design import Description
from causalfx.report import curve_plots, group_plots, numbers
from causalfx.report.parts import Notes, Outline
from causalfx.report.summary import Summary
from causalfx.results import common, panel
from causalfx.results.groups.rules import Rules
from causalfx.results.groups.tables import Tables

LONGEST_RULE = 40  # longer ones are read off the tree


def _words(tables: Tables) -> tuple[str, str, str]:
    """The question, a word for what is estimated, and a phrase for it."""
    about, outcome = tables.about, common.outcome_words(tables.about)
    if not about.treatments:
        return f"Which kinds of row differ in {outcome}?", "Average", f"Average {outcome}"
    first = about.treatments[0]
    if not first.levels:
        dose = first.written
        return (
            f"For whom does one more unit of {dose} change {outcome} most?",
            "Slope",
            f"Slope of {outcome} in {dose}",
        )
    control, *treated = map(numbers.label, first.levels)
    change = f"{first.name} ({listing(treated, last='or')} against {control})"
    if tables.study.scale == "ratio":
        question = f"For whom does {change} change {outcome} most, in proportion?"
        return question, "Ratio", f"Ratio of the average {outcome}, for {change}"
    return (
        f"For whom does {change} change {outcome} most?",
        "Effect",
        f"Effect of {change} on {outcome}",
    )


def _method(about: Description, partition: Partition) -> list[str]:
    study = partition.study
    scores = "doubly robust scores" if about.treatments else "the outcome"
    if study.comparisons:
        scores = "imputed effects" if study.imputes else "a regression within levels"
    settings = partition.settings
    method = f"{settings.name.title()} tree on {scores}" if settings.tested else "R2P as published"
    if study.learner is not None:
        method += f", with {learner_name(study.learner)}"
    lines = [f"{method}, {common.adjusted_words(about)}." if about.treatments else f"{method}."]
    names = [variable.column for variable in about.encoder.splitters]
    if names:
        same = about.treatments and set(names) == set(about.adjusted)
        lines[0] += (
            f" Groups may be defined by {'any of these' if same else listing(names, 12, 'or')}."
        )
    if study.population != "all" and not study.imputes:
        lines.append(f"Effects are averaged over {common.population_words(about, study)}.")
    lines += panel.remarks(about, study) + common.missing_words(about)
    if settings.tested and partition.tree.cut:
        lines.append(
            "Some rows chose the groups, and only the others estimate them."
            if settings.halves
            else "The estimates allow for the same rows having chosen the groups."
        )
    return lines


def _nothing_found(about: Description, partition: Partition, noun: str) -> str:
    if not about.encoder.splitters:
        return "No subgroups found: there are no covariates to define any."
    if pd.isna(partition.test[1]) or (partition.settings.halves and not partition.search.can_halve):
        return "No subgroups found: the rows or clusters are too few to look for any."
    start = f"No subgroups found, at the {100 * partition.settings.alpha:g}% level."
    if partition.test[1] <= partition.settings.alpha:
        other = "effect_curve()" if len(partition.groups.value) > 1 else "sorted_groups()"
        return (
            f"No subgroups found. The {noun} does seem to vary, but no split of the rows was both "
            f"clear and large enough to estimate. Try {other}."
        )
    size = numbers.number(partition.missable, numbers.decimals([partition.missable]))
    if partition.study.scale == "ratio":
        size = f"{np.exp(min(partition.missable, 20)):.3g}-fold"
    return (
        f"{start * partition.settings.tested or 'No subgroups found.'} A difference in {noun} of "
        f"less than about {size} between two halves of the rows could well have been missed."
    )


def _overall_slope_note(
    about: Description, groups: pd.DataFrame, overall: pd.DataFrame
) -> list[str]:
    """Why the last row of the table need not be an average of the others."""
    estimates, whole = groups["estimate"], overall["estimate"].iloc[0]
    if not about.treatments or about.treatments[0].levels or len(groups) == 1:
        return []
    if estimates.min() <= whole <= estimates.max():
        return ["The overall slope weights most the groups in which the dose varies most."]
    return [
        "The overall slope lies outside the groups' slopes. It is fitted by one regression, and "
        "weights most the rows whose dose varies most. Theirs come from held-out scores, perhaps "
        "of fewer rows, so the two can differ by chance."
    ]


def summarise(
    tables: Tables,
    partition: Partition,
    rules: Rules,
    groups: pd.DataFrame,
    overall: pd.DataFrame,
    tests: pd.DataFrame,
    warnings: Sequence[str],
    level: float,
) -> Summary:
    about, (title, noun, _) = tables.about, _words(tables)
    method = [("" if i else "Method", line, "") for i, line in enumerate(_method(about, partition))]
    family = ("Family", common.family_words(partition.study.family), "")
    parts: list[Any] = [Notes([("Rows", common.rows_words(about), ""), *method, family])]
    counts, names, table = [partition.counts.sum(0)], ["All"], overall
    if partition.tree.cut is None:
        parts += common.paragraphs("Result", [_nothing_found(about, partition, noun.lower())])
    else:
        leaves = partition.tree.leaves()
        lines = [
            (
                len(path) - 1,
                rules.last(path)
                + (f": group {leaves.index(path) + 1}" if node.cut is None else ""),
            )
            for path, node in partition.tree.nodes()
        ]
        parts.append(Outline(lines[1:]))
        counts, table = [*partition.counts, *counts], pd.concat([groups, overall])
        brief = groups["rule"].str.len().max() <= LONGEST_RULE - 15 * bool(tables.arms)
        names = [
            f"{n}" + f". {rules(path)}" * bool(brief) for n, path in enumerate(leaves, 1)
        ] + names
    by_arm = len(tables.arms) or 1
    keys: dict[str, Any] = {"Group": [name * (not i) for name in names for i in range(by_arm)]}
    if tables.arms:
        keys[tables.arm_key(["Group", "Control", "Treated"])] = tables.arms * len(names)
    if len(counts[0]) == 1:
        keys["Rows"] = [f"{count[0]:,}" for count in counts]
    else:
        keys["Control"] = [f"{count[0]:,}" for count in counts for _ in range(by_arm)]
        keys["Treated"] = [f"{size:,}" for count in counts for size in count[1:]]
    interval = f"{100 * level:g}% interval"
    parts.append(common.printed_estimates(table, keys, noun, interval, 1 + bool(tables.arms)))
    parts += common.paragraphs("Note", _overall_slope_note(about, groups, overall))
    parts += common.printed_tests(tests) + common.paragraphs("Warning", warnings)
    assumes = (
        panel.assumption(about, partition.study) or common.assumption(about)
        if about.treatments
        else "Nothing causal: the groups only describe the outcome."
    )
    return Summary(title, parts + common.paragraphs("Assumes", [assumes]))


def plot(
    ax: Any,
    kind: str,
    tables: Tables,
    partition: Partition,
    rules: Rules,
    table: pd.DataFrame,
    level: float,
) -> Any:
    phrase, ratio = _words(tables)[2], partition.study.scale == "ratio"
    labels = [
        f"{row['subgroup']}. {row['rule']} (n = {row['n']:,})" if partition.tree.cut else "All rows"
        for row in table.to_dict("records")
    ]
    for place, arm in enumerate(tables.arms * len(partition.counts)):
        labels[place] += f": {numbers.label(arm)}"
    if kind == "forest":
        estimate, low, high = table[["estimate", "conf_low", "conf_high"]].to_numpy().T
        overall = None if tables.arms else tables({}, partition.overall.effect, level).estimate[0]
        name = f"{phrase}, with {100 * level:g}% interval"
        null = float(ratio) if tables.about.treatments else None
        return group_plots.forest(ax, labels, estimate, (low, high), overall, name, null)
    if kind == "spread":
        rows = partition.search.rows
        effects = partition.model.contrasts(rows, partition.study.scale)
        group = partition.tree.assign(rows)
        values = [own[group == g] for g in range(len(partition.counts)) for own in effects]
        return group_plots.spread(ax, labels, values, f"{phrase}, predicted for each row")
    places = numbers.decimals(table["std_error"])
    arms, results = [f"{numbers.label(arm)}: " for arm in tables.arms] or [""], {}
    for path, (number, own) in zip(partition.tree.leaves(), table.groupby("subgroup")):
        lines = [
            arm
            + f"{numbers.number(row.estimate, places)} "
            + numbers.interval(row.conf_low, row.conf_high, places)
            for arm, row in zip(arms, own.itertuples())
        ]
        results[path] = "\n".join([f"Group {number}, n = {own['n'].iloc[0]:,}", *lines])
    nodes = [path for path, _ in partition.tree.nodes()]
    return group_plots.tree(ax, [(len(p), rules.last(p), results.get(p, "")) for p in nodes])


def plot_curve(
    ax: Any, tables: Tables, column: str, table: pd.DataFrame, band: pd.DataFrame, level: float
) -> Any:
    count, ends = len(tables.arms) or 1, ["conf_low", "conf_high"]
    smooth = table.iloc[:, 0].dtype.kind == "f" and len(table) > FEW_VALUES * count
    lines = []
    for number, label in enumerate(map(numbers.label, tables.arms or ["Estimate"])):
        own, whole = table[number::count], None if tables.arms else band[ends].to_numpy().T
        places = own.iloc[:, 0].to_numpy() if smooth else [*map(numbers.label, own.iloc[:, 0])]
        lines.append(
            curve_plots.Series(
                label, places, own["estimate"].to_numpy(), own[ends].to_numpy().T, whole
            )
        )
    names = column, _words(tables)[2], tables.arm_key() if tables.arms else None
    ax = (curve_plots.curves if smooth else curve_plots.levels)(ax, lines, names, level)
    if tables.about.treatments:
        curve_plots.mark_null(ax, float(tables.study.scale == "ratio"))
    return ax

"""A subgroup result's summary and plots."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from causalfx.core.nuisance.outside import learner_name
from causalfx.core.trees.partition import Partition
from causalfx.errors import listing
from causalfx.formula.design import Description
from causalfx.report import group_plots, numbers
from causalfx.report.summary import Notes, Outline, Summary
from causalfx.results import common, panel
from causalfx.results.groups.rules import Rules

LONGEST_RULE = 40


def _words(about: Description) -> tuple[str, str, str]:
    """The question, a word for what is estimated, and a phrase for it."""
    outcome = common.outcome_words(about)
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
    control, treated = map(numbers.label, first.levels)
    change = f"{first.name} ({treated} against {control})"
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
    method = f"Honest tree on {scores}" if partition.settings.tested else "R2P as published"
    if study.learner is not None:
        method += f", with {learner_name(study.learner)}"
    lines = [f"{method}, {common.adjusted_words(about)}." if about.treatments else f"{method}."]
    names = [variable.column for variable in about.encoder.splitters]
    if names:
        same = about.treatments and set(names) == set(about.adjusted)
        lines[0] += (
            f" Groups may be defined by {'any of these' if same else listing(names, 12, 'or')}."
        )
    if study.population != "all":
        lines.append(
            f"Effects are averaged over {common.population_words(about, study.population)}."
        )
    lines += panel.remarks(about, study)
    if partition.settings.tested and partition.tree.cut:
        lines.append("Some rows chose the groups, and only the others estimate them.")
    return lines


def _nothing_found(about: Description, partition: Partition, noun: str) -> str:
    if not about.encoder.splitters:
        return "No subgroups found: there are no covariates to define any."
    if partition.search.model is None or pd.isna(partition.test[1]):
        return "No subgroups found: the rows or clusters are too few to look for any."
    if partition.test[1] <= partition.settings.alpha:
        return (
            f"No subgroups found. The {noun} does seem to vary, but no split of the rows was both "
            "clear and large enough to estimate. Try sorted_groups()."
        )
    size = numbers.number(partition.missable, numbers.decimals([partition.missable]))
    return (
        f"No subgroups found. A difference in {noun} of less than about {size} between two halves "
        "of the rows could well have been missed."
    )


def summarise(
    about: Description,
    partition: Partition,
    rules: Rules,
    groups: pd.DataFrame,
    overall: pd.DataFrame,
    tests: pd.DataFrame,
    warnings: Sequence[str],
    level: float,
) -> Summary:
    title, noun, _ = _words(about)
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
        brief = groups["rule"].str.len().max() <= LONGEST_RULE  # longer ones are read off the tree
        labels = [f"{row.subgroup}" + f". {row.rule}" * bool(brief) for row in groups.itertuples()]
        names = labels + names
    headers = ["Control", "Treated"] if len(counts[0]) == 2 else ["Rows"]
    sizes = {header: [f"{count[arm]:,}" for count in counts] for arm, header in enumerate(headers)}
    parts.append(
        common.printed_estimates(
            table, {"Group": names, **sizes}, noun, f"{100 * level:g}% interval", 1
        )
    )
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
    about: Description,
    partition: Partition,
    rules: Rules,
    table: pd.DataFrame,
    level: float,
) -> Any:
    phrase = _words(about)[2]
    labels = [f"{row.subgroup}. {row.rule} (n = {row.n:,})" for row in table.itertuples()]
    if kind == "forest":
        interval = table["conf_low"].to_numpy(), table["conf_high"].to_numpy()
        name, null = f"{phrase}, with {100 * level:g}% interval", 0.0 if about.treatments else None
        return group_plots.forest(
            ax,
            labels,
            table["estimate"].to_numpy(),
            interval,
            partition.overall.value[0],
            name,
            null,
        )
    if kind == "spread":
        rows = partition.search.rows
        effects, group = partition.model.effects(rows), partition.tree.assign(rows)
        return group_plots.spread(
            ax,
            labels,
            [effects[group == g] for g in range(len(labels))],
            f"{phrase}, predicted for each row",
        )
    places = numbers.decimals(table["std_error"])
    results = {
        path: f"Group {row.subgroup}, n = {row.n:,}\n{numbers.number(row.estimate, places)} "
        + numbers.interval(row.conf_low, row.conf_high, places)
        for path, row in zip(partition.tree.leaves(), table.itertuples())
    }
    return group_plots.tree(
        ax,
        [
            (len(path), rules.last(path), results.get(path, ""))
            for path, _ in partition.tree.nodes()
        ],
    )

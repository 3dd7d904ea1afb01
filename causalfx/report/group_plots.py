"""Plots of subgroups: a forest of effects, the tree, and the spread within each group."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causalfx.data.rows import Array
from causalfx.report import style


def forest(
    ax: Any,
    labels: Sequence[str],
    estimate: Array,
    interval: tuple[Array, Array],
    overall: float | None,
    name: str,
    null: float | None,
) -> Any:
    ax = style.axes(ax, style.rows_height(labels), 7.5)
    reach = [estimate - interval[0], interval[1] - estimate]
    ax.errorbar(
        estimate, range(len(labels)), xerr=reach, fmt="o", color=style.COLOURS[0], capsize=3
    )
    if null is not None:
        ax.axvline(null, color=style.GREY, linewidth=0.8)
    style.label_rows(ax, labels)
    style.label_axes(ax, name, "")
    if overall is not None:
        style.legend(
            ax, [(ax.axvline(overall, linewidth=1, **style.look(1)), "All rows")], above=True
        )
    return ax


def spread(ax: Any, labels: Sequence[str], values: Sequence[Array], name: str) -> Any:
    """Bars hold the middle half of each group's values, and lines the middle 90%."""
    ax = style.axes(ax, style.rows_height(labels), 7.5)
    low, lower, median, upper, high = np.array(
        [np.quantile(v, [0.05, 0.25, 0.5, 0.75, 0.95]) for v in values]
    ).T
    rows, colour = np.arange(len(labels)), style.COLOURS[0]
    entries = [
        (ax.hlines(rows, low, high, color=colour, linewidth=1), "Middle 90%"),
        (ax.hlines(rows, lower, upper, color=colour, linewidth=7, alpha=0.5), "Middle half"),
        (ax.plot(median, rows, "|", color="black", markersize=12)[0], "Median"),
    ]
    style.label_rows(ax, labels)
    style.label_axes(ax, name, "")
    style.legend(ax, entries, above=True)
    return ax


def tree(ax: Any, nodes: Sequence[tuple[int, str, str]]) -> Any:
    """Each node has a depth, a condition, and a result if it is a leaf. Parents come first.

    The tree grows to the right, so that each leaf has a line to itself however many there are.
    """
    depths = [depth for depth, _, _ in nodes]
    leaves = [i for i, (_, _, result) in enumerate(nodes) if result]
    longest = max(len(word) for _, condition, _ in nodes for word in condition.split())
    letters = int(np.clip(longest, 18, 36))
    conditions = [style.wrap(condition, letters) for _, condition, _ in nodes]
    tallest = max(2, *(text.count("\n") + 1 for text in [*conditions, *(n[2] for n in nodes)]))
    columns = max(depths) + 2.4
    ax = style.axes(ax, 0.5 + len(leaves) * (0.25 + 0.17 * tallest), 0.095 * letters * columns)
    height = {node: float(row) for row, node in enumerate(leaves)}
    parents = [
        max((j for j in range(i) if depths[j] < depths[i]), default=-1) for i in range(len(nodes))
    ]
    for node in reversed(range(len(nodes))):
        if node not in height:
            height[node] = float(np.mean([height[i] for i, p in enumerate(parents) if p == node]))
    box = {"boxstyle": "round", "facecolor": "white", "edgecolor": style.GREY}
    text = {"va": "center", "fontsize": "small", "color": "black", "parse_math": False}
    for node, (depth, _, result) in enumerate(nodes):
        row, parent = height[node], parents[node]
        if parent >= 0:
            ax.plot(
                [depth - 1, depth - 1, depth],
                [height[parent], row, row],
                color=style.GREY,
                linewidth=1,
            )
        ax.text(depth, row, conditions[node], ha="center", bbox=box, **text)
        if result:
            ax.plot([depth, max(depths) + 0.55], [row, row], ":", color=style.GREY, linewidth=1)
            ax.text(max(depths) + 0.6, row, result, **text | {"color": style.COLOURS[0]})
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(len(leaves) - 0.5, -0.5))
    ax.set_axis_off()
    return ax

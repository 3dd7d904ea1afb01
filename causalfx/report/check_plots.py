"""Plots that check a fit: overlap, balance and sensitivity."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causalfx.data.rows import Array
from causalfx.report import style


def overlap(ax: Any, lines: dict[str, tuple[Array, Array]], limit: float, name: str) -> Any:
    ax = style.axes(ax)
    entries = [
        (ax.plot(doses, 100 * share, marker=style.MARKERS[i % 6], **style.look(i))[0], label)
        for i, (label, (doses, share)) in enumerate(lines.items())
    ]
    entries.append(
        (ax.axhline(100 * limit, color=style.GREY, linestyle=":"), "Poor overlap above here")
    )
    ax.set_ylim(bottom=-1)
    style.label_axes(ax, name, "Rows for which the dose is implausible (%)")
    style.legend(ax, entries)
    return ax


def propensities(ax: Any, by_arm: dict[str, Array], name: str) -> Any:
    ax, entries = style.axes(ax), []
    for i, (label, propensities) in enumerate(by_arm.items()):
        counts, edges = np.histogram(propensities, 40, (0, 1))
        entries.append(
            (ax.stairs(100 * counts / counts.sum(), edges, linewidth=1.5, **style.look(i)), label)
        )
    style.label_axes(ax, name, "Share of the arm (%)")
    style.legend(ax, entries)
    return ax


def balance(ax: Any, labels: Sequence[str], before: Array, after: Array, name: str) -> Any:
    ax, rows = style.axes(ax, style.rows_height(labels)), range(len(labels))
    ax.hlines(rows, before, after, color="0.8", linewidth=1)
    entries = [
        (ax.plot(before, rows, "o", color=style.COLOURS[1], fillstyle="none")[0], "Before"),
        (ax.plot(after, rows, "s", color=style.COLOURS[0])[0], "After weighting"),
    ]
    ax.axvline(0.1, color=style.GREY, linestyle=":")
    style.label_rows(ax, labels)
    style.label_axes(ax, name, "")
    style.legend(ax, entries, above=True)
    return ax


def sensitivity(
    ax: Any,
    shares: Array,
    adjusted: Array,
    marks: dict[str, tuple[float, float]],
    names: tuple[str, str],
) -> Any:
    """`adjusted` is the estimate less the bias, by the outcome's share and then the treatment's."""
    ax, percent = style.axes(ax), 100 * shares
    # The bias has no bound in the far corner, where the contours would else all gather.
    adjusted = np.clip(adjusted, *np.array([-3, 3]) * abs(adjusted[0, 0]))
    lines = ax.contour(
        percent, percent, adjusted, levels=7, colors=style.GREY, linewidths=0.8, linestyles="-"
    )
    ax.clabel(lines, fmt="%.3g", fontsize="small")
    ax.contour(
        percent,
        percent,
        adjusted,
        levels=[0],
        colors=style.COLOURS[1],
        linestyles="--",
        linewidths=2,
    )
    entries = [(ax.plot([], [], linewidth=2, **style.look(1))[0], "The estimate falls to zero")]
    for i, (label, place) in enumerate(marks.items()):
        (mark,) = ax.plot(
            *100 * np.array(place), style.MARKERS[i % 6], color=style.COLOURS[0], clip_on=False
        )
        entries.append((mark, f"As strong as {label}"))
    style.label_axes(ax, *(f"Confounder's share of {name}, in %" for name in names))
    style.legend(ax, entries, above=True)
    return ax

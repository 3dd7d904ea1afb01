"""Plots of curves, of means by level, and of surfaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from causalfx.data.rows import Array
from causalfx.report import style


@dataclass(frozen=True)
class Series:
    """A curve to draw. It is broken before each point in `breaks`."""

    label: str
    doses: Any
    estimate: Array
    interval: Array  # its lower ends, and its upper ends
    band: Array | None = None
    breaks: tuple[int, ...] = ()

    def pieces(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *self.breaks, len(self.doses)])]


def _point(ax: Any, x: Any, series: Series, which: slice, number: int) -> Any:
    value, (low, high) = series.estimate[which], series.interval
    reach = np.maximum([value - low[which], high[which] - value], 0)
    marker = style.MARKERS[number % len(style.MARKERS)]
    return ax.errorbar(x, value, reach, fmt=marker, color=style.look(number)["color"], capsize=3)


def curves(
    ax: Any,
    series: Sequence[Series],
    names: tuple[str, str, str | None],
    level: float,
    observed: Array | None = None,
    thin: Sequence[Array] = (),
) -> Any:
    """`names` label the two axes and the legend. `thin` marks each one's poor overlap."""
    ax, entries = style.axes(ax), []
    for number, each in enumerate(series):
        look = style.look(number)
        shade = {"color": look["color"], "linewidth": 0}
        # A missing value makes matplotlib lift the pen.
        doses = np.insert(each.doses, list(each.breaks), np.nan)
        (line,) = ax.plot(doses, np.insert(each.estimate, list(each.breaks), np.nan), **look)
        interval = np.insert(each.interval, list(each.breaks), np.nan, axis=1)
        inner = ax.fill_between(doses, *interval, alpha=0.25 / len(series) ** 0.5, **shade)
        entries.append((line, each.label))
        if each.band is not None:
            band = np.insert(each.band, list(each.breaks), np.nan, axis=1)
            outer = ax.fill_between(doses, *band, alpha=0.12, **shade)
            entries += [
                (inner, f"{100 * level:g}% interval"),
                (outer, f"{100 * level:g}% band for the whole curve"),
            ]
        for piece in each.pieces():
            if len(each.doses[piece]) == 1:
                _point(ax, each.doses[piece], each, piece, number)
    if series[0].band is None:
        shaded = ax.fill_between([], [], color=style.GREY, alpha=0.25, linewidth=0)
        entries.append((shaded, f"{100 * level:g}% interval"))
    foot, doses = ax.get_xaxis_transform(), np.concatenate([each.doses for each in series])
    if observed is not None:
        counts, edges = np.histogram(observed, 50, (doses.min(), doses.max()))
        heights = 0.1 * counts / counts.max(initial=1)
        bars = ax.fill_between(
            edges, np.r_[heights, 0], step="post", transform=foot, color="0.7", linewidth=0
        )
        entries.append((bars, "Observed doses"))
        drawn = np.hstack([each.interval if each.band is None else each.band for each in series])
        lowest, highest = drawn.min(), drawn.max()
        span = (highest - lowest) or 1.0
        ax.set_ylim(lowest - 0.17 * span, highest + 0.05 * span)
    hatch = {"facecolor": "none", "edgecolor": "0.75", "hatch": "//", "linewidth": 0, "zorder": 0}
    limits = ax.get_ylim()
    hatched = [
        ax.fill_between(each.doses, *limits, where=own, **hatch)
        for each, own in zip(series, thin)
        if own.any()
    ]
    entries += [(area, "Poor overlap" + " for some" * (len(series) > 1)) for area in hatched[:1]]
    style.label_axes(ax, *names[:2])
    style.legend(ax, entries, names[2])
    return ax


def levels(
    ax: Any, series: Sequence[Series], names: tuple[str, str, str | None], level: float
) -> Any:
    labels = list(dict.fromkeys(label for each in series for label in each.doses))
    ax, entries = style.axes(ax, width=0.35 * len(labels)), []
    for number, each in enumerate(series):
        shift = (number - (len(series) - 1) / 2) * min(0.5 / len(series), 0.12)
        places = np.array([labels.index(label) for label in each.doses]) + shift
        entries.append((_point(ax, places, each, slice(None), number), each.label))
    crowded = max(map(len, labels)) * len(labels) > 60
    turn = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(
        range(len(labels)), [style.wrap(label, 30, 2) for label in labels], parse_math=False, **turn
    )
    ax.set_xlim(-0.5, len(labels) - 0.5)
    style.label_axes(ax, names[0], f"{names[1]}, with {100 * level:g}% interval")
    if len(series) > 1:
        style.legend(ax, entries, names[2])
    return ax


def mark_null(ax: Any, null: float) -> None:
    """Draw a line at no effect, if that lies within the plot."""
    limits = ax.get_ylim()
    ax.axhline(null, color=style.GREY, linewidth=0.8, zorder=0)
    ax.set_ylim(limits)


def surface(
    ax: Any, grid: Array, estimate: Array, std_error: Array, observed: Array, names: Sequence[str]
) -> Any:
    """`grid` holds the two doses at each point of a square mesh."""
    ax, side = style.axes(ax), round(len(grid) ** 0.5)
    across, up, height, error = (v.reshape(side, side) for v in (*grid.T, estimate, std_error))
    filled = ax.contourf(across, up, height, levels=12, cmap="cividis")
    ax.figure.colorbar(filled, ax=ax).set_label(style.wrap(names[2], 45), parse_math=False)
    lines = ax.contour(across, up, error, levels=3, colors="white", linestyles="--", linewidths=0.9)
    ax.clabel(lines, fmt="SE %.2g", fontsize="small")
    ax.plot(
        *observed[:: len(observed) // 1500 + 1].T,
        ".",
        color="black",
        markersize=1.5,
        alpha=0.4,
    )
    ax.set(xlim=(across.min(), across.max()), ylim=(up.min(), up.max()))
    style.label_axes(ax, *names[:2])
    return ax


def stages(ax: Any, doses: Array, pseudo: Array, curve: Series, names: tuple[str, str]) -> Any:
    ax = style.axes(ax)
    (points,) = ax.plot(doses, pseudo, "o", color=style.GREY, markersize=3)
    (line,) = ax.plot(curve.doses, curve.estimate, **style.look(0))
    style.label_axes(ax, *names)
    style.legend(ax, [(points, "Pseudo-outcomes"), (line, "After the second stage")])
    return ax


def risks(ax: Any, paths: dict[str, tuple[Array, Array]], chosen: tuple[float, float]) -> Any:
    ax = style.axes(ax)
    entries = [
        (ax.loglog(*path, **style.look(i))[0], name) for i, (name, path) in enumerate(paths.items())
    ]
    entries.append((ax.plot(*chosen, "*", color="black", markersize=12)[0], "Chosen"))
    style.label_axes(ax, "Second-stage penalty", "Mean squared distance from the proxy")
    style.legend(ax, entries)
    return ax


def bars(ax: Any, labels: Sequence[str], values: Array, name: str) -> Any:
    ax = style.axes(ax, style.rows_height(labels))
    ax.barh(range(len(labels)), values, color=style.COLOURS[0])
    style.label_rows(ax, labels)
    style.label_axes(ax, name, "")
    return ax

"""One quiet style for every plot. Sizes and fonts are left to the user's matplotlib settings."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import matplotlib.pyplot as plt

from causalfx.errors import CausalfxError

# Okabe and Ito's colours, which colour-blind readers can tell apart. In greyscale, the dashes
# and markers do that job.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
MARKERS = "osD^vP"
GREY = "0.5"
LEGEND_LETTERS = 80  # that fit across a plot
MOST_LEGEND = 0.6  # of its height


def look(series: int) -> dict[str, Any]:
    return {"color": COLOURS[series % len(COLOURS)], "linestyle": DASHES[series % len(DASHES)]}


def axes(ax: Any, height: float = 0.0, width: float = 0.0) -> Any:
    """The caller's Axes, or new ones on a figure of at least this many inches."""
    if ax is not None:
        if not hasattr(ax, "plot"):
            raise CausalfxError("ax= takes one matplotlib Axes. To choose a plot, pass kind=.")
        return ax
    size = plt.rcParams["figure.figsize"]
    _, ax = plt.subplots(figsize=(max(size[0], width), max(size[1], height)), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def wrap(text: object, width: int, lines: int = 8) -> str:
    joined = re.sub(r" (<=?|>|==?) ", "\xa0\\1\xa0", str(text))  # a comparison stays on one line
    wrapped = textwrap.fill(joined, width, max_lines=lines, placeholder=" ...")
    return wrapped.replace("\xa0", " ")


def label_axes(ax: Any, x: str, y: str) -> None:
    ax.set_xlabel(wrap(x, 65), parse_math=False)
    ax.set_ylabel(wrap(y, 45), parse_math=False)


def label_rows(ax: Any, labels: Sequence[str]) -> None:
    """Name the rows 0, 1, ... from the top down."""
    ax.set_yticks(range(len(labels)), [wrap(label, 42) for label in labels], parse_math=False)
    ax.set_ylim(len(labels) - 0.5, -0.5)


def rows_height(labels: Sequence[str]) -> float:
    tallest = max(wrap(label, 42).count("\n") + 1 for label in labels)
    return 1 + len(labels) * (0.1 + 0.18 * tallest)


def legend(
    ax: Any, entries: Sequence[tuple[Any, str]], title: str | None = None, above: bool = False
) -> None:
    """Entries are passed by hand, since matplotlib hides labels that start with an underscore.

    The legend stands `above` the axes where they are full, or where it could be taken for a row.
    """
    handles, labels = zip(*entries)
    columns = int(np.clip(LEGEND_LETTERS // (max(map(len, labels)) + 8), 1, len(labels)))
    place = {"loc": "lower right", "bbox_to_anchor": (1, 1)} if above else {"loc": "upper left"}
    blanks = ["x"] * len(labels)
    box = ax.legend(
        handles, blanks, title=title, ncols=columns, frameon=False, fontsize="small", **place
    )
    box.get_title().set_parse_math(False)
    for text, label in zip(box.get_texts(), labels):
        text.set(text=wrap(label, 40), parse_math=False)
    if not above:
        _make_room(ax, box)


def _make_room(ax: Any, box: Any) -> None:
    """Raise the top of the axes until what is drawn lies beneath the legend."""
    share = min(box.get_window_extent().height / ax.bbox.height + 0.03, MOST_LEGEND)
    ax.get_ylim()  # which settles any limits that are still automatic
    to_data = ax.transAxes + ax.transData.inverted()
    ax.set_ylim(top=to_data.transform((0, 1 / (1 - share)))[1])

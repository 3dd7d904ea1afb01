"""Lay tables out in LaTeX so that they fit the page, with no package but booktabs."""

import textwrap
from collections.abc import Iterator
from itertools import batched

from tabulate import tabulate

from causalfx.report import escape
from causalfx.report.numbers import hung

PAGE_LETTERS = 76  # that fit across LaTeX's narrow default page, in a small font
PAGE_LINES = 42
MOST_ROWS = 32  # of one tabular. It is even, so that an estimate keeps its standard error
FONTS = (("small", 0), ("footnotesize", 6), ("scriptsize", 14))  # and the letters that each adds
NARROWEST_TEXT = 16

type Cells = list[list[str]]


def tabulars(headers: list[str], rows: Cells, text_columns: int, foot: int) -> Iterator[str]:
    """Lest it run off the page, headers wrap, the font shrinks, text wraps, and then it is cut."""
    sizes = [max(map(len, column)) for column in zip(*rows)]
    lines = [[header] for header in headers]
    if sum(_widths(lines, sizes)) > PAGE_LETTERS:
        lines = [
            textwrap.wrap(header, max(size, 12), break_long_words=False) or [""]
            for header, size in zip(headers, sizes)
        ]
    widths = _widths(lines, sizes)
    excess = sum(widths) - PAGE_LETTERS
    font, spare = next((each for each in FONTS if excess <= each[1]), FONTS[-1])
    room, cells = PAGE_LETTERS + spare, hung(rows, escape.latex, _hang)
    if text_columns and excess > spare:
        longest = sizes.index(max(sizes[:text_columns]))
        size = min(max(sizes[longest] - excess + spare, NARROWEST_TEXT), sizes[longest])
        widths[longest] = size + 3
        box = rf"\parbox[b]{{{size / room:.2f}\linewidth}}{{\raggedright %s\strut}}"
        for row in cells:
            row[longest] = box % row[longest]
    pages = [list(page) for page in batched(cells[: len(cells) - foot], MOST_ROWS, strict=False)]
    pages = pages or [[]]
    pages[-1] += cells[len(cells) - foot :]
    for columns in _side_by_side(widths, text_columns, room):
        for page in pages:
            own = [[row[i] for i in columns] for row in (list(map(_stacked, lines)), *page)]
            yield _tabular(own, text_columns, foot * (page is pages[-1]), font)


def _widths(headers: Cells, sizes: list[int]) -> list[int]:
    return [max(size, *map(len, lines)) + 3 for lines, size in zip(headers, sizes)]


def _side_by_side(widths: list[int], text_columns: int, room: int) -> list[list[int]]:
    """As few runs of columns as fit, each after the columns of text."""
    left, figures = room - sum(widths[:text_columns]), range(text_columns, len(widths))
    runs: list[tuple[int, ...]] = [()]
    for count in range(1, len(figures) + 1):
        runs = list(batched(figures, -(-len(figures) // count), strict=False))
        if all(sum(widths[i] for i in run) <= left for run in runs):
            break
    return [[*range(text_columns), *run] for run in runs]


def _hang(marks: str, width: int) -> str:
    return rf"\makebox[{width / 2:g}em][l]{{{marks}}}"


def _stacked(lines: list[str]) -> str:
    words = r"\\".join(map(escape.latex, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{words}\end{{tabular}}" if lines[1:] else words


def _tabular(cells: Cells, text_columns: int, foot: int, font: str) -> str:
    align = ["left" if i < text_columns else "right" for i in range(len(cells[0]))]
    begin, _, header, _, *lines, _, end = tabulate(
        cells[1:], cells[0], "latex_raw", disable_numparse=True, colalign=align
    ).splitlines()
    if foot:
        lines.insert(-foot, r"\midrule")
    lines = [begin, r"\toprule", header, r"\midrule", *lines, r"\bottomrule", end + "}"]
    return "\n".join([rf"\noindent{{\{font}\setlength{{\tabcolsep}}{{4pt}}%", *lines])


def in_text(title: str, blocks: list[str]) -> str:
    return _spaced([rf"\noindent\textbf{{{title}}}", *blocks]) + "\n"


def floating(title: str, label: str | None, blocks: list[str]) -> str:
    """A float cannot cross a page, so a long one is continued under the same number."""
    pages, used = [[rf"\caption{{{title}}}" + rf"\label{{{label}}}" * (label is not None)]], 0
    for block in blocks:
        height = block.count("\\\\\n") + 2 * block.count(r"\par}") + 2
        if used and used + height > PAGE_LINES:
            pages.append([rf"\addtocounter{{table}}{{-1}}\caption[]{{{title} (continued)}}"])
            used = 0
        pages[-1].append(block)
        used += height
    return "".join(
        f"\\begin{{table}}[htbp]\n\\centering\n{_spaced(page)}\n\\end{{table}}\n" for page in pages
    )


def _spaced(blocks: list[str]) -> str:
    return "\n\n\\medskip\n".join(blocks)

"""Lay tables out in LaTeX so that they fit the page, with no package but booktabs."""

import textwrap
from collections.abc import Iterator
from itertools import batched, pairwise

from causalfx.report import escape
from causalfx.report.cells import Cells, column_sizes, hung, tabulated

PAGE_LETTERS = 76  # that fit across LaTeX's narrow default page, in a small font
PAGE_LINES = 38  # which leaves room for the notes beneath
MOST_ROWS = 28  # of one tabular. It is even, so that an estimate keeps its standard error
FONTS = (("small", 0), ("footnotesize", 6), ("scriptsize", 14))  # and the letters that each adds
NARROWEST_TEXT = 16


def tabulars(headers: list[str], rows: Cells, text_columns: int, foot: int) -> Iterator[str]:
    """Lest it run off the page, headers wrap, the font shrinks, text wraps, and then it is cut."""
    for columns in _side_by_side(headers, rows, text_columns):
        own, *body = ([row[i] for i in columns] for row in (headers, *rows))
        head, cells, font = _fitted(own, body, text_columns)
        starts = range(0, max(len(cells) - foot, 1), MOST_ROWS)
        for start, end in pairwise([*starts, None]):
            yield _tabular([head, *cells[start:end]], text_columns, foot * (end is None), font)


def _wrapped(headers: list[str], sizes: list[int]) -> Cells:
    return [
        textwrap.wrap(header, max(size, 12), break_long_words=False) or [""]
        for header, size in zip(headers, sizes)
    ]


def _widths(headers: Cells, sizes: list[int]) -> list[int]:
    return [max(size, *map(len, lines)) + 3 for lines, size in zip(headers, sizes)]


def _side_by_side(headers: list[str], rows: Cells, text_columns: int) -> list[list[int]]:
    """As few runs of columns as can be made to fit, each after the columns of text."""
    sizes, figures = column_sizes(rows), range(text_columns, len(headers))
    widths = _widths(_wrapped(headers, sizes), sizes)
    saved = max(max(sizes[:text_columns], default=0) - NARROWEST_TEXT, 0)
    room = PAGE_LETTERS + FONTS[-1][1] + saved - sum(widths[:text_columns])
    runs: list[tuple[int, ...]] = [()]
    for count in range(1, len(figures) + 1):
        runs = list(batched(figures, -(-len(figures) // count), strict=False))
        if all(sum(widths[i] for i in run) <= room for run in runs):
            break
    return [[*range(text_columns), *run] for run in runs]


def _fitted(headers: list[str], rows: Cells, text_columns: int) -> tuple[list[str], Cells, str]:
    """The headers and the cells as LaTeX, and their font."""
    sizes, lines = column_sizes(rows), [[header] for header in headers]
    if sum(_widths(lines, sizes)) > PAGE_LETTERS:
        lines = _wrapped(headers, sizes)
    excess = sum(_widths(lines, sizes)) - PAGE_LETTERS
    font, spare = next((each for each in FONTS if excess <= each[1]), FONTS[-1])
    cells = hung(rows, escape.latex, _hang)
    if text_columns and excess > spare:
        longest = sizes.index(max(sizes[:text_columns]))
        share = max(sizes[longest] - excess + spare, NARROWEST_TEXT) / (PAGE_LETTERS + spare)
        box = rf"\parbox[b]{{{share:.2f}\linewidth}}{{\raggedright %s\strut}}"
        for row in cells:
            row[longest] = box % row[longest]
    return list(map(_stacked, lines)), cells, font


def _hang(marks: str, width: int) -> str:
    return rf"\makebox[{width / 2:g}em][l]{{{marks}}}"


def _stacked(lines: list[str]) -> str:
    words = r"\\".join(map(escape.latex, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{words}\end{{tabular}}" if lines[1:] else words


def _tabular(cells: Cells, text_columns: int, foot: int, font: str) -> str:
    begin, _, header, _, *lines, _, end = tabulated(cells[0], cells[1:], text_columns, "latex_raw")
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
        if r"\toprule" in block and used and used + height > PAGE_LINES:
            pages.append([rf"\addtocounter{{table}}{{-1}}\caption[]{{{title} (continued)}}"])
            used = 0
        pages[-1].append(block)
        used += height
    return "".join(
        f"\\begin{{table}}[htbp]\n\\centering\n{_spaced(page)}\n\\end{{table}}\n" for page in pages
    )


def _spaced(blocks: list[str]) -> str:
    return "\n\n\\medskip\n".join(blocks)

"""The parts of a summary, each in four renderings."""

import html
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import compress

from tabulate import tabulate

from causalfx.report import escape
from causalfx.report.numbers import Figure

WIDTH = 80
PAGE_LETTERS = 76  # that fit across LaTeX's narrow default page, in a small font
FONTS = (("small", 0), ("footnotesize", 6), ("scriptsize", 14))  # and the letters that each adds
MARGIN = 9  # for the labels of notes


@dataclass(frozen=True)
class Table:
    """Formatted cells. The first `text_columns` align left, and `foot` rows stand under a rule."""

    headers: list[str]
    rows: list[list[str]]
    text_columns: int = 0
    foot: int = 0

    @property
    def names(self) -> list[str]:
        """Of the rows above the foot. One with no name of its own continues the last."""
        names = [""]
        for row in self.rows[: len(self.rows) - self.foot]:
            names.append(row[0] or names[-1])
        return names[1:]

    def among(self, kept: list[bool]) -> Table:
        return replace(self, rows=list(compress(self.rows, kept + [True] * self.foot)))

    def edited(self, labels: Mapping[str, str], digits: int | None) -> Table:
        """A label also stands in for a whole heading or cell of that text."""

        def cell(text: str) -> str:
            if not isinstance(text, Figure):
                return labels.get(text, text)
            return text if digits is None else text.with_digits(digits)

        rows = [list(map(cell, row)) for row in self.rows]
        return replace(self, headers=list(map(cell, self.headers)), rows=rows)

    def _render(self, style: str, clean: Callable[[str], str], **options: object) -> list[str]:
        align = ["left" if i < self.text_columns else "right" for i in range(len(self.headers))]
        cells = [list(map(clean, row)) for row in (self.headers, *self.rows)]
        return tabulate(
            cells[1:], cells[0], style, disable_numparse=True, colalign=align, **options
        ).splitlines()

    def text(self) -> str:
        table, lines = self, self._render("simple", str)
        if len(lines[0]) + 2 > WIDTH:  # wrap the headers, and then the longest text
            table = replace(self, headers=[_filled(header, 12) for header in self.headers])
            excess = max(map(len, table._render("simple", str))) + 2 - WIDTH
            if excess > 0 and self.text_columns:
                sizes = [max(len(row[i]) for row in self.rows) for i in range(self.text_columns)]
                table = replace(table, rows=[list(row) for row in self.rows])
                place = sizes.index(max(sizes))
                for row in table.rows:
                    row[place] = _filled(row[place], max(max(sizes) - excess, 14))
            lines = table._render("simple", str)
        if self.foot:
            height = sum(row[0].count("\n") + 1 for row in table.rows[-self.foot :])
            lines.insert(-height, next(line for line in lines if line.startswith("--")))
        return "\n".join(f"  {line}".rstrip() for line in lines)

    def markdown(self) -> str:
        return "\n".join(self._render("pipe", escape.markdown))

    def latex(self) -> str:
        sizes = [max(map(len, column)) for column in zip(*self.rows)]
        headers = [[header] for header in self.headers]
        # Lest it run off the page, the headers wrap, the font shrinks, and then text wraps.
        if _letters(headers, sizes) > PAGE_LETTERS:
            headers = [
                textwrap.wrap(header, max(size, 12), break_long_words=False) or [""]
                for header, size in zip(self.headers, sizes)
            ]
        cells = [list(map(_stacked, headers)), *([*map(escape.latex, row)] for row in self.rows)]
        excess = _letters(headers, sizes) - PAGE_LETTERS
        font, spare = next((each for each in FONTS if excess <= each[1]), FONTS[-1])
        if self.text_columns and (excess := excess - spare) > 0:
            longest = sizes.index(max(sizes[: self.text_columns]))
            share = max(sizes[longest] - excess, 16) / (PAGE_LETTERS + spare)
            for row in cells[1:]:
                row[longest] = (
                    rf"\parbox[b]{{{share:.2f}\linewidth}}{{\raggedright {row[longest]}\strut}}"
                )
        escaped = replace(self, headers=cells[0], rows=cells[1:])
        begin, _, header, _, *lines, _, end = escaped._render("latex_raw", str)
        if self.foot:
            lines.insert(-self.foot, r"\midrule")
        lines = [begin, r"\toprule", header, r"\midrule", *lines, r"\bottomrule", end + "}"]
        return "\n".join([rf"\noindent{{\{font}\setlength{{\tabcolsep}}{{4pt}}%", *lines])

    def html(self) -> str:
        lines = self._render("html", str)
        if self.foot:
            lines.insert(-2 - self.foot, '</tbody><tbody style="border-top: 1px solid">')
        rules = "border-collapse: collapse; border-top: 2px solid; border-bottom: 2px solid"
        markup = "\n".join(lines).replace("<table>", f'<table cellpadding="5" style="{rules}">')
        markup = markup.replace("<thead>", '<thead style="border-bottom: 1px solid">')
        markup = markup.replace('<td style="', '<td style="white-space: nowrap; ')
        left = ' style="text-align: left">'
        return markup.replace("<td>", f"<td{left}").replace("<th>", f"<th{left}")


def _filled(text: str, width: int) -> str:
    return textwrap.fill(text, width, break_long_words=False)


def _letters(headers: list[list[str]], sizes: list[int]) -> int:
    return sum(max(size, *map(len, lines)) + 3 for lines, size in zip(headers, sizes))


def _stacked(lines: list[str]) -> str:
    words = r"\\".join(map(escape.latex, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{words}\end{{tabular}}" if lines[1:] else words


@dataclass(frozen=True)
class Notes:
    """Labelled paragraphs. A paragraph may end in a figure, which is set to the right."""

    items: list[tuple[str, str, str]]

    def text(self) -> str:
        lines = []
        for label, words, figure in self.items:
            first, room = label.ljust(MARGIN), WIDTH - (len(figure) + 2 if figure else 0)
            wrapped = textwrap.wrap(
                words, room, initial_indent=first, subsequent_indent=" " * MARGIN
            )
            lines += [*wrapped[:-1], wrapped[-1] + figure.rjust(WIDTH - len(wrapped[-1]))]
        return "\n".join(line.rstrip() for line in lines)

    def _marked(self, clean: Callable[[str], str], bold: str, paragraph: str) -> list[str]:
        parts = ((label, clean(f"{words} {figure}".strip())) for label, words, figure in self.items)
        return [paragraph % ((bold % label if label else "") + words) for label, words in parts]

    def markdown(self) -> str:
        return "\n\n".join(self._marked(escape.markdown, "**%s.** ", "%s"))

    def latex(self) -> str:
        return "\n".join(
            self._marked(escape.latex, r"\textit{%s.} ", r"{\raggedright\small %s\par}")
        )

    def html(self) -> str:
        style = "margin: 0.3em 0; max-width: 48em"
        return "\n".join(self._marked(html.escape, "<b>%s.</b> ", f'<p style="{style}">%s</p>'))


@dataclass(frozen=True)
class Outline:
    """Lines at depths, such as a tree's nodes."""

    lines: list[tuple[int, str]]

    def text(self) -> str:
        return "\n".join(
            textwrap.fill(
                words,
                WIDTH,
                initial_indent="  " * (depth + 1),
                subsequent_indent="  " * (depth + 3),
            )
            for depth, words in self.lines
        )

    def markdown(self) -> str:
        return "\n".join(f"{'  ' * depth}- {escape.markdown(words)}" for depth, words in self.lines)

    def latex(self) -> str:
        line = r"{\raggedright\hspace*{%dem}%s\par}"
        return "\n".join(line % (depth + 1, escape.latex(words)) for depth, words in self.lines)

    def html(self) -> str:
        line = '<div style="margin-left: %dem">%s</div>'
        return "\n".join(line % (depth + 1, html.escape(words)) for depth, words in self.lines)

"""The parts of a summary, each in four renderings."""

import html
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import compress

from causalfx.report import escape, typeset
from causalfx.report.cells import Hang, column_sizes, hung, tabulated
from causalfx.report.numbers import Figure

WIDTH = 80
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

    def _render(
        self, style: str, clean: Callable[[str], str] = str, hang: Hang = str.ljust
    ) -> list[str]:
        cells, headers = hung(self.rows, clean, hang), list(map(clean, self.headers))
        return tabulated(headers, cells, self.text_columns, style)

    def text(self) -> str:
        table, lines = self, self._render("simple")
        if len(lines[0]) + 2 > WIDTH:  # wrap the headers, and then the longest text
            table = replace(self, headers=[_filled(header, 12) for header in self.headers])
            excess = max(map(len, table._render("simple"))) + 2 - WIDTH
            if excess > 0 and self.text_columns:
                sizes = column_sizes(self.rows)[: self.text_columns]
                table = replace(table, rows=[list(row) for row in self.rows])
                place = sizes.index(max(sizes))
                for row in table.rows:
                    row[place] = _filled(row[place], max(max(sizes) - excess, 14))
            lines = table._render("simple")
        if self.foot:
            height = sum(row[0].count("\n") + 1 for row in table.rows[-self.foot :])
            lines.insert(-height, next(line for line in lines if line.startswith("--")))
        return "\n".join(f"  {line}".rstrip() for line in lines)

    def markdown(self) -> str:
        return "\n".join(self._render("pipe", escape.markdown))

    def latex(self) -> list[str]:
        return list(typeset.tabulars(self.headers, self.rows, self.text_columns, self.foot))

    def html(self) -> str:
        lines = self._render("unsafehtml", html.escape, _hang_in_html)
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


def _hang_in_html(marks: str, width: int) -> str:
    box = f"display: inline-block; width: {width / 2:g}em; text-align: left"
    return f'<span style="{box}">{marks}</span>'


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

    def latex(self) -> list[str]:
        paragraphs = self._marked(escape.latex, r"\textit{%s.} ", r"{\raggedright\small %s\par}")
        return ["\n".join(paragraphs)]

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

    def latex(self) -> list[str]:
        line = r"{\raggedright\hspace*{%dem}%s\par}"
        return ["\n".join(line % (depth + 1, escape.latex(words)) for depth, words in self.lines)]

    def html(self) -> str:
        line = '<div style="margin-left: %dem">%s</div>'
        return "\n".join(line % (depth + 1, html.escape(words)) for depth, words in self.lines)

"""A summary, and its four renderings."""

import html
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from tabulate import tabulate

from causalfx.report import escape

WIDTH = 80
MARGIN = 9  # for the labels of notes


@dataclass(frozen=True)
class Table:
    """Formatted cells. The first `text_columns` align left, and `foot` rows stand under a rule."""

    headers: list[str]
    rows: list[list[str]]
    text_columns: int = 0
    foot: int = 0

    def _render(self, style: str, clean: Callable[[str], str], **options: object) -> list[str]:
        align = ["left" if i < self.text_columns else "right" for i in range(len(self.headers))]
        cells = [list(map(clean, row)) for row in (self.headers, *self.rows)]
        return tabulate(
            cells[1:], cells[0], style, disable_numparse=True, colalign=align, **options
        ).splitlines()

    def text(self) -> str:
        lines = self._render("simple", str)
        if (excess := len(lines[0]) + 2 - WIDTH) > 0:  # wrap the headers, and then the longest text
            narrow = [textwrap.fill(header, 12, break_long_words=False) for header in self.headers]
            lines = Table(narrow, self.rows, self.text_columns)._render("simple", str)
            excess = max(map(len, lines)) + 2 - WIDTH
            if excess > 0 and self.text_columns:
                sizes = [max(len(row[i]) for row in self.rows) for i in range(self.text_columns)]
                widths = [max(size - excess, 14) if size == max(sizes) else None for size in sizes]
                rows = [
                    [
                        textwrap.fill(c, w, break_long_words=False) if w else c
                        for c, w in zip(row, widths)
                    ]
                    + row[len(widths) :]
                    for row in self.rows
                ]
                lines = Table(narrow, rows, self.text_columns)._render("simple", str)
        if self.foot:
            lines.insert(-self.foot, next(line for line in lines if line.startswith("--")))
        return "\n".join(f"  {line}".rstrip() for line in lines)

    def markdown(self) -> str:
        return "\n".join(self._render("pipe", escape.markdown))

    def latex(self) -> str:
        begin, _, header, _, *body, _, end = self._render("latex_raw", escape.latex)
        if self.foot:
            body.insert(-self.foot, r"\midrule")
        # A long label would run off the page, so its column wraps.
        for i in reversed(range(self.text_columns)):
            if max(len(row[i]) for row in self.rows) > 36:
                place = len(r"\begin{tabular}{") + i
                begin = begin[:place] + r"p{0.3\linewidth}" + begin[place + 1 :]
        lines = [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", end]
        return "\n".join([r"\noindent{\small%", *lines[:-1], end + "}"])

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
        return "\n".join(self._marked(escape.latex, r"\textit{%s.} ", r"\noindent{\small %s\par}"))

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
        line = r"\noindent\hspace*{%dem}%s\par"
        return "\n".join(line % (depth + 1, escape.latex(words)) for depth, words in self.lines)

    def html(self) -> str:
        line = '<div style="margin-left: %dem">%s</div>'
        return "\n".join(line % (depth + 1, html.escape(words)) for depth, words in self.lines)


@dataclass(frozen=True, repr=False)
class Summary:
    """A result in words and tables. Print it, or export it.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> summary = dose_response("re78 ~ treat(treat)", datasets.load("nsw")).summary()
    >>> "toprule" in summary.to_latex()
    True
    """

    title: str
    parts: list[Table | Notes | Outline]

    def __repr__(self) -> str:
        body = "\n\n".join(part.text() for part in self.parts)
        return "\n".join([textwrap.fill(self.title, WIDTH), "=" * WIDTH, body, "=" * WIDTH])

    def to_markdown(self) -> str:
        """The summary as Markdown, with pipe tables."""
        parts = [part.markdown() for part in self.parts]
        return "\n\n".join([f"**{escape.markdown(self.title)}**", *parts]) + "\n"

    def to_latex(self) -> str:
        """The summary as LaTeX for the body of a document, which must load booktabs."""
        parts = [part.latex() for part in self.parts]
        title = f"\\noindent\\textbf{{{escape.latex(self.title)}}}"
        return "\n\n\\medskip\n".join([title, *parts]) + "\n"

    def to_html(self) -> str:
        """The summary as a fragment of HTML."""
        parts = [f'<div style="margin: 0.8em 0">\n{part.html()}\n</div>' for part in self.parts]
        # The classes stop notebooks from typesetting text between dollar signs.
        start = '<div class="causalfx tex2jax_ignore mathjax_ignore">'
        return "\n".join([start, f"<b>{html.escape(self.title)}</b>", *parts, "</div>"])

    _repr_html_ = to_html

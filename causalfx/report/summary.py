"""A result in words and tables, and its exports."""

import html
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalfx.errors import CausalfxError, check_count, listing
from causalfx.report import escape, numbers, typeset
from causalfx.report.labels import Labels
from causalfx.report.parts import WIDTH, Notes, Outline, Table


class Exportable:
    """Every result, check, comparison and summary can be printed, or exported by these methods."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        summary = self.summary()
        body = "\n\n".join(part.text() for part in summary.parts)
        return "\n".join([textwrap.fill(summary.title, WIDTH), "=" * WIDTH, body, "=" * WIDTH])

    def to_latex(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        digits: int | None = None,
        caption: str | None = None,
        label: str | None = None,
        rows: Sequence[Any] | None = None,
        notes: bool = True,
    ) -> str:
        """The summary as LaTeX for the body of a document, which must load booktabs.

        Parameters
        ----------
        labels : dict, optional
            Words to show for the names of columns, or for whole headings such as "Average effect".
            They are text, and not LaTeX.
        digits : int, optional
            Decimals for estimates, errors and intervals. By default they follow the errors.
        caption : str, optional
            In the place of the title. With it or `label`, the result is a floating table.
        label : str, optional
            For references to the table, as in "tab:wages".
        rows : list, optional
            Keep only the rows whose names hold one of these words or numbers.
        notes : bool
            If false, leave out all but the title and the tables: the method, tests and warnings.
        """
        summary = self.summary().edited(labels, digits, caption, rows, notes)
        title = escape.latex(summary.title)
        blocks = [block for part in summary.parts for block in part.latex()]
        if caption is None and label is None:
            return typeset.in_text(title, blocks)
        if label is not None and not re.fullmatch(r"[\w:./-]+", str(label), re.ASCII):
            raise CausalfxError(f"label= is a key for references, as in 'tab:main'; not {label!r}.")
        return typeset.floating(title, label, blocks)

    def to_markdown(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        digits: int | None = None,
        caption: str | None = None,
        rows: Sequence[Any] | None = None,
        notes: bool = True,
    ) -> str:
        """The summary as Markdown, with pipe tables. The arguments are those of `to_latex`."""
        summary = self.summary().edited(labels, digits, caption, rows, notes)
        parts = [part.markdown() for part in summary.parts]
        return "\n\n".join([f"**{escape.markdown(summary.title)}**", *parts]) + "\n"

    def to_html(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        digits: int | None = None,
        caption: str | None = None,
        rows: Sequence[Any] | None = None,
        notes: bool = True,
    ) -> str:
        """The summary as a fragment of HTML. The arguments are those of `to_latex`."""
        summary = self.summary().edited(labels, digits, caption, rows, notes)
        parts = [f'<div style="margin: 0.8em 0">\n{part.html()}\n</div>' for part in summary.parts]
        # The classes stop notebooks from typesetting text between dollar signs.
        start = '<div class="causalfx tex2jax_ignore mathjax_ignore">'
        return "\n".join([start, f"<b>{html.escape(summary.title)}</b>", *parts, "</div>"])

    _repr_html_ = to_html


@dataclass(frozen=True, repr=False)
class Summary(Exportable):
    """A result in words and tables. Print it, or export it.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> summary = dose_response("re78 ~ treat(treat)", datasets.load("nsw")).summary()
    >>> "Average Earnings" in summary.to_latex(labels={"re78": "Earnings"})
    True
    """

    title: str
    parts: list[Table | Notes | Outline]
    reworded: Callable[[Labels], Summary] | None = None  # the same, in other names for the columns

    def summary(self) -> Summary:
        return self

    def edited(
        self, given: Any, digits: int | None, caption: str | None, rows: Any, notes: bool
    ) -> Summary:
        if digits is not None:
            check_count("digits", digits, 0)
        labels = Labels(given)
        own = self.reworded(labels) if labels and self.reworded else self
        parts = [p.edited(labels, digits) if isinstance(p, Table) else p for p in own.parts]
        if rows is not None:
            parts = _chosen(parts, self.parts, rows)
        parts = [part for part in parts if notes or not isinstance(part, Notes)]
        return Summary(own.title if caption is None else str(caption), parts)


def _chosen(parts: list[Any], unlabelled: list[Any], rows: Any) -> list[Any]:
    """A row may be asked for by its labels or without them. A table with none left goes."""
    names = {
        place: list(map("\n".join, zip(part.names, unlabelled[place].names)))
        for place, part in enumerate(parts)
        if isinstance(part, Table)
    }
    kept = {place: np.zeros(len(own), bool) for place, own in names.items()}
    if not (asked := [rows] if np.isscalar(rows) else list(rows)):
        raise CausalfxError("rows= is empty. Name at least one row, or leave it out.")
    for wanted in map(numbers.label, asked):
        word = re.compile(rf"(?<![\w.-]){re.escape(wanted)}(?!\w|\.\d)", re.IGNORECASE)
        found = {place: [bool(word.search(name)) for name in own] for place, own in names.items()}
        if not any(map(any, found.values())):
            known = dict.fromkeys(repr(name) for place in names for name in parts[place].names)
            raise CausalfxError(f"No row is named {wanted!r}. The rows are {listing(known, 20)}.")
        kept = {place: kept[place] | own for place, own in found.items()}
    return [
        part.among(kept[place].tolist()) if place in kept else part
        for place, part in enumerate(parts)
        if place not in kept or kept[place].any()
    ]

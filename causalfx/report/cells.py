"""Line up the cells of a table, in any rendering."""

from collections.abc import Callable

from tabulate import tabulate

from causalfx.report.numbers import Figure

type Cells = list[list[str]]
type Hang = Callable[[str, int], str]  # sets some marks in a box of so many letters


def _marks(cell: str) -> str:
    return cell[len(cell.rstrip("*)")) :] if isinstance(cell, Figure) else ""


def hung(rows: Cells, clean: Callable[[str], str], hang: Hang) -> Cells:
    """The cells, with stars and parentheses hung to the right so that the decimals line up."""
    widths = [max(len(_marks(cell)) for cell in column) for column in zip(*rows)]

    def written(cell: str, width: int) -> str:
        if not (width and isinstance(cell, Figure)):
            return clean(cell)
        return clean(cell.removesuffix(_marks(cell))) + hang(clean(_marks(cell)), width)

    return [list(map(written, row, widths)) for row in rows]


def column_sizes(rows: Cells) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows)]


def tabulated(headers: list[str], rows: Cells, text_columns: int, style: str) -> list[str]:
    """The table's lines. The first `text_columns` align left."""
    align = ["left" if i < text_columns else "right" for i in range(len(headers))]
    return tabulate(
        rows, headers, style, disable_numparse=True, colalign=align, preserve_whitespace=True
    ).splitlines()

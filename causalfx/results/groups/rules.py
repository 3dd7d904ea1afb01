"""A tree's cuts as rules in the user's names, units and labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalfx.core.trees.tree import Path
from causalfx.data.rows import Array
from causalfx.formula.encoder import Encoder
from causalfx.formula.frames import EPOCH
from causalfx.report.numbers import label

EVERYONE = "all rows"


@dataclass(frozen=True)
class Rules:
    encoder: Encoder
    splitters: Array  # of the searched rows
    quoted: bool = True  # whether a name with spaces is set in backticks, as a query needs

    def __call__(self, path: Path) -> str:
        columns = dict.fromkeys(cut.column for cut, _ in path)
        return " and ".join(self.condition(path, column) for column in columns) or EVERYONE

    def name(self, column: int) -> str:
        return self.encoder.splitters[column].column

    def last(self, path: Path) -> str:
        """What sets a node apart from its sibling."""
        if not path:
            return EVERYONE
        cut = path[-1][0]
        return self.condition(path if cut.levels else path[-1:], cut.column)

    def condition(self, path: Path, column: int) -> str:
        """All that a path says about one splitter."""
        variable, name = self.encoder.splitters[column], self.name(column)
        name = name if name.isidentifier() or not self.quoted else f"`{name}`"
        cuts = [(cut, left) for cut, left in path if cut.column == column]
        if variable in self.encoder.levels.labels:
            levels = enumerate(self.encoder.levels.labels[variable])
            kept = [
                label(v) for i, v in levels if all((i in cut.levels) == left for cut, left in cuts)
            ]
            return f"{name} in {{{', '.join(repr(v) if set(v) & set(',{}') else v for v in kept)}}}"
        kind = self.encoder.levels.reader.kinds[variable.column]
        values = self.splitters[:, column]
        if kind == "flag" or (kind == "number" and np.all((values == 0) | (values == 1))):
            return f"{name} == {(bool if kind == 'flag' else int)(not cuts[0][1])}"
        lower = [cut.threshold for cut, left in cuts if not left]
        upper = [cut.threshold for cut, left in cuts if left]
        if not upper:
            return f"{name} > {_value(max(lower), kind)}"
        below = f"{_value(max(lower), kind)} < " if lower else ""
        return f"{below}{name} <= {_value(min(upper), kind)}"


def _value(threshold: float, kind: str) -> str:
    if kind == "date":
        moment = (EPOCH + pd.Timedelta(days=threshold)).round("us").tz_localize(None)
        return repr(str(moment).removesuffix(" 00:00:00"))
    digits = repr(threshold).removesuffix(".0")
    return f"'{digits} days'" if kind == "duration" else digits

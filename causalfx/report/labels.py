"""The user's words for columns, in the place of their names."""

import re
from collections.abc import Mapping
from typing import Any

from causalfx.errors import CausalfxError


class Labels(dict[str, str]):
    """Names that a result does not use are ignored, so that one dict serves a whole paper."""

    def __init__(self, given: Any) -> None:
        if given is not None and not isinstance(given, Mapping):
            raise CausalfxError(
                "labels= takes a dict from the names of columns to their labels, as in "
                "labels={'inc': 'Income'}."
            )
        super().__init__({str(name): str(label) for name, label in (given or {}).items()})

    def __call__(self, text: str) -> str:
        """Each whole name is replaced, unless it is called as a function."""
        if text in self or not self:
            return self.get(text, text)
        names = "|".join(map(re.escape, sorted(self, key=len, reverse=True)))
        pattern = rf"`({names})`|(?<![\w.])({names})(?![\w(]|\.\w)"
        return re.sub(pattern, lambda found: self[found[1] or found[2]], text)

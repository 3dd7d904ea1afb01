"""Tables of groups' effects, with a row for each arm against the control."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfx.core.inference.estimates import Estimates
from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array
from causalfx.formula.design import Description
from causalfx.results.common import FROM_LOGS, estimates_table, key_name


@dataclass(frozen=True)
class Tables:
    about: Description
    study: Study

    @property
    def arms(self) -> tuple[Any, ...]:
        """Those that are compared with the control, if there are several."""
        levels = self.about.treatments[0].levels if self.about.treatments else ()
        return levels[1:] if len(levels) > 2 else ()

    def arm_key(self, taken: Any = ()) -> str:
        return key_name(self.about.treatments[0].name, taken)

    def rows_of(self, groups: Array) -> Array:
        """The places of these groups' estimates."""
        width = len(self.arms) or 1
        return (np.asarray(groups)[:, None] * width + np.arange(width)).ravel()

    def __call__(
        self,
        keys: dict[str, Any],
        estimates: Estimates,
        level: float,
        uniform: bool = False,
        differences: int | list[int] | None = 0,
    ) -> pd.DataFrame:
        """`differences` is 1 for a row that compares two groups, and None for no bounds."""
        width = len(self.arms) or 1
        if self.arms:
            keys = {name: [v for v in values for _ in self.arms] for name, values in keys.items()}
            keys[self.arm_key(keys)] = self.arms * (len(estimates.value) // width)
        if self.study.scale == "ratio":
            return estimates_table(keys, estimates, level, uniform, back=FROM_LOGS)
        if differences is None:
            return estimates_table(keys, estimates, level, uniform)
        ends = np.array([self.bounds(each) for each in np.atleast_1d(differences)])
        bounds: Any = ends[0] if len(ends) == 1 else ends.repeat(width, axis=0).T
        return estimates_table(
            keys, estimates, level, uniform, bool(self.about.treatments), bounds=tuple(bounds)
        )

    def bounds(self, differences: int = 0) -> tuple[float, float]:
        """Of a group's estimate, or of a difference between two. A slope has none."""
        treatments = self.about.treatments
        if treatments and not treatments[0].levels or self.study.scale == "ratio":
            return -np.inf, np.inf
        return self.study.family.bounds(differences + len(treatments))

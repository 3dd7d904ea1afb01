"""The inside of a two-stage fit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalfx.errors import CausalfxError, check_option
from causalfx.formula.design import Description
from causalfx.report import curve_plots
from causalfx.report.labels import Labels
from causalfx.results import labelled
from causalfx.results.common import key_name
from causalfx.results.curve import views
from causalfx.results.curve.fitted import Fitted


class Stages:
    """Pseudo-outcomes, and the candidate smoothers.

    Attributes
    ----------
    pseudo_outcomes : DataFrame
        The first stage's mean over rows, on a grid of doses. For `kim_wang` these are what is
        smoothed. The other methods smooth a rougher fit, and show the undersmoothed one.
    candidates : DataFrame
        For `two_stage`, each kernel's weight. For `kim_wang`, each candidate's risk, and which
        was chosen.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
    >>> list(fit.stages().pseudo_outcomes)
    ['dose', 'pseudo_outcome']
    """

    def __init__(self, about: Description, fits: Sequence[Fitted]) -> None:
        self._about, self._fit = about, fits[0]
        trace, treatment = self._fit.curve.trace, about.treatments[0]
        if trace is None or not trace.candidates or len(fits) > 1 or len(about.treatments) > 1:
            raise CausalfxError(
                "stages() needs one curve in one continuous dose, by a method with a second "
                "stage: two_stage, kim_wang, doubly_robust or direct."
            )
        doses = trace.doses[:, 0]
        if treatment.transform is not None:  # back to the user's units
            raw = np.unique(self._fit.doses.observed)
            scaled = treatment.to_core(raw)
            doses = np.interp(doses, np.sort(scaled), raw[np.argsort(scaled)])
        table = pd.DataFrame(
            {key_name(treatment.name): doses, "pseudo_outcome": trace.pseudo_outcomes}
        )
        self.pseudo_outcomes = table.sort_values(table.columns[0], ignore_index=True)
        self.candidates = pd.DataFrame(trace.candidates)

    def __repr__(self) -> str:
        by_risk = "risk" in self.candidates
        return (
            self.candidates.sort_values("risk" if by_risk else "weight", ascending=by_risk)
            .head(5)
            .to_string(index=False)
        )

    def plot(
        self, ax: Any = None, *, kind: str = "smoothing", labels: Mapping[str, str] | None = None
    ) -> Any:
        """Draw the "smoothing" of the pseudo-outcomes, or the "selection". Returns the Axes."""
        check_option("kind", kind, ["smoothing", "selection"])
        table = self.candidates
        if kind == "smoothing":
            curve = views.series(self._fit, "", 0.95)
            doses, pseudo = self.pseudo_outcomes.to_numpy().T
            shown = (doses >= curve.doses.min()) & (doses <= curve.doses.max())
            about = labelled.description(self._about, Labels(labels))
            names = about.treatments[0].name, views.mean_words(about, self._fit)
            return curve_plots.stages(ax, doses[shown], pseudo[shown], curve, names)
        if "weight" in table:
            top = table.nlargest(10, "weight")
            return curve_plots.bars(
                ax, top.kernel.tolist(), top.weight, "Weight in the second stage"
            )
        paths = {
            f"{k}, length {size:.2g}": (p.penalty, p.risk)
            for (k, size), p in table.groupby(["kernel", "length"])
        }
        return curve_plots.risks(
            ax, paths, tuple(table.loc[table.chosen, ["penalty", "risk"]].iloc[0])
        )

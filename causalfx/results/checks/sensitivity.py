"""How strong an unmeasured confounder must be to explain an estimate away."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfx.core.diagnostics.sensitivity import Estimand, bias_factor, robustness_value
from causalfx.core.inference.estimates import Estimates
from causalfx.data.rows import Array
from causalfx.errors import CausalfxError
from causalfx.formula.design import Description
from causalfx.report import check_plots, numbers
from causalfx.report.labels import Labels
from causalfx.report.parts import Notes, Table
from causalfx.report.summary import Summary
from causalfx.results import labelled
from causalfx.results.common import Reported
from causalfx.results.curve.fitted import Fitted

SHOWN_YARDSTICKS = 5


@dataclass(frozen=True, repr=False)
class Sensitivity(Reported):
    """Sensitivity to an unmeasured confounder.

    Attributes
    ----------
    table : DataFrame
        For each estimate, `robustness_value`: the two equal shares that a confounder needs to
        bring it to zero; and `robustness_value_interval`: the same to bring its interval to zero.
        One share is of the outcome's unexplained variation. The other is of a dose's, or for arms
        it is of the mean square of the inverse propensity weights.
    yardsticks : DataFrame
        The shares of a confounder as strong as each covariate, and the first estimate if there
        were one.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
    >>> fit.sensitivity(1, versus=0).table.quantity[0]
    'the effect of dose 1 against 0'
    """

    table: pd.DataFrame
    yardsticks: pd.DataFrame
    _about: Description
    _scale: float
    _weighted: bool

    @staticmethod
    def of(
        about: Description,
        names: list[str],
        estimates: Estimates,
        scale: Array,
        level: float,
        first: Estimand,
    ) -> Sensitivity:
        value, error = estimates.value, estimates.std_error
        margin = np.abs(value) - estimates.critical(level) * error
        table = {
            "quantity": names,
            "estimate": value,
            "std_error": error,
            "robustness_value": robustness_value(np.abs(value), scale),
            "robustness_value_interval": robustness_value(margin, scale),
        }
        shares = first.yardsticks(list(about.covariate_terms))
        treatment, outcome = np.reshape(list(shares.values()), (-1, 2)).T
        adjusted = value[0] - np.sign(value[0]) * scale[0] * bias_factor(treatment, outcome)
        marks = {
            "covariate": list(shares),
            "treatment_share": treatment,
            "outcome_share": outcome,
            "adjusted_estimate": adjusted,
        }
        return Sensitivity(
            pd.DataFrame(table), pd.DataFrame(marks), about, float(scale[0]), first.weighted
        )

    @property
    def sentence(self) -> str:
        """The first estimate's result, in plain words."""
        row, places = self.table.iloc[0], numbers.decimals(self.table["std_error"])
        interval = row.robustness_value_interval
        size = numbers.number(row.estimate, places)
        treatment, outcome = self._about.treatments[0], self._about.outcome
        shares = f"the unexplained variation in both {treatment.name} and {outcome}"
        if self._weighted:
            shares = (
                f"the unexplained variation in {outcome}, and as much of the mean square of the "
                f"inverse propensity weights for {treatment.name}"
            )
        return (
            f"To explain away {row.quantity} ({size}), an unmeasured confounder would have to "
            f"account for {numbers.percent(row.robustness_value)} of {shares}. "
        ) + (
            f"With {numbers.percent(interval)}, it would make the estimate not significant."
            if interval
            else "The estimate's interval includes zero already."
        )

    def summary(self) -> Summary:
        """The sentence, every estimate's robustness values, and the strongest covariates."""
        places, percent = numbers.decimals(self.table["std_error"]), numbers.percent
        rows = [
            [name, numbers.estimate(value, places), percent(zero), percent(interval)]
            for name, value, _, zero, interval in self.table.itertuples(index=False)
        ]
        parts: list[Any] = [
            Notes([("Answer", self.sentence, "")]),
            Table(["Quantity", "Estimate", "To reach zero", "To lose significance"], rows, 1),
        ]
        if len(self.yardsticks):
            rows = [
                [name, percent(treatment), percent(outcome), numbers.estimate(value, places)]
                for name, treatment, outcome, value in self.yardsticks.head(
                    SHOWN_YARDSTICKS
                ).itertuples(index=False)
            ]
            first = "Of the weights" if self._weighted else "Of the treatment"
            headers = ["If as strong as", first, "Of the outcome", "Estimate at worst"]
            parts.append(Table(headers, rows, 1))
        return self._rewordable(
            Summary("How strong would an unmeasured confounder have to be?", parts)
        )

    def _relabelled(self, labels: Labels) -> Self:
        return replace(
            self,
            table=self.table.assign(quantity=self.table["quantity"].map(labels)),
            yardsticks=self.yardsticks.assign(covariate=self.yardsticks["covariate"].map(labels)),
            _about=labelled.description(self._about, labels),
        )

    def plot(self, ax: Any = None, *, labels: Mapping[str, str] | None = None) -> Any:
        """Draw contours of the first estimate after the worst bias. Returns the Axes."""
        return self._shown(labels)._plot(ax)

    def _plot(self, ax: Any) -> Any:
        first, marks = self.table.iloc[0], self.yardsticks.head(3)
        places = marks[["treatment_share", "outcome_share"]].to_numpy()
        reach = max(2 * first.robustness_value, 1.15 * places.max(initial=0), 0.01)
        shares = np.linspace(0, min(reach, 0.99), 101)
        bias = self._scale * bias_factor(shares, shares[:, None])
        adjusted = first.estimate - np.sign(first.estimate) * bias
        treatment = self._about.treatments[0]
        unexplained = "the unexplained variation in {}".format
        weights = f"the mean square weight for {treatment.name}"
        first_axis = weights if self._weighted else unexplained(treatment.name)
        names = first_axis, unexplained(self._about.outcome)
        return check_plots.sensitivity(
            ax, shares, adjusted, dict(zip(marks.covariate, np.minimum(places, 0.99))), names
        )


def curve_sensitivity(
    about: Description, fits: Sequence[Fitted], at: Any, versus: Any, level: float
) -> Sensitivity:
    treatment = about.treatments[0]
    if len(about.treatments) > 1 or not fits[0].curve.adjusted:
        raise CausalfxError(
            "sensitivity() needs a fit of one treatment, by a method that adjusts for covariates."
        )
    if len(treatment.levels) > 2 and about.encoder.absorbed:
        raise CausalfxError("With fixed effects, sensitivity() takes two arms. Fit two at a time.")
    if treatment.levels:
        at = treatment.levels[1:] if at is None else at
        versus = treatment.levels[0] if versus is None else versus
    if (at is None) != (versus is None):
        raise CausalfxError("Give both doses, as in sensitivity(10, versus=0), or neither.")
    names, parts, scales, estimands = [], [], [], []
    for fit in fits:
        where = f" where {about.encoder.by.column} is {fit.level}" if about.encoder.by else ""
        slope = Estimand(fit.study, fit.nuisances, slice(None))
        if at is None:
            names.append(f"the average effect{where}")
            parts.append(fit.average_effects())
            estimands.append(slope)
            scales.append(slope.scale())
            continue
        doses, base = fit.doses.read(at), fit.doses.read(versus)
        if len(base) > 1:
            raise CausalfxError("versus= takes one dose here.")
        parts.append(fit.means(doses) - fit.means(base))
        for dose, shown in zip(doses, treatment.show(doses[:, 0])):
            reference = numbers.label(treatment.show(base[0])[0])
            names.append(
                f"the effect of {treatment.name} {numbers.label(shown)} against {reference}{where}"
            )
            if treatment.levels:
                estimands.append(replace(slope, arms=(int(dose[0]), int(base[0, 0]))))
                scales.append(estimands[-1].scale())
            else:  # a confounder that enters additively biases the slope
                estimands.append(slope)
                scales.append(slope.scale() * np.ptp(fit.doses.to_core(np.vstack([dose, base]))))
    return Sensitivity.of(
        about, names, Estimates.side_by_side(parts), np.array(scales), level, estimands[0]
    )

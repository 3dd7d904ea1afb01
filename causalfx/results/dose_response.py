"""The result of dose_response()."""

from collections.abc import Callable, Collection
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from causalfx.core.inference import Estimates, check_level
from causalfx.errors import CausalfxError, DataError, check_option, suggestion
from causalfx.formula.design import Description
from causalfx.report.summary import Summary
from causalfx.results import curve_views
from causalfx.results.common import Reported, estimates_table, key_name
from causalfx.results.curve_tests import curve_tests, shared_doses
from causalfx.results.diagnostics import Diagnostics
from causalfx.results.dose_search import optimum_rows, threshold_row
from causalfx.results.fitted import Fitted
from causalfx.results.sensitivity import Sensitivity, curve_sensitivity
from causalfx.results.stages import Stages
from causalfx.rows import Array

DEFAULT_DOSES = 50


class DoseResponse(Reported):
    """A dose-response curve. Printing it prints its summary.

    Tables have key columns, then `estimate`, `std_error`, `conf_low` and `conf_high`. For the
    flexible methods `std_error` includes an allowance for the bias of smoothing.

    Attributes
    ----------
    nobs : int
        The number of rows used.
    warnings : tuple of str
        The reasons for care that the summary lists.

    Examples
    --------
    >>> from causalfx import datasets, dose_response
    >>> case = datasets.simulate("kink", 500)
    >>> fit = dose_response(case.formula, case.data)
    >>> list(fit.conf_int(at=[0, 1]))
    ['dose', 'estimate', 'std_error', 'conf_low', 'conf_high']
    """

    def __init__(
        self, about: Description, method: Any, fits: list[Fitted], notes: list[str]
    ) -> None:
        self._about, self._method, self._fits = about, method, fits
        self.nobs = about.nobs
        self.warnings = tuple(notes)

    def predict(self, at: Any = None) -> pd.Series:
        """The mean outcome if everyone received each dose.

        Parameters
        ----------
        at : number, sequence, dict or DataFrame, optional
            Doses, in the units of the treatment's column. By default, the middle 95% of them.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> fit.predict([0, 1]).index.tolist()
        [0.0, 1.0]
        """
        table = self.conf_int(at=at)
        keys = list(table.columns[: table.columns.get_loc("estimate")])
        return table.set_index(keys)["estimate"].rename(self._about.outcome)

    def conf_int(
        self, *, at: Any = None, level: float = 0.95, uniform: bool = False
    ) -> pd.DataFrame:
        """The curve with its intervals.

        Parameters
        ----------
        at : number, sequence, dict or DataFrame, optional
            As for `predict`.
        level : float
            The coverage.
        uniform : bool
            Give a band that covers at all these doses at once.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> band = fit.conf_int(at=[-1, 0, 1], uniform=True)
        >>> bool((band.conf_low <= fit.conf_int(at=[-1, 0, 1]).conf_low).all())
        True
        """
        keys, scores = self._across(lambda fit: self._at(fit, at), Fitted.scores)
        return self._means_table(keys, scores, level, uniform)

    def slope(self, *, at: Any = None, level: float = 0.95, uniform: bool = False) -> pd.DataFrame:
        """The change in the mean outcome for each unit of the dose.

        With several doses there is a row for each, named in `slope_in`.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> bool(fit.slope(at=1.5).estimate[0] > fit.slope(at=-1.5).estimate[0])
        True
        """
        self._need_smooth("slope()")
        tables, parts = [], []
        for column, treatment in enumerate(self._about.treatments):
            keys, slopes = self._across(
                lambda fit: self._at(fit, at), lambda fit, doses, c=column: fit.slopes(doses, c)
            )
            named = {"slope_in": treatment.name} if len(self._about.treatments) > 1 else {}
            tables.append(pd.DataFrame(keys | named))
            parts.append(slopes)
        keys = dict(pd.concat(tables, ignore_index=True).items())
        return estimates_table(keys, Estimates.stack(parts), level, uniform)

    def average_slope(self, *, level: float = 0.95) -> pd.DataFrame:
        """The slope, averaged over the observed doses above any jump at the lowest one.

        It comes from a fit that is smoothed less than the curve, since an average cancels noise
        but not shrinkage.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> bool(fit.average_slope().p_value[0] < 0.05)
        True
        """
        self._need_smooth("average_slope()")
        names = [treatment.name for treatment in self._about.treatments]
        keys = {"slope_in": names * len(self._fits)} if len(names) > 1 else {}
        keys |= self._by_key([len(names)] * len(self._fits))
        return estimates_table(keys, Estimates.stack([f.average_slopes for f in self._fits]), level)

    def contrast(
        self, at: Any, *, versus: Any, scale: str = "difference", level: float = 0.95
    ) -> pd.DataFrame:
        """The mean outcome at `at` against the mean at `versus`.

        Parameters
        ----------
        at, versus : number, label, sequence or dict
            `versus` is one dose, or one for each of `at`.
        scale : {"difference", "ratio", "odds_ratio"}
            The p-value is of a difference of 0, or of a ratio of 1.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> fit.contrast(1, versus=0)[["dose", "versus", "scale"]].values.tolist()
        [[1.0, 0.0, 'difference']]
        """
        check_option("scale", scale, ["difference", "ratio", "odds_ratio"])
        if scale == "odds_ratio" and self._fits[0].curve.link.bounds() != (0, 1):
            raise CausalfxError(
                "An odds ratio needs a 0/1 outcome. Use scale='ratio' or 'difference'."
            )
        if scale != "difference" and self._about.logged:
            raise CausalfxError(
                f"{self._about.outcome} is a logarithm, and a ratio of logarithms means nothing. "
                "Exponentiate the difference for a ratio of geometric means, or fit the outcome "
                "itself for a ratio of means."
            )
        first = self._fits[0].doses
        asked, reference = first.read(at), first.read(versus)
        if len(reference) not in (1, len(asked)):
            raise DataError("versus= takes one dose, or as many as there are in at=.")

        def compared(fit: Fitted, doses: Array) -> Estimates:
            base = np.broadcast_to(fit.doses.read(versus), doses.shape)
            return _on_scale(fit.means(doses), scale) - _on_scale(fit.means(base), scale)

        keys, contrasts = self._across(lambda fit: fit.doses.read(at), compared)
        references = first.keys(
            np.tile(np.broadcast_to(reference, asked.shape), (len(self._fits), 1))
        )
        keys |= {
            "versus" if len(references) == 1 else f"versus_{n}": v for n, v in references.items()
        }
        keys["scale"] = scale
        if scale != "difference":
            return estimates_table(keys, contrasts, level, back=(_bounded_exp, np.abs))
        return estimates_table(keys, contrasts, level, bounds=self._fits[0].curve.link.bounds(1))

    def differences(
        self, *, at: Any = None, versus: Any = None, level: float = 0.95, uniform: bool = False
    ) -> pd.DataFrame:
        """With `by=`, each level's curve less that of the level `versus`, by default the first.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> nhefs = datasets.load("nhefs")
        >>> by_sex = dose_response("wt82_71 ~ treat(qsmk) + age", nhefs, by="sex")
        >>> by_sex.differences()[["qsmk", "sex", "versus"]].values.tolist()
        [[0, 1, 0], [1, 1, 0]]
        """
        if self._about.encoder.by is None:
            raise CausalfxError(
                "differences() compares the curves of by=. For doses use contrast()."
            )
        levels = [fit.level for fit in self._fits]
        if versus is not None and versus not in levels:
            raise DataError(f"by= has no level {versus!r}. {suggestion(versus, levels)}")
        base = self._fits[0 if versus is None else levels.index(versus)]
        doses = (
            shared_doses(self._fits, self._at(base, None)) if at is None else base.doses.read(at)
        )
        keys, gaps = self._across(
            lambda fit: doses[:0] if fit is base else doses if at is None else fit.doses.read(at),
            lambda fit, own: (fit.means(doses) - base.means(doses))[: len(own)],
        )
        return estimates_table(
            keys | {"versus": base.level}, gaps, level, uniform, bounds=base.curve.link.bounds(1)
        )

    def optimum(self, *, goal: str = "max", level: float = 0.95) -> pd.DataFrame:
        """The best supported dose, and the range of doses that no other is clearly better than.

        `mean` is the outcome there, and `note` says if the best may lie beyond the data.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> fit.optimum().note[0]
        'the best dose may be higher than the data can show'
        """
        check_option("goal", goal, ["max", "min"])
        rows = [
            row
            for fit in self._fits
            for row in optimum_rows(fit, 1 if goal == "max" else -1, level)
        ]
        names = [treatment.name for treatment in self._about.treatments]
        keys = {"treatment": names * len(self._fits)} | self._by_key(
            [len(names)] * len(self._fits), ["treatment"]
        )
        return pd.concat([pd.DataFrame(keys), pd.DataFrame(rows)], axis=1)

    def threshold(self, value: float, *, level: float = 0.95) -> pd.DataFrame:
        """The lowest dose at which the mean reaches `value`, and the doses at which it may.

        If it is not reached, `estimate` is missing and `note` says so.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> fit.threshold(100).note[0][:19]
        'not reached between'
        """
        self._need_smooth("threshold()")
        check_level(level)
        if len(self._about.treatments) > 1 or not isinstance(value, Real) or not np.isfinite(value):
            raise CausalfxError("threshold() takes one finite value, and a fit with one dose.")
        rows = pd.DataFrame([threshold_row(fit, float(value), level) for fit in self._fits])
        keys = self._by_key([1] * len(rows)) | {"mean": [value] * len(rows)}
        return pd.concat([pd.DataFrame(keys), rows], axis=1)

    def tests(self) -> pd.DataFrame:
        """Tests that the curve is flat, that it is straight, and that by='s curves are parallel.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> fit.tests().index.tolist()
        ['flat', 'linear']
        """
        return curve_tests(self._about, self._fits)

    def diagnostics(self, *, at: Any = None) -> Diagnostics:
        """Overlap, balance, and how well and how firmly the first stage fits.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> list(fit.diagnostics().balance)
        ['covariate', 'before', 'after']
        """
        return Diagnostics.of_curves(self._about, self._fits, self._method, at)

    def sensitivity(
        self, at: Any = None, *, versus: Any = None, level: float = 0.95
    ) -> Sensitivity:
        """How strong an unmeasured confounder must be to explain an estimate away.

        That estimate is the contrast of `at` with `versus`. By default it is the average slope,
        or each level against the control.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> bool(0 < fit.sensitivity().table.robustness_value[0] < 1)
        True
        """
        return curve_sensitivity(self._about, self._fits, at, versus, level)

    def stages(self) -> Stages:
        """The pseudo-outcomes of a two-stage fit, and the smoothers that competed for them.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> round(float(fit.stages().candidates.weight.sum()), 6)
        1.0
        """
        return Stages(self._about, self._fits)

    def summary(self, *, at: Any = None, level: float = 0.95) -> Summary:
        """The question, the rows, the method, the curve, its tests, and what it assumes.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> print(fit.summary().title)
        What would the average of y be if everyone received the same dose?
        """
        keys, scores = self._across(lambda fit: self._at(fit, at, 7), Fitted.scores)
        table = self._means_table(keys, scores, level, uniform=False)
        effects = None
        if levels := self._about.treatments[0].levels:
            effects = self.contrast(levels[1:], versus=levels[0], level=level)
        return curve_views.summarise(
            self._about, self._fits, table, effects, self.tests(), self.warnings, level
        )

    def plot(self, ax: Any = None, *, level: float = 0.95) -> Any:
        """Draw the curve, its intervals and band, and where the doses lie. Returns the Axes.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> fit.plot().get_xlabel()
        'dose'
        """
        check_level(level)
        return curve_views.plot(ax, self._about, self._fits, level)

    def _means_table(
        self, keys: dict[str, Any], predictors: Estimates, level: float, uniform: bool
    ) -> pd.DataFrame:
        family = self._fits[0].curve.link
        back = family.mean, family.variance
        return estimates_table(
            keys, predictors, level, uniform, p_values=False, back=back, bounds=family.bounds()
        )

    def _at(self, fit: Fitted, at: Any, count: int = DEFAULT_DOSES) -> Array:
        return (
            fit.doses.grid(count, rounded=count < DEFAULT_DOSES)
            if at is None
            else fit.doses.read(at)
        )

    def _across(
        self, doses_of: Callable[[Fitted], Array], estimate: Callable[..., Estimates]
    ) -> tuple[dict[str, Any], Estimates]:
        """Key columns and estimates, for the curves one after another."""
        doses = [doses_of(fit) for fit in self._fits]
        keys = {key_name(n): v for n, v in self._fits[0].doses.keys(np.vstack(doses)).items()}
        estimates = Estimates.stack([estimate(fit, own) for fit, own in zip(self._fits, doses)])
        return keys | self._by_key([len(own) for own in doses]), estimates

    def _by_key(self, sizes: list[int], taken: Collection[str] = ()) -> dict[str, Any]:
        by = self._about.encoder.by
        levels = [fit.level for fit, size in zip(self._fits, sizes) for _ in range(size)]
        return {key_name(by.column, taken): levels} if by else {}

    def _need_smooth(self, question: str) -> None:
        if (first := self._about.treatments[0]).levels:
            raise CausalfxError(
                f"{question} needs a continuous dose, and {first.name} is taken as levels. Use "
                f"contrast({first.levels[1]!r}, versus={first.levels[0]!r})."
            )


def _bounded_exp(logs: Array) -> Array:
    return np.exp(np.minimum(logs, 700))


def _on_scale(means: Estimates, scale: str) -> Estimates:
    if scale == "difference":
        return means
    mean, odds = means.value, scale == "odds_ratio"
    if np.any(mean <= 1e-12 * means.std_error) or (odds and np.any(mean >= 1)):
        raise DataError(
            f"A ratio needs means that are positive{' and under 1' * odds}, but they run from "
            f"{mean.min():.3g} to {mean.max():.3g}. Use scale='difference'."
        )
    rest = 1 - mean if odds else 1.0
    return means.mapped(np.log(mean / rest), 1 / (mean * rest))

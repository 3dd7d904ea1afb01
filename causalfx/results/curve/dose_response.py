"""The result of dose_response()."""

from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfx.core.curves.coefficients import Coefficients
from causalfx.core.inference.estimates import Estimates, check_level
from causalfx.data.rows import Array
from causalfx.errors import CausalfxError, DataError, check_option, suggestion
from causalfx.formula.design import Description
from causalfx.report.labels import Labels
from causalfx.report.summary import Summary
from causalfx.results import labelled
from causalfx.results.checks.diagnostics import Diagnostics
from causalfx.results.checks.sensitivity import Sensitivity, curve_sensitivity
from causalfx.results.common import FROM_LOGS, Reported, estimates_table, key_name
from causalfx.results.curve import views
from causalfx.results.curve.dose_search import optimum_rows, threshold_row
from causalfx.results.curve.fitted import Fitted
from causalfx.results.curve.shift import shifted
from causalfx.results.curve.stages import Stages
from causalfx.results.curve.tests import curve_tests, shared_doses
from causalfx.results.model import terms_table
from causalfx.results.panel import need_both_arms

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
            Doses, in the units of the treatment's column. By default, round ones across the
            middle 95% of them.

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
        return self._means_table(lambda fit: self._at(fit, at), level, uniform)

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

    def average_effect(self, *, level: float = 0.95) -> pd.DataFrame:
        """The one number for a table.

        For a dose it is the slope of the partially linear model, for each unit of what is written
        in ``treat()``: with a logarithm on both sides, an elasticity. It weights most the rows
        whose dose the covariates predict least. For levels it is each against the control.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> fit.average_effect().estimate.round(1).tolist()
        [0.4]
        """
        if self._about.treatments[0].levels:
            return self.contrast(level=level).drop(columns="scale")
        return self._slopes_table([fit.average_effects() for fit in self._fits], level)

    def shift(
        self, by: float | None = None, *, times: float | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """How the mean outcome would change if everyone's own dose were moved.

        It needs far less overlap than the curve. `note` says what the estimate rests on.

        Parameters
        ----------
        by, times : float
            What to add to each dose, or what to multiply it by. Give one of the two.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> fit.shift(0.5).note[0][:13]
        'doubly robust'
        """
        self._need_smooth("shift()")
        self._need_our_model("shift()")
        given = times if by is None else by
        valid = (by is None) != (times is None) and isinstance(given, Real) and np.isfinite(given)
        if not valid or (times is not None and times <= 0) or len(self._about.treatments) > 1:
            raise CausalfxError(
                "shift() takes a fit of one dose, and one number: what to add, as in shift(-5), or "
                "a positive factor, as in shift(times=0.9)."
            )
        parts, notes = zip(*(shifted(fit, by or 0.0, times or 1.0) for fit in self._fits))
        keys = self._by_key([1] * len(parts), ["note"])
        bounds = self._fits[0].curve.family.bounds(1)
        return estimates_table(keys, Estimates.side_by_side(parts), level, bounds=bounds).assign(
            note=notes
        )

    def model(self, *, level: float = 0.95) -> pd.DataFrame:
        """What was adjusted for: the outcome model's terms, with their degrees of freedom.

        For `linear` and `ipw` it is the table of coefficients.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> data = datasets.simulate("kink").data
        >>> dose_response("y ~ treat(dose) + x1", data, method="linear").model().term.tolist()
        ['Intercept', 'dose', 'x1']
        """
        tables = []
        for fit in self._fits:
            if each := [own for one in fit.imputations if (own := one.curve.coefficients)]:
                own = Coefficients.pooled(each)
                tables.append(estimates_table({"term": own.names}, own.estimates, level))
            else:
                self._need_our_model("model()")
                tables.append(terms_table(fit.nuisances.model, self._about))
        keys = pd.DataFrame(self._by_key(list(map(len, tables)), ["term", "df"]))
        return pd.concat([keys, pd.concat(tables, ignore_index=True)], axis=1)

    def average_slope(self, *, level: float = 0.95) -> pd.DataFrame:
        """The slope of the curve that is drawn, averaged over the observed doses.

        A jump has no slope. If the curve may have one, a `note` says that it is left out.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> bool(fit.average_slope().p_value[0] < 0.05)
        True
        """
        self._need_smooth("average_slope()")
        table = self._slopes_table([fit.average_slopes() for fit in self._fits], level)
        notes = [_jumps_left_out(fit) for fit in self._fits for _ in self._about.treatments]
        return table.assign(note=notes) if any(notes) else table

    def _slopes_table(self, slopes: list[Estimates], level: float) -> pd.DataFrame:
        names = [treatment.name for treatment in self._about.treatments]
        keys = {"slope_in": names * len(self._fits)} if len(names) > 1 else {}
        keys |= self._by_key([len(names)] * len(self._fits))
        return estimates_table(keys, Estimates.side_by_side(slopes), level)

    def contrast(
        self, at: Any = None, *, versus: Any = None, scale: str = "difference", level: float = 0.95
    ) -> pd.DataFrame:
        """The mean outcome at `at` against the mean at `versus`.

        Parameters
        ----------
        at, versus : number, label, sequence or dict
            `versus` is one dose, or one for each of `at`. For levels, `versus` defaults to the
            control, and `at` to every other level.
        scale : {"difference", "ratio", "odds_ratio"}
            The p-value is of a difference of 0, or of a ratio of 1.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> fit.contrast(1, versus=0)[["dose", "versus", "scale"]].values.tolist()
        [[1.0, 0.0, 'difference']]
        """
        self._check_scale(scale)
        first = self._fits[0].doses
        if levels := first.first.levels:
            versus = levels[0] if versus is None else versus
            if at is None:
                given = first.first.show(first.read(versus)[:, 0])
                at = [each for each in levels if each not in given]
        if at is None or versus is None:
            raise CausalfxError(
                "Name both doses, as in contrast(10, versus=0), or use average_effect()."
            )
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
        return self._compared(keys | {"scale": scale}, contrasts, scale, level)

    def differences(
        self,
        *,
        at: Any = None,
        versus: Any = None,
        scale: str = "difference",
        level: float = 0.95,
        uniform: bool = False,
    ) -> pd.DataFrame:
        """With `by=`, each level's curve against that of the level `versus`, by default the first.

        `scale` is as for `contrast`.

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
        self._check_scale(scale)
        levels = [fit.level for fit in self._fits]
        if versus is not None and versus not in levels:
            raise DataError(f"by= has no level {versus!r}. {suggestion(versus, levels)}")
        base = self._fits[0 if versus is None else levels.index(versus)]
        doses = (
            shared_doses(self._fits, self._at(base, None)) if at is None else base.doses.read(at)
        )
        reference = _on_scale(base.means(doses), scale)
        keys, gaps = self._across(
            lambda fit: doses[:0] if fit is base else doses if at is None else fit.doses.read(at),
            lambda fit, own: (_on_scale(fit.means(doses), scale) - reference)[: len(own)],
        )
        return self._compared(keys | {"versus": base.level}, gaps, scale, level, uniform)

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

        For two treatments with levels, `no_interaction` tests that their effects add up.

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
        need_both_arms(self._fits[0].study, "diagnostics()")
        return Diagnostics.of_curves(self._about, self._fits, self._method, at)

    def sensitivity(
        self, at: Any = None, *, versus: Any = None, level: float = 0.95
    ) -> Sensitivity:
        """How strong an unmeasured confounder must be to explain an estimate away.

        That estimate is the contrast of `at` with `versus`. By default it is `average_effect()`.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> bool(0 < fit.sensitivity().table.robustness_value[0] < 1)
        True
        """
        need_both_arms(self._fits[0].study, "sensitivity()")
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
        table = self._means_table(
            lambda fit: fit.table_doses() if at is None else fit.doses.read(at), level, False
        )
        effects = self.average_effect(level=level)
        summary = views.summarise(
            self._about, self._fits, table, effects, self.tests(), self.warnings, level
        )
        return self._rewordable(summary, at=at, level=level)

    def plot(
        self, ax: Any = None, *, level: float = 0.95, labels: Mapping[str, str] | None = None
    ) -> Any:
        """Draw the curve, its intervals and band, and where the doses lie. Returns the Axes.

        Examples
        --------
        >>> from causalfx import datasets, dose_response
        >>> fit = dose_response("y ~ treat(dose) + x1 + x2", datasets.simulate("kink").data)
        >>> fit.plot().get_xlabel()
        'dose'
        """
        check_level(level)
        shown = self._shown(labels)
        return views.plot(ax, shown._about, shown._fits, level)

    def _relabelled(self, labels: Labels) -> Self:
        return self._with(
            _about=labelled.description(self._about, labels),
            _fits=[labelled.curve(fit, labels) for fit in self._fits],
            warnings=tuple(map(labels, self.warnings)),
        )

    def _means_table(
        self, doses_of: Callable[[Fitted], Array], level: float, uniform: bool
    ) -> pd.DataFrame:
        keys, predictors = self._across(doses_of, lambda fit, doses: fit.on_link_scale(doses))
        family = self._fits[0].curve.family
        back = family.mean, family.variance
        return estimates_table(
            keys, predictors, level, uniform, p_values=False, back=back, bounds=family.bounds()
        )

    def _at(self, fit: Fitted, at: Any) -> Array:
        return fit.doses.grid(DEFAULT_DOSES, rounded=True) if at is None else fit.doses.read(at)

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

    def _check_scale(self, scale: str) -> None:
        check_option("scale", scale, ["difference", "ratio", "odds_ratio"])
        if scale == "odds_ratio" and self._fits[0].curve.family.bounds() != (0, 1):
            raise CausalfxError(
                "An odds ratio needs a 0/1 outcome. Use scale='ratio' or 'difference'."
            )
        if scale != "difference" and self._about.logged:
            raise CausalfxError(
                f"{self._about.outcome} is a logarithm, and a ratio of logarithms means nothing. "
                "Exponentiate the difference for a ratio of geometric means, or fit the outcome "
                "itself for a ratio of means."
            )

    def _compared(
        self, keys: dict[str, Any], gaps: Estimates, scale: str, level: float, uniform: bool = False
    ) -> pd.DataFrame:
        if scale != "difference":
            return estimates_table(keys, gaps, level, uniform, back=FROM_LOGS)
        bounds = self._fits[0].curve.family.bounds(1)
        return estimates_table(keys, gaps, level, uniform, bounds=bounds)

    def _need_our_model(self, question: str) -> None:
        if not self._method.takes_learner or self._fits[0].study.learner is not None:
            raise CausalfxError(
                f"{question} needs the built-in outcome model, which this fit does not use. Fit "
                "again with the default method and no learner=."
            )

    def _need_smooth(self, question: str) -> None:
        if (first := self._about.treatments[0]).levels:
            raise CausalfxError(
                f"{question} needs a continuous dose, and {first.name} is taken as levels. Use "
                f"contrast({first.levels[1]!r}, versus={first.levels[0]!r})."
            )


def _jumps_left_out(fit: Fitted) -> str:
    doses = fit.doses
    if fit.curve.as_written or (doses.atom is None and len(doses.ranges[0]) == 1):
        return ""
    where = "across a gap" if doses.atom is None else f"at {doses.first.name} = {doses.atom:g}"
    return f"leaves out any jump {where}; average_effect() includes it"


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

"""One curve of a result, with what is needed to question it in the user's units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalfx.core.curves.curve import Curve, CurveSet
from causalfx.core.inference.estimates import Estimates
from causalfx.core.inference.sandwich import noise_of
from causalfx.core.nuisance.nuisances import Nuisances
from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array
from causalfx.formula.design import Description
from causalfx.results.curve.doses import Doses

TABLE_DOSES = 7
MOST_MOVEMENT = 0.45  # the share of a curve's that may lie between two rows of a table


@dataclass(frozen=True)
class Fitted:
    curves: CurveSet
    number: int
    level: Any  # of `by`, or None
    doses: Doses
    study: Study  # with the subsample as its only rows
    nuisances: Nuisances
    count: int

    @staticmethod
    def each(
        about: Description,
        levels: Array,
        studies: list[Study],
        nuisances: list[Nuisances],
        curves: list[Curve],
    ) -> list[Fitted]:
        """`levels` numbers the level of `by` of each row of the subsample."""
        together, by, fits = CurveSet.of(curves), about.encoder.by, []
        for number, (study, own, curve) in enumerate(zip(studies, nuisances, curves)):
            level = about.encoder.levels.labels[by][number] if by else None
            treatments = tuple(t.among(levels == number) if by else t for t in about.treatments)
            doses = replace(
                Doses.of(treatments, study.sample.subsample, own),
                raw=curve.as_written,
                context=f"Where {by.column} is {level!r}: " if by else "",
                domain=curve.domain,
            )
            fits.append(
                Fitted(
                    together, number, level, doses, study.on_subsample(), own, study.sample.count
                )
            )
        return fits

    @property
    def curve(self) -> Curve:
        return self.curves.curves[self.number]

    @property
    def imputations(self) -> tuple[Fitted, ...]:
        """The fits that this one pools, or itself."""
        return (self,)

    def on_link_scale(self, doses: Array, *, for_test: bool = False) -> Estimates:
        return self.curves.on_link_scale(self.number, self.doses.to_curve(doses), for_test=for_test)

    def means(self, doses: Array) -> Estimates:
        means = self.on_link_scale(doses).through(self.curve.family)
        if self.curve.as_written:  # the contrasts of a regression are those of its coefficients
            return means
        return replace(means, value=np.clip(means.value, *self.curve.family.bounds()))

    def table_doses(self) -> Array:
        """A few round doses, with more wherever most of the curve's movement lies between two."""
        grid = self.doses.grid(TABLE_DOSES, rounded=True)
        if self.doses.first.levels or grid.shape[1] > 1 or len(self.doses.ranges[0]) > 1:
            return grid
        fine = np.linspace(*self.doses.ranges[0][0], 400)
        moved = np.r_[0, np.abs(np.diff(self.means(fine[:, None]).value)).cumsum()]
        for _ in range(2):
            edges = np.unique(np.clip([fine[0], *grid[:, 0], fine[-1]], fine[0], fine[-1]))
            steps = np.diff(np.interp(edges, fine, moved))
            if not len(steps) or steps[place := np.argmax(steps)] <= MOST_MOVEMENT * moved[-1]:
                break
            grid = np.union1d(grid, self.doses.between(edges[place], edges[place + 1], 4))[:, None]
        return grid

    def test_means(self, doses: Array) -> Estimates:
        """Of the undersmoothed fit, and never clipped."""
        scores = self.on_link_scale(doses, for_test=True)
        return scores if self.curve.family.linear else scores.through(self.curve.family)

    def slopes(self, doses: Array, column: int, *, as_treated: bool = False) -> Estimates:
        """For each unit of the dose's column, or `as_treated` of what is written in treat()."""
        below, above, step = self.doses.around(doses, column)
        if as_treated:
            step = (self.doses.to_core(above) - self.doses.to_core(below))[:, column]
        return self.curves.slopes(
            self.number, self.doses.to_curve(below), self.doses.to_curve(above), step
        )

    def average_slopes(self, *, as_treated: bool = False) -> Estimates:
        """One for each treatment. The observed doses are a sample, which adds to the error."""
        (nodes, node), rows = self.doses.nodes, self.doses.smooth_rows
        share = self.doses.weight[rows] / self.doses.weight[rows].sum()
        own = self.study.sample.subsample[rows]
        averages, variances, clusters = [], [], self.study.sample.schema.clusters(own)
        for column in range(nodes.shape[1]):
            slopes = self.slopes(nodes, column, as_treated=as_treated)
            averages.append(slopes.combine(np.bincount(node, share)[None]))
            influence = share * (slopes.value[node] - averages[-1].value)
            variances.append(noise_of(influence[None], own, clusters).covariance[0, 0])
        return Estimates.stack(averages).with_independent(np.array(variances))

    def average_effects(self) -> Estimates:
        """Each arm against the control, or a slope for each dose."""
        if self.doses.first.levels:
            means = self.means(self.doses.grid(0))
            return means[1:] - means[:1]
        if self.curve.slopes is not None:
            return self.curve.slopes
        # A formula as written has no jump, so the rows at the lowest dose count too.
        doses = replace(self.doses, atom=None) if self.curve.as_written else self.doses
        return replace(self, doses=doses).average_slopes(as_treated=True)

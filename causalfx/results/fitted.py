"""One curve of a result, with what is needed to question it in the user's units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from causalfx.core.curves.curve import Curve, CurveSet
from causalfx.core.inference import Estimates
from causalfx.core.problem import Problem
from causalfx.core.sandwich import sum_by
from causalfx.formula.design import Description
from causalfx.results.doses import Doses
from causalfx.rows import Array


@dataclass(frozen=True)
class Fitted:
    curves_: CurveSet
    number: int
    level: Any  # of `by`, or None
    doses: Doses
    problem: Problem  # on the pilot rows
    count: int

    @staticmethod
    def each(
        about: Description, pilot_levels: Array, problems: list[Problem], curves: list[Curve]
    ) -> list["Fitted"]:
        family, by, fits = CurveSet.of(curves), about.encoder.by, []
        for number, (problem, curve) in enumerate(zip(problems, curves)):
            level = about.encoder.levels.labels[by][number] if by else None
            treatments = about.treatments
            if by:
                treatments = tuple(t.among(pilot_levels == number) for t in treatments)
            pilot, first = problem.sample.pilot, treatments[0]
            jumps = (
                not first.levels
                and problem.basis.doses[0].atom == first.to_core(np.array([first.low]))[0]
            )
            context = f"Where {by.column} is {level!r}: " if by else ""
            doses = Doses(
                treatments,
                pilot.weight,
                pilot.unit,
                first.low if jumps else None,
                curve.raw_doses,
                context,
                () if first.levels else tuple(each.gaps for each in problem.basis.doses),
                curve.domain,
            )
            fits.append(
                Fitted(family, number, level, doses, problem.on_pilot(), problem.sample.count)
            )
        return fits

    @property
    def curve(self) -> Curve:
        return self.curves_.curves[self.number]

    def scores(self, doses: Array, for_test: bool = False) -> Estimates:
        return self.curves_.scores(self.number, self.doses.to_curve(doses), for_test)

    def means(self, doses: Array) -> Estimates:
        means = self.scores(doses).through(self.curve.link)
        if self.curve.raw_doses:  # the contrasts of a regression are those of its coefficients
            return means
        return replace(means, value=np.clip(means.value, *self.curve.link.bounds()))

    def test_means(self, doses: Array) -> Estimates:
        """Of the cautious fit, and never clipped."""
        scores = self.scores(doses, for_test=True)
        return scores if self.curve.link.linear else scores.through(self.curve.link)

    def slopes(self, doses: Array, column: int, for_average: bool = False) -> Estimates:
        below, above, step = self.doses.around(doses, column)
        below, above = self.doses.to_curve(below), self.doses.to_curve(above)
        return self.curves_.slopes(self.number, below, above, step, for_average)

    @cached_property
    def average_slopes(self) -> Estimates:
        """One for each treatment. The observed doses are a sample, which adds to the error."""
        (nodes, node), rows = self.doses.nodes, self.doses.smooth_rows
        share = self.doses.weight[rows] / self.doses.weight[rows].sum()
        averages, variances = [], []
        for column in range(nodes.shape[1]):
            slopes = self.slopes(nodes, column, for_average=True)
            averages.append(slopes.combine(np.bincount(node, share)[None]))
            influence = share * (slopes.value[node] - averages[-1].value)
            variances.append(np.sum(sum_by(self.doses.unit[rows], influence[:, None])[1] ** 2))
        return Estimates.stack(averages).with_independent(np.array(variances))

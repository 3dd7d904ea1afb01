"""Functions of the treatment. Each basis has a line for each function, the constant first."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from causalfx.core.axes import Axis
from causalfx.core.gaps import Gaps
from causalfx.rows import Array, Sample, with_tails

ATOM_SHARE = 0.05  # the share of rows at the lowest dose from which the curve may jump there
TENSOR_RANK = 3
RANK = 18  # at 1,000 rows


def _stack(lines: list[Array], out: Array | None) -> Array:
    return np.concatenate([np.atleast_2d(line) for line in lines], out=out)


@dataclass(frozen=True)
class ArmBasis:
    """A constant and the arms' indicators, centred so that no arm is special."""

    arms: int

    def __call__(self, dose: Array, out: Array | None = None) -> Array:
        indicators = (dose[:, 0] == np.arange(self.arms)[:, None]) - 1 / self.arms
        return _stack([np.ones(len(dose)), 2 * indicators[int(self.arms == 2) :]], out)

    @property
    def kinds(self) -> Array:
        return np.array(["constant"] + ["line"] * (self.arms - (self.arms == 2)))

    def exact(self, dose: Array) -> Array:
        return self(dose).T

    def anchors(self) -> Array:
        return np.arange(self.arms, dtype=float)[:, None]


@dataclass(frozen=True)
class LineBasis:
    """A constant and the standardised dose, for effects that are described by a slope."""

    centre: float
    scale: float
    limits: Array

    def __call__(self, dose: Array, out: Array | None = None) -> Array:
        tame = np.clip(dose[:, 0], *self.limits)
        return _stack([np.ones(len(dose)), (tame - self.centre) / self.scale], out)

    @property
    def kinds(self) -> Array:
        return np.array(["constant", "line"])


class ConstantBasis:
    """For models with no treatment in them."""

    def __call__(self, dose: Array, out: Array | None = None) -> Array:
        return _stack([np.ones(len(dose))], out)

    @property
    def kinds(self) -> Array:
        return np.array(["constant"])


@dataclass(frozen=True)
class Dose:
    """One continuous treatment: its line, its warped line, its jumps, and bends."""

    column: int
    axis: Axis
    limits: Array
    centre: Array  # of the raw and the warped dose
    scale: Array
    atom: float | None
    gaps: Gaps

    @staticmethod
    def fit(column: int, values: Array, ends: Array, fences: Array, rank: int) -> "Dose":
        gaps, limits = Gaps.find(with_tails(values, ends)), ends[[0, -1]]
        at_floor = np.sum(values == fences[0])
        # Where every value is common, as with whole numbers, the lowest is not a special one.
        usual = np.median(np.unique(values, return_counts=True)[1])
        jumps = at_floor >= max(ATOM_SHARE * len(values), 2 * usual, 10)
        jumps &= fences[0] not in gaps.starts
        closed = gaps.close(values)
        smooth = closed[values > fences[0]] if jumps else closed
        axis = Axis.fit(smooth, gaps.close(limits), rank, 4096)
        both = np.vstack([closed, axis.warp(closed)])
        return Dose(
            column, axis, limits, both.mean(1), both.std(1), fences[0] if jumps else None, gaps
        )

    def scales(self, values: Array) -> Array:
        """The standardised dose, and beneath it the warped one if that differs."""
        values = self.gaps.close(values)
        both = (np.vstack([values, self.axis.warp(values)]).T - self.centre) / self.scale
        return both.T[: 1 + self.axis.warp.bent]

    def fill(self, values: Array, exact: bool, out: Array) -> None:
        lines = [self.scales(values)] + ([] if self.atom is None else [2.0 * (values <= self.atom)])
        outer = np.delete(np.arange(len(self.gaps) + 1), self.gaps.main)
        lines.append(2.0 * (self.gaps.segment(values) == outer[:, None]))
        _stack(lines, out[: -self.axis.rank])
        if exact:
            out[-self.axis.rank :] = self.axis.exact(self.gaps.close(values))
        else:
            self.axis.look_up(self.gaps.close(values), out[-self.axis.rank :])

    @property
    def kinds(self) -> list[str]:
        lines = ["line", "warped"][: 1 + self.axis.warp.bent]
        jump = ["jump"] * (self.atom is not None) + ["segment"] * len(self.gaps)
        return lines + jump + ["bend"] * 3 + ["wiggle"] * (self.axis.rank - 3)

    def spread(self, places: Array) -> Array:
        """Doses at `places` between 0 and 1 along the warped range, above any jump."""
        low, high = self.axis.warp(self.gaps.close(self.limits))
        closed = self.axis.warp.inverse(low + (high - low) * np.maximum(places, 1e-6))
        return self.gaps.reopen(closed)


@dataclass(frozen=True)
class CurveBasis:
    """Smooth functions of one to three doses, with low-rank products of each pair."""

    doses: tuple[Dose, ...]

    @staticmethod
    def fit(sample: Sample) -> "CurveBasis":
        values = sample.pilot.dose.T
        # Bias outgrows noise unless the basis grows with the rows.
        rank = int(np.clip(RANK * (sample.count / 1000) ** 0.15, 10, 44) / len(values) ** 0.7)
        limits, fences = sample.layout.dose_tails.T, sample.layout.dose_fences
        return CurveBasis(
            tuple(Dose.fit(i, v, limits[i], fences[i], rank) for i, v in enumerate(values))
        )

    def __call__(self, dose: Array, out: Array | None = None, exact: bool = False) -> Array:
        out = np.empty((len(self.kinds), len(dose))) if out is None else out
        out[0], end, leading = 1, 1, []
        for each in self.doses:
            start, end = end, end + len(each.kinds)
            each.fill(dose[:, each.column], exact, out[start:end])
            leading.append([start, *range(end - each.axis.rank, end)[:TENSOR_RANK]])
        for first, second in combinations(leading, 2):
            start, end = end, end + len(first) * len(second)
            out[start:end] = (out[first][:, None] * out[second]).reshape(end - start, -1)
        return out

    def exact(self, dose: Array) -> Array:
        """The basis at doses to report, with a line for each dose."""
        return self(dose, exact=True).T

    @cached_property
    def kinds(self) -> Array:
        own = [kind for each in self.doses for kind in each.kinds]
        pair = ["product"] + ["surface"] * ((TENSOR_RANK + 1) ** 2 - 1)
        return np.array(["constant", *own, *pair * len(list(combinations(self.doses, 2)))])

    def anchors(self) -> Array:
        """Doses whose values pin down a curve in this basis."""
        size = len(self.kinds)
        places: Array
        if len(self.doses) == 1:
            places = np.linspace(0, 1, size + size // 2)[:, None]
        else:  # an evenly scattered sequence, since a grid would be too large
            steps = np.sqrt([2, 3, 5])[: len(self.doses)]
            places = np.arange(1, 4 * size + 1)[:, None] * steps % 1
        anchors = np.column_stack([each.spread(p) for each, p in zip(self.doses, places.T)])
        for column, each in enumerate(self.doses):
            for value in [each.atom] * (each.atom is not None) + [
                *each.gaps.starts,
                *each.gaps.ends,
            ]:
                on_atom = anchors[-1 if len(self.doses) == 1 else -size // 4 :].copy()
                on_atom[:, column] = value
                anchors = np.vstack([on_atom, anchors])
        return anchors


def projection(basis: ArmBasis | CurveBasis) -> Array:
    """From values at the anchors to coefficients."""
    return np.linalg.pinv(basis.exact(basis.anchors()), rcond=1e-9)


def coefficients(project: Array, values: Array) -> Array:
    """Apply a projection about the values' mean, so that a large offset costs no precision."""
    coef = project @ (values - values.mean())
    coef[0] += values.mean()
    return coef


DoseBasis = ArmBasis | LineBasis | ConstantBasis | CurveBasis

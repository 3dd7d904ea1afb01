"""Functions of the treatment. Each basis has a line for each function, the constant first."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from causalfx.core.axes import Axis
from causalfx.rows import Array, Sample

ATOM_SHARE = 0.05  # the share of rows at the lowest dose from which the curve may jump there
TENSOR_RANK = 3
RANK = 18  # at 1,000 rows


@dataclass(frozen=True)
class ArmBasis:
    """A constant and the arms' indicators, centred so that no arm is special."""

    arms: int

    def __call__(self, dose: Array) -> Array:
        indicators = (dose[:, 0] == np.arange(self.arms)[:, None]) - 1 / self.arms
        return np.vstack([np.ones(len(dose)), 2 * indicators[int(self.arms == 2) :]])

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

    def __call__(self, dose: Array) -> Array:
        return np.vstack([np.ones(len(dose)), (dose[:, 0] - self.centre) / self.scale])

    @property
    def kinds(self) -> Array:
        return np.array(["constant", "line"])


class ConstantBasis:
    """For models with no treatment in them."""

    def __call__(self, dose: Array) -> Array:
        return np.ones((1, len(dose)))

    @property
    def kinds(self) -> Array:
        return np.array(["constant"])


@dataclass(frozen=True)
class Dose:
    """One continuous treatment: its line, its warped line, a jump at its floor, and bends."""

    column: int
    axis: Axis
    limits: Array
    centre: Array  # of the raw and the warped dose
    scale: Array
    atom: float | None

    @staticmethod
    def fit(column: int, values: Array, limits: Array, rank: int) -> "Dose":
        values = np.clip(values, *limits)
        at_floor = np.sum(values == limits[0])
        # Where every value is common, as with whole numbers, the lowest is not a special one.
        usual = np.median(np.unique(values, return_counts=True)[1])
        jumps = at_floor >= max(ATOM_SHARE * len(values), 2 * usual, 10)
        axis = Axis.fit(values[values > limits[0]] if jumps else values, limits, rank, 4096)
        both = np.vstack([values, axis.warp(values)])
        return Dose(column, axis, limits, both.mean(1), both.std(1), limits[0] if jumps else None)

    def scales(self, values: Array) -> Array:
        """The standardised dose, and beneath it the warped one if that differs."""
        both = (np.vstack([values, self.axis.warp(values)]).T - self.centre) / self.scale
        return both.T[: 1 + self.axis.warp.bent]

    def __call__(self, values: Array, exact: bool) -> Array:
        jump = [] if self.atom is None else [2.0 * (values <= self.atom)]
        bends = self.axis.exact(values) if exact else self.axis.look_up(values)
        return np.vstack([self.scales(values), *jump, bends])

    @property
    def kinds(self) -> list[str]:
        lines = ["line", "warped"][: 1 + self.axis.warp.bent]
        jump = ["jump"] * (self.atom is not None)
        return lines + jump + ["bend"] * 3 + ["wiggle"] * (self.axis.rank - 3)

    def spread(self, places: Array) -> Array:
        """Doses at `places` between 0 and 1 along the warped range, above any jump."""
        low, high = self.axis.warp(self.limits)
        return self.axis.warp.inverse(low + (high - low) * np.maximum(places, 1e-6))


@dataclass(frozen=True)
class CurveBasis:
    """Smooth functions of one to three doses, with low-rank products of each pair."""

    doses: tuple[Dose, ...]

    @staticmethod
    def fit(sample: Sample) -> "CurveBasis":
        values = sample.pilot.dose.T
        # Bias outgrows noise unless the basis grows with the rows.
        rank = int(np.clip(RANK * (sample.count / 1000) ** 0.2, 10, 56) / len(values) ** 0.7)
        limits = sample.layout.dose_limits
        return CurveBasis(tuple(Dose.fit(i, v, limits[i], rank) for i, v in enumerate(values)))

    def __call__(self, dose: Array, exact: bool = False) -> Array:
        """While fitting, wild doses count as the nearest tame one."""
        own = [
            each(values if exact else np.clip(values, *each.limits), exact)
            for each, values in zip(self.doses, dose.T)
        ]
        leading = [
            np.vstack([part[0], part[-each.axis.rank :][:TENSOR_RANK]])
            for each, part in zip(self.doses, own)
        ]
        products = [(a[:, None] * b).reshape(-1, len(dose)) for a, b in combinations(leading, 2)]
        return np.vstack([np.ones(len(dose)), *own, *products])

    def exact(self, dose: Array) -> Array:
        """The basis at doses to report, with a line for each dose."""
        return self(dose, exact=True).T

    @property
    def kinds(self) -> Array:
        own = [kind for each in self.doses for kind in each.kinds]
        pair = ["product"] + ["surface"] * ((TENSOR_RANK + 1) ** 2 - 1)
        return np.array(["constant", *own, *pair * len(list(combinations(self.doses, 2)))])

    def anchors(self) -> Array:
        """Doses whose values pin down a curve in this basis."""
        size = len(self.kinds)
        if len(self.doses) == 1:
            places = np.linspace(0, 1, size + size // 2)[:, None]
        else:  # an evenly scattered sequence, since a grid would be too large
            steps = np.sqrt([2, 3, 5])[: len(self.doses)]
            places = np.arange(1, 4 * size + 1)[:, None] * steps % 1
        anchors = np.column_stack([each.spread(p) for each, p in zip(self.doses, places.T)])
        for column, each in enumerate(self.doses):
            if each.atom is not None:
                on_atom = anchors[: 1 if len(self.doses) == 1 else size // 4].copy()
                on_atom[:, column] = each.atom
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

"""Bases of the treatment: for arms, for a slope, and for a curve in one to three doses."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import linalg

from causalfx.core.model.dose import Dose
from causalfx.core.model.terms import (
    CURVATURE,
    DOUBTFUL,
    DOUBTFUL_MODIFIER,
    MAIN,
    ROUGH,
    UNPENALISED,
    Functions,
    Prior,
    Term,
    TreatmentBasis,
    product,
)
from causalfx.data.rows import Array, Rows, Sample

RANK = 18  # of a dose's spline at 1,000 rows
SMOOTHEST = 3  # of its functions, which have a variance of their own and may be modified


class GridBasis(TreatmentBasis):
    """A basis in which a curve is reported."""

    def grid(self) -> Array:
        """Treatments whose means pin down a curve in this basis."""
        raise NotImplementedError

    def exact(self, dose: Array) -> Array:
        """The basis at doses to report, with a row for each."""
        return self(dose).T

    def projection(self) -> Array:
        """From values on the grid to coefficients."""
        return np.linalg.pinv(self.exact(self.grid()), rcond=1e-9)


def coefficients(projection: Array, values: Array) -> Array:
    """Apply a projection about the values' mean, so that a large offset costs no precision."""
    coef = projection @ (values - values.mean())
    coef[0] += values.mean()
    return coef


@dataclass(frozen=True)
class ArmBasis(GridBasis):
    """Orthogonal contrasts between the arms, so that no arm is special."""

    values: Array  # of each function in each arm

    @staticmethod
    def fit(sample: Sample) -> ArmBasis:
        rows, arms = sample.subsample, sample.schema.arms
        contrasts = np.sqrt(2) * linalg.helmert(arms)
        centre = contrasts @ np.bincount(rows.arm, rows.weight, arms) / rows.weight.sum()
        return ArmBasis(np.vstack([np.ones(arms), contrasts - centre[:, None]]))

    def __call__(self, dose: Array) -> Array:
        return self.values[:, dose[:, 0].astype(np.intp)]

    @property
    def size(self) -> int:
        return len(self.values)

    def terms(self) -> list[Term]:
        return [*super().terms(), Term(treatment=self.modifiable()[0], prior=UNPENALISED)]

    def modifiable(self) -> list[Functions]:
        return [self.functions("arms", slice(1, None))]

    def grid(self) -> Array:
        return np.arange(self.size, dtype=float)[:, None]


@dataclass(frozen=True)
class LineBasis(TreatmentBasis):
    """Each standardised dose, for effects that are slopes. Outlying doses get their own means."""

    centre: Array
    scale: Array
    fences: Array
    outlying: Array  # whether any row lies below each lower fence, and above each upper one

    @staticmethod
    def fit(sample: Sample) -> LineBasis:
        fences, (low, *_, high) = sample.schema.dose_fences.T, sample.schema.dose_tails
        doses = np.clip(sample.subsample.dose, *fences)
        return LineBasis(
            doses.mean(0), doses.std(0), fences, np.r_[low < fences[0], high > fences[1]]
        )

    def winsorised(self, rows: Rows) -> Array:
        return np.clip(rows.dose, *self.fences)

    def __call__(self, dose: Array) -> Array:
        lines = (np.clip(dose, *self.fences) - self.centre) / self.scale
        beyond = np.c_[dose < self.fences[0], dose > self.fences[1]][:, self.outlying]
        return np.vstack([np.ones(len(dose)), lines.T, beyond.T])

    @property
    def size(self) -> int:
        return 1 + len(self.centre) + self.outlying.sum()

    def terms(self) -> list[Term]:
        return [
            *super().terms(),
            Term(treatment=self.functions("linear", slice(1, None)), prior=UNPENALISED),
        ]

    def modifiable(self) -> list[Functions]:
        return [self.functions("linear", slice(1, 1 + len(self.centre)))]


@dataclass(frozen=True)
class CurveBasis(GridBasis):
    """Smooth functions of one to three doses, with low-rank products of each pair."""

    doses: tuple[Dose, ...]

    @staticmethod
    def fit(sample: Sample) -> CurveBasis:
        schema, count = sample.schema, sample.subsample.dose.shape[1]
        # Bias outgrows noise unless the basis grows with the rows.
        rank = int(np.clip(RANK * (sample.count / 1000) ** 0.15, 10, 44) / count**0.7)
        parts = zip(sample.subsample.dose.T, schema.dose_tails.T, schema.dose_fences)
        return CurveBasis(tuple(Dose.fit(column, *part, rank) for column, part in enumerate(parts)))

    def __call__(self, dose: Array, *, exact: bool = False) -> Array:
        parts, leading = [np.ones((1, len(dose)))], []
        for each in self.doses:
            values = dose[:, each.column]
            scales, spline = each.scales(values), each.smooth(values, exact=exact)
            parts += [scales, each.jumps(values), spline]
            leading.append([scales[:1], spline[:SMOOTHEST]])
        parts += [product(np.vstack(a), np.vstack(b)) for a, b in combinations(leading, 2)]
        return np.concatenate(parts)

    def exact(self, dose: Array) -> Array:
        return self(dose, exact=True).T

    def _parts(self) -> list[tuple[str, int, Prior]]:
        """The kind, the width and the prior of each run of functions."""
        parts = [("constant", 1, UNPENALISED)]
        for each in self.doses:
            parts += [
                ("linear", 1, UNPENALISED),
                ("log scale", int(each.spline.warp.bent), MAIN),
                ("jump", int(each.atom is not None), DOUBTFUL),
                ("beyond a gap", len(each.gaps), UNPENALISED),
                ("spline", SMOOTHEST, CURVATURE),
                ("fine spline", each.spline.rank - SMOOTHEST, ROUGH),
            ]
        for _ in combinations(self.doses, 2):
            parts += [
                ("product", 1, MAIN),
                ("surface", (SMOOTHEST + 1) ** 2 - 1, DOUBTFUL_MODIFIER),
            ]
        return [part for part in parts if part[1]]

    @property
    def size(self) -> int:
        return sum(width for _, width, _ in self._parts())

    def among(self, *kinds: str) -> Array:
        """Which functions are of these kinds."""
        return np.concatenate([[kind in kinds] * width for kind, width, _ in self._parts()])

    def terms(self) -> list[Term]:
        terms, start = super().terms(), 1
        for kind, width, prior in self._parts()[1:]:
            functions = self.functions(kind, slice(start, start + width))
            terms.append(Term(treatment=functions, prior=prior, confusable=prior == CURVATURE))
            start += width
        return terms

    def modifiable(self) -> list[Functions]:
        # A skewed dose's slope is best known on its warped scale, where no row is far out.
        skewed = np.roll(self.among("log scale"), -1)
        slopes = self.among("linear", "log scale") & ~skewed
        parts = {"linear": slopes, "spline": self.among("spline"), "jump": self.among("jump")}
        return [
            self.functions(kind, which)
            for kind, which in (parts | {"raw": skewed}).items()
            if which.any()
        ]

    def grid(self) -> Array:
        places: Array
        if len(self.doses) == 1:
            places = np.linspace(0, 1, self.size + self.size // 2)[:, None]
        else:  # an evenly scattered sequence, since a mesh would be too large
            steps = np.sqrt([2, 3, 5])[: len(self.doses)]
            places = np.arange(1, 4 * self.size + 1)[:, None] * steps % 1
        grid = np.column_stack([each.spread(p) for each, p in zip(self.doses, places.T)])
        others = grid[: 1 if len(self.doses) == 1 else self.size // 4]
        for each in self.doses:
            is_own = np.arange(len(self.doses)) == each.column
            grid = np.vstack([*(np.where(is_own, edge, others) for edge in each.edges()), grid])
        return grid


def reporting_basis(sample: Sample) -> TreatmentBasis:
    if not sample.subsample.dose.size:
        return TreatmentBasis()
    return ArmBasis.fit(sample) if sample.schema.arms else CurveBasis.fit(sample)


def effect_basis(sample: Sample) -> TreatmentBasis:
    """For one number in each group: a difference between arms, a slope, or a plain mean."""
    if sample.schema.arms:
        return ArmBasis.fit(sample)
    return LineBasis.fit(sample) if sample.subsample.dose.size else TreatmentBasis()

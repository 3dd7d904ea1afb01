"""The second stage: kernel ridge regression of pseudo-outcomes on the dose.

Pseudo-outcomes arrive as coefficients on the dose basis, together with their precision, so the
smoother knows where they are well determined. One eigendecomposition serves each kernel's whole
path of penalties.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from causalfx.core.model.treatment import CurveBasis
from causalfx.data.rows import Array

LENGTHS = (0.3, 0.7, 1.5)  # in standard deviations of the dose
KNEES = np.linspace(-1.5, 1.5, 16)  # where a line may break, in standard deviations
RISES = (0.1, 0.5, 1.2)  # how far from its middle an S-shaped curve levels off
SHAPE_ODDS = 9.0  # of all the broken lines, and of all the S-shaped curves, against another kernel
SIGNALS = (0.7, 300)  # of the weakest candidate over the noise, and of the strongest over the data
PENALTIES = 16
SPLITS = 40


class Kernel(NamedTuple):
    name: str
    values: Array  # on the grid
    odds: float = 1.0  # its prior weight
    cornered: bool = False


def smoothed_columns(basis: CurveBasis) -> Array:
    """The functions that the second stage shrinks: all but the constant and the jumps."""
    return np.flatnonzero(~basis.among("constant", "jump", "beyond a gap"))


def _kernels(basis: CurveBasis, grid: Array) -> Iterator[Kernel]:
    """Candidate kernels on the grid: smooth and rough, on each plausible scale of the dose."""
    own = [each.scales(values) for each, values in zip(basis.doses, grid.T)]
    raw = np.column_stack([forms[0] for forms in own])
    if any(len(forms) > 1 for forms in own):
        other = np.column_stack([forms[-1] for forms in own])
    else:  # effects that saturate are smooth in the logarithm
        low, high = raw.min(0), raw.max(0)
        logs = np.log((raw - low) / (high - low) + 0.05)
        other = logs / logs.std(0) * raw.std(0)
    for scale, points in (("", raw), (", log scale", other)):
        line, distance = points @ points.T, cdist(points, points)
        yield Kernel(f"line{scale}", line)
        yield Kernel(f"parabola{scale}", (3 + line) ** 2)
        rough = np.sqrt(3) * distance / 2
        shapes = {f"Gaussian {size}": np.exp(-0.5 * (distance / size) ** 2) for size in LENGTHS}
        for name, kernel in (shapes | {"Matern 3/2": (1 + rough) * np.exp(-rough)}).items():
            yield Kernel(name + scale, kernel)
    for knee in KNEES if len(own) == 1 else ():
        below, above = np.minimum(raw - knee, 0), np.maximum(raw - knee, 0)
        values = below @ below.T + above @ above.T
        yield Kernel(f"broken line {knee:+.1f}", values, SHAPE_ODDS / len(KNEES), cornered=True)
    for middle, rise in product(KNEES[::2] + 0.1, RISES) if len(own) == 1 else ():
        curve = np.tanh((raw - middle) / rise)
        odds = SHAPE_ODDS * rise / sum(RISES) / len(KNEES[::2])
        values = curve @ curve.T + 0.1 * raw @ raw.T
        yield Kernel(f"S-shape {middle:+.1f}, width {rise}", values, odds)


@dataclass(frozen=True)
class Candidates:
    """Every kernel and penalty, in coordinates where the pseudo-outcomes have unit noise."""

    observed: Array  # the pseudo-outcomes
    directions: Array  # for each kernel, its eigenvectors
    signal: Array  # for each kernel and penalty, the prior variance along each
    to_coef: Array  # for each kernel, from the eigenvectors' weights to the basis
    amplitude: Array
    names: Array
    odds: Array  # each kernel's prior weight
    cornered: Array

    @staticmethod
    def of(basis: CurveBasis, precision: Array, score: Array) -> Candidates:
        """`score` is the precision times the pseudo-outcomes, which exists even in gaps."""
        grid, own = basis.grid(), smoothed_columns(basis)
        sizes, axes = np.linalg.eigh(precision)
        known = sizes > 1e-11 * sizes.max()
        root = axes[:, known] * np.sqrt(sizes[known])
        observed = score @ axes[:, known] / np.sqrt(sizes[known])
        project = basis.projection()[own]
        names, matrices, odds, cornered = map(np.array, zip(*_kernels(basis, grid)))
        priors = project @ matrices @ project.T
        values, directions = np.linalg.eigh(root.T @ priors @ root)
        values = np.maximum(values, 0)
        path = np.geomspace(SIGNALS[0], SIGNALS[1] * (observed @ observed + 1), PENALTIES)
        amplitude = path / (values[:, -1:] + 1e-200)
        signal = amplitude[:, :, None] * values[:, None, :]
        to_coef = priors @ root @ directions
        return Candidates(observed, directions, signal, to_coef, amplitude, names, odds, cornered)

    def fits(self) -> Array:
        """Each candidate's coefficients."""
        rotated = (self.observed @ self.directions)[:, None, :]
        weights = self.amplitude[:, :, None] * rotated / (1 + self.signal)
        return weights @ self.to_coef.transpose(0, 2, 1)

    def evidence_weights(self) -> Array:
        """Each candidate's posterior probability."""
        rotated = (self.observed @ self.directions)[:, None, :]
        deviance = np.sum(np.log1p(self.signal) + rotated**2 / (1 + self.signal), axis=-1)
        return softmax(np.log(self.odds)[:, None] - deviance / 2)

    def proxy_weights(self, rng: np.random.Generator) -> Array:
        """The share of splits in which each candidate, fitted on one half, is nearest the other.

        The two halves' pseudo-outcomes are the whole sample's plus and minus a normal draw.
        """
        noise = rng.standard_normal((SPLITS, len(self.observed)))
        half, proxy = ((self.observed + s * noise) @ self.directions for s in (1, -1))
        kept = self.signal / (1 + self.signal)
        risk = kept**2 @ (half**2).transpose(0, 2, 1) - 2 * kept @ (half * proxy).transpose(0, 2, 1)
        wins = np.bincount(risk.reshape(-1, SPLITS).argmin(0), minlength=self.amplitude.size)
        return wins.reshape(self.amplitude.shape) / SPLITS

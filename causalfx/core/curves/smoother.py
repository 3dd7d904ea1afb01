"""The second stage: kernel ridge regression of pseudo-outcomes on the dose.

Pseudo-outcomes arrive as coefficients on the dose basis, together with their precision, so the
smoother knows where they are well determined. One eigendecomposition serves each kernel's whole
path of penalties.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from causalfx.core.dose_basis import CurveBasis, projection
from causalfx.rows import Array

LENGTHS = (0.25, 0.4, 0.7, 1.2, 2.2)
TRENDS = (0, 10)  # the weight of a straight line that is added to a kernel
KNEES = np.linspace(-1.5, 1.5, 16)  # where a line may break or jump, in standard deviations
SIMPLE_ODDS = 4.0  # the prior weight of a line or a parabola, against 1 for most other kernels
KNEE_ODDS = 9.0  # of all the broken lines together
STEP_ODDS = 2.0  # likewise
ADAPTIVE_ODDS = 0.2  # less, since that kernel has already seen the pseudo-outcomes
PENALTIES = 16
SPLITS = 40

Kernel = tuple[str, float, Array]  # a name, a prior weight, and the values at the anchors


def smoothed_columns(basis: CurveBasis) -> Array:
    """The functions that the second stage shrinks: all but the constant and the jumps."""
    return np.flatnonzero(~np.isin(basis.kinds, ["constant", "jump", "segment"]))


def _kernels(basis: CurveBasis, anchors: Array) -> Iterator[Kernel]:
    """Candidate kernels at the anchors: smooth and rough, on each plausible scale of the dose."""
    own = [each.scales(values) for each, values in zip(basis.doses, anchors.T)]
    raw = np.column_stack([forms[0] for forms in own])
    if any(len(forms) > 1 for forms in own):
        other = np.column_stack([forms[-1] for forms in own])
    else:  # effects that saturate are smooth in the logarithm
        low, high = raw.min(0), raw.max(0)
        logs = np.log((raw - low) / (high - low) + 0.05)
        other = logs / logs.std(0) * raw.std(0)
    for scale, points in (("", raw), (", log scale", other)):
        line, distance = points @ points.T, cdist(points, points)
        yield f"line{scale}", SIMPLE_ODDS, line
        yield f"parabola{scale}", SIMPLE_ODDS, (3 + line) ** 2
        rough = np.sqrt(3) * distance / 2
        shapes = {f"Gaussian {size}": np.exp(-0.5 * (distance / size) ** 2) for size in LENGTHS}
        for name, kernel in (shapes | {"Matern 3/2": (1 + rough) * np.exp(-rough)}).items():
            for trend in TRENDS:
                yield f"{name}{' + line' * bool(trend)}{scale}", 1.0, kernel + trend * (raw @ raw.T)
    for knee in KNEES if len(own) == 1 else ():
        below, above = np.minimum(raw - knee, 0), np.maximum(raw - knee, 0)
        yield f"broken line {knee:+.1f}", KNEE_ODDS / len(KNEES), below @ below.T + above @ above.T
        step = np.clip((raw - knee) / 0.1, -1, 1)  # as wide as the knees are apart
        yield f"step {knee:+.1f}", STEP_ODDS / len(KNEES), step @ step.T + raw @ raw.T


def _adaptive_kernel(places: Array, curve: Array) -> Kernel:
    """A spline that is rough where `curve` bends, and stiff elsewhere, as in trend filtering."""
    line = np.c_[np.ones(len(places)), places]
    hinges = np.maximum(places[:, None] - places[1:-1], 0)
    hinges -= line @ np.linalg.lstsq(line, hinges)[0]
    turns = np.abs(np.diff(np.diff(curve) / np.diff(places)))
    bends = hinges * (turns + 0.03 * turns.max() + 1e-12) @ hinges.T
    straight = np.outer(places, places)
    kernel = bends / np.trace(bends) + 3 * straight / np.trace(straight)
    return "adaptive spline", ADAPTIVE_ODDS, kernel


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

    @staticmethod
    def of(basis: CurveBasis, precision: Array, pull: Array) -> "Candidates":
        """`pull` is the precision times the pseudo-outcomes, which exists even in gaps."""
        anchors, own = basis.anchors(), smoothed_columns(basis)
        sizes, axes = np.linalg.eigh(precision)
        known = sizes > 1e-11 * sizes.max()
        root = axes[:, known] * np.sqrt(sizes[known])
        observed = pull @ axes[:, known] / np.sqrt(sizes[known])
        under = partial(Candidates._under, projection(basis)[own], root, observed)
        fixed = under(*_kernels(basis, anchors))
        if len(basis.doses) > 1:
            return fixed
        curve = basis.exact(anchors)[:, own] @ np.tensordot(fixed.evidence_weights(), fixed.fits())
        places, first, back = np.unique(
            basis.doses[0].scales(anchors[:, 0])[-1].round(4),
            return_index=True,
            return_inverse=True,
        )
        name, odds, kernel = _adaptive_kernel(places, curve[first])
        return fixed + under((name, odds, kernel[np.ix_(back, back)]))

    @staticmethod
    def _under(project: Array, root: Array, observed: Array, *kernels: Kernel) -> "Candidates":
        names, odds, matrices = map(np.array, zip(*kernels))
        priors = project @ matrices @ project.T
        values, directions = np.linalg.eigh(root.T @ priors @ root)
        values = np.maximum(values, 0)
        path = np.geomspace(0.1, 300 * (observed @ observed + 1), PENALTIES)
        amplitude = path / (values[:, -1:] + 1e-200)
        signal = amplitude[:, :, None] * values[:, None, :]
        to_coef = priors @ root @ directions
        return Candidates(observed, directions, signal, to_coef, amplitude, names, odds)

    def __add__(self, other: "Candidates") -> "Candidates":
        _, *parts = zip(vars(self).values(), vars(other).values())
        return Candidates(self.observed, *map(np.concatenate, parts))

    @property
    def cornered(self) -> Array:
        """Which kernels make curves with a corner."""
        return np.array([name.startswith(("broken", "step", "adaptive")) for name in self.names])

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

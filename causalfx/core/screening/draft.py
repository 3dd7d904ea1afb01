"""Features under construction on the pilot rows, and what a rough fit of them leaves over."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalfx.core import ridge
from causalfx.core.dose_basis import DoseBasis
from causalfx.core.features import Covariates, Features, Lines, Stage
from causalfx.core.screening.single_index import Extend
from causalfx.rows import Array, Sample

THRIFT = 2.0  # a high charge on freedom settles a rough fit in few steps
DOSE_ROLES = {"bend": "bend", "product": "bend", "wiggle": "wiggle", "surface": "wiggle"}


@dataclass(frozen=True)
class RoughFit:
    """Each matrix has a line for the outcome, and then one for each form of the treatment."""

    coef: Array  # on the covariates' features
    z: Array  # of those coefficients
    residuals: Array
    unmodified: Array  # the outcome's residual if the effect is taken to be the same for all
    curve: Array  # the outcome's coefficients on the treatment's functions
    roots: list[Array]  # of the coefficients' covariance, over the noise's variance
    noise: float  # the share of the outcome's variance that is left
    used: float  # the most degrees of freedom that any of the fits spent

    @property
    def signals(self) -> Array:
        """The residuals, and the outcome's times the treatment's, which finds modifiers."""
        return np.vstack([self.residuals, self.residuals[0] * self.residuals[1:]])


class Draft:
    """A feature's label names its block, and the part before the colon is the block's role."""

    def __init__(self, sample: Sample, doses: DoseBasis) -> None:
        self.rows = rows = sample.pilot
        self.weight = rows.weight * rows.weight.sum() / (rows.weight @ rows.weight)
        self.share = rows.weight / rows.weight.sum()
        self.doses, self.kinds, self.dose_values = doses, doses.kinds, doses(rows.dose)
        self.lines = Lines.fit(rows, sample.layout)
        self.stages: list[Stage] = []
        self.labels = [f"linear:{family}" for family in self.lines.families]
        self.products: dict[tuple[int, int], str] = {}
        self.shape: Array = np.zeros(0)  # a rough curve, as weights on the treatment's functions
        # The treatment's functions come first, so that a fit can use the store as it stands.
        self._store = np.empty((len(self.kinds) + len(self.labels) + 128, len(rows)))
        self._store[: len(self.kinds)] = self.dose_values
        self.means = self.lines(rows, self.values) @ self.share
        self.values[:] -= self.means[:, None]
        straight = "warped" if "warped" in self.kinds and len(rows.dose.T) == 1 else "line"
        targets = self.centred(np.vstack([rows.outcome, self.dose_values[self.kinds == straight]]))
        self.targets = targets / np.maximum(targets.std(1), 1e-300)[:, None]

    @property
    def values(self) -> Array:
        """Of the covariates' features."""
        return self._store[len(self.kinds) : len(self.kinds) + len(self.labels)]

    def centred(self, values: Array) -> Array:
        return values - (values @ self.share)[:, None]

    def _spare(self, count: int) -> Array:
        end = len(self.kinds) + len(self.labels)
        if end + count > len(self._store):
            self._store = np.vstack([self._store[:end], np.empty((count + 128, len(self.rows)))])
        return self._store[end : end + count]

    def preview(self, stage: Stage) -> tuple[Array, Array]:
        """A stage's centred values, which last until the next call, and their means."""
        new = self._spare(stage.size)
        stage.fill(self.values, self.rows, new)
        means = new @ self.share
        new -= means[:, None]
        return new, means

    def add(self, stage: Stage, *labels: str) -> Array:
        """Append a stage, with one label for all its features or one for each."""
        self.means = np.concatenate([self.means, self.preview(stage)[1]])
        self.stages.append(stage)
        self.labels += list(labels) * (stage.size if len(labels) == 1 else 1)
        return np.arange(len(self.labels) - stage.size, len(self.labels))

    def cross(self, columns: Any, dose_columns: Any, label: str) -> None:
        """Add the products of these features of the covariates and of the dose."""
        self.products |= {(int(d), int(c)): label for d in dose_columns for c in columns}

    def features(self) -> Features:
        products = sorted(self.products)
        right, left = np.array(products, dtype=int).reshape(-1, 2).T
        labels = [f"{DOSE_ROLES.get(kind, 'line')}:{kind}" for kind in self.kinds]
        labels += self.labels + [self.products[pair] for pair in products]
        numbers: dict[str, int] = {}
        block = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
        roles = np.array([label.partition(":")[0] for label in labels])
        covariates = Covariates(self.lines, tuple(self.stages), self.means)
        return Features(self.doses, covariates, left, right, block, roles, self.shape)

    def _design(self, features: Features) -> Array:
        spare = self._spare(len(features.left))
        np.multiply(self.values[features.left], self.dose_values[features.right], out=spare)
        return self._store[: len(features.block)]

    def extender(self, fit: RoughFit, line: int) -> Extend:
        """How features would fare if they joined one target's fit, which must be up to date."""
        values, residual = self._design(self.features()), fit.residuals[line]
        noise = residual @ self.targets[line] / self.weight.sum()

        def extend(new: Array) -> tuple[Array, float]:
            weighted = new * self.weight
            known = fit.roots[line] @ (values @ weighted.T)
            gram, cross = weighted @ new.T - known.T @ known, new @ residual
            coef = ridge.solve(gram, cross, np.full(len(new), 1 / noise))
            return coef, coef @ cross / max(noise - coef @ cross / self.weight.sum(), 1e-3 * noise)

        return extend

    def fit(self) -> RoughFit:
        features = self.features()
        values, roots = self._design(features), []
        gram, cross = ridge.gram(values, self.weight), values @ (self.targets * self.weight).T
        everything = np.arange(len(values))
        coef, z, used = *np.zeros((2, len(self.targets), len(values))), 0.0
        for line, target in enumerate(self.targets):
            own = np.r_[0, everything[features.covariate_part]] if line else everything
            square, count = self.weight @ target**2, self.weight.sum()
            moments = ridge.Moments(gram[own][:, own], cross[own, line], square, count)
            steps = 2 if line else 5  # the outcome's fit goes on to shape features of its own
            prior = ridge.tune(moments, features.block[own], steps=steps, thrift=THRIFT)
            inverse = ridge.inverse_root(moments.gram, prior.ratio)
            roots.append(np.zeros((len(own), len(values))))
            roots[-1][:, own] = inverse
            variance = np.einsum("ij,ij->j", inverse, inverse)
            coef[line, own] = inverse.T @ (inverse @ moments.cross)
            z[line, own] = np.abs(coef[line, own]) / np.sqrt(prior.noise * variance)
            used = max(used, float(np.sum(1 - variance / prior.ratio)))
        residuals = (self.targets - coef @ values) * self.weight
        part, noise = features.covariate_part, residuals[0] @ self.targets[0] / self.weight.sum()
        unmodified = residuals[0] + coef[0, part.stop :] @ values[part.stop :] * self.weight
        return RoughFit(
            coef[:, part],
            z[:, part],
            residuals,
            unmodified,
            coef[0, : part.start],
            roots,
            noise,
            used,
        )

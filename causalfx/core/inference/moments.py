"""Solve the moment condition sum(weight * (score - estimate * mass)) = 0, group by group."""

from dataclasses import dataclass, replace

import numpy as np

from causalfx.core.inference.estimates import Estimates, matrix_root
from causalfx.core.inference.sandwich import Meat, Noise, effective_units, inflation
from causalfx.data.clusters import Clusters
from causalfx.data.rows import Array

UNSEEN_EVENTS = 3
MANY_EVENTS = 10  # from which a sample's own variance can be trusted


def event_sums(weights: Array, outcome: Array) -> Array:
    """What `continuity_correction` needs, from the rows' weights in each of some means."""
    return np.array(
        [
            np.sum(part, axis=-1)
            for part in (weights, weights**2, weights * outcome, (weights * outcome) ** 2)
        ]
    )


def continuity_correction(sums: Array, size: float) -> Array:
    """The variance of a few more events than a weighted sum shows, after Agresti and Coull.

    An arm with no events has no sample variance, yet its risk may be 3 / n.
    """
    weight, square, events, event_square = sums
    seen = events**2 / (event_square + 1e-300)
    return (
        UNSEEN_EVENTS * (size * square / (weight + 1e-300)) ** 2 / (1 + (seen / MANY_EVENTS) ** 2)
    )


@dataclass(frozen=True)
class MomentSums:
    """One pass's sums for several estimates. Those of separate chunks add up.

    Scores are summed about a rough `centre`, so that a large offset costs no precision.
    """

    centre: Array
    totals: Array  # of score, mass, squared mass and extra variance, for each estimate
    meat: Meat
    events: Array  # for each estimate and arm

    @staticmethod
    def of(
        centre: Array,
        score: Array,
        mass: Array,
        weight: Array,
        *,
        clusters: Clusters,
        extra_variance: Array | float = 0.0,
        events: Array | None = None,
    ) -> MomentSums:
        """Each estimate has its own scores, or its own weights."""
        score, mass = np.broadcast_arrays((score - centre[:, None] * mass) * weight, mass * weight)
        extra = np.broadcast_to(extra_variance * weight**2, mass.shape)
        totals = np.array([score.sum(1), mass.sum(1), np.sum(mass**2, axis=1), extra.sum(1)])
        events = np.zeros((4, len(centre), 0)) if events is None else events
        return MomentSums(centre, totals, Meat.of(np.vstack([score, mass]), clusters), events)

    def __add__(self, other: MomentSums) -> MomentSums:
        return MomentSums(
            self.centre,
            self.totals + other.totals,
            self.meat + other.meat,
            self.events + other.events,
        )

    def solve(self, event_size: float = 0.0) -> tuple[Array, Noise, Array]:
        """The estimates, their sampling covariance, and the degrees of freedom of each."""
        score, mass, mass_square, extra = self.totals
        shift, size = score / mass, len(mass)
        bread = np.hstack([np.eye(size), -np.diag(shift)]) / mass[:, None]
        count = np.maximum(mass**2 / mass_square, 2)

        def by_cluster(sums: Array) -> tuple[Array, float]:
            shares = sums[:, size:] / mass
            count[:] = np.clip([effective_units(column) for column in shares.T], 2, count)
            return sums @ bread.T * inflation(shares), count.min() - 1

        noise = self.meat.sandwich(
            bread * inflation(1 / count)[:, None], count.min() - 1, by_cluster
        )
        extra = extra + continuity_correction(self.events, event_size).sum(1)
        noise = replace(noise, covariance=noise.covariance + np.diag(extra / mass**2))
        return self.centre + shift, noise, (count - 1) * noise.df / (count.min() - 1)

    def estimates(self, event_size: float = 0.0) -> Estimates:
        values, noise, df = self.solve(event_size)
        return Estimates(values, matrix_root(noise.covariance), df)

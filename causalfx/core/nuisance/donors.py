"""Which rows might lend their value of a covariate to a row that lacks it, given its others."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from causalfx.core.model import ridge
from causalfx.data.rows import Array

OFFERS = 8  # for each gap
MOST_DUMMIES = 50
HEAPED = 0.2  # the share of rows at one value, from which a number is matched as labels are


@dataclass(frozen=True)
class Covariate:
    features: Array  # the commonest labels' dummies, or a number's normal score and its square
    gaps: Array
    ranked: Array  # the other rows, in the order of their values
    continuous: bool

    @staticmethod
    def of(values: Array, absent: Array) -> Covariate:
        """`values` are floats, or the numbers of levels."""
        present = np.flatnonzero(~absent)
        ranked = present[np.argsort(values[present], kind="stable")]
        distinct, counts = np.unique(ordered := values[ranked], return_counts=True)
        if values.dtype.kind != "f":
            dummies = values == distinct[np.argsort(-counts)[:MOST_DUMMIES], None]
            return Covariate(1.0 * dummies, np.flatnonzero(absent), ranked, False)
        rank = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")
        score = special.ndtri((rank + 1) / (2 * len(ordered) + 2))
        continuous = bool(counts.max() < HEAPED * len(ordered))
        return Covariate(
            np.array([score, score**2 / 4]), np.flatnonzero(absent), ranked, continuous
        )

    def by_regression(self, own: Array, left: Array, weight: Array, noise: Array) -> Array:
        """The observed rows whose scores are nearest to draws from a normal model.

        Matching would leave the tails too thin, just where gaps may be commonest.
        """
        spread = np.sqrt(np.average(left[0] ** 2, weights=weight))
        scores = (own - left)[0, self.gaps] + spread * special.ndtri(noise)
        places = (special.ndtr(scores) * len(self.ranked)).astype(int)
        return self.ranked[np.minimum(places, len(self.ranked) - 1)]

    def by_matching(self, predicted: Array, weight: Array, noise: Array, order: Array) -> Array:
        """Rows with a like prediction, whose own values may be imputed. `order` breaks ties."""
        predicted = predicted - predicted.mean(1, keepdims=True)
        leading = np.linalg.eigh(predicted @ predicted.T)[1][:, -1] @ predicted
        order, reach = np.lexsort([order, leading.round(9)]), int(2 * np.sqrt(len(weight)))
        total, place = np.r_[0, np.cumsum(weight[order])], np.argsort(order)[self.gaps]
        low, high = total[np.clip([place - reach, place + reach + 1], 0, len(weight))]
        return order[np.searchsorted(total[1:-1], low + noise * (high - low))]


def offers(
    covariates: list[Covariate], donors: Array, weight: Array, rng: np.random.Generator
) -> Iterator[tuple[int, Array]]:
    """For each covariate with gaps, some donors for each gap. `donors` are the present ones.

    One inverse gives the ridge regression of every covariate on all the others.
    """
    weight = weight * rng.exponential(size=len(weight))  # a Bayesian bootstrap
    features = np.vstack([each.features[:, own] for each, own in zip(covariates, donors)])
    centred = features - np.average(features, axis=1, weights=weight, keepdims=True)
    gram = ridge.gram(centred, weight * weight.sum() / (weight @ weight))
    precision = np.linalg.inv(gram + len(gram) / 4 * np.eye(len(gram)))
    ends = np.cumsum([len(each.features) for each in covariates])
    for column, each in enumerate(covariates):
        if not len(each.gaps):
            continue
        own = slice(ends[column] - len(each.features), ends[column])
        left = np.linalg.solve(precision[own, own], precision[own]) @ centred
        noise = rng.random((OFFERS, len(each.gaps)))
        if each.continuous:
            yield column, each.by_regression(features[own], left, weight, noise)
        else:
            alike = each.by_matching(features[own] - left, weight, noise, rng.random(len(weight)))
            yield column, donors[column, alike]

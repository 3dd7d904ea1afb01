"""In large data, a measurement of the confounding that a model leaves, whatever its shape.

An estimate is a weighted sum of the outcomes, so its bias is that sum of the model's errors. The
nearest neighbours share much of a row's error and none of its noise, so their residuals stand in.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
lazy from scipy.spatial import KDTree

from causalfx.core.inference.leftover import Adjustment, lomax, posterior_share
from causalfx.core.inference.sandwich import sum_by
from causalfx.core.model.covariates import Linear, Standardised, Table, variables_of
from causalfx.core.model.fit import Model
from causalfx.data.clusters import Clusters
from causalfx.data.rows import Array, Rows, Sample, scramble

MOST_ROWS = 250_000
NEIGHBOURS = 8
SHARED = np.geomspace(0.2, 1, 25)  # how much of a row's error its neighbours may have
USUAL_SHARE = 0.02  # that is left, if there is no last step to judge by
# The last step may have finished the work, be a guide to the rest, or have missed another shape.
FINISHED, MISSED = 0.001, 0.2  # the shares that are left in the first case and the last
CHANCES = np.array([0.2, 0.7, 0.1])
DIMENSIONS = 8  # with more, no rows are near each other
PERMUTED_ROWS = 400
FOLDS = 5
DRAW_STREAM = 5


@dataclass(frozen=True)
class Metric:
    """Rows are near if they agree in the model's curved part, and in the covariates behind it."""

    model: Model
    source: Standardised
    columns: Array
    importance: Array

    @staticmethod
    def fit(model: Model, rows: Rows) -> Metric:
        """A column's importance is how far the curved part moves when it is permuted."""
        bases = (term.covariates for term in model.design.terms)
        source = next(basis.source for basis in bases if isinstance(basis, Linear))
        table = Table(rows[:: len(rows) // PERMUTED_ROWS + 1])
        columns, before = np.array(sorted(variables_of(model.rough))), _curved(model, table)
        importance = np.zeros(len(columns))
        for place, column in enumerate(columns):
            values = table[source].copy()
            values[column] = np.roll(values[column], len(table.rows) // 2)
            importance[place] = np.std(_curved(model, Table(table.rows, {source: values})) - before)
        kept = np.argsort(-importance)[:DIMENSIONS]
        return Metric(model, source, columns[kept], importance[kept])

    def points(self, table: Table) -> Array:
        own = table[self.source][self.columns] * self.importance[:, None]
        return np.vstack([own, 2 * _curved(self.model, table)])


def _curved(model: Model, table: Table) -> Array:
    curved = model.design.columns_where(lambda term: term.curved)
    return model.design.departures(table, model.coef * curved)[0]


def with_measured_leftover(sample: Sample, model: Model) -> Model:
    """A few thousand rows are too far apart, and are left to the last step alone."""
    size = model.design.treatment.size
    if sample.small or size == 1 or not model.rough:
        return model
    adjustment = Adjustment.of(model, np.eye(size - 1, len(model.coef), 1))
    expected = adjustment.beyond_last_step() if model.design.refined else USUAL_SHARE
    drawn = min(MOST_ROWS / sample.count, 1)
    bread = model.posterior.root @ adjustment.along @ model.posterior.root / drawn
    measure = partial(_measure, Metric.fit(model, sample.subsample), bread, drawn, sample.seed)
    rows, values = sample.total(measure)
    clusters, stacked = sample.schema.clusters(Rows.stack(rows)), np.hstack(values)
    (influence, residual, weight), points = stacked[:3], stacked[3:].T
    seen, variance, apart = bias_seen(influence, residual, weight, points, clusters)
    # At this shape, each scale is a root mean square.
    prior = CHANCES @ [lomax(scale, shape=3) for scale in (FINISHED, expected, MISSED)]
    return replace(model, leftover=posterior_share(seen, variance, prior, SHARED * apart))


def _measure(
    metric: Metric, bread: Array, drawn: float, seed: int, rows: Rows
) -> tuple[list[Rows], list[Array]]:
    """The rows that are drawn, with each one's part in the estimate, its residual and its place."""
    lot = scramble(rows.position, seed, DRAW_STREAM)
    model, table = metric.model, Table(rows[lot < drawn])
    if not len(table.rows):
        return [], []
    matrix = model.design(table)
    response, weight = model.working(table.rows, matrix)
    tie_breaker = 1e-6 * np.sqrt(model.posterior.noise) * lot[lot < drawn] / drawn
    values = [weight * (bread @ matrix), response - model.coef @ matrix, weight, tie_breaker]
    return [table.rows.without_covariates()], [np.vstack([*values, metric.points(table)])]


def bias_seen(
    influence: Array, residual: Array, weight: Array, points: Array, clusters: Clusters
) -> tuple[float, float, float]:
    """The bias by the neighbours' residuals, its variance, and the share that they can show.

    As far as neighbours get the same treatment, the estimate has taken their errors for its effect.
    """
    near = _neighbours(points, clusters.unit)
    parts = influence * np.average(residual[near], axis=1, weights=weight[near])
    alike = influence @ influence[near].mean(1) / (influence @ influence + 1e-300)
    centred = parts - parts.mean()
    variance = centred @ centred
    if clusters.clustered:
        variance = clusters.variance(lambda way: np.sum(sum_by(way, centred)[1] ** 2))
    return parts.sum(), float(variance), 1 - alike


def _neighbours(points: Array, unit: Array) -> Array:
    """A row shares its noise with itself and its cluster, so they are sought in other folds."""
    fold = np.unique(unit, return_inverse=True)[1] % FOLDS
    near = np.empty((len(points), NEIGHBOURS), np.intp)
    order = KDTree(points).indices  # a search is twice as fast if like rows come together
    for own in fold[order] == np.unique(fold)[:, None]:
        rows, others = order[own], order[~own]
        found = KDTree(points[others]).query(points[rows], NEIGHBOURS, eps=1, workers=-1)[1]
        near[rows] = others[found]
    return near

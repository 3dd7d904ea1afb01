"""A kernel with a learnt metric, which can approach any smooth function of several covariates.

The metric is the fits' mean gradient outer product, so directions in which nothing changes fade.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from causalfx.core.model import ridge
from causalfx.core.model.covariates import Basis, Combined, Linear, Table, variables_of
from causalfx.core.model.terms import ROUGH, Term
from causalfx.core.selection.search import LEADING, Offer, Search, Stage, proposer
from causalfx.core.selection.working import SIGNALS
from causalfx.data.rows import Array

WIDTH = 2.0  # of the data, in units of the kernel's length
TRIAL_CENTRES = 48  # of a small kernel that shows whether a large one is worth its time
TRIAL_ROWS = 700  # with fewer, a trial sees little and saves little
CENTRES = 4.5  # times the root of the number of rows
MOST_CENTRES = 450
LEARNING_ROWS = 5000
LEARNING_STEPS = 4
TILE_ROWS = 256  # whose distances from the centres stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Kernel(Combined):
    """Nystrom features of a Matern 3/2 kernel. Each adds what the centres before it cannot span."""

    kind = "kernel"

    metric: Array
    centres: Array
    whiten: Array

    @staticmethod
    def fit(source: Basis, values: Array, metric: Array, count: int) -> Kernel:
        values = _drawn_in(values)
        metric = WIDTH * metric / np.sqrt((metric @ values).var(1).sum() + 1e-300)
        points = metric @ values
        centres = points[:, _spread_out(points, count)]
        matrix = _matern(centres, centres)[0] + 1e-7 * np.eye(centres.shape[1])
        whiten = linalg.lapack.dtrtri(ridge.cholesky(matrix), lower=1)[0]
        return Kernel((source,), metric, centres, whiten)

    def evaluate(self, table: Table) -> Array:
        points = self.metric @ _drawn_in(table[self.parts[0]])
        similarity = np.empty((len(self.whiten), points.shape[1]))
        for start in range(0, points.shape[1], TILE_ROWS):
            tile = slice(start, start + TILE_ROWS)
            similarity[:, tile] = _matern(self.centres, points[:, tile])[0]
        return ridge.lower_times(self.whiten, similarity)

    def finer(self, table: Table, coef: Array) -> list[Basis]:
        """A larger kernel that gives the weaker directions more room."""
        _, sizes, axes = np.linalg.svd(self.metric)
        count = _centres(len(table.rows), 2)
        source, metric = self.parts[0], np.sqrt(sizes[:, None]) * axes
        return [Kernel.fit(source, table[source], metric, count)]


def _centres(rows: int, multiple: float = 1.0) -> int:
    return int(min(multiple * CENTRES * np.sqrt(rows), rows / 2, MOST_CENTRES))


def _drawn_in(values: Array) -> Array:
    """So that a skewed covariate's tail does not set the distances."""
    return 2 * np.arcsinh(values / 2)


def _matern(centres: Array, points: Array) -> tuple[Array, Array]:
    """The kernel, and its derivative by half the squared distance, less its sign."""
    distance = centres.T @ (-2 * points)
    distance += np.sum(centres**2, axis=0)[:, None]
    distance += np.sum(points**2, axis=0)
    np.sqrt(np.maximum(distance, 0, out=distance), out=distance)
    decay = np.exp(-distance)
    distance += 1
    distance *= decay
    return distance, decay


def _spread_out(points: Array, count: int) -> list[int]:
    """Rows that are each the farthest from those before, whatever the order of the data."""
    squares = np.sum(points**2, axis=0)
    # Centres go first where the rows are dense.
    nearness = np.exp(-squares / 2 / WIDTH**2)
    chosen, distance = [int(np.argmin(squares))], np.full(len(squares), np.inf)
    while len(chosen) < count:
        np.minimum(
            distance,
            squares + squares[chosen[-1]] - 2 * points[:, chosen[-1]] @ points,
            out=distance,
        )
        if distance.max() < 1e-6:
            break
        chosen.append(int(np.argmax(distance * nearness)))
    return chosen


@proposer(Stage.GENERAL)
def kernels(search: Search) -> Iterator[Offer]:
    pool = search.leading(2 * LEADING)
    if Kernel in search.keys or len(pool) < 2:
        return
    confounding = [t.covariates for t in search.terms if t.joint and search.shared_signal(t)]
    known = pool[np.isin(pool, list(variables_of(confounding)))]
    # Several joint terms are themselves a sign of a shape that none of them has.
    needed = len(confounding) > 1 or len(search.share) < TRIAL_ROWS
    trials = dict.fromkeys([tuple(pool[: LEADING // 2]), tuple(pool[:LEADING])], TRIAL_CENTRES)
    trials |= {tuple(known): 2 * TRIAL_CENTRES} if len(known) > 1 else {}
    if needed or any(_worth_trying(search, *trial) for trial in trials.items()):
        source = search.linear(*np.sort(pool[: max(len(known), LEADING)]))
        count = _centres(len(search.share))
        kernel = Kernel.fit(source, search.table[source], _learn_metric(search, source), count)
        # Its straight part only undoes the shrinkage of the lines.
        yield Offer(Term(kernel, prior=ROUGH), len(source.columns) / 3, Kernel, beyond=source)


def _worth_trying(search: Search, columns: tuple[int, ...], count: int) -> bool:
    source = search.linear(*np.sort(columns))
    kernel = search.remember(
        ("trial", source, count),
        lambda: Kernel.fit(source, search.table[source], np.eye(len(columns)), count),
    )
    return search.judge(Offer(Term(kernel), 1.0, beyond=source)).passed


def _learn_metric(search: Search, source: Linear) -> Array:
    """Fit what the straight lines leave of each target, and follow the fits' gradients."""
    own = source.variables()
    responses = []
    for fit in search.fits:
        curved = [
            not isinstance(t.covariates, Linear)
            and not t.treatment
            and set() < t.covariates.variables() <= own
            for t in fit.terms
        ]
        explained = (fit.posterior.coef * np.array(curved)[fit.blocks.index]) @ fit.matrix
        responses.append(fit.score / np.mean(fit.weight) + explained / np.sqrt(fit.posterior.noise))
        responses[-1] *= np.sqrt(np.mean(fit.weight))
    targets, values = np.array(responses), search.table[source]
    if len(search.share) >= LEARNING_ROWS:  # taken by their values, whatever the data's order
        some = np.lexsort([*targets, *values])[:: len(search.share) // LEARNING_ROWS + 1]
        targets, values = targets[:, some], values[:, some]
    metric = np.eye(len(values))
    for _ in range(LEARNING_STEPS):
        kernel = Kernel.fit(
            source, values, metric, min(_centres(values.shape[1]), MOST_CENTRES // 2)
        )
        points = kernel.metric @ _drawn_in(values)
        similarity, decay = _matern(kernel.centres, points)
        features = ridge.lower_times(kernel.whiten, similarity)
        features -= features.mean(1, keepdims=True)
        information, outer = features @ features.T, np.zeros_like(metric)
        ratios = SIGNALS * features.shape[1] / np.trace(information)
        for target in targets:
            score = features @ target
            ratio = ratios[
                np.argmax(ridge.Likelihood.of(information, score).log_bayes_factors(ratios))
            ]
            coef = ridge.solve(information, score, np.full(len(score), ratio)) @ kernel.whiten
            gradient = kernel.metric.T @ ((kernel.centres * coef) @ decay - (coef @ decay) * points)
            outer += gradient @ gradient.T
        sizes, axes = np.linalg.eigh(outer)
        metric = np.sqrt(np.maximum(sizes, 0))[:, None] * axes.T
    return metric

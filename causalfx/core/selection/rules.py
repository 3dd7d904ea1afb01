"""Rules such as "over 65 and poor and rural": the leaves of trees, grown a leaf at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from causalfx.core.model.covariates import Basis, Standardised, Table
from causalfx.core.model.terms import MODIFIER, ROUGH, Functions, Term
from causalfx.core.selection.search import (
    CLEAR,
    POOL,
    Offer,
    Search,
    Stage,
    proposer,
    standardised,
    strongest,
)
from causalfx.data.rows import Array

CUTS = 7  # of each, that are tried before a threshold is made exact
EXACT = 3  # how many times as wide the search is for making it so
BEAM = 12
ROOTS = 8  # covariates whose conditions all start a search
FEWEST_ROWS = 10  # whose scores can speak for a rule
DEPTH = 3  # conditions that a rule may gain at once


@dataclass(frozen=True)
class Condition:
    column: int
    sign: int
    threshold: float

    def opposite(self) -> "Condition":
        return replace(self, sign=-self.sign)

    def holds(self, covariates: Array) -> Array:
        return self.sign * covariates[self.column] > self.sign * self.threshold


Conditions = tuple[Condition, ...]


def _inside(conditions: Conditions, covariates: Array) -> Array:
    inside = np.ones(covariates.shape[1], bool)
    for condition in conditions:
        inside &= condition.holds(covariates)
    return inside


@dataclass(frozen=True, eq=False)
class Rule(Basis):
    kind = "rule"

    source: Standardised
    conditions: Conditions

    def evaluate(self, table: Table) -> Array:
        return 1.0 * _inside(self.conditions, table[self.source])[None]

    def variables(self) -> set[int]:
        return {condition.column for condition in self.conditions}


@proposer(Stage.JOINT)
def rules(search: Search) -> Iterator[Offer]:
    for without in _residuals_to_search(search, [term for term in search.terms if term.joint]):
        yield from _grown(search, search.scores(without), None)


@proposer(Stage.MODIFYING)
def modifying_rules(search: Search) -> Iterator[Offer]:
    for functions in search.modifiable[:1]:
        rivals = [t for t in search.terms if t.treatment is functions and t.covariates.variables()]
        for without in _residuals_to_search(search, rivals):
            yield from _grown(search, search.modifying_scores(functions, without)[:3], functions)


def _residuals_to_search(search: Search, rivals: list[Term]) -> list[list[Term]]:
    """A smooth term that came first can hide a rule, so the search is made without them too."""
    clear = [term for term in rivals if search.signal_to_noise(term).max() > CLEAR]
    smooth = [term for term in clear if not isinstance(term.covariates, Rule)]
    return [[], smooth] if smooth else [[]]


def _candidates(search: Search) -> tuple[list[Condition], Array]:
    """Conditions at each covariate's quantiles, and the rows in which each holds."""
    conditions = []
    for column in np.sort(search.leading(POOL)).tolist():
        ordered = np.sort(search.covariates[column])
        below = np.unique(ordered[np.arange(1, CUTS + 1) * len(ordered) // (CUTS + 1)])
        below = below[below < ordered[-1]] if below[0] < ordered[-1] else ordered[:1]
        above = ordered[np.searchsorted(ordered, below, side="right")]
        conditions += [Condition(column, 1, threshold) for threshold in (below + above) / 2]
    holds = [condition.holds(search.covariates) for condition in conditions]
    return conditions, np.array(holds, np.float32)


def _parents(search: Search) -> list[Conditions]:
    """Every row, and each admitted rule's branches: the nodes above it, and their siblings."""
    parents: list[Conditions] = [()]
    for term in search.terms:
        if isinstance(term.covariates, Rule):
            path = term.covariates.conditions
            for depth, condition in enumerate(path):
                parents += [
                    path[: depth + 1],
                    (*path[:depth], condition.opposite()),
                ]
    return list(dict.fromkeys(parents))


def _grown(search: Search, scores: Array, functions: Functions | None) -> Iterator[Offer]:
    """A beam search that adds conditions to the rules so far."""
    conditions, holds = search.remember(_candidates, lambda: _candidates(search))
    if not conditions:
        return
    covariates, either = search.covariates, conditions + [c.opposite() for c in conditions]
    scores = np.clip(standardised(scores), -5, 5)
    each, known = np.log(EXACT * len(either)), _parents(search)
    # A rule may show nothing until its second condition, so single ones are tried as parents.
    leading = search.leading(ROOTS).tolist()
    singles = [c for column in leading for c in [c for c in conditions if c.column == column][::2]]
    costs: dict[Conditions, float] = {
        (c,): each for single in singles for c in (single, single.opposite())
    }
    costs |= dict.fromkeys(known, float(np.log(len(known))))
    parents = list(costs)
    evidence: dict[Conditions, float] = {}
    for _ in range(DEPTH):
        inside = np.array([_inside(parent, covariates) for parent in parents])
        net = _child_strength(scores, inside, holds) / 2 - [[costs[p] + each] for p in parents]
        children: dict[Conditions, float] = {}
        for place in strongest(net.ravel(), 3 * BEAM, least=-2 * each):
            parent, condition = parents[place // len(either)], either[place % len(either)]
            if net.flat[place] > evidence.get(parent, -np.inf):
                costs[*parent, condition] = costs[parent] + each - np.log(2)  # in either order
                children[*parent, condition] = float(net.flat[place])
        evidence |= children
        if not (parents := _distinct(children)[:BEAM]):
            break
    for rule in _distinct(evidence)[: BEAM // 2]:
        if evidence[rule] > -1:
            basis = Rule(search.standardised, _refined(rule, covariates, scores))
            yield Offer(Term(basis, functions, MODIFIER if functions else ROUGH), costs[rule])


def _distinct(evidence: dict[Conditions, float]) -> list[Conditions]:
    """From the best down, less those that differ from a better one only in order or thresholds."""
    best: dict[frozenset, Conditions] = {}
    for rule in sorted(evidence, key=lambda rule: -round(evidence[rule], 4)):
        best.setdefault(frozenset((c.column, c.sign) for c in rule), rule)
    return list(best.values())


def _child_strength(scores: Array, inside: Array, holds: Array) -> Array:
    """For each parent, of its rows in which each condition holds, and then fails."""
    count = inside.shape[1]
    weights = np.vstack([scores, np.ones(count)]).astype(np.float32)
    in_parent = weights[:, None] * inside
    totals = in_parent.sum(2, keepdims=True)
    above = (in_parent.reshape(-1, count) @ holds.T).reshape(len(weights), len(inside), -1)
    sides = np.concatenate([above, totals - above], axis=2)
    strength = _strength(sides[:-1], sides[-1], count)
    # The fit may hold the parent and the condition already. Then only their interaction is left.
    elsewhere = (weights @ holds.T)[:, None] - above
    cells = np.array(
        [above, totals - above, elsewhere, weights.sum(1)[:, None, None] - totals - elsewhere]
    )
    sizes = np.maximum(cells[:, -1], 1e-3)
    means = cells[:, :-1] / sizes[:, None]
    contrast = means[0] - means[1] - means[2] + means[3]
    crossed = np.sum(contrast**2, axis=0) / np.sum(1 / sizes, axis=0)
    crossed *= sizes.min(0) >= FEWEST_ROWS
    splits = np.minimum(sizes[0], sizes[1]) >= 1
    return np.where(np.tile(splits, 2), np.maximum(strength, np.tile(crossed, 2)), -np.inf)


def _strength(sums: Array, sizes: Array, count: int) -> Array:
    """Squared z statistics of standardised scores in sets of these sizes, summed over targets."""
    return np.sum(sums**2, axis=0) / (
        np.maximum(sizes, FEWEST_ROWS) * np.maximum(1 - sizes / count, 0.2)
    )


def _refined(rule: Conditions, covariates: Array, scores: Array) -> Conditions:
    """Move the last few thresholds, each in turn, to their best places."""
    for moving in sorted(range(len(rule))[-DEPTH:], key=lambda place: abs(rule[place].threshold)):
        condition, others = rule[moving], rule[:moving] + rule[moving + 1 :]
        rows = np.flatnonzero(_inside(others, covariates))
        rows = rows[np.argsort(-condition.sign * covariates[condition.column, rows])]
        ordered = covariates[condition.column, rows]
        strength = _strength(
            scores[:, rows].cumsum(1), np.arange(1, len(rows) + 1), scores.shape[1]
        )
        if (distinct := np.abs(np.diff(ordered)) > 1e-6).any():
            last = np.argmax(strength[:-1] * distinct)
            exact = replace(condition, threshold=ordered[last : last + 2].mean())
            rule = (*rule[:moving], exact, *rule[moving + 1 :])
    return rule

"""Rules such as "over 65 and poor and rural": the leaves of trees, grown a leaf at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from causalfx.core.model.covariates import Basis, Stack, Standardised, Table
from causalfx.core.model.terms import CLEAR, MODIFIER, ROUGH, Functions, Term
from causalfx.core.selection.screening import MOST_OFFERS, standardised, strongest
from causalfx.core.selection.search import LEADING, POOL, Offer, Search, Stage, proposer
from causalfx.data.rows import Array

CUTS = 7  # of each covariate, that are tried before a threshold is made exact
EXACT = 3  # how many times as wide the search is for making it so
BEAM = 12
FEWEST_ROWS = 10  # whose scores can speak for a rule
MOST_SCORES = 3  # of the arms' contrasts, in which modifiers are sought
OUTLYING = 5  # standard deviations, past which a score would make a rule by itself
DEPTH = 3  # conditions that a rule may gain at once
MOVE = 0.15  # standard deviations by which a fitted threshold may be off


@dataclass(frozen=True)
class Condition:
    column: int
    sign: int
    threshold: float

    def opposite(self) -> Condition:
        return replace(self, sign=-self.sign)

    def holds(self, covariates: Array) -> Array:
        return self.sign * covariates[self.column] > self.sign * self.threshold


type Conditions = tuple[Condition, ...]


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

    def finer(self, table: Table, coef: Array) -> list[Basis]:
        """Its neighbours: with a condition or two fewer, or with one threshold moved a little."""
        own = self.conditions
        sizes = range(max(len(own) - 2, 1), len(own))
        neighbours = [fewer for size in sizes for fewer in combinations(own, size)]
        neighbours += [
            (*own[:place], replace(each, threshold=each.threshold + move), *own[place + 1 :])
            for place, each in enumerate(own)
            for move in (-MOVE, MOVE)
        ]
        return [Rules(tuple(Rule(self.source, conditions) for conditions in neighbours))]


@dataclass(frozen=True, eq=False)
class Rules(Stack):
    kind = "rules"


@proposer(Stage.JOINT)
def rules(search: Search) -> Iterator[Offer]:
    for without in _residuals_to_search(search, [term for term in search.terms if term.joint]):
        yield from _grown(search, search.scores(without), None)


@proposer(Stage.MODIFYING)
def modifying_rules(search: Search) -> Iterator[Offer]:
    for functions in search.modifiable[:1]:
        rivals = [t for t in search.terms if t.treatment is functions and t.covariates.variables()]
        for without in _residuals_to_search(search, rivals):
            yield from _grown(
                search, search.modifying_scores(functions, without)[:MOST_SCORES], functions
            )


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


def cost_of_condition(search: Search) -> float:
    conditions, _ = search.remember(_candidates, lambda: _candidates(search))
    return float(np.log(EXACT * 2 * len(conditions) or 1))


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
    scores = np.clip(standardised(scores), -OUTLYING, OUTLYING)
    each, known = cost_of_condition(search), _parents(search)
    # A rule may show nothing until its second condition, so single ones are tried as parents.
    leading = search.leading(LEADING).tolist()
    singles = [c for column in leading for c in [c for c in conditions if c.column == column][::2]]
    costs: dict[Conditions, float] = {
        (c,): each for single in singles for c in (single, single.opposite())
    }
    costs |= dict.fromkeys(known, float(np.log(len(known))))
    parents = list(costs)
    evidence: dict[Conditions, float] = {}
    for _ in range(DEPTH):
        inside = np.array([_inside(parent, covariates) for parent in parents])
        cost = _child_costs(search, parents, either) + [[costs[parent]] for parent in parents]
        net = _child_strength(scores, inside, holds) / 2 - cost
        children: dict[Conditions, float] = {}
        for place in strongest(net.ravel(), 3 * BEAM, least=-2 * each):
            parent, condition = parents[place // len(either)], either[place % len(either)]
            simpler = [evidence.get(rule, -np.inf) for rule in (parent, (condition,))]
            if net.flat[place] > max(simpler):
                costs[*parent, condition] = cost.flat[place] - np.log(2)  # in either order
                evidence[*parent, condition] = children[*parent, condition] = float(net.flat[place])
        if not (parents := _distinct(children)[:BEAM]):
            break
    for rule in _distinct(evidence)[:MOST_OFFERS]:
        if evidence[rule] > -1:
            basis = Rule(search.standardised, _refined(rule, covariates, scores))
            yield Offer(Term(basis, functions, MODIFIER if functions else ROUGH), costs[rule])


def _child_costs(search: Search, parents: list[Conditions], conditions: list[Condition]) -> Array:
    """A second condition on the same covariate or factor is chosen among far fewer."""
    owners = search.standardised.owners
    used = np.zeros((len(parents), owners.max() + 1), bool)
    for own, parent in zip(used, parents):
        own[[owners[condition.column] for condition in parent]] = True
    owner = owners[[condition.column for condition in conditions]]
    among_own = np.log(EXACT * np.bincount(owner)[owner])
    return np.where(used[:, owner], among_own, cost_of_condition(search))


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
    inner = np.array([above, totals - above])
    strength = np.hstack([_strength(side[:-1], side[-1], count) for side in inner])
    # The fit may hold the parent and the condition already. Then only their interaction is left.
    met = (weights @ holds.T)[:, None]
    outer = np.array([met, weights.sum(1)[:, None, None] - met]) - inner
    crossed = np.tile(_interaction_strength(np.array([inner, outer])), 2)
    splits = np.tile(inner[:, -1].min(0) >= 1, 2)
    return np.where(splits, np.maximum(strength, crossed), -np.inf)


def _interaction_strength(cells: Array) -> Array:
    """Of two-by-two tables, whose third axis has the sums of the scores and then the sizes."""
    sizes = np.maximum(cells[:, :, -1], 1)
    means = cells[:, :, :-1] / sizes[:, :, None]
    contrast = means[0, 0] - means[0, 1] - means[1, 0] + means[1, 1]
    squares = np.sum(contrast**2, axis=0) / np.sum(1 / sizes, axis=(0, 1))
    return squares * (sizes.min((0, 1)) >= FEWEST_ROWS)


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

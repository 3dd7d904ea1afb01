"""A tree that was grown on the rows that estimate it: merge its groups, and allow for the choice.

`groups` holds estimates for each leaf, and within that for each contrast.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from causalfx.core.inference.estimates import Estimates
from causalfx.core.trees.tree import Tree
from causalfx.data.rows import Array

LEVEL = 0.05  # at which two neighbouring groups must differ


def _apart(contrasts: int) -> float:
    return float(-special.ndtri(LEVEL / 2 / contrasts))


def _pooled(groups: Estimates, leaves: Array, contrasts: int) -> Array:
    """For each contrast, the weights of the most precise mean of some leaves."""
    own = np.kron(leaves, np.eye(contrasts)) / np.maximum(groups.std_error, 1e-150) ** 2
    return own / own.sum(1, keepdims=True)


def _gaps(groups: Estimates, left: Array, right: Array) -> tuple[Array, Array]:
    """The z statistic of each contrast between two sets of leaves, and its unit loading."""
    contrasts = len(groups.value) // len(left)
    gaps = groups.combine(_pooled(groups, right, contrasts) - _pooled(groups, left, contrasts))
    error = np.maximum(gaps.std_error, 1e-300)
    return gaps.value / error, gaps.loading / error[:, None]


def _neighbours(tree: Tree, first: int = 0) -> Iterator[tuple[int, Tree]]:
    """Each leaf that makes one box with the next, and the tree without the cut between them."""
    if tree.cut is None:
        return
    left, right = tree.children
    middle = first + len(left.leaves())

    def continues(child: Tree, side: int) -> bool:
        assert tree.cut is not None
        same = child.cut is not None and child.cut.column == tree.cut.column
        return child.cut is None or (
            same and not tree.cut.levels and child.children[side].cut is None
        )

    if left.cut is None and continues(right, 0):
        yield first, right
    elif right.cut is None and continues(left, 1):
        yield middle - 1, left
    for leaf, smaller in _neighbours(left, first):
        yield leaf, replace(tree, children=(smaller, right))
    for leaf, smaller in _neighbours(right, middle):
        yield leaf, replace(tree, children=(left, smaller))


def merged(tree: Tree, groups: Estimates) -> Tree:
    """Join neighbours that the data cannot tell apart, the most alike first."""
    members = np.eye(len(tree.leaves()))  # the original leaves in each of the present ones
    needed = _apart(len(groups.value) // len(members))
    while options := list(_neighbours(tree)):
        gaps = [np.abs(_gaps(groups, *members[leaf : leaf + 2])[0]).max() for leaf, _ in options]
        if min(gaps) >= needed:
            break
        leaf, tree = options[np.argmin(gaps)]
        members[leaf] += members[leaf + 1]
        members = np.delete(members, leaf + 1, axis=0)
    return tree


def given_selection(z: float, least: float) -> tuple[float, float]:
    """The mean and variance of a gap's true size, given that it shows only if |z| > `least`.

    They are those of its conditional likelihood, under a flat prior.
    """
    sizes = z + np.linspace(-12, 8, 401) * np.sign(z)
    shown = np.logaddexp(special.log_ndtr(sizes - least), special.log_ndtr(-sizes - least))
    weight = special.softmax(-((z - sizes) ** 2) / 2 - shown)
    mean = weight @ sizes
    return mean, weight @ (sizes - mean) ** 2


def _threshold(z: float, tested: float, spare: float) -> float:
    """The least `z` that would have passed a test whose own statistic had `spare` to its square.

    That statistic is self-normalised, so moves less than `z` does when the gap is very large.
    """
    share = 1 - np.sqrt(max(1 - spare / (tested**2 + 1e-300), 0))
    return max(z - share * max(z, tested), 0.0)


def after_selection(tree: Tree, groups: Estimates, margin: float) -> Estimates:
    """Draw in each cut's gap, and widen its error, by how narrowly the cut was made.

    `margin` is by how much the squared z statistic of the test for any difference passed.
    """
    paths, value, extra = tree.leaves(), groups.value, []
    for path, node in tree.nodes():
        if node.cut is None:
            continue
        sides = (
            np.array([leaf[: len(path) + 1] == (*path, (node.cut, left)) for leaf in paths])
            for left in (True, False)
        )
        each, loadings = _gaps(groups, *sides)
        best = np.argmax(np.abs(each))
        z, cut = each[best], node.cut
        # A cut may owe its place to a test, to the model, which has no threshold, or to either.
        least = [0.0] if path and cut.modelled else []
        if (spare := cut.strength if path else margin) >= 0:
            least.append(_threshold(abs(z), abs(cut.z), spare))
        last = all(child.cut is None for child in node.children)
        merging = min(_apart(len(each)), abs(z)) * last
        means, variances = np.transpose([given_selection(z, max(t, merging)) for t in least or [0]])
        mean, variance = means.mean(), variances.mean() + means.var()
        direction = groups.loading @ loadings[best]
        value = value + direction * (mean - z)
        extra.append(direction * np.sqrt(max(variance - 1, 0)))
    return replace(groups, value=value, loading=np.column_stack([groups.loading, *extra]))

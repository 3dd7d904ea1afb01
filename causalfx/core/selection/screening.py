"""Cheap guesses at a term's evidence, by which a proposer picks the few that are worth judging."""

import numpy as np

from causalfx.data.rows import Array

MOST_OFFERS = 6  # from one screening
NEARLY = 0.8  # the share of its cost that a term must promise to be tried, and earn to be kept
TAIL = 3  # standard deviations, beyond which a row would decide a guess alone


def z_statistics(columns: Array, scores: Array) -> Array:
    """Of each column against each score, self-normalised, so heavy tails cannot inflate them."""
    return columns @ scores.T / np.sqrt(columns**2 @ (scores**2).T + 1e-300)


def standardised(scores: Array) -> Array:
    return scores / (scores.std(1, keepdims=True) + 1e-300)


def winsorised(values: Array) -> Array:
    return np.clip(values, -TAIL, TAIL)


def squared(values: Array) -> Array:
    """The centred squares of standardised columns."""
    squares = winsorised(values) ** 2
    return squares - squares.mean(-1, keepdims=True)


def evidence_of(chi_square: Array, df: Array | int) -> Array:
    """The best log Bayes factor of `df` orthogonal columns whose squared z's add up to this."""
    signal = np.maximum(chi_square / np.maximum(df, 1) - 1, 0)
    return df * (signal - np.log1p(signal)) / 2


def evidence_in(z: Array) -> Array:
    """For each row of z statistics."""
    return evidence_of(np.sum(z**2, axis=1), z.shape[1])


def strongest(strength: Array, most: int, least: float = -np.inf) -> Array:
    """The places of the largest few values that pass `least`."""
    order = np.argsort(-strength.round(6), kind="stable")[:most]
    return order[strength[order] > least]


def promising(evidence: Array, cost: float) -> Array:
    """The places, in the flattened array, of the few guesses that might pay this cost."""
    return strongest(evidence.ravel(), MOST_OFFERS, least=NEARLY * cost)

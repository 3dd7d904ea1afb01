"""Terms, and the design matrix that a tuple of them makes.

A term is a basis of the covariates times some functions of the treatment. Either may be constant.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causalfx.core.model.absorption import LevelEffects
from causalfx.core.model.covariates import CONSTANT, Basis, Constant, Index, Linear, Table
from causalfx.core.model.ridge import Blocks
from causalfx.data.rows import Array

CLEAR = 10  # the squared z statistic from which a term is taken to be there


@dataclass(frozen=True)
class Prior:
    """What is believed of a term's size before the data are seen."""

    scale: float  # its expected standard deviation, as a share of the outcome's, or of the effect's
    absent: float = 0.7  # the probability that it is not there at all
    sparsity: float = 1.0  # the penalty on each degree of freedom, when its variance is estimated

    @property
    def log_odds(self) -> float:
        """That it is there."""
        return float(np.log(1 / self.absent - 1))

    def probabilities(self, sizes: Array) -> Array:
        """Of sizes in a geometric series, the first of which stands for none."""
        present = sizes * np.exp(-sizes / self.scale)
        return (1 - self.absent) * present / present.sum() + self.absent * (sizes == sizes[0])


UNPENALISED = Prior(np.inf)
MAIN = Prior(1.5)
DOUBTFUL = Prior(1.5, sparsity=2.0)  # a main effect that is there just in case
CURVATURE = Prior(0.5, absent=0.2)  # an effect is seldom exactly straight
ROUGH = Prior(0.3, sparsity=1.5)
MODIFIER = Prior(0.6, absent=0.8, sparsity=1.5)
DOUBTFUL_MODIFIER = Prior(0.6, absent=0.8, sparsity=2.5)  # that no search singled out
UNPROVEN = Prior(0.6, absent=0.8, sparsity=np.inf)  # in the intervals, but not in the estimate
LIKELY_MODIFIER = Prior(0.6, absent=0.5)


@dataclass(frozen=True, eq=False)
class Functions:
    """Some functions of the treatment, as weights on its basis."""

    kind: str
    weights: Array


@dataclass(frozen=True, eq=False)
class Term:
    covariates: Basis = CONSTANT
    treatment: Functions | None = None
    prior: Prior = MAIN
    finest: bool = False  # whether it is the last step of an approximation that could go on
    confusable: bool = False  # with its like if overlap is poor, so intervals never rule it out

    @property
    def curved(self) -> bool:
        """Whether it is a function of the covariates alone, and no straight one."""
        return self.treatment is None and not isinstance(self.covariates, Constant | Linear | Index)

    @property
    def joint(self) -> bool:
        """Whether it is a function of several covariates that no sum of separate ones can match."""
        return self.curved and len(self.covariates.variables()) > 1


class TreatmentBasis:
    """Functions of the treatment, the constant first. By itself it is that of no treatment."""

    def __call__(self, dose: Array) -> Array:
        return np.ones((1, len(dose)))

    @property
    def size(self) -> int:
        return 1

    def terms(self) -> list[Term]:
        """The intercept and the treatment's main effect: each function once, and in order."""
        return [Term(prior=UNPENALISED)]

    def modifiable(self) -> list[Functions]:
        """The functions whose coefficients may vary with the covariates, the plainest first."""
        return []

    def functions(self, kind: str, which: Array | slice) -> Functions:
        return Functions(kind, np.eye(self.size)[which])


def product(left: Array, right: Array) -> Array:
    """Each column of `left` times each of `right`."""
    return (left[:, None] * right).reshape(len(left) * len(right), -1)


def blocks_of(terms: list[Term] | tuple[Term, ...], widths: list[int]) -> Blocks:
    priors = [term.prior for term in terms]
    return Blocks(
        index=np.repeat(np.arange(len(terms)), widths),
        free=np.array([prior == UNPENALISED for prior in priors]),
        sparsity=np.array([prior.sparsity for prior in priors]),
    )


@dataclass(frozen=True)
class Specification:
    """Terms, with their covariates centred on the rows that they were chosen on."""

    treatment: TreatmentBasis
    terms: tuple[Term, ...]
    centres: dict[Basis, Array]
    columns: tuple[slice, ...]  # of each term in the design matrix
    level_means: LevelEffects | None = None  # with fixed effects, each level has its own centres

    @staticmethod
    def of(treatment: TreatmentBasis, terms: list[Term], table: Table) -> Specification:
        share = table.rows.weight / table.rows.weight.sum()
        centres = {term.covariates: table[term.covariates] @ share for term in terms}
        centres[CONSTANT] = np.zeros(1)
        widths = [
            len(centres[term.covariates]) * (len(term.treatment.weights) if term.treatment else 1)
            for term in terms
        ]
        ends = np.cumsum(widths).tolist()
        return Specification(treatment, tuple(terms), centres, tuple(map(slice, [0, *ends], ends)))

    @property
    def widths(self) -> list[int]:
        return [columns.stop - columns.start for columns in self.columns]

    @property
    def refined(self) -> bool:
        return any(term.finest for term in self.terms)

    def columns_where(self, test: Callable[[Term], bool]) -> Array:
        return np.repeat(list(map(test, self.terms)), self.widths)

    def blocks(self) -> Blocks:
        return blocks_of(self.terms, self.widths)

    def __call__(self, table: Table, dose: Array | None = None) -> Array:
        """The design matrix, at the rows' own doses or at another for each."""
        out = np.empty((self.columns[-1].stop, len(table.rows)))
        doses = self.treatment(table.rows.dose if dose is None else dose)
        out[: len(doses)] = doses
        for term, columns in self._with_covariates():
            values, centre = table[term.covariates], self.centres[term.covariates][:, None]
            if term.treatment is None:
                np.subtract(values, centre, out=out[columns])
            else:
                out[columns] = product(values - centre, term.treatment.weights @ doses)
        if self.level_means is not None:
            out -= self.level_means(table.rows)
        return out

    def _with_covariates(self) -> list[tuple[Term, slice]]:
        return [pair for pair in zip(self.terms, self.columns) if pair[0].covariates != CONSTANT]

    def _weights(self, term: Term) -> Array:
        return np.eye(1, self.treatment.size) if term.treatment is None else term.treatment.weights

    def departures(self, table: Table, coef: Array) -> Array:
        """How each row's coefficients on the treatment's basis differ from the average row's.

        It stops at the last function whose coefficient varies.
        """
        pairs = self._with_covariates()
        used = [np.flatnonzero(self._weights(term).any(0))[-1] for term, _ in pairs]
        out = np.zeros((max(used, default=0) + 1, len(table.rows)))
        for (term, columns), last in zip(pairs, used):
            centre, weights = self.centres[term.covariates], self._weights(term)[:, : last + 1]
            slopes = weights.T @ coef[columns].reshape(len(centre), -1).T
            out[: last + 1] += slopes @ table[term.covariates] - (slopes @ centre)[:, None]
        return out

    def averaged(self, table: Table, doses: Array, share: Array) -> Array:
        """The design matrix at each of `doses`, summed over the rows with the weights `share`.

        `doses` holds the treatment's basis. `share` has the rows' weights at each dose, or at all.
        """
        out = np.empty((self.columns[-1].stop, doses.shape[1]))
        total = share.sum(1)
        out[: len(doses)] = doses * total
        for term, columns in self._with_covariates():
            means = (
                table[term.covariates] @ share.T - self.centres[term.covariates][:, None] * total
            )
            out[columns] = product(means, self._weights(term) @ doses)
        if self.level_means is not None:
            out -= self.level_means.summed(table.rows, share)
        return out

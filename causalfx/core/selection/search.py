"""The state of a forward selection, and the one rule by which a term is admitted."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Literal

import numpy as np

from causalfx.core.model import ridge
from causalfx.core.model.covariates import (
    CONSTANT,
    Basis,
    Index,
    Linear,
    Smooth,
    Standardised,
    Table,
)
from causalfx.core.model.fit import FIRST_SIGNAL, Target
from causalfx.core.model.terms import (
    CLEAR,
    ROUGH,
    UNPENALISED,
    UNPROVEN,
    Functions,
    Term,
    TreatmentBasis,
    product,
)
from causalfx.core.selection.screening import NEARLY, strongest, z_statistics
from causalfx.core.selection.working import Gain, WorkingFit
from causalfx.data.rows import Array, Sample

POOL = 80  # covariates that are searched for products and rules
LEADING = 10  # those of them that get the costliest searches
FEW = 4  # covariates in a term, for its size to say that each of them matters
QUIETER = 0.8  # the share to which the noise must fall for a failed offer to be tried again
LONG_SEARCH = 4.0  # the cost from which a term is checked again as others come in
SPLINE_RANK = 12


@dataclass(frozen=True)
class Offer:
    """A term, and the log of the number of others that its proposer could have offered instead."""

    term: Term
    cost: float
    key: Hashable = None  # no second offer with the same key is admitted
    beyond: Basis | None = None  # the term gets no credit for what this spans


@dataclass(frozen=True)
class Verdict:
    offer: Offer
    columns: Array
    gains: list[Gain]  # of the outcome's fit, and then of each of the treatment's

    @property
    def evidence(self) -> float:
        """The rule: the log odds that the term is there, after the cost of the search."""
        gain = sum(each.evidence for each in self.gains)
        return float(gain + self.offer.term.prior.log_odds - self.offer.cost)

    @property
    def passed(self) -> bool:
        return self.evidence > 0


class Stage(IntEnum):
    """A proposer is asked once those of the earlier stages have run dry."""

    LINEAR = 0
    ADDITIVE = 1
    MODIFYING = 2
    JOINT = 3
    DIFFUSE = 4
    GENERAL = 5


type Proposer = Callable[[Search], Iterable[Offer]]
PROPOSERS: dict[Proposer, Stage] = {}


def proposer(stage: Stage) -> Callable[[Proposer], Proposer]:
    """Register a function that offers terms."""

    def register(propose: Proposer) -> Proposer:
        PROPOSERS[propose] = stage
        return propose

    return register


class Search:
    """Working fits of the outcome and of the treatment, which share their terms in the covariates.

    A term that is weak in one and strong in the other still confounds, so their evidence adds up.
    """

    def __init__(self, sample: Sample, treatment: TreatmentBasis, targets: list[Target]) -> None:
        rows = sample.subsample
        self.sample, self.table, self.treatment = sample, Table(rows), treatment
        self.doses, self.modifiable = treatment(rows.dose), treatment.modifiable()
        self.share = rows.weight / rows.weight.sum()
        self.standardised = Standardised.fit(rows, sample.schema)
        self.fits = [WorkingFit(target, sample) for target in targets]
        self.keys: set[Hashable] = set()
        self._costs: dict[Term, float] = {}
        self._resting: set[Hashable] = set()
        self._noise = np.full(len(targets), np.inf)
        self._memory: dict[Hashable, Any] = {}

    @property
    def outcome(self) -> WorkingFit:
        return self.fits[0]

    @property
    def terms(self) -> list[Term]:
        return self.outcome.terms

    @property
    def covariates(self) -> Array:
        return self.table[self.standardised]

    def scores(self, without: Sequence[Term] = ()) -> Array:
        """What each target's fit leaves unexplained in each row."""
        return np.array([fit.without(without).score for fit in self.fits])

    def modifying_scores(self, functions: Functions, without: Sequence[Term] = ()) -> Array:
        """Likewise, for the coefficients on these functions of the treatment."""
        values = functions.weights @ self.doses
        return (values - (values @ self.share)[:, None]) * self.outcome.without(without).score

    def remember(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """For what a proposer needs in every sweep."""
        if key not in self._memory:
            self._memory[key] = make()
        return self._memory[key]

    def linear(self, *columns: int) -> Linear:
        return self.remember(
            (Linear, *columns), lambda: Linear(self.standardised, np.array(columns))
        )

    def smooth(self, source: Basis, rank: int = SPLINE_RANK) -> Smooth | None:
        """The first `rank` functions of a spline in `source`, or None if it cannot bend."""
        whole = self.remember(source, lambda: Smooth.fit(source, self.table, SPLINE_RANK))
        if whole is None or rank == SPLINE_RANK:
            return whole
        return self.remember((source, rank), lambda: replace(whole, table=whole.table[:rank]))

    def leading(self, most: int) -> Array:
        """The standardised columns that matter most so far, to any target and in any term."""
        return self.remember(("leading", *self.terms), self._by_relevance)[:most]

    def _by_relevance(self) -> Array:
        def marginal() -> Array:
            named = self.covariates[: len(self.standardised.variables())]
            responses = np.array([fit.weight * fit.response for fit in self.fits])
            return np.where(
                np.ptp(named, axis=1) > 0,
                np.sum(z_statistics(named, responses) ** 2, axis=1),
                -np.inf,
            )

        relevance = self.remember("marginal", marginal).copy()
        for fit in self.fits:
            for term, signal in zip(fit.terms, fit.signal):
                used = list(self.remember(("variables", term), term.covariates.variables))
                if len(used) <= FEW:
                    relevance[used] += min(signal, 1) * len(self.share) + CLEAR
        return strongest(relevance, len(relevance))

    def prediction(
        self,
        fit: WorkingFit,
        of: Literal["outcome", "treatment"],
        among: Callable[[Term], bool] = lambda term: True,
    ) -> Index | None:
        """What a fit predicts from the covariates, with those of its terms that pass `among`."""
        parts, signal = [], 0.0
        for term, size in zip(fit.terms, fit.signal):
            if not term.treatment and term.covariates != CONSTANT and among(term):
                parts.append((term.covariates, fit.coef(term)))
                signal += size
        return Index.fit(parts, self.table, of) if signal * len(self.share) >= 1 else None

    def signal_to_noise(self, term: Term) -> Array:
        """For each fit, about the squared z statistic of the term if it stood alone."""
        return np.array([fit.signal_of(term) for fit in self.fits]) * len(self.share)

    def shared_signal(self, term: Term) -> float:
        """How much of the term both the outcome and the treatment have."""
        if term.treatment:
            return 0.0
        outcome, *treatment = self.signal_to_noise(term)
        if term.prior == ROUGH and outcome > 3 >= max(treatment, default=0):
            # The outcome's own shape shows in the treatment well before the whole term does.
            shape = self.outcome.coef(term) @ self.columns(term)
            treatment = [fit.without([term]).squared_z(shape) for fit in self.fits[1:]]
        shared = min(outcome, max(treatment, default=0))
        return shared / len(self.share) if shared > 3 else 0.0

    def columns(self, term: Term) -> Array:
        values = self.table[term.covariates]
        if term.covariates != CONSTANT:
            values = values - (values @ self.share)[:, None]
        return (
            values
            if term.treatment is None
            else product(values, term.treatment.weights @ self.doses)
        )

    def _fits_of(self, term: Term) -> list[WorkingFit]:
        return self.fits[:1] if term.treatment else self.fits

    def add(self, term: Term) -> None:
        columns = self.columns(term)
        for fit in self._fits_of(term):
            fit.append(term, columns, FIRST_SIGNAL)

    def impose(self, terms: list[Term], *, on_evidence: bool) -> None:
        """Add terms to the outcome's fit. If `on_evidence`, any without it only widen intervals."""
        for term in terms:
            columns = self.columns(term)
            gain = self.outcome.gain(columns)
            signal = gain.signal
            if on_evidence and not Verdict(Offer(term, cost=0), columns, [gain]).passed:
                term, signal = replace(term, prior=UNPROVEN), ridge.FAINT / len(self.share)
            self.outcome.extend(term, columns, signal)
        self.outcome.refit()

    def refit(self) -> None:
        for fit in self.fits:
            fit.refit()

    def judge(self, offer: Offer) -> Verdict:
        columns = judged = self.columns(offer.term)
        if offer.beyond is not None:
            known = self.columns(Term(offer.beyond))
            known = ridge.whitener(known) @ known
            judged = columns - columns @ known.T / known.shape[1] @ known
        return Verdict(offer, columns, [fit.gain(judged) for fit in self._fits_of(offer.term)])

    def admit(self, proposers: list[Proposer]) -> bool:
        """Take their offers from the best down, each judged again beside those before it."""
        self._wake()
        passed = [verdict for propose in proposers for verdict in self._ask(propose)]
        before = len(self.terms)
        for first in sorted(passed, key=lambda verdict: -round(verdict.evidence, 6)):
            verdict = self.judge(first.offer) if len(self.terms) > before else first
            if verdict.passed:
                self._take(verdict)
        return len(self.terms) > before

    def _ask(self, propose: Proposer) -> list[Verdict]:
        """The offers that pass. Those that fail rest, as does a proposer with only such."""
        if propose in self._resting:
            return []
        closed = self.keys | self._resting
        offers = {offer.key or offer: offer for offer in propose(self) if offer.key not in closed}
        verdicts = [self.judge(offer) for offer in offers.values()]
        self._resting |= {each.offer.key for each in verdicts if not each.passed} - {None}
        if not any(each.passed for each in verdicts):
            self._resting.add(propose)
        return [each for each in verdicts if each.passed]

    def _take(self, verdict: Verdict) -> None:
        offer = verdict.offer
        self._costs[offer.term] = offer.cost
        self.keys |= {offer.key} - {None}
        for fit, gain in zip(self._fits_of(offer.term), verdict.gains):
            if fit is self.outcome or gain.evidence > 0:
                fit.extend(offer.term, verdict.columns, gain.signal)

    def _wake(self) -> None:
        """If the noise has fallen since offers failed, let them try again."""
        noise = np.array([fit.posterior.noise for fit in self.fits])
        if np.any(noise < QUIETER * self._noise):
            self._noise, self._resting = noise, set()

    def _margins(self) -> dict[Term, float]:
        """For each term that took a long search to find, its evidence over that cost."""
        return {
            term: sum(fit.worth(term) for fit in self.fits if term in fit.terms) / cost
            for term, cost in self._costs.items()
            if cost > LONG_SEARCH and term.prior != UNPENALISED
        }

    def prune(self) -> None:
        """Drop each term that later ones have left unable to pay for the search that found it."""
        while (margins := self._margins()) and min(margins.values()) < NEARLY:
            worst = min(margins, key=margins.__getitem__)
            del self._costs[worst]
            for fit in (fit for fit in self.fits if worst in fit.terms):
                fit.remove(worst)
                fit.refit()

"""Forward selection: ask the proposers for terms until the data bear out no more."""

from dataclasses import dataclass, replace

import numpy as np

from causalfx.core.model.covariates import Linear, Table
from causalfx.core.model.fit import Start, Target
from causalfx.core.model.terms import ROUGH, Specification, Term, TreatmentBasis
from causalfx.core.selection.propensity import curved_propensity_terms, linear_propensity_terms
from causalfx.core.selection.search import PROPOSERS, Proposer, Search, Stage
from causalfx.core.selection.working import WorkingFit
from causalfx.data.rows import Sample

MOST_SWEEPS = 24
MOST_COLUMNS = 1000  # that the selection may add
CONFOUNDER_UNDERSMOOTHING = 300  # of a rough term that both the outcome and the treatment have


@dataclass(frozen=True)
class Selection:
    """Where the fits of the outcome and of each of the treatment's targets start from."""

    table: Table
    outcome: Start
    treatment: tuple[Start, ...]
    shared: tuple[float, ...]  # the signal that each of the outcome's terms has in both

    def for_adjustment(self) -> Start:
        """The outcome's start, where the aim is to remove confounding rather than to predict.

        What a penalty leaves of a confounder is bias. So a rough term that confounds is all but
        unpenalised, and is followed by finer ones if its basis has any.
        """
        start, terms = self.outcome, list(self.outcome.design.terms)
        floor = [
            CONFOUNDER_UNDERSMOOTHING * size * (term.prior == ROUGH)
            for term, size in zip(terms, self.shared)
        ]
        room = min(MOST_COLUMNS, len(self.table.rows)) // 2
        for number in np.flatnonzero(floor):
            term, coef = terms[number], start.coef[start.design.columns[number]]
            for finer in term.covariates.finer(self.table, coef):
                if len(self.table[finer]) <= room:
                    terms.append(Term(finer, prior=ROUGH, finest=True))
                    floor.append(floor[number])
        design = Specification.of(start.design.treatment, terms, self.table)
        signal = np.r_[start.signal, floor[len(start.signal) :]]
        coef = np.pad(start.coef, (0, sum(design.widths) - len(start.coef)))
        return replace(start, design=design, signal=signal, coef=coef, floor=np.array(floor))


def select(
    sample: Sample, treatment: TreatmentBasis, targets: list[Target], *, flexible: bool = True
) -> Selection:
    """`targets` holds the outcome, then the treatment. Unless `flexible`, nothing is proposed."""
    search = Search(sample, treatment, targets)
    for term in treatment.terms() + _linear_terms(search):
        search.add(term)
    search.refit()
    asked = PROPOSERS if flexible else {}
    if len(search.covariates):
        _grow(search, asked, Stage.LINEAR, Stage.LINEAR)
        propensity = linear_propensity_terms(search)
        search.impose([term for term in propensity if not term.treatment], on_evidence=False)
        _grow(search, asked, Stage.ADDITIVE, Stage.ADDITIVE)
        # These products can pass for the curve, so they take only what plainer terms leave.
        search.impose([term for term in propensity if term.treatment], on_evidence=True)
        _grow(search, asked, Stage.MODIFYING, max(Stage))
        search.impose(curved_propensity_terms(search), on_evidence=True)
    return Selection(
        table=search.table,
        outcome=_start(search, search.outcome, treatment),
        treatment=tuple(_start(search, fit, TreatmentBasis()) for fit in search.fits[1:]),
        shared=tuple(map(search.shared_signal, search.terms)),
    )


def _grow(search: Search, proposers: dict[Proposer, Stage], stage: int, last: Stage) -> None:
    limit = len(search.outcome.matrix) + min(MOST_COLUMNS, len(search.share) // 2)
    for _ in range(MOST_SWEEPS):
        if search.admit([propose for propose, own in proposers.items() if own <= stage]):
            search.refit()
            search.prune()
            stage = min(stage, Stage.DIFFUSE)
        else:
            stage += 1
        if stage > last or len(search.outcome.matrix) > limit:
            return


def _linear_terms(search: Search) -> list[Term]:
    """One term for the numeric covariates, and one for each factor and each outlier's excess."""
    schema = search.sample.schema
    ends = np.cumsum([len(schema.limits), *schema.factor_sizes, *[1] * schema.outlying.sum()])
    groups = np.split(np.arange(ends[-1]), ends[:-1])
    return [Term(Linear(search.standardised, group)) for group in groups if len(group)]


def _start(search: Search, fit: WorkingFit, treatment: TreatmentBasis) -> Start:
    design = Specification.of(treatment, fit.terms, search.table)
    signal = np.maximum(fit.signal, 0.1 / len(search.share))
    return Start(design, fit.target, signal, fit.posterior.coef, design_effect=fit.design_effect)

"""The outcome model's terms, in the user's names."""

import pandas as pd

from causalfx.core.model.covariates import CONSTANT, Basis, Index, Linear, Smooth
from causalfx.core.model.fit import Model
from causalfx.core.model.terms import Term
from causalfx.errors import listing
from causalfx.formula.design import Description

LEAST_DF = 0.05  # under which a term is as good as absent


def _treatment_name(about: Description) -> str:
    return ", ".join(treatment.written for treatment in about.treatments)


def _basis_name(basis: Basis, about: Description) -> str:
    if isinstance(basis, Index) and basis.predicts:
        name = about.outcome if basis.predicts == "outcome" else _treatment_name(about)
        return f"predicted {name}"
    if isinstance(basis, Smooth):
        return f"spline({_basis_name(basis.source, about)})"
    places = sorted(basis.variables())
    pooled = isinstance(basis, Linear) and len(places) > 1
    own = about.covariate_terms if pooled else about.covariate_names
    names = dict.fromkeys(own[place] for place in places)
    shown = listing(names, 20, last=",").replace(" , ", ", ")
    return shown if isinstance(basis, Linear) else f"{basis.kind}({shown})"


def _term_name(term: Term, about: Description) -> str:
    parts = [] if term.covariates == CONSTANT else [_basis_name(term.covariates, about)]
    if term.treatment is not None:
        name, kind = _treatment_name(about), term.treatment.kind
        parts.insert(0, name if kind in ("linear", "arms", "raw") else f"{kind}({name})")
    return " × ".join(parts) or "Intercept"


def terms_table(model: Model, about: Description) -> pd.DataFrame:
    """Terms that share a name are one row. The linear ones are listed however little they do."""
    df, terms = model.posterior.df(), model.design.terms
    table = pd.DataFrame(
        {
            "term": [_term_name(term, about) for term in terms],
            "df": [max(df[columns].sum(), 0) for columns in model.design.columns],
            "always": [
                term.treatment is None and isinstance(term.covariates, Linear) for term in terms
            ],
        }
    )
    table = table.groupby("term", sort=False, as_index=False).sum()
    shown = (table.df >= LEAST_DF) | (table.always > 0)
    return table.loc[shown, ["term", "df"]].reset_index(drop=True)

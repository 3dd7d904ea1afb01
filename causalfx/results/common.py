"""What every result shares: the table of estimates, and the parts of a summary."""

import inspect
import warnings
from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfx.core.inference.estimates import Estimates
from causalfx.core.model.families import Family
from causalfx.core.nuisance.study import Study
from causalfx.data.rows import Array
from causalfx.errors import CausalfxWarning, listing
from causalfx.formula.design import Description
from causalfx.report import numbers
from causalfx.report.labels import Labels
from causalfx.report.parts import Notes, Table
from causalfx.report.summary import Exportable, Summary
from causalfx.results.curve.doses import by_name

# The names of the tables' own columns.
RESERVED = {"estimate", "std_error", "conf_low", "conf_high", "p_value", "versus", "scale", "n"}
RESERVED |= {"note", "mean", "rows", "effective_rows", "unsupported", "who", "before", "after"}
RESERVED |= {"slope_in", "covariate", "r_squared", "penalty_shift", "pseudo_outcome"}
POPULATIONS = {
    "all": "everyone",
    "overlap": "those who could have gone either way",
}


def _bounded_exp(logs: Array) -> Array:
    return np.exp(np.minimum(logs, 700))


FROM_LOGS = _bounded_exp, np.abs  # as `estimates_table` takes it


class Reported(Exportable):
    """A result that can also speak in the user's labels for its columns."""

    def _relabelled(self, labels: Labels) -> Self:
        """A copy that serves only to be shown."""
        raise NotImplementedError

    def _shown(self, labels: Any) -> Self:
        return self if labels is None else self._relabelled(Labels(labels))

    def _with(self, **attributes: Any) -> Self:
        other = copy(self)
        vars(other).update(attributes)
        return other

    def _rewordable(self, summary: Summary, **options: Any) -> Summary:
        """`options` are those that `summary` was asked for with."""
        return replace(summary, reworded=partial(self._reworded, options))

    def _reworded(self, options: dict[str, Any], labels: Labels) -> Summary:
        if "at" in options:
            options = options | {"at": labelled_doses(options["at"], labels)}
        return self._relabelled(labels).summary(**options)


def labelled_doses(at: Any, labels: Labels) -> Any:
    return {labels(name): at[name] for name in at} if by_name(at) else at


def warn(message: str) -> None:
    """Warn at the caller's own line."""
    package = str(Path(__file__).parents[1])
    depth, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        depth, frame = depth + 1, frame.f_back
    warnings.warn(message, CausalfxWarning, stacklevel=depth)


def key_name(name: str, taken: Collection[str] = ()) -> str:
    """The user's name for a column, unless a table needs that name for itself."""
    return f"{name}_value" if name in RESERVED or name in taken else name


def estimates_table(
    keys: dict[str, Any],
    estimates: Estimates,
    level: float,
    uniform: bool = False,
    p_values: bool = True,
    back: tuple[Callable[[Array], Array], Callable[[Array], Array]] | None = None,
    bounds: tuple[float, float] = (-np.inf, np.inf),
) -> pd.DataFrame:
    """`back` maps from the scale of the estimates to the user's, and gives its derivative there.

    Nothing is reported beyond `bounds`, which the quantity cannot pass.
    """
    value, error = estimates.value, estimates.std_error
    low, high = estimates.interval(level, uniform)
    if back is not None:
        value, low, high = map(back[0], (value, low, high))
        error = error * back[1](value)
    value, low, high = np.clip([value, low, high], *bounds)
    columns = {"estimate": value, "std_error": error, "conf_low": low, "conf_high": high}
    return pd.DataFrame(keys | columns | ({"p_value": estimates.p_values()} if p_values else {}))


def tests_table(tests: dict[str, tuple[str, float, float]]) -> pd.DataFrame:
    """Tests that cannot be run, such as for curvature in a straight-line model, are left out."""
    run = {name: test for name, test in tests.items() if not np.isnan(test[2])}
    table = pd.DataFrame(list(run.values()), list(run), ["null", "statistic", "p_value"])
    return table.rename_axis("test")


def printed_estimates(
    table: pd.DataFrame, keys: dict[str, Sequence[Any]], name: str, interval: str, text_columns: int
) -> Table:
    places = numbers.decimals(table["std_error"])
    rows = [
        [
            *map(numbers.label, labels),
            numbers.estimate(row.estimate, places),
            numbers.estimate(row.std_error, places),
            numbers.interval(row.conf_low, row.conf_high, places),
        ]
        for *labels, row in zip(*keys.values(), table.itertuples())
    ]
    return Table([*keys, name, "Std. error", interval], rows, text_columns)


def paragraphs(label: str, texts: Sequence[str]) -> list[Notes]:
    return [Notes([(label, text, "")]) for text in texts]


def printed_tests(tests: pd.DataFrame) -> list[Notes]:
    items = [
        ("" if i else "Tests", f"Null: {row.null}.", numbers.p_value(row.p_value))
        for i, row in enumerate(tests.itertuples())
    ]
    return [Notes(items)] if items else []


def outcome_words(about: Description) -> str:
    return about.outcome if about.event is None else f"({about.outcome} = {about.event})"


def population_words(about: Description, study: Study) -> str:
    first, target = about.treatments[0], study.population
    return (
        f"those with {first.name} = {first.levels[study.treated_arm]}"
        if target == "treated"
        else POPULATIONS[target]
    )


def family_words(family: Family) -> str:
    return f"{family.name}, with the {family.link_name} link"


def rows_words(about: Description) -> str:
    words = f"{about.nobs:,} used"
    ways = zip(about.clusters, about.encoder.clusters)
    if clusters := [f"{count:,} clusters of {way.column}" for count, way in ways]:
        words += f", in {listing(clusters)}"
    if strata := about.encoder.strata:
        words += f", in {len(about.encoder.levels.labels[strata]):,} strata of {strata.column}"
    if about.encoder.weights:
        words += f", weighted by {about.encoder.weights.column}"
    if about.incomplete:
        words += f", {about.incomplete}"
    return words + (f", {about.dropped:,} dropped ({about.reasons})" if about.dropped else "")


def missing_words(about: Description) -> list[str]:
    """How any gaps were dealt with."""
    pooled = f"{about.imputations} imputations are pooled by Rubin's rules."
    pseudo = "Missing outcomes are allowed for by doubly robust pseudo-outcomes."
    return [pooled] * bool(about.imputations) + [pseudo] * bool(about.unobserved)


def adjusted_words(about: Description) -> str:
    words = f"adjusted for {listing(about.adjusted, 12)}" if about.adjusted else "no covariates"
    sets = listing(variable.column for variable in about.encoder.absorbed)
    return words + f", with fixed effects of {sets}" * bool(sets)


def assumption(about: Description) -> str:
    censoring = " Given the treatment and any covariates, censoring says nothing about the event."
    gaps = " Values are missing at random: whether one is missing depends only on those recorded."
    has_gaps = bool(about.imputations or about.unobserved)
    return _no_confounding(about) + censoring * about.censored + gaps * has_gaps


def _no_confounding(about: Description) -> str:
    treatment = listing(each.name for each in about.treatments)
    if about.encoder.propensity:
        return f"{treatment} was assigned at random, with the probability given in propensity=."
    if sets := listing(variable.column for variable in about.encoder.absorbed):
        return (
            f"The fixed effects of {sets}{' and the covariates' * bool(about.adjusted)} capture "
            f"every common cause of {treatment} and {about.outcome} (the data cannot confirm "
            f"this), and {treatment} acts on its own row alone."
        )
    if not about.adjusted:
        return f"{treatment} is as good as randomly assigned (the data cannot confirm this)."
    covariates = listing(about.adjusted) if len(about.adjusted) <= 3 else "The covariates"
    return (
        f"{covariates} capture{'s' * (len(about.adjusted) == 1)} every common cause of {treatment} "
        f"and {about.outcome} (the data cannot confirm this), and each value of {treatment} shown "
        "is possible for every kind of row."
    )

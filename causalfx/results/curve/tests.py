"""The tests of a dose-response result: flat, straight, and the same shape at each level."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import linalg

from causalfx.core.inference.estimates import Estimates, wald_test
from causalfx.core.inference.shape import shape_test
from causalfx.data.rows import Array
from causalfx.errors import DataError, listing
from causalfx.formula.design import Description
from causalfx.results.common import outcome_words, tests_table
from causalfx.results.curve.fitted import Fitted
from causalfx.results.panel import pretrend_test


def shared_doses(fits: Sequence[Fitted], doses: Array) -> Array:
    """Those of `doses` that lie among every level's own."""
    if not fits[0].doses.first.levels:
        for fit in fits:
            low, high = np.quantile(fit.doses.observed, [0.01, 0.99], axis=0, method="nearest")
            doses = doses[np.all((doses >= low) & (doses <= high), axis=1)]
            doses = doses[~fit.doses.unsupported(doses).any(1)]
    if len(np.unique(doses, axis=0)) < 2:
        raise DataError(
            "The levels of by= share no range of doses, so their curves cannot be compared."
        )
    return doses


def curve_tests(about: Description, fits: Sequence[Fitted]) -> pd.DataFrame:
    first, by = about.treatments[0], about.encoder.by
    smooth, average = not first.levels, f"the average of {outcome_words(about)}"
    names = listing(t.written for t in about.treatments)
    within = f", within each {by.column}" if by else ""
    doses = [fit.doses.typical for fit in fits]
    scores = [fit.on_link_scale(own, for_test=True) for fit, own in zip(fits, doses)]
    places = [fit.doses.to_core(own) for fit, own in zip(fits, doses)]
    null = f"{average} is the same at every {listing(t.name for t in about.treatments)}{within}"
    tests = {"flat": (null, *shape_test(scores, places, 0, smooth))}
    if smooth or all(isinstance(level, int | float) for level in first.levels):
        values = places if smooth else [np.array(first.levels, dtype=float)[:, None]] * len(fits)
        means = [fit.test_means(own) for fit, own in zip(fits, doses)]
        null = f"{average} is a straight line in {names}{within}"
        tests["linear"] = (null, *shape_test(means, values, 1, smooth))
    if first.crossed:
        codes = [own for _, own in first.apart(doses[0][:, 0])]
        beyond = linalg.null_space(np.vstack([np.eye(own.max() + 1)[own].T for own in codes])).T
        departures = Estimates.stack(
            [fit.test_means(own).combine(beyond) for fit, own in zip(fits, doses)]
        )
        null = f"the effects of {names} on {average} add up{within}"
        tests["no_interaction"] = (
            null,
            *wald_test(departures, 1e-6 * fits[0].test_means(doses[0]).std_error.max()),
        )
    for fit in fits:
        tests |= pretrend_test(about, fit.curve.pretrend, fit.level)
    if by:
        try:
            common = shared_doses(fits, np.vstack(doses) if smooth else doses[0])
        except DataError:
            return tests_table(tests)
        reference, *others = (fit.test_means(common) for fit in fits)
        gaps = [other - reference for other in others]
        null = f"the curves for each {by.column} differ only by a constant"
        tests["same_shape"] = (
            null,
            *shape_test(gaps, [fits[0].doses.to_core(common)] * len(gaps), 0, smooth),
        )
    return tests_table(tests)

"""Coverage under missing="adjust", beside that of dropping the incomplete rows."""

from functools import partial

import numpy as np
import pandas as pd
from harness import covers, means, parser, show, width
from scipy.special import expit

from causalfx import dose_response, subgroups

ROWS = 1000
DROP_OUT = "y", "1.2 * x + a / 2 - 1.2"  # the column with gaps, and their log odds
BY_OUTCOME = "x", "y / 2 - a / 2 + z / 2 - 1.3"
PLAIN = "a * (1 + x / 2) + x + z + e"
CURVED = "a + x**2 + z + e"


def draw(rng, outcome, arms, confounding="x"):
    """The mean outcome rises by one with each unit of `a`."""
    data = pd.DataFrame(rng.standard_normal((ROWS, 4)), columns=["x", "z", "v", "e"])
    data = data.assign(x=data.eval("0.9 * x + 0.4 * z"), site=np.arange(ROWS) % 50)
    data["shock"], data["policy"] = rng.standard_normal((2, 50))[:, data["site"]]
    dose = data.eval(f"0.7 * ({confounding}) + v")
    data["a"] = 1 * (dose > 0) if arms else dose
    return data.assign(y=data.eval(outcome), weight=rng.uniform(1, 4, ROWS))


def with_gaps(data, gaps, rng):
    column, odds = gaps
    return data.assign(**{column: data[column].mask(rng.random(ROWS) < expit(data.eval(odds)))})


def contrast(gaps, outcome, arms, seed, confounding="x", **options):
    whole = draw(rng := np.random.default_rng(seed), outcome, arms, confounding)
    data = with_gaps(whole, gaps, rng)

    def fitted(own, missing):
        fit = dose_response("y ~ treat(a) + x + z", own, missing=missing, **options)
        return fit.contrast(1, versus=0)

    adjusted = fitted(data, "adjust")
    row = {"covers": covers(adjusted, 1)[0], "bias": adjusted["estimate"][0] - 1}
    if seed % 5 == 0:
        row["width over no gaps'"] = width(adjusted) / width(fitted(whole, "raise"))
        row["dropping covers"] = covers(fitted(data, "drop"), 1)[0]
    return row


def groups(step, seed):
    rng = np.random.default_rng(seed)
    data = with_gaps(draw(rng, f"a * (1 + {step} * (x > 0)) + x + z + e", True), BY_OUTCOME, rng)
    tree = subgroups("y ~ treat(a) + x + z", data, missing="adjust")
    fresh = pd.concat([draw(rng, "e", True) for _ in range(20)], ignore_index=True)
    truth = (1 + step * (fresh["x"] > 0)).groupby(tree.assign(fresh)).mean()
    return {"covers": covers(tree.conf_int(), truth).mean(), "splits": len(truth) > 1}


RUNS = {
    "drop-out, arms": partial(contrast, DROP_OUT, PLAIN, True),
    "drop-out, dose": partial(contrast, DROP_OUT, PLAIN, False),
    "confounder, arms": partial(contrast, BY_OUTCOME, PLAIN, True),
    "confounder, dose": partial(contrast, BY_OUTCOME, PLAIN, False),
    "curved confounder": partial(contrast, BY_OUTCOME, CURVED, True, confounding="x**2 - 1"),
    "clusters and weights": partial(
        contrast,
        BY_OUTCOME,
        f"{PLAIN} + shock",
        True,
        confounding="x + policy",
        cluster="site",
        weights="weight",
    ),
    "groups, none": partial(groups, 0),
    "groups, a step": partial(groups, 1.5),
}

if __name__ == "__main__":
    show("Coverage", means(RUNS, parser(__doc__, seeds=500).parse_args()))

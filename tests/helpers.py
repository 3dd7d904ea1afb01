"""Data that many tests start from, and checks that many make."""

import numpy as np
import pandas as pd

CURVE = "y ~ treat(d) + x"
TRIAL = "y ~ treat(w) + x"
METHODS = [
    "two_stage",
    "kim_wang",
    "plug_in",
    "doubly_robust",
    "dml",
    "gps",
    "ipw",
    "linear",
    "direct",
]
NUMBERS = ["estimate", "std_error", "conf_low", "conf_high"]


def sample(outcome=lambda df: df.d + df.x + df.e, rows=1000, seed=0):
    """x and e are normal, d is x plus noise, w is a coin flip, and g has three labels."""
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.standard_normal((rows, 4)), columns=["x", "z", "e", "d"])
    df = df.assign(d=df.d + df.x, w=rng.integers(2, size=rows), g=rng.choice(list("abc"), rows))
    return df.assign(u=rng.random(rows)).assign(y=outcome)


def covered(table, truth):
    return bool(
        np.all((table["conf_low"].to_numpy() <= truth) & (truth <= table["conf_high"].to_numpy()))
    )


def assert_near(table, truth, within):
    """The estimates are within 3.5 standard errors of the truth, and those are under `within`."""
    errors = np.abs(table["estimate"].to_numpy() - np.asarray(truth))
    assert np.all(errors < 3.5 * table["std_error"].to_numpy()), table
    assert np.all(table["std_error"] < within), table


def assert_same(first, second, rtol=1e-6):
    scale = first["std_error"].max()
    np.testing.assert_allclose(first[NUMBERS], second[NUMBERS], rtol=0, atol=rtol * scale)

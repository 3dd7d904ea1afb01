"""Coverage with censored times, and with counts over an exposure."""

from functools import partial

import numpy as np
import pandas as pd
from harness import covers, means, parser, show, width
from scipy.special import expit

from causalfx import dose_response

POPULATION = np.random.default_rng(0).standard_normal((2, 400_000))


def draw(rng, rows=1000):
    data = pd.DataFrame(rng.standard_normal((rows, 3)), columns=["x", "z", "v"])
    return data.assign(d=data["x"] / 2 + data["v"], w=rng.binomial(1, expit(data["x"])))


def log_rate(treatment, x, z):
    return x / 2 + np.abs(z) / 2 - treatment / 2 - 0.5


def censored(call, treatment, seed):
    """About half are censored, sooner if treated or at high risk."""
    data = draw(rng := np.random.default_rng(seed))
    own, x, z = data[[treatment, "x", "z"]].to_numpy().T
    logs = [log_rate(own, x, z), x / 2 + z**2 / 5 + own / 3 - 0.9]
    death, loss = rng.exponential(size=(2, len(data))) / np.exp(logs)
    data = data.assign(time=np.minimum(death, loss), died=death <= loss)
    rates = np.exp(log_rate(np.array([[0], [1]]), *POPULATION))
    truth = np.mean((1 - np.exp(-rates)) / (rates if call == "rmst" else 1), axis=1)
    fit = dose_response(f"{call}(time, died, horizon=1) ~ treat({treatment}) + x + z", data)
    contrast = fit.contrast(1, versus=0)
    return {
        "means": covers(fit.conf_int(at=[0, 1]), truth).mean(),
        "contrast": covers(contrast, np.diff(truth))[0],
        "bias": contrast["estimate"][0] - np.diff(truth)[0],
    }


def exposed(treatment, seed):
    data = draw(rng := np.random.default_rng(seed))
    data["years"] = np.exp(0.8 * rng.standard_normal(len(data)))
    data["events"] = rng.poisson(data.eval(f"years * exp(x / 2 - {treatment} / 2)"))
    formula = f"events ~ treat({treatment}) + x + z + offset(log(years))"
    fit, linear = (dose_response(formula, data, method=m) for m in ("two_stage", "linear"))
    truth, contrast = np.exp(1 / 8 - np.array([0, 0.5])), fit.contrast(1, versus=0)
    return {
        "means": covers(fit.conf_int(at=[0, 1]), truth).mean(),
        "contrast": covers(contrast, np.diff(truth))[0],
        "bias": contrast["estimate"][0] - np.diff(truth)[0],
        "width over linear's": width(contrast) / width(linear.contrast(1, versus=0)),
    }


RUNS = {
    "risk, arms": partial(censored, "Surv", "w"),
    "risk, dose": partial(censored, "Surv", "d"),
    "restricted mean, arms": partial(censored, "rmst", "w"),
    "rate, arms": partial(exposed, "w"),
    "rate, dose": partial(exposed, "d"),
}

if __name__ == "__main__":
    show("Coverage", means(RUNS, parser(__doc__, seeds=500).parse_args()))

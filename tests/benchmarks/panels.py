"""Coverage with fixed effects, two-way clusters and strata. It needs pyfixest."""

import timeit
import tracemalloc
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pyfixest
from harness import covers, means, parser, show, width
from scipy.signal import lfilter

from causalfx import dose_response, subgroups


@dataclass
class Case:
    """`effect` is the truth for each row, of `w` or for each unit of `d`."""

    data: pd.DataFrame
    formula: str
    options: dict = field(default_factory=dict)
    linear_is_right: bool = True
    staggered: bool = False


def grid(units, times, rng, carry=0.0):
    """A balanced panel. e, x and v each keep `carry` of the period before."""
    data = pd.DataFrame(product(range(units), range(times)), columns=["unit", "time"])
    for name in "exv":
        shocks = rng.standard_normal((units, times + 20)) * np.sqrt(1 - carry**2)
        data[name] = lfilter([1], [1, -carry], shocks)[:, 20:].ravel()
    data["level"], data["z"] = rng.standard_normal((2, units))[:, data["unit"]]
    data["shock"] = rng.standard_normal(times)[data["time"]]
    return data.assign(effect=1.0)


def with_outcome(data, treatment):
    rest = data.eval("2 * level + x + e")
    return data.assign(y=data["effect"] * data[treatment] + rest)


def pairs(rng):
    data = grid(100, 2, rng)
    data["w"] = (data["time"] + (data["v"][::2] > 0).repeat(2).to_numpy()) % 2
    return Case(with_outcome(data, "w"), "y ~ treat(w) + x + C(unit)")


def siblings(rng):
    data = grid(100, 2, rng).eval("w = level + x / 2 + v > 0")
    return Case(with_outcome(data, "w"), "y ~ treat(w) + x + C(unit)")


def sites(rng):
    """Of forty, about a third treat no one and a third everyone."""
    data = grid(40, 25, rng).eval("w = (level > 0.45) | ((level > -0.45) & (v + x / 2 > 0))")
    return Case(with_outcome(data, "w"), "y ~ treat(w) + x + C(unit)", {"cluster": "unit"})


def sites_that_differ(rng):
    case = sites(rng)
    case.data["y"] += case.data.eval("w * z / 2")
    return case


def short_panel(rng, treatment="w", curved=0):
    data = grid(150, 4, rng, carry=0.7)
    data["d"] = data.eval("level + shock + x / 2 + v + @curved * x**2 / 2")
    data = with_outcome(data.eval("w = d > 0"), treatment).eval("y = y + shock + @curved * x**2")
    formula = f"y ~ treat({treatment}) + x + z | unit + time"
    return Case(data, formula, {"cluster": "unit"}, linear_is_right=not curved)


def counts(rng):
    data = grid(150, 4, rng, carry=0.7).eval("w = level + shock + v > 0")
    rate = np.exp(data.eval("level + shock / 2 + x / 3"))
    varies = data.groupby("unit")["w"].transform("nunique") > 1
    data["effect"] = (0.5 * rate).where(varies)
    data["y"] = rng.poisson(rate * (1 + 0.5 * data["w"]))
    return Case(data, "y ~ treat(w) + x | unit + time", {"cluster": "unit", "family": "poisson"})


def staggered(rng, units=50, growth=0.4):
    data = grid(units, 10, rng, carry=0.5)
    start = np.array([3, 5, 7, 9, 99, 99])[rng.integers(6, size=units)][data["unit"]]
    start = np.where(data["unit"] == 0, 99, start)  # so that every period has a control
    data["w"] = data["time"] >= start
    data["effect"] = (1 + growth * (data["time"] - start)).where(data["w"])
    untreated = data.eval("2 * level + shock + x + e") - np.minimum(start, 10) / 3
    data["y"] = untreated + data["effect"].fillna(0)
    return Case(data, "y ~ treat(w) + x + z | unit + time", {"cluster": "unit"}, staggered=True)


def two_way(rng, treatment="d", absorbed=""):
    """Forty firms in thirty years. Firms respond differently to each year's shocks."""
    data = grid(40, 30, rng, carry=0.5)
    by_unit, by_time = rng.standard_normal((2, 40)), rng.standard_normal((2, 30))
    shared = by_unit[:, data["unit"]] + by_time[:, data["time"]]
    data["d"] = shared[0] / 2 + data.eval("x / 2 + v")
    data["w"] = data["d"] > 0
    data["y"] = data[treatment] + shared[1] / 2 + data.eval("x + e")
    return Case(data, f"y ~ treat({treatment}) + x + z{absorbed}", {"cluster": ["unit", "time"]})


def survey(rng):
    """Two clusters are drawn in each of twenty strata, whose effects differ."""
    data = grid(40, 25, rng).eval("w = z + v > 0")
    data["stratum"], data["psu"] = np.divmod(data["unit"], 2)
    data["effect"] = np.linspace(0, 2, 20)[data["stratum"]]
    data["weight"] = 1 + data["stratum"] % 2
    data["y"] = data.eval("effect * w + level / 2 + x + e")
    options = {"cluster": "psu", "strata": "stratum", "weights": "weight"}
    return Case(data, "y ~ treat(w) + x", options)


CASES = {
    "matched pairs": pairs,
    "siblings": siblings,
    "sites, some all or none": sites,
    "sites whose effects differ": sites_that_differ,
    "short panel, arms": short_panel,
    "short panel, dose": partial(short_panel, treatment="d"),
    "short panel, curved confounder": partial(short_panel, treatment="d", curved=1),
    "short panel, counts": counts,
    "staggered, growing": staggered,
    "staggered, constant": partial(staggered, growth=0),
    "staggered, 20 units": partial(staggered, units=20),
    "two-way clusters, dose": two_way,
    "two-way clusters, arms": partial(two_way, treatment="w"),
    "two-way clusters and effects": partial(two_way, absorbed=" | unit + time"),
    "survey strata": survey,
}


def did2s_width(data):
    fit = pyfixest.did2s(data.assign(w=1 * data["w"]), "y", "~ x | unit + time", "~ w", "w", "unit")
    return float(np.diff(fit.confint().to_numpy())[-1, 0])


def run(draw, seed):
    case = draw(np.random.default_rng(seed))
    data, described = case.data, case.data["effect"].notna()
    truth = np.average(data["effect"][described], weights=data.get("weight", described)[described])
    fit, linear = (
        dose_response(case.formula, data, method=method, **case.options)
        for method in ("two_stage", "linear")
    )
    effect = fit.average_effect()
    row = {
        "covers": covers(effect, truth)[0],
        "linear covers": covers(linear.average_effect(), truth)[0],
    }
    if "treat(d)" in case.formula:
        row["contrast covers"] = covers(fit.contrast(1, versus=-1), 2)[0]
    if case.staggered:
        row["false trend"] = fit.tests().loc["pre_trend", "p_value"] < 0.05
        row["width over peer's"] = width(effect) / did2s_width(data) if seed % 25 == 0 else np.nan
    elif case.linear_is_right:
        row["width over peer's"] = width(effect) / width(linear.average_effect())
    if seed % 10 == 0:
        row["finds groups"] = len(subgroups(case.formula, data, **case.options).conf_int()) > 1
    return row


def speed():
    """Each firm is seen for ten years running. The times are the least of three."""
    rng, row = np.random.default_rng(0), np.arange(1_000_000)
    data = pd.DataFrame(rng.standard_normal((len(row), 10))).add_prefix("x")
    covariates, firm = " + ".join(data), row // 10
    level, (u, e) = rng.standard_normal(100_000)[firm], rng.standard_normal((2, len(row)))
    dose, year = level + data["x0"] / 2 + u, rng.integers(11, size=100_000)[firm] + row % 10
    outcome = np.sin(dose) + 2 * level + data.sum(axis=1) / 3 + year / 10 + e
    data = data.assign(y=outcome, d=dose, firm=firm, year=year)
    terms = f"{covariates} | firm + year"
    fits = {
        "causalfx, a curve": partial(
            dose_response, f"y ~ treat(d) + {terms}", data, cluster="firm"
        ),
        "pyfixest, a line": partial(pyfixest.feols, f"y ~ d + {terms}", data, {"CRV1": "firm"}),
    }
    table = {}
    for name, fit in fits.items():
        seconds = min(timeit.repeat(fit, number=1, repeat=3))
        tracemalloc.start()
        fit()
        table[name] = {"seconds": seconds, "peak MB": tracemalloc.get_traced_memory()[1] / 1e6}
        tracemalloc.stop()
    return pd.DataFrame(table).T


if __name__ == "__main__":
    options = parser(__doc__, seeds=500)
    options.add_argument("table", choices=["coverage", "speed"])
    chosen = options.parse_args()
    if chosen.table == "speed":
        show("A million rows, 100,000 firms and 20 years", speed())
    else:
        runs = {name: partial(run, draw) for name, draw in CASES.items()}
        show("The average effect, and false groups", means(runs, chosen))

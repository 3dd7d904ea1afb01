"""Coverage of intervals and size of tests, in the kinds of study that people run."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from harness import covers, means, parser, show
from scipy.special import expit

from causalfx import DataError, datasets, dose_response, subgroups

NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
POPULATION = 20_000


def over_normal(function):
    return function(NODES) @ NODE_WEIGHTS / NODE_WEIGHTS.sum()


@dataclass
class Study:
    """The outcome's mean is link(shape(dose) + x), and x and the dose's noise are normal."""

    rows: int = 1000
    clusters: int = 0
    shared: float = 1.0  # the share of the dose's variance that a cluster has in common
    overlap: float = 0.8  # the standard deviation of the dose given x
    weighted: bool = False
    outcome: str = "continuous"

    def link(self, score):
        links = {"binary": expit, "count": lambda value: np.exp(value / 2)}
        return links.get(self.outcome, np.asarray)(score)

    def dose(self, x, noise):
        return np.sqrt(1 - self.overlap**2) * x + self.overlap * noise

    def draw(self, shape, rng):
        n = self.rows * (3 if self.weighted else 1)
        cluster = rng.integers(self.clusters, size=n) if self.clusters else np.arange(n)

        def normal(common):
            own, together = rng.standard_normal((2, n))
            return np.sqrt(common) * together[cluster] + np.sqrt(1 - common) * own

        x = normal(self.shared)
        data = pd.DataFrame(
            {"x": x, "z": normal(0), "cluster": cluster, "side": rng.integers(2, size=n)}
        )
        data["dose"] = self.dose(x, normal(self.shared))
        mean = self.link(shape(data["dose"].to_numpy()) + x)
        if self.outcome == "continuous":
            data["y"] = mean + normal(0.4)
        else:
            data["y"] = rng.binomial(1, mean) if self.outcome == "binary" else rng.poisson(mean)
        if self.weighted:  # rows are sampled by their outcome, so ignoring the weights is wrong
            chance = 0.08 + 0.5 * expit(data["y"] + data["dose"])
            data = data.assign(weight=1 / chance)[rng.random(n) < chance]
        return data

    @property
    def options(self):
        return {
            "cluster": "cluster" if self.clusters else None,
            "weights": "weight" if self.weighted else None,
        }

    def curve(self, shape, doses):
        return over_normal(lambda x: self.link(shape(np.asarray(doses, float))[:, None] + x))

    def slope(self, shape, doses):
        doses = np.asarray(doses, float)
        return (self.curve(shape, doses + 1e-4) - self.curve(shape, doses - 1e-4)) / 2e-4

    def shift(self, shape, by):
        x = NODES[:, None]
        before, after = (self.link(shape(self.dose(x, NODES) + move) + x) for move in (0, by))
        return over_normal(lambda _: over_normal(lambda _: after - before))


def hill(dose):
    return np.sin(dose + 1)


CURVE_STUDIES = {
    "plain": Study(),
    "40 clusters": Study(clusters=40),
    "40 clusters, dose varies within": Study(clusters=40, shared=0.5),
    "15 clusters, dose varies within": Study(rows=600, clusters=15, shared=0.5),
    "unequal weights": Study(weighted=True),
    "0/1 outcome": Study(outcome="binary"),
    "counts": Study(outcome="count"),
    "100 rows": Study(rows=100),
    "poor overlap": Study(overlap=0.25),
}
FORMULA = "y ~ treat(dose) + x + z"


def questions_run(study, seed):
    fit = dose_response(FORMULA, study.draw(hill, np.random.default_rng(seed)), **study.options)
    doses = [-1.0, 0.0, 1.0]
    curve = study.curve(hill, doses)
    try:
        table = fit.conf_int(at=doses)
    except DataError:  # a few clusters can leave a wide gap at one of the doses
        return {"refused": True}
    return {
        "refused": False,
        "curve": covers(table, curve).mean(),
        "band": covers(fit.conf_int(at=doses, uniform=True), curve).all(),
        "slope": covers(fit.slope(at=doses), study.slope(hill, doses)).mean(),
        "contrast": covers(fit.contrast([0, 1], versus=-1), curve[1:] - curve[0]).mean(),
        "average slope": covers(fit.average_slope(), over_normal(partial(study.slope, hill)))[0],
        "shift": covers(fit.shift(0.2), study.shift(hill, 0.2))[0],
        "optimum": covers(fit.optimum(), np.pi / 2 - 1)[0],
        "threshold": covers(fit.threshold(study.curve(hill, [-0.7])[0]), -0.7)[0],
    }


def tests_run(study, seed):
    rng = np.random.default_rng(seed)

    def rejects(test, shape, **options):
        fit = dose_response(FORMULA, study.draw(shape, rng), **study.options, **options)
        return fit.tests().loc[test, "p_value"] < 0.05

    rates = {"flat": rejects("flat", np.zeros_like)}
    if study.outcome == "continuous":
        rates["linear"] = rejects("linear", lambda dose: dose / 2)
    return rates | {"same_shape": rejects("same_shape", hill, by="side")}


def power_run(seed):
    x, noise, error = np.random.default_rng(seed).standard_normal((3, 400))
    data = {"x": x, "dose": x + noise, "y": 0.25 * (x + noise) + x + error}
    return {"power": dose_response("y ~ treat(dose) + x", data).tests().p_value["flat"] < 0.05}


def trial(kind, size, n, rng):
    """Data, options and true effects. The effect rises by `size` where x1 is positive."""
    x = pd.DataFrame(rng.standard_normal((n, 50 if "50" in kind else 5))).add_prefix("x")
    cluster = rng.integers(40, size=n)
    base, chance = x.x0 + np.sin(x.x1), expit(x.x0 / 2)
    effect, noise, options = 0.5 + size * (x.x1 > 0), rng.standard_normal(n), {}
    if kind == "50 weak confounders":
        base, chance = x.mean(axis=1) * 10, expit(x.mean(axis=1) * 6)
    elif kind == "heavy, uneven noise":
        noise = rng.standard_t(2.5, n) * np.exp(x.x2 / 2)
    elif kind == "skewed noise":
        noise = (rng.lognormal(size=n) - np.exp(0.5)) / 2
    elif kind == "rare treatment":
        chance = expit(x.x0 / 2 - 3)
    w = 1.0 * (rng.random(n) < chance)
    if kind == "continuous treatment":
        w = x.x0 / 2 + rng.standard_normal(n)
    elif kind == "40 clusters":
        w = 1.0 * (rng.random(40) < 0.5)[cluster]
        noise, options = noise + 0.7 * rng.standard_normal(40)[cluster], {"cluster": "cluster"}
    elif kind == "unequal weights":
        options = {"weights": "weight"}
    y = base + w * effect + noise
    if kind == "0/1 outcome":
        effect = effect / 5
        y = rng.binomial(1, 0.1 + 0.4 * expit(base) + w * effect)
    data = x.assign(y=y, w=w, cluster=cluster, weight=rng.lognormal(0, 0.7, n))
    return data, f"y ~ treat(w) + {' + '.join(x)}", options, effect


TRIALS = [
    "plain", "40 clusters", "unequal weights", "0/1 outcome", "heavy, uneven noise", "skewed noise",
    "rare treatment", "continuous treatment", "50 covariates", "50 weak confounders",
]  # fmt: skip


def _tree_coverage(kind, size, rng):
    data, formula, options, effect = trial(kind, size, 2000 + POPULATION, rng)
    tree = subgroups(formula, data[:2000], **options)
    table, truth = tree.conf_int(), effect.groupby(tree.assign(data)).mean()
    if len(table) == 1:
        return covers(table, truth).mean(), np.nan, np.nan
    pairs = tree.differences()
    gaps = truth[pairs["subgroup"]].to_numpy() - truth[pairs["versus"]].to_numpy()
    return *[covers(table, truth).mean()] * 2, covers(pairs, gaps).mean()


def trees_run(kind, seed):
    rng = np.random.default_rng(seed)
    data, formula, options, _ = trial(kind, 0.0, 2000, rng)
    null = subgroups(
        formula, data.assign(y=data.y - 0.5 * data.w * (kind != "0/1 outcome")), **options
    )
    tests = null.tests().p_value < 0.05
    groups, _, differences = _tree_coverage(kind, 1.5, rng)
    return {
        "false splits": len(null.conf_int()) > 1,
        "constant_effect size": tests.get("constant_effect", False),
        "no_effect size": np.nan if kind == "0/1 outcome" else tests["no_effect"],
        "groups cover": groups,
        "differences cover": differences,
    }


def near_null_run(size, seed):
    always, if_split, differences = _tree_coverage("plain", size, np.random.default_rng(seed))
    return {
        "any split": not np.isnan(if_split),
        "groups cover": always,
        "if split": if_split,
        "differences, if split": differences,
    }


def conformal_run(name, method, rows, seed):
    """Each row's own effect is its mean effect plus the difference of two draws of noise."""
    case = datasets.simulate(name, rows + 5000, seed=seed)
    tree = subgroups(case.formula, case.data[:rows], method=method)
    fresh, noise = case.data[rows:], {"paper_a": 0.01, "paper_b": 0.1}.get(name, 1.0)
    effect = case.truth[rows:] + noise * np.sqrt(2) * np.random.default_rng(
        [seed, 1]
    ).standard_normal(5000)
    limits = tree.predict_interval(fresh)
    hits = effect.between(limits["low"], limits["high"])
    worst = hits.groupby(tree.assign(fresh)).mean().min()
    return {
        "coverage": hits.mean(),
        "worst group": worst,
        "width": (limits.high - limits.low).mean(),
    }


def main():
    arguments = parser(__doc__, seeds=500)
    arguments.add_argument("kind", choices=["curves", "subgroups", "conformal"])
    options = arguments.parse_args()
    if options.kind == "curves":
        for title, run in (("Coverage", questions_run), ("Size", tests_run)):
            show(
                title, means({name: partial(run, s) for name, s in CURVE_STUDIES.items()}, options)
            )
        show("Power", means({"slope of 0.25": power_run}, options))
    elif options.kind == "subgroups":
        show("Subgroups", means({kind: partial(trees_run, kind) for kind in TRIALS}, options))
        sizes = {f"step of {size}": partial(near_null_run, size) for size in (0.15, 0.3, 0.45)}
        show("Near the null", means(sizes, options))
    else:
        runs = [
            ("paper_a", "r2p", 300),
            ("paper_b", "r2p", 300),
            ("confounded_smooth", "honest", 2000),
        ]
        show(
            "Individual effects",
            means({f"{r[0]}, {r[1]}": partial(conformal_run, *r) for r in runs}, options),
        )


if __name__ == "__main__":
    main()

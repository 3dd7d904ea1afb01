"""Error and coverage against known truths, beside the best peer's error on each design."""

import subprocess
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import real_outcomes
import shapes
from cases import DATA_HELP, curve_cases, ihdp, simulated
from harness import covers, geometric_mean, means, over_seeds, parser, show, width
from random_designs import random_curve, random_trial

from causalfx import dose_response, subgroups

# vignettes/benchmarks.md says who each peer is, and how it was run.
PEER_MISE = {
    "kim_wang_500": 0.0427,
    "kim_wang": 0.0413,
    "job_corps": 0.849,
    "job_corps_curved": 1.15,
    "colangelo_lee": 0.143,
    "hirano_imbens": 0.0088,
    "kang_schafer": 0.0317,
    "wiggly": 0.0165,
    "no_effect": 0.0100,
    "curved_confounder": 0.230,
    "curved_modifier": 0.237,
}
PEER_PEHE = {
    "paper_a": 0.003,
    "paper_b": 0.056,
    "paper_a_noisy": 0.189,
    "step": 0.302,
    "confounded_smooth": 0.327,
    "ihdp": 1.03,
}
TRIAL_ROWS = {
    "paper_a": 300,
    "paper_b": 300,
    "paper_a_noisy": 2000,
    "step": 2000,
    "confounded_smooth": 2000,
    "crossed": 2000,
    "null": 2000,
    "confounded_null": 2000,
    "interaction_null": 2000,
}
FRESH_ROWS = 5000
LARGE = [
    "kink", "wiggly", "saturating", "curved_confounder", "curved_modifier", "ridge_slope",
    "stepped_confounder", "kim_wang", "hirano_imbens", "kang_schafer",
]  # fmt: skip


def curve_run(draw, method, seed):
    case = draw(seed)
    doses, start = case.truth.index, time.perf_counter()
    fit = dose_response(case.formula, case.data, method=method)
    table = fit.conf_int(at=doses)
    seconds = time.perf_counter() - start
    hits = covers(table, case.truth)
    return {
        "mise": np.mean((table["estimate"] - case.truth.to_numpy()) ** 2),
        "coverage": hits.mean(),
        "band": covers(fit.conf_int(at=doses, uniform=True), case.truth).all(),
        "width": width(table),
        "seconds": seconds,
    } | {f"dose {i}": hit for i, hit in enumerate(hits)}


def curve_table(cases, options, method="two_stage"):
    table = means({name: partial(curve_run, draw, method) for name, draw in cases.items()}, options)
    by_dose = table.filter(like="dose ")
    table.insert(2, "worst dose", by_dose.min(axis=1))
    return table.drop(columns=by_dose.columns)


def tree_run(draw, rows, method, seed):
    case = draw(seed)
    tree = subgroups(case.formula, case.data[:rows], method=method)
    table, groups = tree.conf_int(), tree.assign(case.data)
    fresh, effect = case.data[rows:], case.truth[rows:]
    left = effect - effect.groupby(groups[rows:]).transform("mean")
    return {
        "any split": len(table) > 1,
        "groups": len(table),
        "explained": 1 - left.var() / effect.var() if effect.nunique() > 1 else np.nan,
        "pehe": np.sqrt(np.mean((tree.predict(fresh) - effect) ** 2)),
        "coverage": covers(table, case.truth.groupby(groups).mean()).mean(),
    }


def shape_run(shape, rows, arms, seed):
    data, (at, versus), truth = shapes.draw(shape, rows, seed, arms=arms)
    table = dose_response("y ~ treat(a) + .", data).contrast(at, versus=versus)
    return {
        "bias": table["estimate"][0] - truth,
        "coverage": covers(table, [truth]).mean(),
        "width": width(table),
    }


def shapes_table(options):
    runs = {
        f"{shape.__name__}, {kind}": partial(shape_run, shape, options.rows, kind == "arms")
        for shape in shapes.SHAPES
        for kind in ("dose", "arms")
    }
    show(f"Shapes of confounding, {options.seeds} seeds", means(runs, options))


def mgcv_error(draw, options):
    """Its mean squared error over the same draws."""
    cases = [draw(options.first_seed + number) for number in range(options.seeds)]
    truth = pd.concat([case.truth for case in cases], keys=range(len(cases)), names=["draw", "a"])
    with TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("rows.csv", "doses.csv")]
        rows = pd.concat([case.data.assign(draw=number) for number, case in enumerate(cases)])
        rows.to_csv(files[0], index=False)
        truth.to_csv(files[1])
        script = Path(__file__).with_name("mgcv_curves.R")
        printed = subprocess.check_output([options.rscript, script, *files], text=True)
    return ((np.array(printed.split(), float) - truth) ** 2).groupby("draw").mean().mean()


def real_table(options):
    cases = {name: partial(real_outcomes.shuffled, name) for name in real_outcomes.STUDIES}
    table, linear = (curve_table(cases, options, method) for method in ("two_stage", "linear"))
    table["mise over linear's"] = table["mise"] / linear["mise"]
    if options.rscript:
        peer = pd.Series({name: mgcv_error(cases[name], options) for name in table.index})
        table["mise over mgcv's"] = table["mise"] / peer
    print("Geometric means:", table.filter(like="over ").apply(geometric_mean).round(3).to_dict())
    table["linear's coverage"] = linear["coverage"]
    show(f"Real outcomes, {options.seeds} seeds", table.drop(columns=["seconds", "mise", "width"]))


def random_curves(options):
    """Errors differ by orders of magnitude between designs, so their mean is geometric."""
    curves = {}
    for rows in (200, 1000, 4000):
        run = partial(curve_run, partial(random_curve, rows), "two_stage")
        runs = over_seeds(run, options)
        curves[f"{rows} rows"] = dict(runs[["band", "coverage"]].mean()) | {
            "runs under 50%": np.mean(runs["coverage"] < 0.5),
            "mise": geometric_mean(runs["mise"]),
            "width": geometric_mean(runs["width"]),
        }
    show("Random curves", pd.DataFrame(curves).T)


def random_trials(options):
    trees = {}
    for rows in (500, 2000):
        run = partial(tree_run, partial(random_trial, rows + FRESH_ROWS), rows, "tested")
        runs = over_seeds(run, options)
        trees[f"{rows} rows"] = dict(runs.mean()) | {"pehe": geometric_mean(runs["pehe"])}
    show("Random trials", pd.DataFrame(trees).T)


def main():
    tables = {"random": random_curves, "trials": random_trials}
    tables |= {"shapes": shapes_table, "real": real_table}
    arguments = parser(__doc__, seeds=100)
    arguments.add_argument("kind", choices=["curves", "large", "subgroups", *tables])
    arguments.add_argument("--data", type=Path, help=DATA_HELP)
    arguments.add_argument("--rscript", help="an Rscript that has mgcv, for the real outcomes")
    arguments.add_argument("--method")
    arguments.add_argument("--rows", type=int, default=2000, help="for the shapes")
    options = arguments.parse_args()
    if options.kind in tables:
        return tables[options.kind](options)
    if options.kind == "subgroups":
        trials = {
            name: (partial(simulated, name, n + FRESH_ROWS), n) for name, n in TRIAL_ROWS.items()
        }
        trials["null_300"] = (partial(simulated, "null", 300 + FRESH_ROWS), 300)
        if options.data:
            trials["ihdp"] = (partial(ihdp, options.data), 597)
        method = options.method or "tested"
        table = means({name: partial(tree_run, *t, method) for name, t in trials.items()}, options)
        error, peers = "pehe", PEER_PEHE
    else:
        cases = curve_cases(options.data) | {"kink_100": partial(simulated, "kink", 100)}
        if options.kind == "large":
            cases = {f"{name}_100000": partial(simulated, name, 100_000) for name in LARGE}
        table = curve_table(cases, options, options.method or "two_stage").drop(columns="seconds")
        error, peers = "mise", PEER_MISE
    if table.index.isin(peers).any():
        table["best peer"] = pd.Series(peers)
        table["ratio"] = table[error] / table["best peer"]
        print(f"Geometric mean of the ratios: {geometric_mean(table['ratio']):.3f}")
    show(f"{options.kind}, {options.seeds} seeds", table)


if __name__ == "__main__":
    main()

"""Wall time and peak memory of every public call and result method, and the peers' time."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from copy import deepcopy
from functools import partial
from operator import methodcaller
from pathlib import Path

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import shapes
from harness import show

from causalfx import CausalfxWarning, compare, datasets, dose_response, partition, subgroups
from causalfx.methods import CURVE_METHODS

SIZES = (1000, 100_000, 1_000_000)


def seconds(run, patience=1.0):
    """The best of up to five runs, or of fewer if they are slow."""
    times = []
    while len(times) < 5 and sum(times) < patience:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
        plt.close("all")
    return min(times)


def megabytes(run):
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def inputs(design, rows):
    """Each kind of input, as a formula, data and options. They are built one at a time."""
    case, rng = datasets.simulate(design, rows), np.random.default_rng(1)
    yield "10 covariates", case.formula, case.data, {}
    yield "Polars", case.formula, pl.from_pandas(case.data), {}
    yield "Dask", case.formula, dd.from_pandas(case.data, rows // 100_000 + 1), {}
    survey = case.data.assign(
        region=rng.choice([f"r{i}" for i in range(20)], rows),
        weight=rng.lognormal(0, 0.5, rows),
        school=rng.integers(rows // 20, size=rows),
    )
    yield (
        "factor, weights, clusters",
        case.formula + " + region",
        survey,
        {"weights": "weight", "cluster": "school"},
    )
    yield "0/1 outcome", case.formula, case.data.assign(y=case.data.y > 0), {}
    extra = pd.DataFrame(rng.standard_normal((rows, 90))).add_prefix("z")
    yield "100 covariates", f"{case.formula} + {' + '.join(extra)}", case.data.join(extra), {}


def fitted_table(call, formula, data, **options):
    return call(formula, data, **options).conf_int()


def calls():
    table = {}
    for call, design in ((dose_response, "kim_wang"), (subgroups, "step")):
        for rows in SIZES:
            for name, formula, data, options in inputs(design, rows):
                run = partial(fitted_table, call, formula, data, **options)
                row = table.setdefault(f"{call.__name__}, {name}", {})
                row[f"{rows:,} rows"] = seconds(run)
                if rows == SIZES[-1]:
                    row["peak MB"] = round(megabytes(run))
    show("Seconds for a fit with intervals", pd.DataFrame(table).T)


def questions():
    """Each is asked once, of a new copy, since a result keeps what it has worked out."""
    of_curves = "conf_int slope average_slope optimum tests summary diagnostics sensitivity plot"
    of_trees = "conf_int summary assign predict predict_interval sorted_groups quality plot"
    of_trees += " diagnostics sensitivity policy"
    asked = {("curve", name): methodcaller(name) for name in of_curves.split()}
    asked["curve", "contrast"] = methodcaller("contrast", 1, versus=0)
    asked["curve", "threshold"] = methodcaller("threshold", 0.5)
    asked["curve", "shift"] = methodcaller("shift", times=0.9)
    asked["curve", "compare"] = lambda fit: compare([fit, fit])
    asked |= {("tree", name): methodcaller(name) for name in of_trees.split()}
    asked["tree", "effects"] = methodcaller("effects", "group")
    asked["tree", "stability, each repeat"] = methodcaller("stability", 1)
    table = {}
    for rows in SIZES:
        case, trial = datasets.simulate("kim_wang", rows), datasets.simulate("step", rows)
        results = {"curve": dose_response(case.formula, case.data)}
        results["tree"] = subgroups(trial.formula, trial.data)
        table[f"{rows:,} rows"] = {
            f"{kind}: {name}": seconds(partial(ask, deepcopy(results[kind])), patience=1e-9)
            for (kind, name), ask in asked.items()
        }
    show("Seconds for a question", pd.DataFrame(table))


def methods():
    table = {}
    for rows in SIZES[:-1]:
        case, trial = datasets.simulate("kim_wang", rows), datasets.simulate("step", rows)
        curve = partial(fitted_table, dose_response, case.formula, case.data)
        runs = {each.name: partial(curve, method=each.name) for each in CURVE_METHODS[1:]}
        runs["r2p"] = partial(subgroups, trial.formula, trial.data, method="r2p")
        runs["partition"] = partial(partition, trial.formula.replace("treat(w)", "w"), trial.data)
        table[f"{rows:,} rows"] = {name: seconds(run) for name, run in runs.items()}
    show("Seconds for another method", pd.DataFrame(table))


def r_peer(rscript, name, data, threads):
    with tempfile.TemporaryDirectory() as folder:
        pl.from_pandas(data).write_csv(path := Path(folder) / "rows.csv")
        command = [rscript, Path(__file__).with_name("peers.R"), name, path, str(threads)]
        # The peers run their own threads, and a threaded BLAS beneath them can hang.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        return float(
            subprocess.run(command, env=environment, capture_output=True, check=True).stdout
        )


def econml_tree(data):
    from econml.cate_interpreter import SingleTreeCateInterpreter
    from econml.dml import CausalForestDML

    covariates = data.drop(columns=["y", "w"]).to_numpy()
    forest = CausalForestDML(discrete_treatment=True, random_state=0).fit(
        data.y, data.w, X=covariates
    )
    SingleTreeCateInterpreter(max_depth=2).interpret(forest, covariates)


def paths(rows):
    """The same rows with other kinds of outcome and treatment, and a trial of as many."""
    case, trial = datasets.simulate("kim_wang", rows), datasets.simulate("step", rows)
    rng = np.random.default_rng(1)

    def with_events(data):
        return data.assign(y=1 * (data.y + rng.logistic(size=rows) > data.y.median()))

    arms = case.data.assign(dose=case.data.dose > case.data.dose.median())
    yield "curve", dose_response, case.formula, case.data
    yield "curve, 0/1 outcome", dose_response, case.formula, with_events(case.data)
    yield "two arms", dose_response, case.formula, arms
    yield "subgroups", subgroups, trial.formula, trial.data
    yield "subgroups, 0/1 outcome", subgroups, trial.formula, with_events(trial.data)


def beside_mgcv(rscript):
    table = {}
    for rows in SIZES:
        for name, call, formula, data in paths(rows):
            run, column = partial(fitted_table, call, formula, data), f"{rows:,} rows"
            table.setdefault(name, {})[column] = seconds(run, 6)
            if rows == SIZES[-1]:
                table[name]["peak MB"] = round(megabytes(run))
            if name.startswith("curve"):
                best = min(r_peer(rscript, "mgcv", data, threads) for threads in (1, 2))
                table.setdefault(f"mgcv's {name}", {})[column] = best
    show("Seconds beside mgcv", pd.DataFrame(table).T)


def forests(rscript, quick):
    table = {}
    for rows in (2000,) if quick else (2000, 100_000):
        case = datasets.simulate("confounded_smooth", rows)
        table[f"subgroups, {rows:,} rows"] = {
            "causalfx": seconds(partial(fitted_table, subgroups, case.formula, case.data), 3),
            "EconML": seconds(partial(econml_tree, case.data), 8),
            "grf": r_peer(rscript, "grf", case.data, 2),
        }
    show("Seconds beside the forests", pd.DataFrame(table).T)


def hard_shapes(rscript):
    table = {}
    for shape in shapes.SHAPES:
        data = shapes.draw(shape, 2000, 0, arms=False)[0]
        ordered = pd.get_dummies(data[["y", "a", *data.columns.drop(["y", "a"])]], dtype=float)
        table[shape.__name__] = {
            "causalfx": seconds(partial(fitted_table, dose_response, "y ~ treat(a) + .", data), 3),
            "BART": r_peer(rscript, "dbarts", ordered, 1),
        }
    show("Seconds on the shapes of confounding", pd.DataFrame(table).T)


def imports():
    runs = {
        modules: seconds(
            partial(subprocess.run, [sys.executable, "-c", f"import {modules}"], check=True), 10
        )
        for modules in ("causalfx", "pandas, scipy.linalg, formulaic")
    }
    show("Seconds to import", pd.Series(runs).to_frame("seconds"))


def main():
    parts = ["calls", "questions", "methods", "imports", "mgcv", "forests", "shapes"]
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--only", nargs="*", choices=parts, default=parts)
    arguments.add_argument("--rscript", default="Rscript", help="of an R with mgcv, grf and dbarts")
    arguments.add_argument("--quick", action="store_true", help="spare the peers the large trees")
    options = arguments.parse_args()
    warnings.simplefilter("ignore", CausalfxWarning)
    plt.switch_backend("Agg")
    runs = {"calls": calls, "questions": questions, "methods": methods, "imports": imports}
    runs["mgcv"] = partial(beside_mgcv, options.rscript)
    runs["forests"] = partial(forests, options.rscript, options.quick)
    runs["shapes"] = partial(hard_shapes, options.rscript)
    for part in options.only:
        runs[part]()


if __name__ == "__main__":
    main()

"""Every method on every design, as overlap shrinks, with outside learners, and as in the paper."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import PEER_MISE, curve_table
from cases import DATA_HELP, curve_cases, job_corps, simulated
from harness import covers, means, over_seeds, parser, show

from causalfx import dose_response
from causalfx.methods import CURVE_METHODS, KimWang

METHODS = [method.name for method in CURVE_METHODS]


def side_by_side(cases, options):
    tables = {method: curve_table(cases, options, method) for method in METHODS}
    cell = "{0.mise:.3g} ({0.coverage:.2f})".format
    table = pd.DataFrame({method: own.apply(cell, axis=1) for method, own in tables.items()})
    table.loc["seconds, median"] = [f"{own.seconds.median():.2f}" for own in tables.values()]
    return table


def overlapping(overlap, seed):
    """Scored at the doses that still occur when overlap is least."""
    case = simulated("curved_modifier", 1000, seed, overlap)
    return replace(case, truth=case.truth.loc[-0.7:1.0])


def learner_run(name, method, seed):
    from sklearn import ensemble, linear_model, neighbors, neural_network

    learner = {
        "forest": ensemble.RandomForestRegressor(40, min_samples_leaf=5),
        "boosting": ensemble.HistGradientBoostingRegressor(max_iter=40, max_depth=4),
        "lasso": linear_model.Lasso(0.02),
        "neighbours": neighbors.KNeighborsRegressor(10),
        "network": neural_network.MLPRegressor(
            hidden_layer_sizes=16, solver="lbfgs", alpha=3, tol=3e-3, max_iter=500
        ),
    }[name]
    case = simulated("curved_modifier", 500, seed)
    table = dose_response(case.formula, case.data, method=method, learner=learner).conf_int(
        at=case.truth.index
    )
    mise = np.mean((table.estimate - case.truth.to_numpy()) ** 2)
    return {"mise": mise, "coverage": covers(table, case.truth).mean()}


def scaled_job_corps(folder, seed):
    """As the paper prepares it: whole-number columns one-hot, and every column from 0 to 1."""
    case = job_corps(folder, False, seed)
    covariates = case.data.drop(columns=["y", "dose"])
    whole = covariates.select_dtypes(int).columns
    wide = pd.get_dummies(covariates, columns=whole, dtype=float)
    wide = (wide - wide.min()) / (wide.max() - wide.min())
    return replace(
        case, data=wide.assign(y=case.data.y, dose=case.data.dose), formula="y ~ treat(dose) + ."
    )


def paper_run(draw, method, seed):
    """The paper's three estimators. The direct one is the first stage with no covariates."""
    case = draw(seed)
    doses, truth = case.truth.index.to_numpy(), case.truth.to_numpy()
    start = time.perf_counter()
    two_stage = dose_response(case.formula, case.data, method=method, seed=seed).predict(doses)
    middle = time.perf_counter()
    dose_response(case.formula, case.data)
    times = (middle - start) / (time.perf_counter() - middle)
    errors = {"two-stage": np.mean((two_stage.to_numpy() - truth) ** 2)}
    # The paper tunes its baselines for prediction, and on simulated data fits them to half.
    tuned = replace(method, sampling=doses, first_penalty="loo", refit=method.form == "product")
    baselines = {
        "plug-in": (case.formula, tuned),
        "direct": ("y ~ treat(dose)", tuned),
        "untuned plug-in, all rows": (case.formula, replace(method, sampling=doses, refit=True)),
    }
    slow = method.form == "product" and seed >= 10  # on Job Corps they run for 10 seeds only
    for name, (formula, settings) in {} if slow else baselines.items():
        stages = dose_response(formula, case.data, method=settings, seed=seed).stages()
        errors[name] = np.mean((stages.pseudo_outcomes.pseudo_outcome - truth) ** 2)
    return errors | {"time over the default's": times}


def paper_table(options):
    runs = {
        f"kim_wang, {n} rows": (partial(simulated, "kim_wang", n), KimWang.paper())
        for n in (500, 1000)
    }
    if options.data:
        method = replace(
            KimWang.paper(),
            kernel="laplace",
            form="product",
            length=13,
            dose_length=6000,
            second_kernels=["matern32"],
            second_lengths=[6000],
            sampling=(0, 3000),
            solver="exact",
        )
        runs["job_corps"] = (partial(scaled_job_corps, options.data), method)
    rows = {}
    for name, run in runs.items():
        if not options.only or name in options.only:
            table = over_seeds(partial(paper_run, *run), options)
            rows[name] = table.mean().to_dict() | {
                "two-stage's standard error": table["two-stage"].sem()
            }
    return pd.DataFrame(rows).T


def main():
    arguments = parser(__doc__, seeds=20)
    arguments.add_argument("kind", choices=["designs", "overlap", "learners", "paper"])
    arguments.add_argument("--data", type=Path, help=DATA_HELP)
    options = arguments.parse_args()
    if options.kind == "designs":
        cases = {
            name: draw for name, draw in curve_cases(options.data).items() if name in PEER_MISE
        }
        table = side_by_side(cases, options)
    elif options.kind == "overlap":
        table = side_by_side(
            {f"overlap {o}": partial(overlapping, o) for o in (1, 0.5, 0.25, 0.1)}, options
        )
    elif options.kind == "learners":
        names = ["forest", "boosting", "lasso", "neighbours", "network"]
        cell, columns = "{0.mise:.3g} ({0.coverage:.2f})".format, {}
        for method in ("two_stage", "plug_in", "doubly_robust", "dml"):
            runs = {name: partial(learner_run, name, method) for name in names}
            columns[method] = means(runs, options).apply(cell, axis=1)
        table = pd.DataFrame(columns)
    else:
        table = paper_table(options)
    show(f"{options.kind}, {options.seeds} seeds", table)


if __name__ == "__main__":
    main()

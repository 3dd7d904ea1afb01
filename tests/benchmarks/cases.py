"""The benchmarks' designs: those of datasets.simulate(), and those that need outside data."""

from functools import partial

import numpy as np
import pandas as pd

from causalfx import datasets
from causalfx.datasets import Simulation

CURVE_ROWS = {
    "kim_wang": 1000,
    "colangelo_lee": 1000,
    "hirano_imbens": 1000,
    "kang_schafer": 1000,
    "wiggly": 1000,
    "no_effect": 500,
    "curved_confounder": 1000,
    "curved_modifier": 1000,
    "kink": 1000,
    "saturating": 1000,
    "ridge_slope": 1000,
    "stepped_confounder": 1000,
}
DATA_HELP = "a folder with jobcorps.csv, jobcorps_truth.csv and ihdp/ihdp_npci_1.csv to _10.csv"


def simulated(name, rows, seed, overlap=0.5):
    return datasets.simulate(name, rows, overlap=overlap, seed=seed)


def _formula(treatment, covariates):
    return f"y ~ treat({treatment}) + {' + '.join(covariates)}"


def job_corps(folder, curved, seed):
    """A forest's fitted means, plus its residuals with random signs. `curved` adds a hump."""

    def hump(hours):
        return curved * (-12 * np.expm1(-hours / 500) - 0.004 * hours)

    people = pd.read_csv(folder / "jobcorps.csv")
    signs = np.random.default_rng(seed).choice([-1, 1], len(people))
    outcome = people.forest_mean + signs * (people.y - people.forest_mean) + hump(people.d)
    covariates = people.drop(columns=["y", "d", "forest_mean"])
    truth = pd.read_csv(folder / "jobcorps_truth.csv", index_col="d")["truth"]
    data = covariates.assign(y=outcome, dose=people.d)
    return Simulation(data, _formula("dose", covariates), truth + hump(truth.index.to_numpy()))


def ihdp(folder, seed):
    """One of the ten replicates, with its rows shuffled."""
    table = pd.read_csv(folder / "ihdp" / f"ihdp_npci_{seed % 10 + 1}.csv", header=None)
    table = table.sample(frac=1, random_state=seed, ignore_index=True)
    covariates = table.iloc[:, 5:].add_prefix("x")
    data = covariates.assign(w=table[0], y=table[1])
    return Simulation(data, _formula("w", covariates), table[4] - table[3])


def curve_cases(folder=None):
    cases = {"kim_wang_500": partial(simulated, "kim_wang", 500)}
    cases |= {name: partial(simulated, name, rows) for name, rows in CURVE_ROWS.items()}
    if folder:
        cases["job_corps"] = partial(job_corps, folder, False)
        cases["job_corps_curved"] = partial(job_corps, folder, True)
    return cases

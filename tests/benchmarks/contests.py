"""The ACIC data challenges of 2016 and 2017, from the GitHub repository vdorie/aciccomp.

Their licence keeps them out of this one. For each year, FOLDER holds acicYEAR_x.csv.gz with the
covariates, and acicYEAR.csv.gz with one draw of each setting in the columns setting, z, y and tau.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import covers, show, width

from causalfx import CausalfxWarning, subgroups

TARGETS = {2016: "treated", 2017: "all"}


def measures(covariates, target, draw):
    """In standard deviations of the outcome. The truth is that of the sample's own rows."""
    draw = draw.reset_index(drop=True)
    with warnings.catch_warnings(action="ignore", category=CausalfxWarning):
        tree = subgroups("y ~ treat(z) + .", covariates.join(draw[["z", "y"]]), target=target)
    truth = draw["tau"][(draw["z"] == 1) | (target == "all")].mean()
    effect, unit = tree.average_effect(), draw["y"].std()
    return {
        "squared error": ((effect["estimate"][0] - truth) / unit) ** 2,
        "coverage": covers(effect, truth)[0],
        "width": width(effect) / unit,
        "pehe": np.sqrt(np.mean((tree.predict() - draw["tau"]) ** 2)) / unit,
    }


def contest(folder, year, every):
    covariates = pd.read_csv(folder / f"acic{year}_x.csv.gz")
    settings = [draw for _, draw in pd.read_csv(folder / f"acic{year}.csv.gz").groupby("setting")]
    with ProcessPoolExecutor() as pool:
        run = partial(measures, covariates, TARGETS[year])
        runs = pd.DataFrame(pool.map(run, settings[::every]))
    return {"error": np.sqrt(runs.pop("squared error").mean())} | dict(runs.mean())


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--every", type=int, default=1, help="run one setting in so many")
    chosen = options.parse_args()
    table = {year: contest(chosen.folder, year, chosen.every) for year in TARGETS}
    show("Contests", pd.DataFrame(table).T)

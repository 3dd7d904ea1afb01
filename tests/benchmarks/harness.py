"""What the benchmarks share: seeds run side by side, and tables in Markdown."""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

from causalfx import CausalfxWarning


def parser(description, seeds):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--seeds", type=int, default=seeds)
    options.add_argument("--first-seed", type=int, default=0)
    options.add_argument("--only", nargs="*", help="the rows of the table to run")
    return options


def _quietly(run, seed):
    with warnings.catch_warnings(action="ignore", category=CausalfxWarning):
        return run(seed)


def over_seeds(run, options):
    """A row of measures for each seed."""
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with ProcessPoolExecutor() as pool:
        return pd.DataFrame(list(pool.map(partial(_quietly, run), seeds, chunksize=5)), dtype=float)


def means(runs, options):
    """A row for each named run, with its measures' means over the seeds."""
    chosen = {name: run for name, run in runs.items() if not options.only or name in options.only}
    return pd.DataFrame({name: over_seeds(run, options).mean() for name, run in chosen.items()}).T


def show(title, table):
    cells = table.astype(object).where(table.notna(), None)
    print(f"\n{title}\n\n{cells.to_markdown(floatfmt='.3g', missingval='')}", flush=True)


def covers(table, truth):
    truth = np.asarray(truth, dtype=float)
    return (table["conf_low"].to_numpy() <= truth) & (truth <= table["conf_high"].to_numpy())


def width(table):
    return (table["conf_high"] - table["conf_low"]).mean()


def geometric_mean(values):
    return float(np.exp(np.log(values.dropna()).mean()))

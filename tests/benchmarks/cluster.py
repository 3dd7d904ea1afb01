"""Fit Parquet files on two Dask workers of 1.5 GB each, and again while one of them is ended."""

import argparse
import logging
import tempfile
import threading
import time
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster
from harness import show

from causalfx import CausalfxWarning, datasets, dose_response, subgroups

PARTITION_ROWS = 250_000
CURVE = "y ~ treat(dose) + " + " + ".join(f"x{j}" for j in range(1, 11))
TRIAL = CURVE.replace("y ~ treat(dose)", "gain ~ treat(w)")


def write(folder, count):
    for seed in range(count):
        data, rng = (
            datasets.simulate("kim_wang", PARTITION_ROWS, seed=seed).data,
            np.random.default_rng([seed, 1]),
        )
        data["w"] = rng.integers(2, size=len(data))
        data["gain"] = data.y + data.w * (data.x1 > 0)
        data.to_parquet(folder / f"{seed:04}.parquet")
    return sorted(map(str, folder.iterdir()))


def workers(client):
    return [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]


def measured(client, call, formula, files):
    """The fit, its seconds, and the most memory that a worker held."""
    processes, peak, done = workers(client), [0], threading.Event()

    def watch():
        while not done.wait(0.1):
            peak.extend(process.memory_info().rss for process in processes)

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    try:
        fit = call(formula, dd.read_parquet(files))
    finally:
        done.set()
    return fit, {"seconds": time.perf_counter() - start, "worker's peak MB": round(max(peak) / 1e6)}


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--rows", type=int, default=20_000_000)
    count = arguments.parse_args().rows // PARTITION_ROWS
    warnings.simplefilter("ignore", CausalfxWarning)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, memory_limit="1.5GB", host="127.0.0.1",
        dashboard_address=None, silence_logs=logging.CRITICAL,
    )  # fmt: skip
    with tempfile.TemporaryDirectory() as folder, cluster, Client(cluster) as client:
        files, table = write(Path(folder), count), {}
        fit, table[f"curve, {count * PARTITION_ROWS:,} rows"] = measured(
            client, dose_response, CURVE, files
        )
        _, table[f"subgroups, {count * PARTITION_ROWS:,} rows"] = measured(
            client, subgroups, TRIAL, files
        )
        show("Two workers", pd.DataFrame(table).T)

        victim = workers(client)[0]
        threading.Timer(table[f"curve, {fit.nobs:,} rows"]["seconds"] / 2, victim.kill).start()
        survivor = dose_response(CURVE, dd.read_parquet(files))
        change = (survivor.conf_int() - fit.conf_int()).abs().max(axis=None)
        print(f"\nA worker was ended: {not victim.is_running()}. Largest change: {change:.1e}")


if __name__ == "__main__":
    main()

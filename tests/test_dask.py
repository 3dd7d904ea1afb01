"""Dask gives the pandas answer, however the rows are partitioned."""

import pickle
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import CURVE, TRIAL, assert_same, sample
from sklearn.linear_model import Ridge

from causalfx import CausalfxError, dose_response, subgroups

COVARIATES = "scale(x) + bs(pay, df=4) + g + flag + kind"


@pytest.fixture(scope="module")
def df():
    df = sample(rows=16_000).sort_values("g", ignore_index=True)  # partitions see different levels
    df = df.assign(
        pay=np.exp(df.z),
        school=[f"s{i % 200}" for i in df.index],
        kind=df.g.str.upper()[::-1].to_numpy(),
    )
    df["flag"] = pd.Series(df.u > 0.5, dtype=object).where(df.index % 50 > 0, None)
    return df.assign(y=df.y + df.w * (df.x > 0), x=df.x.where(df.index % 97 > 0))


def lazily(df, partitions):
    """With repeated index labels, unknown categories and an empty partition."""
    edges = np.linspace(0, len(df), partitions + 1).astype(int)
    parts = [df[a:b].reset_index(drop=True) for a, b in zip([0, *edges], edges)]
    return dd.from_map(lambda part: part, parts, meta=df[:0]).astype({"kind": "category"})


@pytest.mark.parametrize("partitions", [1, 13])
@pytest.mark.parametrize("options", [{}, {"weights": "u", "cluster": "school"}])
def test_dask_gives_the_pandas_answer(df, partitions, options):
    for fit in (
        lambda data: dose_response(f"y ~ treat(d) + {COVARIATES}", data, by="w", **options),
        lambda data: dose_response(f"I(y > 0) ~ treat(w) + {COVARIATES}", data, **options),
        lambda data: subgroups(f"y ~ treat(w) + {COVARIATES}", data, **options),
    ):
        expected, found = fit(df), fit(lazily(df, partitions))
        assert_same(expected.conf_int(), found.conf_int())
        assert str(found) == str(expected)


def test_a_curve_reads_each_partition_four_times_and_keeps_only_its_subsample(df):
    reads = []

    def read(start):
        reads.append(start)
        return df[start : start + 4000]

    with dask.config.set(scheduler="synchronous"):
        fit = dose_response(CURVE, dd.from_map(read, range(0, 16_000, 4000), meta=df[:0]))
    assert len(reads) == 4 * 4 and len(fit._fits[0].study.sample.subsample) < 6000
    assert str(pickle.loads(pickle.dumps(fit))) == str(fit)


def test_answers_for_each_row_stay_lazy(df):
    data = lazily(df, 3)
    tree, expected = subgroups(TRIAL + " + g", data), subgroups(TRIAL + " + g", df)
    np.testing.assert_allclose(tree.predict(data).compute(), expected.predict(df), atol=1e-8)
    assert tree.assign(data).compute().tolist() == expected.assign(df).tolist()
    assert_same(tree.effects("g"), expected.effects("g"))
    with pytest.raises(CausalfxError, match="never gathered"):
        tree.assign()


def test_what_needs_all_the_rows_is_refused_with_what_does_not(df):
    with pytest.raises(CausalfxError, match="With Dask use 'two_stage'"):
        dose_response(CURVE, lazily(df, 2), method="kim_wang")
    with pytest.raises(CausalfxError, match="built-in"):
        subgroups(TRIAL, lazily(df, 2), learner=Ridge())


def test_worker_processes_give_the_same_answer_and_move_the_bar(df, tmp_path, capsys):
    dd.from_pandas(df[["y", "d", "w", "x", "g"]], 6).to_parquet(tmp_path)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        curve = dose_response(CURVE + " + g", dd.read_parquet(tmp_path), progress=True)
        tree = subgroups(TRIAL + " + g", dd.read_parquet(tmp_path))
    assert "causalfx" in capsys.readouterr().err
    assert_same(curve.conf_int(), dose_response(CURVE + " + g", df).conf_int())
    assert_same(tree.conf_int(), subgroups(TRIAL + " + g", df).conf_int())


def test_ordered_categories_from_parquet_keep_their_order(tmp_path):
    order = ["low", "mid", "high"]
    df = sample().assign(arm=lambda df: pd.cut(df.u, 3, labels=order))
    dd.from_pandas(df, 3).to_parquet(tmp_path)
    table = dose_response("y ~ treat(arm) + x", dd.read_parquet(tmp_path)).conf_int()
    assert table.arm.tolist() == order
    assert_same(table, dose_response("y ~ treat(arm) + x", df).conf_int())


def test_the_bar_needs_no_distributed_scheduler(df, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    dose_response(CURVE, lazily(df, 2), progress=True)
    assert "causalfx" in capsys.readouterr().err

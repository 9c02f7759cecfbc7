"""A small table needs no JVM, and gets the results that Spark gives."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from dnm_spark.storage.paths import load_arrays

FIT = "fit in.csv --id key --label kind --max-epochs 2 --map 520x510"


def dnm(arguments, folder, **variables):
    command = [sys.executable, "-m", "dnm_spark", *arguments.split()]
    env = os.environ | {"NUMBA_NUM_THREADS": "2"} | variables
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Enough rows for two tasks, on enough neurons for two reducers."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("driver")
    kind = rng.integers(4, size=45_000)
    rows = pd.DataFrame(6 * np.eye(16)[kind] + rng.normal(size=(len(kind), 16))).add_prefix("x")
    rows.round(3).assign(key=rows.index * 3, kind=kind).to_csv(folder / "in.csv", index=False)
    result = dnm(f"{FIT} --out driver", folder, JAVA_HOME=str(folder))
    assert result.returncode == 0, result.stderr
    return folder


def test_the_run_is_the_one_that_spark_makes(folder):
    assert dnm(f"{FIT} --out spark --master local[2]", folder).returncode == 0
    ours, theirs = folder / "driver", folder / "spark"
    assert len(list((ours / "assignments").glob("*.parquet"))) == 2
    for name in "latent", "assignments", "neurons.parquet", "planes":
        frames = (pd.read_parquet(run / name) for run in (ours, theirs))
        pd.testing.assert_frame_equal(*frames, check_exact=True)
    for name in "model/map.npz", "model/network.npz", "profiles.npz":
        np.testing.assert_equal(load_arrays(ours / name), load_arrays(theirs / name))
    first, second = (json.loads((run / "metrics.json").read_text()) for run in (ours, theirs))
    assert first | {"seconds": 0} == second | {"seconds": 0}


@pytest.mark.parametrize(
    "arguments",
    [
        "assign driver in.csv",
        "convert in.csv",
        "similar driver --ids 3",
        "lookup driver in.csv --column kind",
    ],
)
def test_other_jobs_need_no_java_either(folder, arguments):
    out = arguments.split()[0]
    result = dnm(f"{arguments} --out {out}", folder, JAVA_HOME=str(folder))
    assert result.returncode == 0, result.stderr
    assert len(pd.read_parquet(folder / out / ("rows" if out == "lookup" else ""))) in (20, 45_000)


def test_sql_starts_spark(folder):
    result = dnm("statistics driver in.csv --out counts", folder, JAVA_HOME=str(folder))
    assert "Spark needs Java" in result.stderr

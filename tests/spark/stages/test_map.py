import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dnm_spark import SOM
from dnm_spark.errors import DnmError
from dnm_spark.som.plan import Plan
from dnm_spark.som.summary import Sampling
from dnm_spark.som.sums import FixedPoint
from dnm_spark.som.training import train
from dnm_spark.spark.stages.encode import StoredLatent
from dnm_spark.spark.stages.map import SparkSource
from dnm_spark.tables.arrays import as_lists


def source(spark, folder, X, tasks, metric="euclidean", weights=None, errors=None):
    columns = {"latent": as_lists(X)}
    columns |= {} if weights is None else {"latent_weight": weights}
    columns |= {} if errors is None else {"latent_error": as_lists(errors)}
    pq.write_table(pa.table(columns), folder / "0.parquet", row_group_size=6000)
    return SparkSource(StoredLatent(spark, folder, X.shape[1]), metric, tasks)


@pytest.mark.parametrize(
    ("options", "extras", "tasks"),
    [
        ({}, "", 1),
        ({}, "", 7),
        ({"shape": (20, 31), "topology": "hex", "toroidal": True, "init": "sample"}, "weights", 3),
        ({"shape": (9, 5), "metric": "cosine", "neighbourhood": "bubble"}, "missing", 3),
        ({"shape": (9, 5), "metric": "manhattan", "init": "random", "sigma": [3, 1]}, "missing", 2),
        ({"shape": (400, 300)}, "errors missing weights", 7),
    ],
)
def test_spark_gives_the_map_of_som_bit_for_bit(work, tmp_path, rng, options, extras, tasks):
    X = rng.normal(size=(15_000, 4)).astype(np.float32)[rng.integers(15_000, size=20_000)]
    weights = rng.integers(0, 9, len(X)) / 7 if "weights" in extras else None
    errors = rng.uniform(0.1, 2, X.shape).astype(np.float32) if "errors" in extras else None
    if "missing" in extras:
        X[rng.random(X.shape) < 0.2] = np.nan
    plan = Plan(seed=5, **options)
    codebook = train(
        source(work, tmp_path, X, tasks, plan.metric, weights, errors), plan, threads=1
    )
    som = SOM(random_state=5, **options).fit(X, sample_weight=weights, errors=errors)
    np.testing.assert_array_equal(codebook, som.codebook_)


def test_rows_that_change_between_epochs_are_refused(work, tmp_path, rng):
    X = rng.random((500, 2), np.float32)
    rows = source(work, tmp_path, X, 1)

    def change(*_):
        X[0] = rng.random(2)
        source(work, tmp_path, X, 1)

    with pytest.raises(DnmError, match="rows changed from one pass to the next"):
        train(rows, Plan((4, 4), sigma=[2, 1]), 1, change)


@pytest.mark.parametrize("fetch_bytes", [64 << 20, 2 << 20])
def test_what_reaches_the_driver_does_not_grow_with_partitions(
    work, tmp_path, rng, monkeypatch, fetch_bytes
):
    monkeypatch.setattr("dnm_spark.spark.stages.map._FETCH_BYTES", fetch_bytes)
    monkeypatch.setattr("dnm_spark.spark.stages.map._REDUCER_BYTES", fetch_bytes // 2)
    X = rng.random((100_000, 2), np.float32)
    codebook = SOM((500, 400)).fit(X).codebook_
    received, sums = [], []
    for tasks in (2, 16):
        rows = source(work, tmp_path, X, tasks)
        fixed = FixedPoint.fitting(rows.summary(Sampling(0, 0, 10)))
        received.append(sum(part.nbytes for _, part in rows.results(codebook, fixed, 1, 0)))
        sums.append(rows.sums(codebook, fixed, 1, 0))
    np.testing.assert_array_equal(*sums)
    assert sums[0][:, -1].sum() == len(X) * fixed.weight_scale
    assert received == [sums[0][sums[0][:, -1] > 0].nbytes] * 2


def test_epochs_leave_nothing_in_the_drivers_heap(spark, tmp_path, rng):
    # Every row is a neuron, so the sums are 32 MB.
    X = rng.random((120_000, 2), np.float32) @ rng.random((2, 32), np.float32)
    rows, java = source(spark, tmp_path, X, 2), spark._jvm.java.lang
    fixed, held = FixedPoint.fitting(rows.summary(Sampling(0, 0, 10))), []
    for _ in range(4):
        rows.sums(X.reshape(400, 300, 32), fixed, 1, 0)
        java.System.gc()
        held.append(
            java.Runtime.getRuntime().totalMemory() - java.Runtime.getRuntime().freeMemory()
        )
    assert held[-1] - held[0] < 60 << 20

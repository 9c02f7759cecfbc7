"""What needs executors of their own."""

import threading

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dnm_spark import SOM
from dnm_spark.errors import DnmError
from dnm_spark.som.plan import Plan
from dnm_spark.som.training import train
from dnm_spark.spark.runtime.barrier import check_slots
from dnm_spark.spark.stages.encode import StoredLatent
from dnm_spark.spark.stages.map import SparkSource
from dnm_spark.tables.arrays import as_lists
from tests.sessions import alive, wait_until


def test_more_ranks_than_slots_fail_with_the_remedy(spark, monkeypatch):
    check_slots(spark, 2)
    monkeypatch.setattr("dnm_spark.spark.runtime.barrier._START_SECONDS", 2)
    monkeypatch.setattr("dnm_spark.spark.runtime.barrier._REPLACING_SECONDS", 0)
    with pytest.raises(DnmError, match=r"3 (workers must run|tasks) at once.*--workers"):
        check_slots(spark, 3)


def test_an_executor_killed_in_an_epoch_changes_no_bit(request, spark, rng, tmp_path):
    if request.config.getoption("--spark") != "local-cluster":
        pytest.skip("only local-cluster has an executor to lose")
    X, plan = rng.random((200_000, 3), np.float32), Plan((300, 300), sigma=[4, 2, 1])
    pq.write_table(pa.table({"latent": as_lists(X)}), tmp_path / "0.parquet")
    family = alive(psutil.Process().children(recursive=True))
    victim = next(p for p in family if any("ExecutorBackend" in word for word in p.cmdline()))
    tracker = spark.sparkContext.statusTracker()

    def half_done():
        stages = map(tracker.getStageInfo, tracker.getActiveStageIds())
        return any(stage and 4 <= stage.numCompletedTasks < stage.numTasks for stage in stages)

    # By then it has a task under way, and finished ones whose sums die with it.
    killer = threading.Thread(target=lambda: wait_until(half_done) and victim.kill())
    source = SparkSource(StoredLatent(spark, tmp_path, 3), "euclidean", tasks=8)
    codebook = train(source, plan, 1, lambda now, _: now.done == 1 and killer.start())
    killer.join()
    assert not alive([victim])
    check_slots(spark, 2)  # waits for its replacement
    np.testing.assert_array_equal(codebook, SOM(plan.shape, sigma=plan.sigma).fit(X).codebook_)

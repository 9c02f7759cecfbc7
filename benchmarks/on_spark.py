"""The map on Spark against MLlib's KMeans and against `SOM` in memory. All start from Parquet."""

import tempfile
from pathlib import Path

import numpy as np
from pyspark.ml.clustering import KMeans
from pyspark.ml.functions import array_to_vector
from pyspark.sql import SparkSession

from benchmarks import inputs, peers
from benchmarks.measure import table, timed
from dnm_spark import SOM
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.plan import Plan
from dnm_spark.som.summary import Sampling
from dnm_spark.som.sums import FixedPoint
from dnm_spark.som.training import train
from dnm_spark.spark.runtime.session import own_session
from dnm_spark.spark.stages.encode import StoredLatent
from dnm_spark.spark.stages.map import SparkSource


def run() -> None:
    with tempfile.TemporaryDirectory() as folder, own_session(None, None) as spark:
        few, million, large = (
            inputs.write_jittered(Path(folder, str(n)), n) for n in (50_000, 1_000_000, 10_000_000)
        )
        _against_kmeans(spark, few, million)
        _against_memory(spark, large)
        _driver_bytes(spark, million)


def _train(spark: SparkSession, folder: Path, plan: Plan) -> np.ndarray:
    return train(SparkSource(StoredLatent(spark, folder, 12), "euclidean"), plan, all_cores())


def _against_kmeans(spark: SparkSession, few: Path, folder: Path) -> None:
    def kmeans(rows: Path, solver: str) -> None:
        vectors = spark.read.parquet(str(rows)).select(array_to_vector("latent").alias("features"))
        KMeans(k=900, maxIter=10, tol=0, initMode="random", solver=solver, seed=0).fit(vectors)

    row = table("Spark, 1,000,000 x 12, ten epochs", "Library", "Seconds", "Our lead")
    plan = Plan((30, 30), sigma=peers.widths(30))
    _train(spark, few, plan)  # both get a warm JVM and warm workers
    solver = min(("row", "block"), key=lambda solver: timed(lambda: kmeans(few, solver), 99, 2)[0])
    ours, theirs = (
        timed(lambda: _train(spark, folder, plan), 150, 2)[0],
        timed(lambda: kmeans(folder, solver), 150, 2)[0],
    )
    row("dnm-spark, 30x30", ours, "")
    row(f"MLlib KMeans, k = 900, {solver} solver", theirs, theirs / ours)


def _against_memory(spark: SparkSession, folder: Path) -> None:
    row = table("10,000,000 x 12 on 300x300", "Schedule", "Spark", "SOM", "Ratio", "Same map")
    X = np.concatenate([inputs.jittered(1_000_000, seed=part) for part in range(10)])
    for name, sigma in ("default", None), ("ten full epochs", peers.widths(300)):
        on_spark, codebook = timed(lambda s=sigma: _train(spark, folder, Plan((300, 300), sigma=s)))
        in_memory, som = timed(lambda s=sigma: SOM((300, 300), sigma=s).fit(X))
        same = np.array_equal(codebook, som.codebook_)
        row(name, on_spark, in_memory, on_spark / in_memory, "yes" if same else "no")


def _driver_bytes(spark: SparkSession, folder: Path) -> None:
    row = table("What reaches the driver in an epoch on 300x300", "Partitions", "Bytes")
    codebook = _train(spark, folder, Plan((300, 300)))
    for tasks in (2, 8, 32):
        source = SparkSource(StoredLatent(spark, folder, 12), "euclidean", tasks)
        fixed = FixedPoint.fitting(source.summary(Sampling(0, 0, 1)))
        results = source.results(codebook, fixed, 1, 0)
        row(tasks, sum(a.nbytes + b.nbytes for a, b in results))

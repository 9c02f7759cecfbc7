"""Whole jobs on the kinds of input that only a session has."""

import random

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from dnm_spark import SOM, Run, pipeline
from dnm_spark.errors import DnmError
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.scan import for_each

PLAIN = {"autoencoder": "none", "map": "8x6", "scale": "none"}


def test_ids_and_vectors_of_a_changing_frame_belong_together(spark, tmp_path):
    key = F.udf(lambda: random.SystemRandom().randrange(2**20), "long").asNondeterministic()
    frame = spark.range(500, numPartitions=3).select(key().alias("key"))
    frame = frame.selectExpr("key", "key % 1000 AS x", "key DIV 1000 AS y", "key % 2 AS odd")
    pipeline.fit(frame, tmp_path, PLAIN | {"id": "key", "label": "odd"})
    latent, placed = (pd.read_parquet(tmp_path / name) for name in ("latent", "assignments"))
    vectors = np.stack(latent.latent)
    np.testing.assert_array_equal(vectors @ [1, 1000], latent.key)
    np.testing.assert_array_equal(placed.key, latent.key)
    np.testing.assert_array_equal(placed.neuron, SOM((8, 6)).fit(vectors).labels_)

    known = latent[["key", "odd"]].assign(x=vectors[:, 0], y=vectors[:, 1])
    found = pipeline.lookup(tmp_path, known, "odd", tmp_path / "odd", known, where="x < 500")
    assert found["selected_rows"] == (known.x < 500).sum()
    pipeline.statistics(tmp_path, known, tmp_path / "sums", "x", by="cluster")
    means = pd.read_parquet(tmp_path / "sums").set_index("cluster")["mean"].sort_index()
    np.testing.assert_allclose(means, known.x.groupby(placed.cluster).mean(), rtol=1e-6)


@pytest.mark.parametrize("kind", ["catalog", "orc", "json"])
def test_sparks_own_sources(spark, tmp_path, kind):
    frame = spark.range(50).selectExpr("id + 9007199254740993 AS key", "id / 4 AS x", "id % 2 AS p")
    if kind == "catalog":
        frame.createOrReplaceTempView(table := "survey")
    else:
        frame.write.save(table := str(tmp_path / "in"), kind, partitionBy="p")
    reading = {"format": "json"} if kind == "json" else {}
    assert pipeline.convert(table, tmp_path / "out", reading) == 50
    found = pd.read_parquet(tmp_path / "out").sort_values("key", ignore_index=True)
    pd.testing.assert_frame_equal(found, frame.toPandas(), check_dtype=False, check_exact=True)


def test_what_the_session_lacks_is_named(spark, tmp_path):
    with pytest.raises(DnmError, match="as a file or as a table of the catalog"):
        pipeline.convert("no_such.survey", tmp_path / "out")
    (tmp_path / "delta" / "_delta_log").mkdir(parents=True)
    pd.DataFrame({"deleted": [1]}).to_parquet(tmp_path / "delta" / "part-0.parquet")
    with pytest.raises(DnmError, match=r"read as delta, .* add its package"):
        pipeline.convert(tmp_path / "delta", tmp_path / "out")


def test_a_codebook_past_connects_message_limit_reaches_the_tasks(work, rng):
    codebook = rng.random((1000, 1100, 32), np.float32)
    fetch = broadcast(work, codebook, codebook.nbytes)
    found = for_each(work, [0, -1], lambda row: fetch()[row].sum())
    assert found == [codebook[0].sum(), codebook[-1].sum()]


def test_a_deep_run_gives_the_map_of_som(spark, blobs, tmp_path):
    blobs.to_csv(tmp_path / "in.csv", index=False)
    settings = {"map": "7x5", "max_epochs": 3, "workers": 2, "id": "object id"}
    pipeline.fit(tmp_path / "in.csv", tmp_path / "run", settings)
    latent = np.stack(pd.read_parquet(tmp_path / "run" / "latent").latent)
    np.testing.assert_array_equal(
        Run(tmp_path / "run").model.codebook, SOM((7, 5)).fit(latent).codebook_
    )

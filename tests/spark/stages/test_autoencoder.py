"""Real Horovod ranks in a real barrier stage."""

import pickle
import sys

import numpy as np
import pytest

from dnm_spark.errors import DnmError
from dnm_spark.settings import AUTOENCODERS, Settings
from dnm_spark.spark.runtime.arrow import PACKED, pack
from dnm_spark.spark.runtime.barrier import check_slots, rank_variables
from dnm_spark.spark.runtime.cleanup import spark_work
from dnm_spark.spark.stages.autoencoder import train_ranks

needs_horovod = pytest.mark.skipif(sys.platform != "linux", reason="Horovod builds only on Linux")


def in_plane(rng, first, n_rows=4000):
    """Rows that vary in two of six features."""
    rows = np.zeros((n_rows, 6), np.float32)
    rows[:, first : first + 2] = rng.normal(size=(n_rows, 2))
    return rows


def train_on(spark, shards, **settings):
    blocks = [np.column_stack([rows, np.ones(len(rows), np.float32)]) for rows in shards]

    def own_block(batches):
        for batch in batches:
            yield pack(blocks[batch["id"][0].as_py()])

    frame = spark.range(len(blocks), numPartitions=len(blocks)).mapInArrow(own_block, PACKED)
    with spark_work():
        chosen = Settings(workers=len(blocks), **{"latent": 4, "neighbour_weight": 0} | settings)
        return train_ranks(frame.localCheckpoint(), 4000, [True] * 6, chosen)


def unexplained(network, rows):
    return np.sum((network.decode(network.encode(rows)) - rows) ** 2) / np.sum(rows**2)


def assert_identical(first, second):
    assert pickle.dumps(first.network) == pickle.dumps(second.network)


@needs_horovod
def test_two_ranks_end_identical_and_learn_from_each_other(spark, rng):
    shards = [in_plane(rng, 0), in_plane(rng, 2)]
    first, second = train_on(spark, shards)
    assert first.horovod
    assert_identical(first, second)
    assert unexplained(first.network, in_plane(rng, 2)) < 0.02
    assert unexplained(second.network, in_plane(rng, 0)) < 0.02

    (alone,) = train_on(spark, shards[:1])
    assert unexplained(alone.network, in_plane(rng, 0)) < 0.02
    assert unexplained(alone.network, in_plane(rng, 2)) > 0.5


@needs_horovod
@pytest.mark.parametrize("sizes", [(0, 3000), (30_000, 3), (1, 0)])
def test_uneven_and_empty_shards_finish(spark, rng, sizes):
    first, second = train_on(spark, [in_plane(rng, 0, size) for size in sizes], max_epochs=60)
    assert_identical(first, second)
    assert first.unexplained < 0.05


@needs_horovod
@pytest.mark.parametrize("kind", AUTOENCODERS)
def test_every_kind_and_term_keeps_two_ranks_identical(spark, rng, kind):
    shards = [in_plane(rng, 0), in_plane(rng, 2, 0 if kind == "sparse" else 500)]
    terms = {"neighbour_weight": 0.1, "cluster_weight": float(kind in ("basic", "sparse"))}
    first, second = train_on(spark, shards, autoencoder=kind, filters=[8], max_epochs=30, **terms)
    assert_identical(first, second)
    assert unexplained(first.network, in_plane(rng, 0)) < 0.3


def test_training_stops_early_and_ignores_missing_values(spark, rng):
    rows = rng.normal(size=(300_000, 1)).astype(np.float32).repeat(6, axis=1) + 1000
    gappy = np.where(rng.random(rows.shape) < 0.2, np.nan, rows)
    (trained,) = train_on(spark, [gappy])
    assert len(trained.losses) < 80
    assert trained.rows == 300_000 - 16_384
    # Had gaps been trained as means, they would be reconstructed as means.
    restored = trained.network.decode(trained.network.encode(gappy[:2000]))
    assert np.nanmean((restored - rows[:2000]) ** 2) < 0.05


def test_a_diverging_loss_is_an_error(spark, rng):
    with pytest.raises(DnmError, match="loss diverged"):
        train_on(spark, [in_plane(rng, 0)], learning_rate=1e30)


def test_more_workers_than_slots_fail_at_once(spark):
    with pytest.raises(DnmError, match="3 workers must run at once, but this Spark has 2"):
        check_slots(spark, 3)


def test_local_and_cross_ranks():
    hosts, names = ["a", "b", "a", "a"], ["LOCAL_RANK", "LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE"]
    found = ["".join(rank_variables(hosts, r)[f"HOROVOD_{n}"] for n in names) for r in range(4)]
    assert found == ["0302", "0112", "1301", "2301"]

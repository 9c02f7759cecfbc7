import tracemalloc

import numpy as np
import pytest

from dnm_spark.autoencoder.shard import Shard


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    monkeypatch.setattr("dnm_spark.autoencoder.shard.BUCKET_BYTES", 200_000)


def counting(n_rows, block=10_000):
    for start in range(0, n_rows, block):
        yield np.arange(start, min(start + block, n_rows), dtype=np.float32)[:, None].repeat(4, 1)


def test_a_pass_holds_each_training_row_once_and_no_validation_row(tmp_path, rng):
    shard = Shard(counting(50_000), 4, 50_000, tmp_path, rng)
    assert len(shard.validation) == 5000
    seen = np.concatenate([next(shard.chunks(shard.n_rows)), shard.validation])
    np.testing.assert_array_equal(np.sort(seen[:, 0]), np.arange(50_000))


def test_sorted_rows_come_out_mixed_in_bounded_memory(tmp_path, rng):
    tracemalloc.start()
    shard = Shard(counting(1_000_000), 4, 1_000_000, tmp_path, rng)
    chunks = shard.chunks(500)
    for _ in range(2500):
        assert np.histogram(next(chunks)[:, 0], 5, (0, 1_000_000))[0].min() > 50
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6  # the rows take 16 MB


@pytest.mark.parametrize(("n_rows", "values"), [(0, {0}), (1, {0}), (3, {0, 1, 2})])
def test_tiny_and_empty_shards_still_give_full_chunks(tmp_path, rng, n_rows, values):
    chunk = next(Shard(counting(n_rows), 4, 100_000, tmp_path, rng).chunks(4096))
    assert chunk.shape == (4096, 4)
    assert set(chunk.ravel()) == values

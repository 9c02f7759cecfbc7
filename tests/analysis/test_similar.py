import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist

from dnm_spark.analysis.similar import Points, RowIndex, closest, ranks


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("seed", range(8))
def test_blocks_give_the_answer_of_an_exhaustive_search(metric, seed):
    rng = np.random.default_rng(seed)
    n_rows, count = rng.integers(5, 900), rng.integers(1, 60)
    vectors = rng.normal(size=(n_rows, rng.integers(2, 20))).astype("f4")
    vectors[::3] = vectors[0]  # ties
    ids = rng.permutation(n_rows)
    rows = Points(pa.array(ids), vectors)
    asked = np.r_[0, rng.integers(n_rows, size=20)]
    blocks = np.array_split(np.arange(n_rows), rng.integers(1, 5))
    each = [RowIndex(rows.take(b), metric).nearest(rows.take(asked), count) for b in blocks]
    found = closest(each, count)

    distances = cdist(vectors[asked], vectors, metric.replace("manhattan", "cityblock"))
    distances[np.arange(len(asked)), asked] = np.inf
    nearest = np.array([np.lexsort((ids, row))[: min(count, n_rows - 1)] for row in distances])
    assert found["id"].to_pylist() == ids[nearest].ravel().tolist()
    expected = np.take_along_axis(distances, nearest, axis=1).ravel()
    np.testing.assert_allclose(found["distance"], expected, rtol=1e-6, atol=1e-12)
    assert ranks(found).tolist() == [*range(1, nearest.shape[1] + 1)] * len(asked)


def test_a_query_from_another_table_may_share_an_id_or_have_another_kind():
    index = RowIndex(Points(pa.array([0, 1]), np.array([[0.0], [5.0]])), "euclidean")
    for name in 0, "zero":
        found = index.nearest(Points(pa.array([name]), np.array([[1.0]])), 1)
        assert closest([found], 1).to_pylist() == [{"number": 0, "id": 0, "distance": 1.0}]

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from dnm_spark import SOM
from dnm_spark.analysis.watershed import equal_cells, nearest_seeds
from dnm_spark.errors import DnmError
from dnm_spark.som.lattice import Lattice


def clusters_of(X, shape, count=None, **options):
    som = SOM(shape, **options).fit(X)
    return som.clusters(X, count).ravel()[som.labels_]


@pytest.mark.parametrize("shape", [(25, 20), (100, 100), (500, 500)])
def test_dim064_gives_its_sixteen_at_any_resolution(real_tables, shape):
    table = pd.read_parquet(real_tables / "dim064.parquet")
    found = clusters_of(table.drop(columns="label").astype("f4"), shape)
    assert adjusted_rand_score(table.label, found) == 1


@pytest.mark.parametrize("options", [{}, {"topology": "hex", "toroidal": True}])
def test_curved_clusters_in_more_rows_than_the_sample(options):
    X, moon = make_moons(30_000, noise=0.08, random_state=0)
    assert adjusted_rand_score(moon, clusters_of(X, (200, 200), **options)) > 0.99


def test_one_cloud_is_one_cluster(rng):
    assert not clusters_of(rng.normal(size=(4000, 5)), (30, 30)).any()


@pytest.mark.parametrize("count", [1, 2, 4, 9])
def test_a_given_number_largest_first(rng, count):
    centres = np.repeat([[0, 0], [10, 0], [100, 0], [110, 0]], [800, 600, 400, 200], axis=0)
    X = centres + rng.normal(size=centres.shape)
    X[::9, 1] = np.nan
    found = clusters_of(X, (30, 60), count)
    sizes = np.bincount(found).tolist()
    assert sizes == {1: [2000], 2: [1400, 600], 4: [800, 600, 400, 200]}.get(count, sizes)
    assert len(sizes) == count


@pytest.mark.parametrize(
    ("X", "count"), [([[1.0]], 1), ([[1, 2]] * 50, 1), (np.eye(3).repeat(99, 0), 3)]
)
def test_few_distinct_rows(X, count):
    assert len(set(clusters_of(X, (9, 9)))) == count
    with pytest.raises(DnmError, match="too few for 5 clusters"):
        clusters_of(X, (9, 9), 5)


def test_borders_follow_ridges():
    umatrix = np.array([[1, 1, 9, 9, 1, 1, 1, 1, 1, 1]], float)
    assert nearest_seeds(np.array([0, 9]), umatrix, Lattice(1, 10)).tolist() == [0] * 3 + [9] * 7


def test_cells_hold_about_equally_many_rows():
    hits = np.repeat([1, 9], 5000)
    sizes = np.bincount(equal_cells(hits, 100, np.ones((100, 100)), Lattice(100, 100)), hits)
    assert len(sizes) == 100
    assert np.std(sizes) < 0.5 * np.mean(sizes)

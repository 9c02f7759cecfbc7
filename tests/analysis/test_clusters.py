import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from dnm_spark import SOM
from dnm_spark.analysis.clusters import cluster_tree
from dnm_spark.analysis.contents import Contents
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
def test_curved_clusters(options):
    X, moon = make_moons(30_000, noise=0.08, random_state=0)
    assert adjusted_rand_score(moon, clusters_of(X, (200, 200), **options)) > 0.99


@pytest.mark.parametrize("cloud", ["normal", "uniform", "exponential"])
@pytest.mark.parametrize(
    ("size", "shape"), [((4000, 5), (30, 30)), ((3000, 2), None), ((60_000, 3), (40, 40))]
)
def test_one_cloud_is_one_cluster(rng, cloud, size, shape):
    assert not clusters_of(getattr(rng, cloud)(size=size), shape).any()


def test_small_counts_are_one_cloud_and_not_a_cluster_for_each_value(rng):
    assert not clusters_of(rng.poisson(3, (20_000, 3)), None).any()


@pytest.mark.parametrize("shape", [(130, 130), None], ids=["in one neuron", "default"])
def test_rare_groups_beside_large_ones(rng, shape):
    sizes = [100_000, 40_000, 300, 30]
    centres = np.repeat([[0] * 6, [9] * 6, [8, *[0] * 5], [0, -8, *[0] * 4]], sizes, axis=0)
    X = (centres + rng.normal(size=centres.shape)).astype("f4")
    table = pd.crosstab(np.repeat(range(4), sizes), clusters_of(X, shape)).to_numpy()
    assert table.shape == (4, 4)
    assert (2 * table.diagonal() / (table.sum(axis=0) + sizes) > 0.9).all()


def test_groups_in_a_few_of_many_noisy_features(rng):
    group = rng.integers(0, 4, 1500)
    X = rng.normal(size=(1500, 400)) + 2 * np.eye(4).repeat(20, axis=1)[group] @ np.eye(80, 400)
    assert adjusted_rand_score(group, clusters_of(X.astype("f4"), None)) > 0.95


@given(seed=st.integers(0, 2**32), n_neurons=st.integers(1, 150), n_features=st.integers(1, 40))
@settings(max_examples=40)
def test_every_cut_is_scipys(seed, n_neurons, n_features):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(n_neurons, n_features)) * rng.lognormal(size=(n_neurons, 1))
    hits = rng.integers(1, 200, n_neurons)
    contents = Contents(
        np.arange(n_neurons), hits, hits * 1.0, means.astype("f4"), rng.random(n_neurons), None, 0
    )
    tree = cluster_tree(contents, means[None], "euclidean", min(n_neurons, 3))
    if len(tree.linkage):
        assert hierarchy.is_valid_linkage(tree.linkage)
        assert hierarchy.is_monotonic(tree.linkage)
        np.testing.assert_array_equal(tree.linkage[-1, 3], len(tree.weights))
        untied = np.column_stack(
            [tree.linkage[:, :2], range(len(tree.linkage)), tree.linkage[:, 3]]
        )
        for count, expected in enumerate(hierarchy.cut_tree(untied).T[::-1], 1):
            assert len(set(zip(tree.cut(count), expected, strict=True))) == count
            assert (np.diff(np.bincount(tree.clusters(count), hits)) <= 0).all()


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

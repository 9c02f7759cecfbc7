"""A GPU gives the CPU's answers, bit for bit. `test_without_a_gpu.py` runs this simulated."""

import pickle

import numpy as np
import pytest
from numba import config

from dnm_spark import SOM
from dnm_spark.errors import DnmError
from dnm_spark.som.devices import check_device, new_adder, new_search, new_source
from dnm_spark.som.rows import Rows
from dnm_spark.som.summary import Sampling, summarise
from dnm_spark.som.sums import FixedPoint
from tests.som.test_search import sheet

#: Rows are multiplied by this. The simulator takes some milliseconds for each.
MANY = 1 if config.ENABLE_CUDASIM else 5000

try:
    check_device("cuda")
except DnmError as refusal:
    pytest.skip(str(refusal), allow_module_level=True)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def near(rng, codebook, n_rows, spread=0.3, missing=0.0):
    X = rng.choice(codebook.reshape(-1, codebook.shape[2]), n_rows * MANY)
    X = (X + rng.normal(0, spread, X.shape)).astype(codebook.dtype)
    X[::2][rng.random(X[::2].shape) < missing] = np.nan
    return X


def assert_same_search(X, codebook, metric="euclidean", errors=None, count=2):
    cpu, gpu = (
        new_search(codebook, metric, 1, device).nearest(X, errors, count)
        for device in ("cpu", "cuda")
    )
    np.testing.assert_array_equal(gpu.neurons, cpu.neurons, strict=True)
    np.testing.assert_array_equal(gpu.distances, cpu.distances, strict=True)


def fixed_for(rows):
    return FixedPoint.fitting(summarise(rows, Sampling(0, 1, 1)))


@pytest.mark.parametrize("kind", ["euclidean", "manhattan", "cosine", "chi-square"])
@pytest.mark.parametrize(("dtype", "count"), [(np.float32, 1), (np.float64, 2)])
def test_every_distance(rng, kind, dtype, count):
    codebook = sheet(rng, 21, 18, 5, 0.02).astype(dtype)
    X = near(rng, codebook, 13, missing=0.4)
    X[3] = np.nan
    errors = rng.lognormal(0, 2, X.shape).astype(dtype) if kind == "chi-square" else None
    assert_same_search(X, codebook, kind if errors is None else "euclidean", errors, count)


@pytest.mark.parametrize(
    ("shape", "roughness"),
    [((1, 1, 2), 0), ((1, 40, 1), 0), ((70, 66, 3), 0.01), ((17, 17, 3), 3), ((5, 4, 19), 0.1)],
    ids=["one neuron", "a line", "four levels", "regrouped", "more features than lanes"],
)
def test_every_shape_of_tree(rng, shape, roughness):
    codebook = sheet(rng, *shape, roughness)
    assert_same_search(near(rng, codebook, 9, missing=0.2), codebook)


def test_rows_so_wide_that_a_block_holds_fewer_teams(rng):
    codebook = sheet(rng, 1, 2, 1700, 0.1).astype(np.float32)
    assert_same_search(near(rng, codebook, 4)[:1000], codebook, count=1)
    with pytest.raises(DnmError, match="at most 6144 features, not 6145"):
        new_search(np.ones((1, 2, 6145)), "euclidean", 1, "cuda")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_the_lowest_neuron_wins_a_tie(rng, metric):
    codebook = rng.integers(0, 6, (9, 11, 2)).astype(np.float32)
    assert_same_search(rng.integers(0, 11, (12 * MANY, 2)).astype(np.float32) / 2, codebook, metric)


def test_near_ties_that_only_float64_settles(rng):
    # The same differences in another order: only their rounding tells the neurons apart.
    steps = rng.normal(size=5)
    codebook = np.array([rng.permutation(steps) for _ in range(30)]).reshape(5, 6, 5)
    assert_same_search(np.repeat(rng.normal(size=(8 * MANY, 1)), 5, axis=1), codebook)


def test_extremes_that_float32_cannot_hold(rng):
    codebook = sheet(rng, 6, 6, 3, 0.01)
    assert_same_search(near(rng, codebook, 6) * 1e-3 + 1e9, codebook * 1e-3 + 1e9)
    assert_same_search(near(rng, codebook, 2) * 1e60, codebook)


def test_cosine_with_zero_vectors():
    codebook = np.array([[[0.0, 0], [1, 0], [-1, -1]]])
    assert_same_search(np.array([[1.0, 3], [0, 0], [-1, 4]]), codebook, "cosine")


@pytest.mark.parametrize(("n_features", "missing"), [(3, 0), (18, 0.3)])
def test_sums_of_batches(rng, n_features, missing):
    codebook = sheet(rng, 2, 3, n_features, 0.1).astype(np.float32)
    X = near(rng, codebook, 14, missing=missing)
    rows = Rows(X, rng.random(len(X)))
    rows.values[0], rows.values[1], rows.weights[1] = np.nan, 1e30, 0
    adders = [new_adder(codebook, "euclidean", fixed_for(rows), 1, on) for on in ("cpu", "cuda")]
    for adder in adders:
        for part in slice(5), slice(0), slice(5, None):
            adder.add(rows.take(part))
    np.testing.assert_array_equal(adders[1].sums(), adders[0].sums(), strict=True)


@pytest.mark.parametrize("fits", [True, False])
def test_rows_stay_on_the_gpu_and_the_rest_stream(rng, monkeypatch, fits):
    from dnm_spark.som.cuda import search, source, sums

    codebook = sheet(rng, 3, 4, 3, 0.1)
    rows = Rows(near(rng, codebook, 20))
    size, fixed, sent = search.row_bytes(rows, "euclidean") * MANY, fixed_for(rows), []
    monkeypatch.setattr(search, "_BATCH_BYTES", 14 * size)
    if not fits:
        monkeypatch.setattr(source, "free_bytes", lambda: 2 * 12 * size)
    cpu, gpu = (new_source(rows, "euclidean", 1, device) for device in ("cpu", "cuda"))

    def uploaded(few, metric, upload=sums.uploaded):
        sent.append(len(few.values))
        return upload(few, metric)

    monkeypatch.setattr(sums, "uploaded", uploaded)
    np.testing.assert_array_equal(gpu.sums(codebook, fixed, 1, 0), cpu.sums(codebook, fixed, 1, 0))
    assert sum(sent) == (0 if fits else 8 * MANY)
    for seed in (0, 1):
        expected = cpu.sums(codebook, fixed, 0.4, seed)
        np.testing.assert_array_equal(gpu.sums(codebook, fixed, 0.4, seed), expected)


@pytest.mark.parametrize(
    ("options", "extra"),
    [
        ({"shape": (5, 4), "epochs": 1}, None),
        ({"topology": "hex", "toroidal": True, "neighbourhood": "bubble"}, "sample_weight"),
        ({"toroidal": True, "init": "random"}, "errors"),
        ({"topology": "hex", "metric": "cosine"}, None),
        ({"metric": "manhattan"}, "sample_weight"),
    ],
)
def test_the_same_map(rng, monkeypatch, options, extra):
    X = rng.normal(size=(11 * MANY, 3)).astype(np.float32)
    X[::4, 1] = np.nan
    extras = {"sample_weight": rng.random(len(X)), "errors": rng.lognormal(size=X.shape)}
    given = {extra: extras[extra]} if extra else {}
    if "shape" not in options:
        options = {"shape": (4, 5), "sigma": [2, 1], **options}
    cpu = SOM(**options, device="cpu").fit(X, **given)
    monkeypatch.delattr("dnm_spark.som.descent.search")  # no epoch may fall back on the CPU
    gpu = SOM(**options, device="cuda").fit(X, **given)
    np.testing.assert_array_equal(gpu.codebook_, cpu.codebook_, strict=True)
    np.testing.assert_array_equal(gpu.labels_, cpu.labels_)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(gpu)).codebook_, cpu.codebook_)


def test_a_gpu_that_is_not_there():
    with pytest.raises(DnmError, match="no GPU 99"):
        check_device("cuda", 99)

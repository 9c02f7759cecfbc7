import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from dnm_spark import SOM
from dnm_spark.analysis.starbursts import basins
from dnm_spark.errors import DnmError
from tests import reference


@parametrize_with_checks([SOM(), SOM((4, 6), "hex", toroidal=True)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_in_a_pipeline_with_pandas(rng):
    frame = pd.DataFrame(
        rng.normal(size=(300, 3)), columns=["a", "b.c", "d e"], index=range(5, 305)
    )
    pipeline = make_pipeline(StandardScaler(), SOM((5, 8))).set_output(transform="pandas")
    placed = pipeline.fit_transform(frame)
    pd.testing.assert_frame_equal(placed, pipeline.transform(frame))
    assert placed.index.equals(frame.index)
    np.testing.assert_array_equal(placed.map_row * 8 + placed.map_col, pipeline.predict(frame))


def test_columns_are_matched_by_name(rng):
    frame = pd.DataFrame(rng.normal(size=(300, 3)), columns=["u", "g", "r"])
    errors = rng.uniform(0.1, 2, frame.shape)
    som = SOM((5, 8)).fit(frame, errors=errors)
    np.testing.assert_array_equal(som.predict(frame.iloc[:, ::-1], errors[:, ::-1]), som.labels_)
    with pytest.raises(DnmError, match="lacks the column 'g'"):
        som.predict(frame.rename(columns={"g": "G"}))


@pytest.mark.parametrize("topology", ["rect", "hex"])
@pytest.mark.parametrize("shape", [(11, 7), (7, 11), (2, 5), (1, 9), (9, 1)])
def test_nothing_is_transposed(rng, shape, topology):
    X = rng.normal(size=(400, 3))
    som = SOM(shape, topology).fit(X)
    apart = reference.distances(X, som.codebook_)
    best, second = np.argsort(apart, axis=1, kind="stable").T[:2]
    row, col = som.transform(X).T
    assert som.codebook_.shape == (*shape, 3)
    assert som.umatrix().shape == shape
    np.testing.assert_array_equal(som.labels_, best)
    np.testing.assert_array_equal(som.predict(X), best)
    np.testing.assert_array_equal(som.best_units(X).neurons[:, 1], second)
    np.testing.assert_allclose(np.linalg.norm(som.codebook_[row, col] - X, axis=1), apart.min(1))
    assert som.quantization_error(X) == pytest.approx(apart.min(axis=1).mean())
    on_lattice = reference.lattice_distances(*shape, topology)[best, second]
    assert som.topographic_error(X) == pytest.approx(np.mean(on_lattice > 1.5))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize(
    ("X", "options"),
    [
        ([[1.0, 2], [3, 5], [0, 1]], {"sigma": [1]}),
        ([[1.0, 2]], {}),
        ([[1.0], [2], [4]], {}),
        ([[7.0, 7]] * 50, {}),
        ([[1.0, 2], [3, 5], [0, 1]], {"shape": (200, 200)}),
        ([[1.0, 2], [3, 5], [0, 1]], {"shape": (200, 200), "sigma": [0.2]}),
        ([[1.0, 2], [3, 5]], {"shape": (1, 1)}),
    ],
    ids=["one epoch", "one row", "one feature", "equal", "few rows", "underflow", "one neuron"],
)
def test_degenerate_input_gives_finite_results(X, options, metric):
    som = SOM(metric=metric, **options).fit(X)
    assert np.isfinite(som.codebook_).all()
    assert np.isfinite([som.quantization_error(X), som.topographic_error(X)]).all()
    assert basins(som.umatrix(), som.lattice_).min() == 0


@pytest.mark.parametrize("neighbourhood", ["gaussian", "bubble"])
@pytest.mark.parametrize("options", [{}, {"sigma": [0.3]}, {"init": np.zeros((40, 40, 3))}])
def test_neurons_stay_within_the_data(rng, options, neighbourhood):
    X = rng.uniform(10, 11, (60, 3)).astype(np.float32)
    codebook = SOM((40, 40), neighbourhood=neighbourhood, **options).fit(X).codebook_
    assert (codebook >= X.min(axis=0)).all()
    assert (codebook <= X.max(axis=0)).all()


def test_missing_and_infinite_values(rng):
    frame = pd.DataFrame(rng.normal(size=(300, 3)), columns=["u", "g", "r"])
    frame.loc[0, "u"] = frame.loc[1] = np.nan
    som = SOM((6, 6)).fit(frame)
    assert (
        som.labels_[0]
        == reference.distances(frame[:1][["g", "r"]], som.codebook_[..., 1:]).argmin()
    )
    assert som.labels_[1] == -1
    assert som.transform(frame)[1].tolist() == [-1, -1]
    assert som.quantization_error(frame) == pytest.approx(som.quantization_error(frame.drop(1)))
    frame.loc[5, "g"] = -np.inf
    with pytest.raises(DnmError, match="Column 'g' holds -inf"):
        som.fit(frame)


def test_missing_value_handling_leaves_complete_rows_as_they_were(rng):
    X, start = rng.normal(size=(1000, 3)), rng.normal(size=(8, 8, 3))
    plain = SOM(init=start, sigma=[3, 2, 1]).fit(X)
    # A row too light to count still switches on the per-feature sums.
    with_gap = SOM(init=start, sigma=[3, 2, 1]).fit(
        np.vstack([X, [0, np.nan, 0]]), sample_weight=[1] * 1000 + [1e-300]
    )
    np.testing.assert_array_equal(with_gap.codebook_, plain.codebook_)
    unit_errors = SOM(init=start, sigma=[3, 2, 1]).fit(X, errors=np.ones_like(X))
    np.testing.assert_array_equal(unit_errors.codebook_, plain.codebook_)


def test_an_unknown_error_is_a_missing_value(rng):
    X = rng.normal(size=(200, 3))
    som, errors = SOM((6, 6)).fit(X), np.ones_like(X)
    errors[:, 0] = [np.inf, np.nan] * 100
    np.testing.assert_array_equal(som.predict(X, errors), som.predict(X * [np.nan, 1, 1]))


def test_going_on_and_growing_keep_the_layout(rng):
    X = rng.normal(size=(20_000, 3)) * [3, 2, 0.5]
    som = SOM((20, 20), warm_start=True).fit(X)
    som.codebook_ = som.codebook_[::-1]  # a layout that a fresh fit would not find
    before, error = som.transform(X) / 20, som.quantization_error(X)
    assert np.abs(som.fit(X).transform(X) / 20 - before).mean() < 0.02
    som.set_params(shape=(100, 100)).fit(X)
    assert np.abs(som.transform(X) / 100 - before).mean() < 0.05
    assert som.quantization_error(X) < 0.6 * error


@pytest.mark.parametrize("n_rows", [5, 101, 4000])
def test_the_default_map_has_a_neuron_per_row_in_the_proportions_of_the_data(rng, n_rows):
    rows, cols = SOM().fit(rng.normal(size=(n_rows, 3)) * [3, 1, 0.5]).codebook_.shape[:2]
    assert max(n_rows, 100) <= rows * cols < 1.15 * max(n_rows, 100)
    assert n_rows < 1000 or cols / rows == pytest.approx(3, rel=0.15)


def test_pickling_keeps_the_map(rng):
    X = rng.normal(size=(300, 3))
    som = SOM((7, 9), "hex").fit(X)
    loaded = pickle.loads(pickle.dumps(som))
    np.testing.assert_array_equal(loaded.codebook_, som.codebook_)
    np.testing.assert_array_equal(loaded.predict(X), som.labels_)
    assert loaded.topographic_error(X) == som.topographic_error(X)


@pytest.mark.parametrize(
    ("n_rows", "n_features", "shape", "megabytes"),
    [(60_000, 784, (50, 50), 300), (3_000_000, 3, (50, 50), 160)],
)
def test_memory_is_never_rows_by_neurons(rng, n_rows, n_features, shape, megabytes):
    X = rng.random((n_rows, 3), np.float32) @ rng.random((3, n_features), np.float32)
    tracemalloc.start()
    SOM(shape, n_jobs=2).fit(X).topographic_error(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < megabytes * 1e6 < 4 * n_rows * shape[0] * shape[1]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"shape": (100_000, 100_000)}, {}, r"100000x100000 map .* needs about 1,920\.0 GB"),
        ({"shape": (0, 4)}, {}, "at least one row"),
        ({"shape": 30}, {}, "two whole numbers"),
        ({"topology": "hexagonal"}, {}, "rect, hex, not 'hexagonal'"),
        ({"sigma": 2.0}, {}, "one width per epoch"),
        ({"sigma": [2, 0]}, {}, "positive and finite, not 0"),
        ({"epochs": 0}, {}, "at least 1"),
        ({"init": np.zeros((3, 3, 5))}, {}, r"\(rows, cols, 2\), not \(3, 3, 5\)"),
        ({"init": np.zeros((3, 5, 2)), "shape": (5, 3)}, {}, "3x5 map, which does not fit in 5x3"),
        ({}, {"sample_weight": [1, -1]}, "one is -1"),
        ({}, {"sample_weight": [0, 0]}, "zero weight"),
        ({}, {"errors": [[1, 1], [1, 0]]}, "Column 1 .* error of 0"),
        ({}, {"errors": [[1, np.nan]] * 2}, "Feature 1 .* only missing"),
        ({"metric": "cosine"}, {"errors": np.ones((2, 2))}, "need the euclidean metric"),
    ],
)
def test_bad_input_names_its_cause(options, arguments, message):
    with pytest.raises(DnmError, match=message):
        SOM(**options).fit([[1.0, 2], [3, 4]], **arguments)


def test_importing_loads_neither_tensorflow_nor_spark():
    script = (
        "import sys; from dnm_spark import SOM;"
        "print(sorted({'tensorflow', 'keras', 'pyspark'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"

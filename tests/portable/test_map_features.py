"""The Spark ML stage `MapFeatures`, held to the scikit-learn one."""

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import functions as F

import dnm_spark
from dnm_spark.errors import DnmError
from dnm_spark.ml import MapFeatures


@pytest.fixture(scope="module")
def board():
    """A chequerboard of two classes, which no linear classifier can tell apart."""
    X = np.random.default_rng(0).uniform(0, 3, (900, 2)).astype(np.float32)
    return X, X.astype(int).sum(axis=1) % 2


@pytest.fixture(scope="module")
def frame(spark, board):
    rows = [
        (i, *x, float(y)) for i, (x, y) in enumerate(zip(board[0].tolist(), board[1], strict=True))
    ]
    return spark.createDataFrame(rows, "key long, a float, b float, label double").repartition(3)


def vectors(frame, name="map_features"):
    return [row[name] and row[name].toArray() for row in frame.orderBy("key").collect()]


def test_it_gives_the_columns_of_the_array_version_and_they_help_a_classifier(
    frame, board, tmp_path
):
    stages = [
        VectorAssembler(inputCols=["a", "b"], outputCol="features"),
        MapFeatures(mapShape=(14, 14)),
        LogisticRegression(featuresCol="map_features", maxIter=10),
    ]
    Pipeline(stages=stages).fit(frame).save(str(tmp_path / "saved"))
    fitted = PipelineModel.load(str(tmp_path / "saved"))
    found = fitted.transform(frame)
    expected = dnm_spark.MapFeatures(dnm_spark.SOM((14, 14))).fit_transform(*board)
    np.testing.assert_allclose(vectors(found), expected, atol=1e-4)
    assert fitted.stages[1].classes == [0, 1]
    assert found.where("prediction = label").count() > 0.9 * 900


def test_text_labels_gaps_and_rows_with_no_label_or_no_values(frame):
    kind = F.when(F.col("key") > 50, F.when(F.col("label") == 1, "odd").otherwise("even"))
    gaps = {name: F.when(F.col("key") > n, F.col(name)) for name, n in [("a", 0), ("b", 1)]}
    rows = frame.withColumns({"kind": kind, **gaps})
    stage = MapFeatures(featuresCols=["a", "b"], labelCol="kind", mapShape=(6, 6), outputCol="v")
    model = stage.fit(rows)
    blank, *others = vectors(model.transform(rows), "v")
    assert (model.classes, blank) == (["even", "odd"], None)
    assert np.isfinite(others).all()
    np.testing.assert_allclose(np.array(others)[:, 4:].sum(axis=1), 1, rtol=1e-5)
    with pytest.raises(DnmError, match="already has a column 'v'"):
        model.transform(model.transform(rows))


def test_positions_alone_need_no_labels(frame):
    stage, rows = MapFeatures(featuresCols=["a", "b"], mapShape=(4, 4)), frame.drop("label")
    with pytest.raises(DnmError, match="set labelCol, or shares=False"):
        stage.fit(rows)
    found = np.array(vectors(stage.setShares(False).fit(rows).transform(rows)))
    assert found.shape == (900, 4)
    assert set(found[:, 2:].ravel()) == {-0.75, -0.25, 0.25, 0.75}

"""`dnm_spark.ml`. Like all of this folder, it runs on each kind of session."""

import numpy as np
import pandas as pd
import pytest
from pyspark.errors import PySparkException
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.clustering import KMeans
from pyspark.ml.feature import VectorAssembler

from dnm_spark import SOM, Run, pipeline
from dnm_spark.errors import DnmError
from dnm_spark.ml import Autoencoder, DeepNeuralMap, DeepNeuralMapModel, SelfOrganizingMap
from dnm_spark.model.columns import PLACE
from dnm_spark.spark.runtime.failures import SPARK_ERRORS
from tests.conftest import FORMAT_1


@pytest.fixture(scope="module")
def rows(blobs):
    frame = blobs.set_axis(["key", "a", "b", "c", "d.e", "kind"], axis=1)
    return frame.astype(dict.fromkeys("abc", np.float32))


@pytest.fixture(scope="module")
def frame(spark, rows):
    schema = "key long, a float, b float, c float, `d.e` double, kind string"
    return spark.createDataFrame(rows, schema).repartition(3)


@pytest.fixture(scope="module")
def model(spark, frame):
    before = spark.sql("SET").collect()
    estimator = DeepNeuralMap(featuresCols=["a", "b", "c", "d.e"], mapShape=(9, 7), workers=2)
    fitted = estimator.setLatent(3).fit(frame, {estimator.maxEpochs: 30})
    assert spark.sql("SET").collect() == before
    return fitted


def placed(frame):
    return frame.toPandas().sort_values("key", ignore_index=True)


def test_transform_keeps_every_column_and_agrees_with_scoring_in_memory(model, frame, rows):
    found = placed(model.transform(frame))
    assert list(found) == [*rows, *PLACE.names]
    pd.testing.assert_frame_equal(found[list(rows)], rows)
    for data in rows, rows.iloc[:, 1:5].to_numpy():
        np.testing.assert_array_equal(model.assign(data).neuron, found.neuron)
    assert pd.crosstab(found.cluster, found.kind).max(axis=1).sum() > 0.95 * len(rows)
    assert (model.codebook.shape, model.metrics["workers"]) == ((9, 7, 3), 2)


def test_the_summary_measures_what_a_run_folder_does(frame, rows, tmp_path, capsys):
    estimator = SelfOrganizingMap(featuresCols=["a", "b", "c"], labelCol="kind", mapShape=(6, 5))
    fitted = estimator.fit(frame)
    stages = [line.split()[0] for line in capsys.readouterr().err.splitlines()]
    assert [*dict.fromkeys(stages)] == ["prepare", "encode", "map", "results"]
    settings = {"features": "a,b,c", "label": "kind", "map": "6x5", "autoencoder": "none"}
    metrics, summary = pipeline.fit(rows, tmp_path / "run", settings), fitted.copy().summary
    found = [summary.quantizationError, summary.topographicError, summary.convergence]
    expected = [metrics[n] for n in ("quantization_error", "topographic_error", "convergence")]
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert (summary.numRows, summary.homogeneity) == (1200, metrics["homogeneity"])
    neurons = Run(tmp_path / "run").neurons.drop(columns=["first_id", "last_id"])
    pd.testing.assert_frame_equal(summary.neurons, neurons, rtol=1e-3)
    assert summary.clusterSizes == np.bincount(fitted.assign(rows).cluster).tolist()

    fitted.save(str(tmp_path / "saved"))
    loaded = type(fitted).load(str(tmp_path / "saved"))
    assert (fitted.hasSummary, loaded.hasSummary) == (True, False)
    assert loaded.metrics["quantization_error"] == summary.quantizationError
    with pytest.raises(DnmError, match="loaded has no summary"):
        _ = loaded.summary


def test_an_autoencoders_summary_has_its_losses_and_no_map(frame):
    summary = Autoencoder(featuresCols=["a", "b"], maxEpochs=3).fit(frame).summary
    assert (len(summary.objectiveHistory), summary.neurons) == (3, None)


def test_a_spark_without_arrow_functions_gives_the_same(model, frame, monkeypatch):
    with_latent = model.copy({model.outputCol: "code"})
    expected = placed(with_latent.transform(frame))
    monkeypatch.delattr("pyspark.sql.functions.arrow_udf", raising=False)
    pd.testing.assert_frame_equal(placed(with_latent.transform(frame)), expected)


def test_transform_is_lazy_and_does_not_shuffle(spark, model, capsys):
    failing = "float(id + int(raise_error('read')))"
    frame = spark.range(5).selectExpr(
        *(f"{failing} AS `{name}`" for name in ("a", "b", "c", "d.e"))
    )
    model.transform(frame).explain()
    plan = capsys.readouterr().out
    assert "ArrowEvalPython" in plan
    assert "Exchange" not in plan


def test_transform_of_a_stream(spark, model, frame, rows, tmp_path):
    (tmp_path / "in").mkdir()
    rows.assign(a=rows.a.mask(rows.index < 2)).to_parquet(tmp_path / "in" / "0.parquet")
    stream = spark.readStream.schema(frame.schema).parquet(str(tmp_path / "in"))
    writer = model.transform(stream).writeStream.trigger(availableNow=True)
    writer.start(str(tmp_path / "out"), checkpointLocation=str(tmp_path / "at")).awaitTermination()
    expected = model.assign(pd.read_parquet(tmp_path / "in"))
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "out").neuron, expected.neuron)


def test_a_pipeline_between_mllib_stages_saves_and_loads(frame, tmp_path):
    plan = Pipeline(
        stages=[
            VectorAssembler(inputCols=["a", "b", "c"], outputCol="features"),
            Autoencoder(latent=2, maxEpochs=5),
            SelfOrganizingMap(featuresCol="latent", mapShape=(6, 5), topology="hex"),
            VectorAssembler(inputCols=["map_row", "map_col"], outputCol="position"),
            KMeans(featuresCol="position", k=2, maxIter=1, initMode="random"),
        ]
    )
    frame = frame.drop("d.e")
    plan.save(str(tmp_path / "plan"))
    fitted = Pipeline.load(str(tmp_path / "plan")).fit(frame)
    fitted.save(str(tmp_path / "fitted"))
    loaded = PipelineModel.load(str(tmp_path / "fitted"))
    found = placed(fitted.transform(frame))
    pd.testing.assert_frame_equal(placed(loaded.transform(frame)), found)

    latent = np.array([vector.toArray() for vector in found.latent], np.float32)
    som = SOM((6, 5), topology="hex").fit(latent)
    np.testing.assert_array_equal(loaded.stages[2].codebook, som.codebook_)
    (saved,) = tmp_path.glob("fitted/stages/2_*")
    np.testing.assert_array_equal(Run(saved).assign(latent).neuron, som.labels_)


def test_saving_again_must_be_asked_for(model, tmp_path):
    model.save(str(tmp_path / "model"))
    with pytest.raises(SPARK_ERRORS, match="already exists"):
        model.save(str(tmp_path / "model"))
    model.copy({model.outputPrefix: "som_"}).write().overwrite().save(str(tmp_path / "model"))
    assert DeepNeuralMapModel.load(str(tmp_path / "model")).getOutputPrefix() == "som_"


def test_a_run_folder_loads_as_a_model(spark, tmp_path):
    table = pd.read_csv(FORMAT_1.with_name("format1_table.csv"))
    found = DeepNeuralMapModel.load(str(FORMAT_1)).transform(spark.createDataFrame(table))
    stored = pd.read_parquet(FORMAT_1 / "assignments").sort_values("key")
    np.testing.assert_array_equal(placed(found).neuron, stored.neuron)
    DeepNeuralMapModel.load(str(FORMAT_1)).save(str(tmp_path / "saved"))
    assert "top_outliers" not in (tmp_path / "saved" / "model" / "model.json").read_text()
    for scores in placed(found).outlier_score, Run(tmp_path / "saved").assign(table).outlier_score:
        np.testing.assert_allclose(scores, stored.outlier_score, rtol=1e-3)


def test_a_model_reads_the_vector_that_its_params_name(frame, tmp_path):
    both = VectorAssembler(inputCols=["a", "b"], outputCol="features").transform(frame.drop("d.e"))
    both = VectorAssembler(inputCols=["b", "a"], outputCol="other").transform(both)
    estimator = SelfOrganizingMap(mapShape=(5, 4))
    model = estimator.fit(both)
    usual = placed(model.transform(both))
    expected = model.assign(usual[["b", "a"]].to_numpy()).neuron
    assert (expected != usual.neuron).any()
    found = [model.transform(both, {owner.featuresCol: "other"}) for owner in (model, estimator)]
    model.setFeaturesCol("other").save(str(tmp_path / "model"))
    found.append(type(model).load(str(tmp_path / "model")).transform(both.drop("features")))
    for other in found:
        np.testing.assert_array_equal(placed(other).neuron, expected)


def test_a_model_reads_the_columns_that_its_params_list(frame, rows):
    estimator = SelfOrganizingMap(featuresCols=["a", "one", "b"], oneHotCols=["kind"])
    model = estimator.setMapShape((5, 4)).fit(frame.selectExpr("*", "1 AS one"))
    renamed = frame.selectExpr("key", "a AS b", "b AS x", "kind AS sort", "0 AS a")
    model.setFeaturesCols(["b", "a", "x"]).setOneHotCols(["sort"])
    expected = model.assign(rows.assign(one=1)).neuron
    np.testing.assert_array_equal(placed(model.transform(renamed)).neuron, expected)
    with pytest.raises(
        DnmError, match="featuresCols gives 'x', but the model was trained on 'a', 'one', 'b'"
    ):
        model.setFeaturesCols(["x"]).transform(renamed)


@pytest.fixture
def ignoring_case(spark):
    """Spark's own default, which a session that dnm starts does not have."""
    before = spark.conf.get("spark.sql.caseSensitive")
    spark.conf.set("spark.sql.caseSensitive", "false")
    yield
    spark.conf.set("spark.sql.caseSensitive", before)


@pytest.mark.usefixtures("ignoring_case")
@pytest.mark.parametrize("twin", ["a", "A"])
def test_a_repeated_column_is_named_if_it_is_read(model, frame, twin):
    repeated = frame.selectExpr("*", f"b AS {twin}")
    for action in model.transform, SelfOrganizingMap(featuresCols=["a", "b"]).fit:
        with pytest.raises(
            DnmError, match=f"cannot tell the DataFrame's columns 'a', '{twin}' apart"
        ):
            action(repeated)
    assert model.transform(frame.selectExpr("*", "kind")).where("neuron >= 0").count() == 1200


def test_where_caching_is_refused(frame, monkeypatch):
    estimator = SelfOrganizingMap(featuresCols=["a", "b"], oneHotCols=["kind"], mapShape=(5, 4))
    cached = estimator.fit(frame).codebook

    def refuse(*_):
        raise PySparkException("PERSIST TABLE is not supported on serverless compute.")

    monkeypatch.setattr(type(frame), "persist", refuse)
    np.testing.assert_array_equal(estimator.fit(frame).codebook, cached)
    assert cached.shape == (5, 4, 5)


def test_mistakes_are_named(model, frame):
    with pytest.raises(DnmError, match="no param 'mapSize'"):
        DeepNeuralMap(mapSize=3)
    with pytest.raises(DnmError, match="no column 'b'"):
        model.transform(frame.drop("b"))
    with pytest.raises(DnmError, match="already has a column 'neuron'; set outputPrefix"):
        model.transform(model.transform(frame))


def test_batches_and_a_filter(spark, rng):
    kind, site = rng.integers(2, size=(2, 900))
    rows = pd.DataFrame(rng.normal(size=(900, 4)) + 12 * kind[:, None] * [1, 1, 0, 0]).add_prefix(
        "x"
    )
    rows = rows.assign(x3=rows.x3 + 6 * site, kind=kind, site=site)
    stage = DeepNeuralMap(autoencoder="pca", labelCol="kind", batchCol="site", where="x2 < 2")
    model = stage.setScale("none").fit(spark.createDataFrame(rows))
    assert model.metrics["rows"] == (rows.x2 < 2).sum()
    found = model.transform(
        spark.createDataFrame(rows.assign(site=site + 1 - (site == 0)))
    ).toPandas()
    assert found.groupby("kind").cluster.nunique().tolist() == [1, 1]
    assert found.distance[found.site == 2].mean() < 1.5 * found.distance[found.site == 0].mean()

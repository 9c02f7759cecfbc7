"""Jobs that are killed, starved of disk or watched for what they leak. All are real processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from scipy import io, sparse

from dnm_spark import SOM, Run, pipeline
from dnm_spark.errors import DnmError, DnmWarning
from dnm_spark.ml import SelfOrganizingMap
from dnm_spark.pipeline import Options
from dnm_spark.pipeline.training import Stages
from dnm_spark.spark.runtime.barrier import store
from dnm_spark.spark.runtime.cleanup import spark_work
from dnm_spark.spark.stages import autoencoder
from tests.conftest import FORMAT_1
from tests.sessions import LOOPBACK, alive, free_port, listening, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Horovod builds only on Linux")

DNM = [sys.executable, "-m", "dnm_spark"]
PLAIN = {"autoencoder": "none", "map": "6x5"}


def checkpoint(run, name):
    return next(run.glob(f".dnm-resume/checkpoints/*/{name}"), None)


def test_the_same_command_resumes_after_a_kill_in_any_stage(rng, tmp_path):
    pd.DataFrame(rng.random((30_000, 3)), columns=list("abc")).to_parquet(tmp_path / "in.parquet")
    run, sigma = tmp_path / "run", [8, 6, 4, 3, 2, 1.5, 1, 1]
    command = [*DNM, "fit", tmp_path / "in.parquet", "--out", run, "--map", "40x30"]
    command += ["--sigma", ",".join(map(str, sigma)), "--max-epochs", "60", "--no-early-stopping"]
    stops = [
        (lambda: (run / ".dnm-resume").exists() and job.children(), signal.SIGKILL, ""),
        (lambda: checkpoint(run, "autoencoder.npz"), signal.SIGKILL, ""),
        (lambda: checkpoint(run, "autoencoder/model.json"), signal.SIGKILL, "autoencoder after ep"),
        (lambda: checkpoint(run, "map.npz"), signal.SIGINT, "after the autoencoder stage"),
        (lambda: checkpoint(run, "map/model.json"), signal.SIGKILL, "the map after epoch"),
    ]
    for is_time, how, said in stops:
        with open(tmp_path / "log", "w") as log:
            job = psutil.Popen(command, stderr=log, start_new_session=True)
        wait_until(lambda: job.poll() is not None or is_time())  # noqa: B023
        family = job.children(recursive=True)
        # A terminal sends Ctrl-C to the whole group, and the kernel kills one process.
        (os.killpg if how == signal.SIGINT else os.kill)(job.pid, how)
        assert job.wait(60) == (130 if how == signal.SIGINT else -how), (
            tmp_path / "log"
        ).read_text()
        wait_until(lambda: not alive(family), 60)  # noqa: B023
        assert said in (tmp_path / "log").read_text()
        assert "Traceback" not in (tmp_path / "log").read_text()
        assert not list(run.glob("[!.]*"))

    last = subprocess.run(command, capture_output=True, text=True)
    assert "Resuming after the map stage" in last.stderr
    assert [path.name for path in run.glob(".*")] == [".dnm-files.json"]
    assert len(Run(run).metrics["validation_losses"]) == 60
    som = SOM((40, 30), sigma=sigma).fit(np.stack(pd.read_parquet(run / "latent").latent))
    np.testing.assert_array_equal(Run(run).model.codebook, som.codebook_)
    np.testing.assert_array_equal(pd.read_parquet(run / "assignments").neuron, som.labels_)


@pytest.mark.parametrize("change", ["input", "settings"])
def test_old_stages_are_never_mixed_with_a_changed_job(spark, blobs, tmp_path, capfd, change):
    blobs.to_parquet(table := tmp_path / "in.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stages, "results", lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            pipeline.fit(table, tmp_path / "run", PLAIN)
    assert checkpoint(tmp_path / "run", "map/model.json")
    if change == "input":
        blobs.assign(**{"mag i": -blobs["mag i"]}).to_parquet(table)
    settings = PLAIN | {"seed": int(change == "settings"), "init": "pca"}
    pipeline.fit(table, tmp_path / "run", settings)
    assert "starting afresh" in capfd.readouterr().err
    placed = pd.read_parquet(tmp_path / "run" / "assignments")
    np.testing.assert_array_equal(
        placed.neuron, Run(tmp_path / "run").assign(pd.read_parquet(table)).neuron
    )


def test_ctrl_c_stays_an_interrupt_where_py4j_fails_to_close_the_call(spark):
    def interrupted_call():
        try:
            raise KeyboardInterrupt
        finally:
            spark._jvm.java.lang.Thread.noSuchMethod()

    with pytest.raises(KeyboardInterrupt), spark_work():
        interrupted_call()


def test_a_resume_notices_changed_barcodes_beside_a_matrix(spark, rng, tmp_path):
    io.mmwrite(matrix := tmp_path / "matrix.mtx", sparse.coo_array(rng.poisson(2, (8, 30))))
    (tmp_path / "genes.tsv").write_text("".join(f"E{i}\tg{i}\n" for i in range(8)))
    (tmp_path / "barcodes.tsv").write_text("".join(f"old{i}\n" for i in range(30)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stages, "results", lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            pipeline.fit(matrix, tmp_path / "run", PLAIN | {"id": "barcode"})
    with pytest.raises(DnmError, match="holds a run"):
        pipeline.convert(matrix, tmp_path / "run")
    (tmp_path / "barcodes.tsv").write_text("".join(f"new{i}\n" for i in range(30)))
    pipeline.fit(matrix, tmp_path / "run", PLAIN | {"id": "barcode"})
    found = pd.read_parquet(tmp_path / "run" / "assignments").barcode
    assert found.tolist() == [f"new{i}" for i in range(30)]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_run_resumed_inside_the_autoencoder_ends_with_the_same_map(
    spark, rng, tmp_path, capfd, workers
):
    table = pd.DataFrame(rng.random((1500, 60))).add_prefix("x").assign(constant=1)
    table.to_csv(path := tmp_path / "in.csv", index=False)
    settings = {"map": "6x5", "workers": workers, "max_epochs": 8, "latent": 3}
    settings |= {"autoencoder": "denoising", "neighbour_weight": 0.1}
    whole = pipeline.fit(path, tmp_path / "whole", settings)

    def stopping_watch(_, saved):
        def on_epoch(epoch):
            if epoch.number == 3:
                saved.save(epoch.state)
                raise DnmError("Stopped.")

        return on_epoch

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(autoencoder, "_Watch", stopping_watch)
        patch.setattr(autoencoder, "ATTEMPTS", 1)
        with pytest.raises(DnmError, match=r"Stopped|ranks failed"):
            pipeline.fit(path, tmp_path / "run", settings)
    capfd.readouterr()
    resumed = pipeline.fit(path, tmp_path / "run", settings)
    assert "Resuming the autoencoder after epoch 3" in capfd.readouterr().err
    assert resumed["validation_losses"] == whole["validation_losses"]
    codebooks = (Run(tmp_path / name).model.codebook for name in ("run", "whole"))
    np.testing.assert_array_equal(*codebooks)


def test_training_goes_on_from_its_checkpoint_when_a_rank_is_killed(spark, rng, tmp_path, capfd):
    pd.DataFrame(rng.random((30_000, 3)), columns=list("abc")).to_parquet(tmp_path / "in.parquet")
    addresses = []

    def kill_a_rank():
        wait_until(lambda: checkpoint(tmp_path / "run", "autoencoder.npz"))
        family = psutil.Process().children(recursive=True)
        addresses.extend(listening(psutil.Process()))
        workers = [p for p in alive(family) if "python" in p.name() and not p.children()]
        max(workers, key=lambda process: len(process.net_connections())).kill()

    (killer := threading.Thread(target=kill_a_rank)).start()
    settings = {"map": "6x5", "workers": 2, "max_epochs": 80, "early_stopping": False}
    metrics = pipeline.fit(tmp_path / "in.parquet", tmp_path / "run", settings)
    killer.join()
    assert "A rank failed.\nResuming the autoencoder after epoch" in capfd.readouterr().err
    assert len(metrics["validation_losses"]) == 80
    assert metrics["unexplained_variance"] < 0.01
    # Spark, the store and Gloo were all up.
    assert len(addresses) > 3
    assert set(addresses) <= LOOPBACK


def test_the_ranks_store_answers_only_to_its_secret():
    def status(url, method, data=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(urllib.request.Request(url, data, method=method)).status
        except urllib.error.HTTPError as error:
            return error.code

    with store("127.0.0.1") as address:
        server = address.partition("/")[0]
        assert status(f"http://{address}:1/global/0", "PUT", b"rank") == 200
        for method in "GET", "PUT", "DELETE":
            assert status(f"http://{server}/global/0", method, b"") == 403
            assert status(f"http://{server}/guess:1/global/0", method, b"") == 403
        assert status(f"http://{address}:1/global/0", "GET") == 200


def copy_of_format_1(folder):
    """With the list of its files, which a run has and the fixture lacks."""
    shutil.copytree(FORMAT_1, folder)
    names = [str(p.relative_to(FORMAT_1)) for p in FORMAT_1.rglob("*") if p.is_file()]
    (folder / ".dnm-files.json").write_text(json.dumps(names))


def test_a_full_disk_leaves_the_earlier_result(rng, tmp_path):
    if subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode:
        pytest.skip("a small disk needs the right to mount one")
    table = pd.DataFrame(rng.normal(size=(200_000, 3)), columns=list("abc"))
    table.to_parquet(tmp_path / "many.parquet")
    (tmp_path / "small").mkdir()
    fit = f"{' '.join(DNM)} fit many.parquet --autoencoder none --out small/run --overwrite"
    copy_of_format_1(tmp_path / "old")
    script = f"""mount -t tmpfs -o size=1m none small && cp -r old small/run
        {fit} && exit 1
        diff -r -x .dnm-resume old small/run && ! find small -name _SUCCESS | grep ."""
    result = subprocess.run(
        ["unshare", "-m", "sh", "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "is full; earlier results are intact" in result.stderr.splitlines()[-1]


def test_a_limit_on_the_size_of_files_gives_one_line(rng, tmp_path):
    pd.DataFrame(rng.random((200_000, 3)), columns=list("abc")).to_parquet(tmp_path / "in.parquet")
    script = f"ulimit -f 2000; {' '.join(DNM)} convert in.parquet --out out --quiet"
    result = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("dnm: A file grew past the size limit")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["out.csv", "out.fits"])
def test_an_export_that_meets_a_size_limit_gives_one_line(rng, tmp_path, name):
    (tmp_path / "rows").mkdir()
    pd.DataFrame({"x": rng.random(50_000)}).to_parquet(tmp_path / "rows" / "part-0.parquet")
    script = f"ulimit -f 100; {' '.join(DNM)} export rows --out {name}"
    result = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert "size limit" in line
    assert [path.name for path in tmp_path.iterdir()] == ["rows"]


@pytest.mark.parametrize(
    "uri", ["s3a://key:hunter2@bucket/t.csv", "abfs://c/t.csv?sv=1&sig=hunter2"]
)
def test_a_credential_in_a_uri_is_refused_and_not_repeated(tmp_path, uri):
    for table, out in (uri, tmp_path / "run"), (FORMAT_1 / "neurons.parquet", uri):
        with pytest.raises(DnmError, match="holds a credential") as raised:
            pipeline.fit(table, out)
        assert "hunter2" not in str(raised.value)


def test_a_repeated_column_of_an_arrow_table_is_named():
    run, table = Run(FORMAT_1), pa.table(pd.read_csv(FORMAT_1.with_name("format1_table.csv")))
    name = run.inputs[0]
    with pytest.raises(DnmError, match=f"repeats the column '{name}'"):
        run.assign(table.append_column(name, table[name]))


def test_a_run_of_format_1_opens_whole(spark, tmp_path):
    run, table = Run(FORMAT_1), FORMAT_1.with_name("format1_table.csv")
    stored = pd.read_parquet(FORMAT_1 / "assignments")
    assert run.metrics == json.loads((FORMAT_1 / "metrics.json").read_text())
    pipeline.assign(FORMAT_1, table, tmp_path / "new")
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "new")[list(stored)], stored, rtol=1e-3
    )
    shutil.copytree(FORMAT_1, tmp_path / "run")
    with pytest.raises(DnmError, match="holds a run"):
        pipeline.assign(FORMAT_1, table, tmp_path / "run", Options(overwrite=True))
    assert "codes taken as missing" in pipeline.report(tmp_path / "run").read_text()
    assert pipeline.lookup(FORMAT_1, table, "kind", tmp_path / "kinds")["rows"] == 90


def test_the_results_stage_gives_a_run_of_format_1_the_new_outlier_score(spark, tmp_path):
    copy_of_format_1(run := tmp_path / "run")
    metrics = pipeline.run_stage("results", None, run, {}, Options(overwrite=True))
    assert all(row["odd_features"] for row in metrics["top_outliers"])
    assert json.loads((run / "model" / "model.json").read_text())["format"] == 3


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    for name in "MLFLOW_DISABLE_TELEMETRY", "MLFLOW_ALLOW_FILE_STORE":
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    return pytest.importorskip("mlflow")


def test_mlflow_gets_settings_curve_and_model_and_no_secret(spark, blobs, tmp_path, mlflow):
    spark.conf.set("fs.s3a.secret.key", "hunter2")
    settings = {"map": "6x5", "max_epochs": 4}
    metrics = pipeline.fit(blobs, tmp_path / "run", settings, Options(mlflow=True))
    spark.conf.unset("fs.s3a.secret.key")
    logged, client = mlflow.last_active_run(), mlflow.MlflowClient()
    assert (logged.data.params["map"], logged.data.metrics["rows"]) == ("[6, 5]", 1200)
    curve = client.get_metric_history(logged.info.run_id, "validation_loss")
    assert [point.value for point in curve] == metrics["validation_losses"]
    copy = Run(Path(client.download_artifacts(logged.info.run_id, "")))
    np.testing.assert_array_equal(copy.model.codebook, Run(tmp_path / "run").model.codebook)
    assert not any(b"hunter2" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


def test_a_second_fit_gets_a_nested_run_and_a_failure_keeps_the_model(
    spark, blobs, tmp_path, mlflow
):
    estimator = SelfOrganizingMap(featuresCols=["mag i"], mapShape=(4, 3), mlflow=True)
    frame, client = spark.createDataFrame(blobs[["mag i"]]), mlflow.MlflowClient()
    with mlflow.start_run() as outer:
        pipeline.fit(blobs, tmp_path / "run", PLAIN | {"id": "object id"}, Options(mlflow=True))
        estimator.fit(frame)
        assert mlflow.active_run().info.run_id == outer.info.run_id
    runs = client.search_runs(outer.info.experiment_id)
    parents = {run.data.params["map"]: run.data.tags.get("mlflow.parentRunId") for run in runs}
    assert parents == {"[6, 5]": None, "[4, 3]": outer.info.run_id}
    copy = client.download_artifacts(outer.info.run_id, "model/model.json")
    assert str(2**62)[:12] not in Path(copy).read_text()

    with mlflow.start_run() as gone:
        client.delete_run(gone.info.run_id)
        with pytest.warns(DnmWarning, match="trained, but not logged to MLflow"):
            assert estimator.fit(frame).codebook.shape == (4, 3, 1)
        with pytest.warns(DnmWarning, match="trained, but not logged to MLflow"):
            metrics = pipeline.fit(blobs, tmp_path / "other", PLAIN, Options(mlflow=True))
        client.restore_run(gone.info.run_id)
    assert metrics["map"] == Run(tmp_path / "other").metrics["map"] == [6, 5]


def test_a_connect_server_that_is_not_there_is_named_without_its_token(blobs, tmp_path):
    remote = f"sc://127.0.0.1:{free_port()}/;token=hunter2"
    with pytest.raises(DnmError, match=r"Cannot connect to sc://127\S+;\*\*\* .*refused"):
        pipeline.fit(blobs, tmp_path, options=Options(remote=remote))


def test_cuda_without_a_gpu_fails_before_any_stage(spark, blobs, tmp_path):
    if shutil.which("nvidia-smi"):
        pytest.skip("this machine may have a GPU")
    with pytest.raises(DnmError, match="Device cuda cannot be used"):
        pipeline.fit(blobs, tmp_path / "run", options=Options(device="cuda"))
    assert not (tmp_path / "run").exists()


def test_a_horovod_built_for_another_tensorflow_names_the_remedy(tmp_path):
    (tmp_path / "horovod" / "tensorflow").mkdir(parents=True)
    (tmp_path / "horovod" / "__init__.py").touch()
    loading = "import tensorflow; tensorflow.load_op_library(__file__)"  # no library that fits
    (tmp_path / "horovod" / "tensorflow" / "__init__.py").write_text(loading)
    script = "from dnm_spark.autoencoder.ranks import joined; joined(1).__enter__()"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b"run `dnm install-horovod` again" in result.stderr

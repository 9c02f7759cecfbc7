"""The command line and the job scripts, each in a process of its own."""

import json
import os
import re
import runpy
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from sklearn.datasets import load_digits

from dnm_spark.demo import digits
from dnm_spark.settings import Settings
from tests.sessions import LOOPBACK, listening

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def call(*arguments, cwd, **variables):
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | variables
    return subprocess.run(arguments, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)


@pytest.fixture
def folder(blobs, tmp_path):
    blobs.to_parquet(tmp_path / "in.parquet")
    return tmp_path


@pytest.fixture
def without_horovod(tmp_path):
    """Variables under which Python, in the driver and the tasks, finds no Horovod."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import sys; sys.modules['horovod'] = None")
    return {"PYTHONPATH": str(tmp_path / "site")}


def test_help_loads_no_heavy_library(tmp_path):
    result = call(
        sys.executable, "-X", "importtime", "-m", "dnm_spark", "fit", "--help", cwd=tmp_path
    )
    assert "--map ROWSxCOLS" in result.stdout
    loaded = {line.rsplit("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"tensorflow", "pyspark", "numba", "pandas"}


def test_the_demos_digits_are_scikit_learns():
    expected = load_digits(as_frame=True).frame.rename(columns={"target": "digit"})
    pd.testing.assert_frame_equal(digits(), expected)


def test_the_demo_without_horovod_is_quiet_and_says_where_to_look(tmp_path, without_horovod):
    result = call("dnm", "demo", cwd=tmp_path, **without_horovod)
    assert result.returncode == 0, result.stderr
    assert "Open dnm-demo/report.html" in result.stdout
    assert "one rank, without Horovod; `dnm install-horovod`" in result.stderr
    first_words = {line.split()[0] for line in result.stderr.splitlines()}
    assert first_words == {
        "prepare",
        "autoencoder",
        "Trained",
        "encode",
        "map",
        "results",
        "report",
    }
    metrics = json.loads((tmp_path / "dnm-demo" / "metrics.json").read_text())
    assert (metrics["rows"], metrics["horovod"]) == (1797, False)
    assert metrics["homogeneity"] > 0.7


@pytest.mark.skipif(sys.platform != "linux", reason="Horovod builds only on Linux")
def test_the_whole_job_under_spark_submit(folder):
    (folder / "job.toml").write_text('id = "object id"\nmap = "5x5"\nmax-epochs = 3\nworkers = 2')
    submit = ["spark-submit", "--master", "local[2]", "--properties-file", "conf/spark.conf"]
    flags = ["--config", folder / "job.toml", "--map", "6x9", "--out", folder / "run"]
    command = [BIN / submit[0], *submit[1:], "jobs/fit.py", folder / "in.parquet", *flags]
    env = {name: x for name, x in os.environ.items() if name != "SPARK_LOCAL_IP"}
    env["PATH"], addresses = f"{BIN}{os.pathsep}{env['PATH']}", set()
    with open(folder / "log", "w") as log:
        job = psutil.Popen(command, cwd=ROOT, env=env, stdout=log, stderr=log)
        while job.poll() is None:
            addresses |= set(listening(job))
            time.sleep(0.5)
    assert job.returncode == 0, (folder / "log").read_text()
    assert not re.search("INFO|WARN |log4j|tensorflow", (folder / "log").read_text())
    assert addresses
    assert addresses <= LOOPBACK
    metrics = json.loads((folder / "run" / "metrics.json").read_text())
    assert (metrics["workers"], metrics["horovod"], metrics["map"]) == (2, True, [6, 9])
    assert len(metrics["validation_losses"]) == 3


def test_each_stage_has_a_job_script(spark, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for job, *arguments in [
        ("prepare", "in.parquet", "--features", "mag*", "--out", "run"),
        ("train_autoencoder", "in.parquet", "--max-epochs", "1", "--out", "run"),
        ("encode", "in.parquet", "--out", "run"),
        ("train_map", "--map", "4x6", "--toroidal", "--topology", "hex", "--out", "run"),
        ("assign", "run", "in.parquet", "--out", "new"),
        ("dnm", "statistics", "run", "in.parquet", "--out", "counts"),
    ]:
        monkeypatch.setattr(sys, "argv", [job, *arguments])
        runpy.run_path(str(ROOT / "jobs" / f"{job}.py"), run_name="__main__")
    new, old = (
        pd.read_parquet(name).set_index("row_id").sort_index()
        for name in ("new", "run/assignments")
    )
    pd.testing.assert_frame_equal(new, old)
    assert pd.read_parquet("counts").rows.sum() == len(old)
    assert len(pd.read_parquet("run/neurons.parquet")) == 24


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.csv --out run", "absent.csv does not exist"),
        ("fit in.parquet --out run --map 30", "ROWSxCOLS"),
        ("fit in.parquet --out run --latent 0", "Bad value '0' for latent"),
        ("fit in.parquet --out run --topology hex --toroidal --map 5x5", "even number of rows"),
        ("fit in.parquet --out run --lantet 3", "No such option"),
        ("fit in.parquet --out run --config bad.toml", "setting 'lantet'; did you mean 'latent'"),
        ("fit in.parquet --out run --config absent.toml", "Cannot read the settings"),
        ("fit in.parquet --out run --workers 2", "add it with `dnm install-horovod`"),
        ("fit in.parquet --out in.parquet", "inside the input"),
        ("fit in.parquet --out run --master local", "Spark needs Java 17"),
        ("fit in.parquet --out run --features mag_q", "mag_q"),
        ("assign site in.parquet --out run", "site is not a run"),
    ],
)
def test_a_mistake_gets_one_line_before_spark_starts(folder, without_horovod, arguments, message):
    (folder / "bad.toml").write_text("lantet = 3")
    result = call("dnm", *arguments.split(), cwd=folder, JAVA_HOME=str(folder), **without_horovod)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert message in line
    assert not (folder / "run").exists()


@pytest.mark.parametrize("path", sorted((ROOT / "conf").glob("*.toml")), ids=lambda path: path.name)
def test_example_settings_are_valid(path):
    assert Settings().changed({"config": path}) != Settings()
    assert Settings().changed({"config": path}) == Settings().changed({"config": path.stem})

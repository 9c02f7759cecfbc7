"""One job through each interface, and what the smallest commands cost."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession

from benchmarks import inputs
from benchmarks.measure import table, timed
from dnm_spark import SOM, pipeline
from dnm_spark.ml import DeepNeuralMap
from dnm_spark.spark.runtime.session import own_session
from tests.sessions import connect_server

SIZES = (3000, (40, 40)), (3_000_000, (300, 300))
OPTIONS = pipeline.Options(overwrite=True, quiet=True)
DNM = Path(sys.executable).with_name("dnm")
_DEMO_JAVA = "-XX:TieredStopAtLevel=1"
_BARE = """
from pyspark.sql import SparkSession

def task(batches):
    import tensorflow
    return batches

spark = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false").getOrCreate()
spark.range(1, numPartitions=1).mapInArrow(task, "id long").collect()
spark.stop()
"""


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        start_up(Path(folder))
        jobs(Path(folder))


def start_up(folder: Path) -> None:
    row = table("Small commands, the best of three", "Command", "Seconds")
    row("dnm --help", timed(partial(_call, DNM, "--help"), 9, 3)[0])
    for name, java in ("A bare script", ""), ("The same, with the demo's JVM option", _DEMO_JAVA):
        bare = partial(_call, "env", f"JAVA_TOOL_OPTIONS={java}", sys.executable, "-c", _BARE)
        row(name, timed(bare, 90, 3)[0])
    demo = partial(_call, DNM, "demo", "--out", folder / "demo", "--overwrite")
    row("dnm demo", timed(demo, 200, 3)[0])


def jobs(folder: Path) -> None:
    seconds: dict[str, list[float]] = {}
    for n_rows, shape in SIZES:
        values = inputs.ribbons(n_rows)
        pd.DataFrame(values).add_prefix("x").to_parquet(path := folder / f"{n_rows}.parquet")
        flags = [path, "--autoencoder", "none", "--map", "x".join(map(str, shape))]
        flags += ["--out", folder / "run", "--overwrite"]
        submit = [DNM.with_name("spark-submit"), "--master", "local[2]"]
        submit += ["--properties-file", "conf/spark.conf", "jobs/fit.py"]
        found = {
            "SOM.fit": timed(partial(SOM(shape).fit, values))[0],
            "dnm fit": timed(partial(_call, DNM, "fit", *flags))[0],
            "dnm fit --master": timed(partial(_call, DNM, "fit", *flags, "--master=local[2]"))[0],
            "spark-submit": timed(partial(_call, *submit, *flags))[0],
        }
        for connect in False, True:
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                found |= fresh.submit(_in_session, path, shape, connect).result()
        for name, own in found.items():
            seconds.setdefault(name, []).append(own)
    row = table("A plain map of 16 features, seconds", "", *(f"{n:,} rows" for n, _ in SIZES))
    for name, own in seconds.items():
        row(name, *own)


def _in_session(path: Path, shape: tuple, connect: bool) -> dict[str, float]:
    server = connect_server(path.parent) if connect else nullcontext()
    with server as url, own_session(None, url) as spark:
        return {n + ", Connect" * connect: x for n, x in _calls(spark, path, shape).items()}


def _calls(spark: SparkSession, path: Path, shape: tuple) -> dict[str, float]:
    """Each is the better of two, so the session's start is left out."""
    run, out, frame = path.with_name("run"), path.with_name("out"), spark.read.parquet(str(path))
    stage = DeepNeuralMap(autoencoder="none", mapShape=shape)
    ml_seconds, model = timed(partial(stage.fit, frame), 200, 2)
    works = {
        "pipeline.fit": partial(
            pipeline.fit, path, run, {"autoencoder": "none", "map": shape}, OPTIONS
        ),
        "pipeline.assign": partial(pipeline.assign, run, path, out, OPTIONS),
        "transform and write": partial(
            model.transform(frame).write.parquet, f"{out}2", "overwrite"
        ),
        "Spark's read and write": partial(frame.write.parquet, f"{out}2", "overwrite"),
    }
    return {"ml fit": ml_seconds} | {name: timed(work, 200, 2)[0] for name, work in works.items()}


def _call(*command: object) -> None:
    env = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    top = Path(__file__).parents[1]
    subprocess.run(list(map(str, command)), cwd=top, env=env, check=True, capture_output=True)

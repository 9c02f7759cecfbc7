"""Starting Spark quietly, asking it about itself, and turning its failures into one line."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
from py4j.protocol import Py4JJavaError
from pyspark import StorageLevel, TaskContext
from pyspark.errors import PySparkException
from pyspark.logger import PySparkLogger
from pyspark.sql import DataFrame, SparkSession

from dnm_spark.errors import DnmError
from dnm_spark.quiet import output_to
from dnm_spark.som.compiled import all_cores

_SQL: dict[str, Any] = {
    "spark.sql.caseSensitive": "true",  # g and G are different bands
    "spark.sql.parquet.columnarReaderBatchSize": "1024",  # per column, and there may be 20,000
    "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(16 << 20),
}
_EMBEDDED: dict[str, Any] = {
    "spark.driver.memory": "4g",
    "spark.driver.maxResultSize": "0",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
_LOOPBACK: dict[str, Any] = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.python.unix.domain.socket.enabled": "true",  # TCP's delayed replies cost 40 ms a task
}

_cleanup: ContextVar[ExitStack] = ContextVar("cleanup")


@contextmanager
def own_session(master: str | None, remote: str | None, slots: int = 1) -> Iterator[SparkSession]:
    """A session for one command: spark-submit's, a remote one, or an embedded local Spark."""
    if master and remote:
        raise DnmError("Give --master or --remote, not both.")
    if (running := SparkSession.getActiveSession()) and not (master or remote):
        yield running
        return
    builder = SparkSession.builder.config(map=_SQL)
    if remote:
        spark = builder.remote(remote).getOrCreate()
    elif "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has started the JVM
        builder = builder.config("spark.log.level", "OFF").appName("dnm")
        spark = (builder.master(master) if master else builder).getOrCreate()
    else:
        spark = _embedded(builder, master or f"local[{max(all_cores(), slots)}]")
    # pyspark prints a page of JSON before it raises a query's error.
    PySparkLogger.getLogger("SQLQueryContextLogger").disabled = True
    try:
        yield spark
    finally:
        spark.stop()


def _embedded(builder: SparkSession.Builder, master: str) -> SparkSession:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which(Path(home, "bin", "java") if home else "java"):
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise DnmError(
            f"Spark needs Java 17 or later, and there is none {where}; "
            "install it (Debian and Ubuntu: apt-get install default-jre-headless)."
        )
    builder = builder.master(master).appName("dnm").config(map=_EMBEDDED)
    if master.startswith("local"):
        os.environ["PYSPARK_PYTHON"] = sys.executable
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        builder = builder.config(map=_LOOPBACK)
    # The JVM and its Python workers keep the log file as their output for as long as they live.
    path = os.environ.get("DNM_SPARK_LOG")
    with open(path, "ab+") if path else tempfile.TemporaryFile() as log:
        try:
            with output_to(log):
                return builder.getOrCreate()
        except (PySparkException, Py4JJavaError) as error:
            log.seek(0)
            said = re.findall(r"\w*(?:Exception|Error): .*", f"{log.read().decode()}\n{error}")
            cause = said[0] if said else str(error).strip().splitlines()[0]
            raise DnmError(f"Spark did not start (it needs Java 17 or later): {cause}") from None


@contextmanager
def spark_work() -> Iterator[None]:
    """Frees what was `kept`, and raises a task's complaint about its input as what it is."""
    with ExitStack() as stack:
        stack.callback(_cleanup.reset, _cleanup.set(stack))
        try:
            yield
        except (PySparkException, Py4JJavaError) as error:
            if ours := re.search(r"DnmError: (.*)", str(error)):
                raise DnmError(ours[1]) from None
            pattern = r"\[(FAILED_READ_FILE|CANNOT_READ_FILE|CANNOT_MERGE|PARQUET_|PATH_NOT).*"
            if unreadable := re.search(pattern, str(error)):
                raise DnmError(f"Cannot read the table: {unreadable[0]}") from error
            raise


def kept(frame: DataFrame) -> DataFrame:
    """The frame, computed once and held on the executors until the enclosing `spark_work` ends."""
    # The page cache holds it as well as the heap would, without the cost of garbage collection.
    frame = frame.persist(StorageLevel.DISK_ONLY)
    _cleanup.get().callback(frame.unpersist)
    return frame


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def task_slots(spark: SparkSession) -> int | None:
    """How many tasks can run at once, where the session can tell."""
    if is_connect(spark):
        return None
    cpus = int(float(spark.conf.get("spark.task.cpus", "1") or 1))
    return max(spark.sparkContext.defaultParallelism // max(cpus, 1), 1)


def task_random(seed: int) -> np.random.Generator:
    """Different in each partition, and the same when a task is tried again."""
    context = TaskContext.get()
    return np.random.default_rng([seed, context.partitionId() if context else 0])


def task_threads() -> int:
    """One compute thread per task core, or the tasks fight over the machine."""
    context = TaskContext.get()
    return max(int(context.cpus()), 1) if context else 1

"""Starting Spark quietly, asking it about itself, and turning its failures into one line."""

import logging
import math
import os
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from py4j.protocol import Py4JError, Py4JNetworkError
from pyspark import StorageLevel, TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from dnm_spark.errors import DnmError, Unwell
from dnm_spark.quiet import output_to
from dnm_spark.som.compiled import all_cores

SPARK_ERRORS = PySparkException, Py4JError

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

_TASK_VALUES = 1 << 18, 1 << 28  # the least that is worth a task, and the most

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
        spark = _connected(builder, remote)
    elif "DATABRICKS_RUNTIME_VERSION" in os.environ:  # the runtime's session is not ours to stop
        yield SparkSession.builder.getOrCreate()
        return
    elif "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has started the JVM
        builder = builder.config("spark.log.level", "OFF").appName("dnm")
        spark = (builder.master(master) if master else builder).getOrCreate()
    else:
        spark = _embedded(builder, master or f"local[{max(all_cores(), slots)}]")
    # pyspark prints a page of JSON before it raises a query's error.
    logging.getLogger("SQLQueryContextLogger").disabled = True
    try:
        yield spark
    finally:
        with suppress(ConnectionError, *SPARK_ERRORS):  # its JVM may be gone
            spark.stop()


def session() -> SparkSession:
    """The active session, or a quiet local one that stays, which spares each job Spark's start."""
    return SparkSession.getActiveSession() or _embedded(
        SparkSession.builder.config(map=_SQL), f"local[{all_cores()}]"
    )


def _connected(builder: SparkSession.Builder, remote: str) -> SparkSession:
    try:
        if (server := urlsplit(remote)).hostname:  # the client would try for ten minutes
            with suppress(TimeoutError, socket.gaierror):  # a proxy may yet get there
                socket.create_connection((server.hostname, server.port or 15002), 3).close()
        return builder.remote(remote).getOrCreate()
    except (ImportError, ConnectionError, *SPARK_ERRORS) as error:
        raise DnmError(f"Cannot connect to {remote}: {str(error)[:300]}") from None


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
        except SPARK_ERRORS as error:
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
        except (ConnectionError, *SPARK_ERRORS) as error:
            if explained := explanation(error):
                raise explained from None
            raise


def explanation(error: Exception) -> DnmError | None:
    """The one line behind pages of stack traces, where it is known."""
    if isinstance(error, Py4JNetworkError | ConnectionRefusedError) or (
        isinstance(error.__cause__ or error.__context__, Py4JNetworkError)
    ):
        return Unwell("Spark's JVM stopped, as it does when spark.driver.memory runs out.")
    said = str(error)
    if ours := re.search(r"DnmError: (.*)", said):
        return DnmError(ours[1])
    if re.search("No space left on device|Disk quota exceeded", said):
        return Unwell(
            "The disk of the output, or an executor's, is full; earlier results are intact."
        )
    if "OutOfMemoryError" in said:
        return Unwell("Spark ran out of heap; raise spark.executor.memory or spark.driver.memory.")
    if absent := re.search(r"No module named '(dnm_spark|horovod|tensorflow|numba)", said):
        return DnmError(f"The executors' Python has no {absent[1]}; ship the environment to them.")
    pattern = r"\[(FAILED_READ_FILE|CANNOT_READ_FILE|CANNOT_MERGE|PARQUET_|PATH_NOT|MALFORMED).*"
    if unreadable := re.search(pattern, said):
        return DnmError(f"Cannot read the table: {unreadable[0]}")
    return None


def kept(frame: DataFrame) -> DataFrame:
    """The frame, held on the executors until the enclosing `spark_work` ends, if Spark allows."""
    with suppress(*SPARK_ERRORS):  # serverless Databricks refuses
        # The page cache holds it as well as the heap would, without garbage collection.
        frame = frame.persist(StorageLevel.DISK_ONLY)
        _cleanup.get().callback(frame.unpersist)
    return frame


def setting(spark: SparkSession, name: str) -> str:
    """Empty where it is not set, or where a managed service does not tell."""
    with suppress(*SPARK_ERRORS):
        return spark.conf.get(name, None) or ""
    return ""


def is_one_machine(spark: SparkSession) -> bool:
    return not is_connect(spark) and setting(spark, "spark.master").startswith("local")


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def task_slots(spark: SparkSession) -> int | None:
    """How many tasks can run at once, where the session can tell."""
    if is_connect(spark):
        return None
    context = spark.sparkContext._jsc.sc()
    return int(
        context.maxNumConcurrentTasks(context.resourceProfileManager().defaultResourceProfile())
    )


def usual_tasks(spark: SparkSession) -> int:
    """Enough to fill the cluster, or one that is still to grow."""
    return task_slots(spark) or 16


def tasks_for(spark: SparkSession, n_values: int) -> int:
    """Few, long tasks that fill the cluster evenly; shorter ones where its size is unknown."""
    slots, (least, most) = usual_tasks(spark), _TASK_VALUES
    waves = math.ceil(n_values / (slots * (most if task_slots(spark) else most // 8)))
    return max(min(slots * waves, n_values // least), 1)


def task_number() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


def task_random(seed: int) -> np.random.Generator:
    """Different in each partition, and the same when a task is tried again."""
    return np.random.default_rng([seed, task_number()])


def task_threads() -> int:
    """One compute thread per task core, or the tasks fight over the machine."""
    context = TaskContext.get()
    return max(int(context.cpus()), 1) if context else 1

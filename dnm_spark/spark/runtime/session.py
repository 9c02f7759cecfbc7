"""Finding the Spark session, or starting one quietly."""

import logging
import os
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from dnm_spark.errors import DnmError
from dnm_spark.progress.quiet import output_to
from dnm_spark.som.compiled import all_cores
from dnm_spark.spark.runtime.failures import SPARK_ERRORS

_SQL: dict[str, Any] = {
    "spark.sql.caseSensitive": "true",  # g and G are different bands
    "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(16 << 20),
}
_EMBEDDED: dict[str, Any] = {
    "spark.driver.memory": "3g",
    "spark.memory.fraction": "0.3",  # the rest is for codebooks and sums on their way through
    "spark.driver.maxResultSize": "0",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",  # it walks the stack on every call
}
_LOOPBACK: dict[str, Any] = {
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.python.unix.domain.socket.enabled": "true",  # TCP's delayed replies cost 40 ms a task
}


@contextmanager
def own_session(master: str | None, remote: str | None, slots: int = 1) -> Iterator[SparkSession]:
    """Yield a session for one job: the active one, spark-submit's, a remote one or a local one.

    A session that was started here is stopped afterwards.
    """
    if master and remote:
        raise DnmError("Give --master or --remote, not both.")
    if not remote and (running := _running()):
        if master and master != running.conf.get("spark.master", None):
            raise DnmError(f"A Spark session is running already, so {master} cannot be used.")
        yield running
        return
    builder = SparkSession.builder.config(map=_SQL)
    if remote:
        spark = _connected(builder, remote)
    elif "DATABRICKS_RUNTIME_VERSION" in os.environ:  # the runtime's session is not ours to stop
        yield SparkSession.builder.getOrCreate()
        return
    elif "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has started the JVM
        spark = _submitted(builder.master(master) if master else builder, master)
    else:
        spark = _embedded(builder, master or f"local[{max(all_cores(), slots)}]")
    # pyspark prints a page of JSON before it raises a query's error.
    logging.getLogger("SQLQueryContextLogger").disabled = True
    try:
        yield spark
    finally:
        with suppress(ConnectionError, *SPARK_ERRORS):  # its JVM may be gone
            spark.stop()


def is_embedded(master: str | None, remote: str | None) -> bool:
    """Whether nobody has asked for a Spark, so that a job may choose to start its own or none."""
    given = "DATABRICKS_RUNTIME_VERSION", "PYSPARK_GATEWAY_PORT", "SPARK_REMOTE"
    return not (master or remote or any(name in os.environ for name in given) or _running())


def session() -> SparkSession:
    """Return the active Spark session, or start a quiet local one.

    It stays running, which spares each later job the start of Spark.
    """
    return _running() or _embedded(SparkSession.builder.config(map=_SQL), f"local[{all_cores()}]")


def _running() -> SparkSession | None:
    """This thread's session, or one that another thread started."""
    with suppress(PySparkException):
        return SparkSession.active()
    return None


def _submitted(builder: SparkSession.Builder, master: str | None) -> SparkSession:
    SparkContext._ensure_initialized()  # without which SparkConf has none of spark-submit's
    given = SparkConf()
    if (master or given.get("spark.master", "local")).split("[")[0] == "local":
        builder = builder.config(map={n: x for n, x in _LOOPBACK.items() if not given.contains(n)})
    return builder.appName("dnm").getOrCreate()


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
            causes = re.findall(r"\w*(?:Exception|Error): .*", f"{log.read().decode()}\n{error}")
            cause = causes[0] if causes else str(error).strip().splitlines()[0]
            raise DnmError(f"Spark did not start (it needs Java 17 or later): {cause}") from None

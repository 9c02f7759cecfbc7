"""A stretch of Spark work: what it keeps is freed, and its failures become one line."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar

from py4j.protocol import Py4JError, Py4JNetworkError
from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from dnm_spark.errors import DnmError

SPARK_ERRORS = PySparkException, Py4JError

_cleanup: ContextVar[ExitStack] = ContextVar("cleanup")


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
        return DnmError("Spark's JVM stopped, as it does when spark.driver.memory runs out.")
    said = str(error)
    if ours := re.search(r"DnmError: (.*)", said):
        return DnmError(ours[1])
    if re.search("No space left on device|Disk quota exceeded", said):
        return DnmError(
            "The disk of the output, or an executor's, is full; earlier results are intact."
        )
    if "OutOfMemoryError" in said:
        return DnmError(
            "Spark ran out of heap; raise spark.executor.memory or spark.driver.memory."
        )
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
        afterwards(frame.unpersist)
    return frame


def afterwards(action: Callable[[], object]) -> None:
    """Do this when the enclosing `spark_work` ends; never, if there is none."""
    if stack := _cleanup.get(None):
        stack.callback(action)

"""A stretch of Spark work: what it keeps is freed, and its failures become one line."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar

from pyspark import StorageLevel
from pyspark.sql import DataFrame

from dnm_spark.spark.runtime.failures import SPARK_ERRORS, explanation

_cleanup: ContextVar[ExitStack] = ContextVar("cleanup")


@contextmanager
def spark_work() -> Iterator[None]:
    """Frees what was `persisted`, and raises a task's complaint about its input as what it is."""
    with ExitStack() as stack:
        stack.callback(_cleanup.reset, _cleanup.set(stack))
        try:
            yield
        except (ConnectionError, *SPARK_ERRORS) as error:
            if explained := explanation(error):
                raise explained from None
            raise


def persisted(frame: DataFrame) -> DataFrame:
    """The frame, held on the executors until the enclosing `spark_work` ends, if Spark allows."""
    with suppress(*SPARK_ERRORS):  # serverless Databricks refuses
        # The page cache holds it as well as the heap would, without garbage collection.
        frame = frame.persist(StorageLevel.DISK_ONLY)
        at_exit(frame.unpersist)
    return frame


def at_exit(action: Callable[[], object]) -> None:
    """Do this when the enclosing `spark_work` ends; never, if there is none."""

    def attempt() -> None:
        with suppress(ConnectionError, *SPARK_ERRORS):  # the JVM may be gone
            action()

    if stack := _cleanup.get(None):
        stack.callback(attempt)

"""The scope of a job's work on Spark, at whose end cached data and broadcasts are freed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar

from pyspark import StorageLevel
from pyspark.sql import DataFrame

from dnm_spark.spark.runtime.failures import SPARK_ERRORS, explanation

_cleanup: ContextVar[ExitStack] = ContextVar("cleanup")


@contextmanager
def spark_work() -> Iterator[None]:
    """Run a block that uses Spark, and free what it persisted or broadcast.

    A failure in a task whose cause is known comes out as a one-line `DnmError`.
    """
    with ExitStack() as stack:
        stack.callback(_cleanup.reset, _cleanup.set(stack))
        try:
            yield
        except (ConnectionError, *SPARK_ERRORS) as error:
            if explained := explanation(error):
                raise explained from None
            raise


def persisted(frame: DataFrame) -> DataFrame:
    """Persist `frame` until the enclosing `spark_work` ends.

    Does nothing where Spark refuses, as on serverless.
    """
    with suppress(*SPARK_ERRORS):  # serverless Databricks refuses
        # The page cache holds it as well as the heap would, without garbage collection.
        frame = frame.persist(StorageLevel.DISK_ONLY)
        at_exit(frame.unpersist)
    return frame


def at_exit(action: Callable[[], object]) -> None:
    """Call `action` when the enclosing `spark_work` ends; never, if there is none."""

    def attempt() -> None:
        with suppress(ConnectionError, *SPARK_ERRORS):  # the JVM may be gone
            action()

    if stack := _cleanup.get(None):
        stack.callback(attempt)

"""What Spark raises, and what it means."""

import re

from py4j.protocol import Py4JError, Py4JNetworkError
from pyspark.errors import PySparkException

from dnm_spark.errors import FILE_TOO_LARGE, DnmError

SPARK_ERRORS = PySparkException, Py4JError


def explanation(error: Exception) -> DnmError | KeyboardInterrupt | None:
    """What to raise in place of pages of stack traces: one line, or the Ctrl-C behind them."""
    if type(error) is Py4JError and isinstance(error.__context__, KeyboardInterrupt):
        return error.__context__  # py4j can fail to close the call that was interrupted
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
    if "File too large" in said:
        return DnmError(FILE_TOO_LARGE)
    if "OutOfMemoryError" in said:
        return DnmError(
            "Spark ran out of heap; raise spark.executor.memory or spark.driver.memory."
        )
    if absent := re.search(r"No module named '(dnm_spark|horovod|tensorflow|numba)", said):
        return DnmError(f"The executors' Python has no {absent[1]}; ship the environment to them.")
    if sql := re.search(
        r"\[(CAST_INVALID_INPUT|\w+_BY_ZERO|\w+_OVERFLOW|INVALID_ARRAY_INDEX)\] (.*?\.) ", said
    ):
        return DnmError(f"Spark cannot evaluate an SQL expression: {sql[2]}")
    pattern = r"\[(FAILED_READ_FILE|CANNOT_READ_FILE|CANNOT_MERGE|PARQUET_|PATH_NOT|MALFORMED).*"
    if unreadable := re.search(pattern, said):
        return DnmError(f"Cannot read the table: {unreadable[0]}")
    return None

"""Sending a large value, such as a codebook, to each executor once.

Caught in a task's closure, it would stay in the JVM's heap until a full garbage collection, and
Spark Connect would refuse it above 128 MB.
"""

import pickle
import tempfile
import uuid
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from pyspark.sql import SparkSession

from dnm_spark.spark.runtime.cleanup import at_exit
from dnm_spark.spark.runtime.driver import runs_in_driver
from dnm_spark.spark.runtime.tasks import is_connect

T = TypeVar("T")

_CLOSURE_BYTES = 1 << 20
_CONNECT_CLOSURE_BYTES = 16 << 20  # not every Connect service takes files


def broadcast(spark: SparkSession, value: T, n_bytes: int) -> Callable[[], T]:
    """Send `value`, of about `n_bytes`, to the executors; return a function that gets it in a task.

    The executors' copies are freed when any enclosing `spark_work` ends.
    """
    most = _CONNECT_CLOSURE_BYTES if is_connect(spark) else _CLOSURE_BYTES
    if n_bytes <= most or runs_in_driver(spark):
        return lambda: value
    if not is_connect(spark):
        variable = spark.sparkContext.broadcast(value)
        at_exit(partial(variable.destroy, blocking=True))
        return lambda: variable.value
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"dnm-{uuid.uuid4().hex}")
        with path.open("wb") as file:
            pickle.dump(value, file, protocol=5)
        spark.addArtifact(str(path), file=True)
    return _Artifact(path.name)  # it goes with the session


class _Artifact:
    """A value that Spark Connect sent as a file. It is loaded once in a task, when asked for."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self) -> Any:
        return self._value

    @cached_property
    def _value(self) -> Any:
        from pyspark import SparkFiles

        with open(SparkFiles.get(self._name), "rb") as file:
            return pickle.load(file)

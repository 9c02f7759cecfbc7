"""How many tasks a session can run, and what a task knows of itself."""

import math
from contextlib import suppress

import numpy as np
from pyspark import TaskContext
from pyspark.sql import SparkSession

from dnm_spark.spark.runtime.driver import CURRENT, LazySession
from dnm_spark.spark.runtime.failures import SPARK_ERRORS

_TASK_VALUES = 1 << 18, 1 << 28  # the least that is worth a task, and the most


def setting(spark: SparkSession, name: str) -> str:
    """Read a Spark setting; empty if it is not set, or if a managed service hides it."""
    with suppress(*SPARK_ERRORS):
        return spark.conf.get(name, None) or ""
    return ""


def is_one_machine(spark: SparkSession) -> bool:
    """Whether the driver and the executors are on this machine, and so share its disk."""
    if isinstance(spark, LazySession):
        return True
    return not is_connect(spark) and setting(spark, "spark.master").startswith("local")


def is_connect(spark: SparkSession) -> bool:
    """Whether this is a Spark Connect session, which has no SparkContext."""
    return type(spark).__module__.startswith("pyspark.sql.connect")


def task_slots(spark: SparkSession) -> int | None:
    """How many tasks can run at once; None where the session has no way to ask."""
    if isinstance(spark, LazySession):
        return spark.slots
    if is_connect(spark):
        return None
    context = spark.sparkContext._jsc.sc()
    profile = context.resourceProfileManager().defaultResourceProfile()
    return int(context.maxNumConcurrentTasks(profile))


def usual_tasks(spark: SparkSession) -> int:
    """How many tasks fill the cluster; 16 if its size is unknown, or it is still to grow."""
    return task_slots(spark) or 16


def tasks_for(spark: SparkSession, n_values: int) -> int:
    """How many tasks should share a table of `n_values`.

    Few, long tasks that fill the cluster evenly; shorter ones where its size is unknown.
    """
    slots, (least, most) = usual_tasks(spark), _TASK_VALUES
    waves = math.ceil(n_values / (slots * (most if task_slots(spark) else most // 8)))
    return max(min(slots * waves, n_values // least), 1)


def task_number() -> int:
    """The number of this task's partition; 0 outside any task."""
    context = TaskContext.get()
    return context.partitionId() if context else CURRENT.get().number


def task_random(seed: int) -> np.random.Generator:
    """A random generator that differs between partitions, and not between a task's attempts."""
    return np.random.default_rng([seed, task_number()])


def task_threads() -> int:
    """How many threads this task may compute on: one per core that Spark gave it."""
    context = TaskContext.get()
    return max(int(context.cpus()), 1) if context else CURRENT.get().threads

"""How many tasks a session can run, and what a task knows of itself."""

import math
from contextlib import suppress

import numpy as np
from pyspark import TaskContext
from pyspark.sql import SparkSession

from dnm_spark.spark.runtime.failures import SPARK_ERRORS

_TASK_VALUES = 1 << 18, 1 << 28  # the least that is worth a task, and the most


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

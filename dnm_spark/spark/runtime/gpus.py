"""The GPUs that Spark's resource scheduling gives a task."""

import os

from pyspark import TaskContext
from pyspark.sql import SparkSession

from dnm_spark.som.devices import Device, check_device, resolve
from dnm_spark.spark.runtime.scan import for_each


def task_gpus() -> list[int]:
    """Numbered as this process's CUDA numbers them, among those that it may see."""
    context = TaskContext.get()
    given = context.resources().get("gpu") if context else None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    addresses = given.addresses if given else []
    return [visible.index(gpu) if gpu in visible else int(gpu) for gpu in addresses]


def task_gpu() -> int:
    """Without resource scheduling, as in a local session, tasks share the first."""
    return next(iter(task_gpus()), 0)


def check_gpus(spark: SparkSession, device: Device) -> None:
    """Asks an executor, since the driver need have no card."""
    if resolve(device) == "cuda":
        for_each(spark, [device], lambda wanted: check_device(wanted, task_gpu()))

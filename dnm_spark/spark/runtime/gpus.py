"""The GPUs that Spark's resource scheduling gives a task."""

import os

from pyspark import TaskContext
from pyspark.sql import SparkSession

from dnm_spark.som.devices import Device, check_device, resolve
from dnm_spark.spark.runtime.scan import for_each


def task_gpus() -> list[int]:
    """The GPUs of this task, numbered as CUDA numbers those that the process may see."""
    context = TaskContext.get()
    given = context.resources().get("gpu") if context else None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    addresses = given.addresses if given else []
    return [visible.index(gpu) if gpu in visible else int(gpu) for gpu in addresses]


def task_gpu() -> int:
    """The first GPU of this task. Without resource scheduling, all tasks share GPU 0."""
    return next(iter(task_gpus()), 0)


def check_gpus(spark: SparkSession, device: Device) -> None:
    """Refuse a device that the executors cannot use. The driver needs no GPU."""
    if resolve(device) == "cuda":
        for_each(spark, [device], lambda wanted: check_device(wanted, task_gpu()))

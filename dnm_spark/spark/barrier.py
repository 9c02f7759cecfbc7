"""Horovod ranks as the tasks of one barrier stage.

`horovod.spark.run` takes half a minute to start and listens on every interface. The ranks need
only a shared key-value store to find each other, which task 0 serves on its own address.
"""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil
from pyspark import BarrierTaskContext
from pyspark.sql import SparkSession

from dnm_spark.errors import DnmError
from dnm_spark.spark.session import task_slots


def check_slots(spark: SparkSession, workers: int) -> None:
    """Spark would wait ten minutes for slots that a local session can never have."""
    slots = task_slots(spark)
    if slots and workers > slots and str(spark.conf.get("spark.master")).split("[")[0] == "local":
        raise DnmError(
            f"{workers} workers must run at once, but this Spark has {slots} task slots; "
            f"use --workers {slots} or --master 'local[{workers}]'."
        )


@contextmanager
def rendezvous() -> Iterator[None]:
    """Set the environment from which `hvd.init()` joins this task to the stage's others."""
    from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

    context = BarrierTaskContext.get()
    hosts = [
        socket.gethostbyname(task.address.rsplit(":", 1)[0]) for task in context.getTaskInfos()
    ]
    if len(set(hosts)) == 1:
        hosts = ["127.0.0.1"] * len(hosts)
    rank = context.partitionId()
    with ExitStack() as stack:
        port = ""
        if rank == 0:
            server = RendezvousHTTPServer((hosts[0], 0), RendezvousHandler, verbose=False)
            stack.enter_context(server)
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            stack.callback(server.shutdown)
            port = str(server.server_port)
        variables = rank_variables(hosts, rank) | {
            "HOROVOD_GLOO_RENDEZVOUS_ADDR": hosts[0],
            "HOROVOD_GLOO_RENDEZVOUS_PORT": context.allGather(port)[0],
            "HOROVOD_GLOO_IFACE": _interface(hosts[rank]),
            "HOROVOD_GLOO_TIMEOUT_SECONDS": "1800",  # ranks with unequal shards arrive apart
        }
        os.environ.update(variables)
        for name in variables:  # Spark reuses this process for other jobs
            stack.callback(os.environ.pop, name)
        yield


def rank_variables(hosts: list[str], rank: int) -> dict[str, str]:
    """A rank's place among those on its host (local), and among their like on others (cross)."""
    local_ranks = [hosts[:other].count(host) for other, host in enumerate(hosts)]
    numbers = {
        "RANK": rank,
        "SIZE": len(hosts),
        "LOCAL_RANK": local_ranks[rank],
        "LOCAL_SIZE": hosts.count(hosts[rank]),
        "CROSS_RANK": local_ranks[:rank].count(local_ranks[rank]),
        "CROSS_SIZE": local_ranks.count(local_ranks[rank]),
    }
    fixed = {"HOSTNAME": hosts[rank], "CONTROLLER": "gloo", "CPU_OPERATIONS": "gloo"}
    return {f"HOROVOD_{name}": str(value) for name, value in (numbers | fixed).items()}


def _interface(address: str) -> str:
    for name, addresses in psutil.net_if_addrs().items():
        if any(own.address == address for own in addresses):
            return name
    raise DnmError(
        f"Spark knows this executor as {address}, but no interface here has that address."
    )

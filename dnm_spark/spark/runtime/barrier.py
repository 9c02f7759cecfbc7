"""Horovod ranks as the tasks of one barrier stage.

`horovod.spark.run` takes half a minute to start and listens on every interface. The ranks need
only a shared key-value store to find each other, which task 0 serves on its own address.
"""

import hmac
import os
import secrets
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus

import psutil
from pyspark import BarrierTaskContext
from pyspark.sql import SparkSession

from dnm_spark.autoencoder.horovod_build import INSTALL_COMMAND, horovod_installed
from dnm_spark.errors import DnmError
from dnm_spark.spark.runtime.driver import LazySession
from dnm_spark.spark.runtime.failures import SPARK_ERRORS
from dnm_spark.spark.runtime.tasks import is_connect, setting, task_slots

_START_SECONDS = 30  # for a new application's executors to report, or a barrier stage to begin
_REPLACING_SECONDS = 15  # for a lost executor's successor


def check_horovod(workers: int) -> None:
    """Refuse several workers if Horovod is not installed."""
    if workers > 1 and not horovod_installed():
        raise DnmError(f"--workers {workers} needs Horovod; add it with `{INSTALL_COMMAND}`.")


def check_slots(spark: SparkSession, workers: int) -> None:
    """Refuse a session that cannot run `workers` tasks at once.

    Spark would wait ten minutes for slots that it may never have.
    """
    if workers == 1 or isinstance(spark, LazySession):  # which starts with enough
        return
    master = setting(spark, "spark.master")
    is_local = master.split("[")[0] == "local"
    if not is_local and setting(spark, "spark.dynamicAllocation.enabled").lower() == "true":
        raise DnmError(
            f"{workers} workers run in barrier mode, which Spark refuses under dynamic allocation; "
            "set spark.dynamicAllocation.enabled=false, or use --workers 1."
        )
    if is_connect(spark):
        if not _barrier_begins(spark, workers):
            raise DnmError(
                f"This Spark did not run {workers} tasks at once in barrier mode; use fewer "
                "--workers, or a cluster of a fixed size with that many free cores."
            )
        return
    started = spark.sparkContext.startTime / 1000
    deadline = 0 if is_local else max(started + _START_SECONDS, time.time() + _REPLACING_SECONDS)
    while (slots := task_slots(spark) or 0) < workers and time.time() < deadline:
        time.sleep(0.25)
    if slots < workers:
        remedy = f"--master 'local[{workers}]'" if is_local else "ask for more executor cores"
        raise DnmError(
            f"{workers} workers must run at once, but this Spark has {slots} task slots; "
            f"use --workers {max(slots, 1)} or {remedy}."
        )


def _barrier_begins(spark: SparkSession, workers: int) -> bool:
    """Whether an empty barrier stage starts in time. Spark Connect has no way to ask for slots."""
    tag = f"dnm-{uuid.uuid4().hex}"

    def attempt() -> None:
        spark.addTag(tag)  # of this thread alone
        tasks = spark.range(workers, numPartitions=workers)
        tasks.mapInArrow(lambda batches: batches, tasks.schema, barrier=True).collect()

    with ThreadPoolExecutor(1) as pool, suppress(TimeoutError, *SPARK_ERRORS):
        try:
            pool.submit(attempt).result(_START_SECONDS)
            return True
        finally:
            spark.interruptTag(tag)
    return False


@contextmanager
def rendezvous() -> Iterator[None]:
    """Set the environment from which `hvd.init()` joins this task to the stage's others."""
    context = BarrierTaskContext.get()
    addresses = (task.address.rsplit(":", 1)[0] for task in context.getTaskInfos())
    hosts = list(map(socket.gethostbyname, addresses))
    if len(set(hosts)) == 1:
        hosts = ["127.0.0.1"] * len(hosts)
    rank = context.partitionId()
    with ExitStack() as stack:
        address = "" if rank else stack.enter_context(store(hosts[0]))
        variables = rank_variables(hosts, rank) | {
            "HOROVOD_GLOO_RENDEZVOUS_ADDR": context.allGather(address)[0],
            "HOROVOD_GLOO_RENDEZVOUS_PORT": "1",
            "HOROVOD_GLOO_IFACE": _interface(hosts[rank]),
            "HOROVOD_GLOO_TIMEOUT_SECONDS": "1800",  # ranks with unequal shards arrive apart
        }
        os.environ.update(variables)
        for name in variables:  # Spark reuses this process for other jobs
            stack.callback(os.environ.pop, name)
        yield


@contextmanager
def store(host: str) -> Iterator[str]:
    """Serves Horovod's store at the address given, HOST:PORT/SECRET, and to no one else.

    Horovod asks for http://ADDRESS:PORT/..., so a secret at the address's end lands in the path.
    """
    from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

    secret = secrets.token_hex(16)

    class Handler(RendezvousHandler):
        path: str

        def parse_request(self) -> bool:
            if not super().parse_request():
                return False
            given, _, rest = self.path[1:].partition("/")
            self.path = f"/{rest}"
            allowed = hmac.compare_digest(given.partition(":")[0].encode(), secret.encode())
            if not allowed or self.command == "HEAD":  # which would tell of local files
                self.send_error(HTTPStatus.FORBIDDEN)
                return False
            return True

    with RendezvousHTTPServer((host, 0), Handler, verbose=False) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"{host}:{server.server_port}/{secret}"
        finally:
            server.shutdown()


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

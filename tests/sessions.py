"""Real Spark sessions of each kind, all on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyspark

from dnm_spark.spark.runtime.session import own_session

MODES = "local", "local-cluster", "connect"
LOOPBACK = {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
SPARK_HOME = Path(pyspark.__file__).parent


@contextmanager
def started(mode):
    with tempfile.TemporaryDirectory() as folder:
        if mode == "connect":
            with connect_server(folder) as url, own_session(None, url) as spark:
                yield spark
            return
        os.environ["PYSPARK_SUBMIT_ARGS"] = f"--conf spark.sql.warehouse.dir={folder} pyspark-shell"
        if mode == "local-cluster":  # two executors, each a JVM of its own
            os.environ.update(SPARK_HOME=str(SPARK_HOME), SPARK_WORKER_DIR=folder)
            os.environ["SPARK_SCALA_VERSION"] = "2.12" if pyspark.__version__ < "4" else "2.13"
        with own_session(
            "local[2]" if mode == "local" else "local-cluster[2,1,1024]", None
        ) as spark:
            del os.environ["PYSPARK_SUBMIT_ARGS"]
            yield spark


@contextmanager
def connect_server(folder):
    port = free_port()
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
    }
    command = [SPARK_HOME / "bin" / "spark-submit", "--master", "local[2]"]
    command += [part for name, x in settings.items() for part in ("--conf", f"{name}={x}")]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    env = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    with serving(command, port, folder, env):
        yield f"sc://127.0.0.1:{port}"


@contextmanager
def serving(command, port, folder, env=None):
    """Runs a server until the block ends."""
    with open(Path(folder, "server.log"), "w+") as log:
        server = psutil.Popen(command, cwd=folder, env=env, stdout=log, stderr=subprocess.STDOUT)
        try:
            wait_until(lambda: server.poll() is not None or listens(port))
            assert server.poll() is None, Path(log.name).read_text()[-2000:]
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                family = [server, *server.children(recursive=True)]
                server.kill()
                psutil.wait_procs(family, 10)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.is_running() and process.status() != "zombie")
    return found


def listening(parent):
    """The address of each socket on which it, or any process below it, listens."""
    with suppress(psutil.NoSuchProcess):
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                yield from (s.laddr.ip for s in process.net_connections() if s.status == "LISTEN")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0

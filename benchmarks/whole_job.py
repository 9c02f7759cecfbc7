"""The whole job through spark-submit on a generated table, with a driver heap of 2 GB."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import peak_memory, table, timed


def run() -> None:
    submit(10_000_000, 32, "--map", "1000x1000", "--workers", "2")


def submit(n_rows: int, n_features: int, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = inputs.write_jittered(Path(folder, "rows"), n_rows, n_features, as_array=False)
        inputs.fashion.cache_clear()
        command = ["spark-submit", "--master", "local[2]", "--properties-file", "conf/spark.conf"]
        command += ["jobs/fit.py", str(rows), *flags, "--out", f"{folder}/run"]
        env = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}
        with peak_memory(own=False) as peak:
            total, _ = timed(
                lambda: subprocess.run(command, cwd=Path(__file__).parents[1], env=env, check=True)
            )
        metrics = json.loads(Path(folder, "run", "metrics.json").read_text())
    stages = metrics["seconds"]
    title = f"{n_rows:,} x {n_features}, {' '.join(flags)}: seconds"
    row = table(title, *stages, "in all", "Peak GB", "Topographic error")
    row(*stages.values(), total, peak(), metrics["topographic_error"])

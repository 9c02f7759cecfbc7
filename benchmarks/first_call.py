"""What the first `SOM.fit` of a process costs, with and without Numba's cache on disk."""

import os
import subprocess
import sys
import tempfile

from benchmarks.measure import table

_SCRIPT = """
import time, numpy
from dnm_spark import SOM
start = time.perf_counter()
SOM((30, 30)).fit(numpy.random.default_rng(0).random((1000, 12), "f4"))
print(time.perf_counter() - start)
"""


def run() -> None:
    row = table("The first call of a process", "Numba's cache", "Seconds")
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty", "filled"):
            env = os.environ | {"NUMBA_CACHE_DIR": cache}
            row(state, float(subprocess.check_output([sys.executable, "-c", _SCRIPT], env=env)))

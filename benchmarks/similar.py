"""`Run.similar` against faiss's flat index: 1,000 queries for 20 rows among 10,000,000."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pyarrow.parquet as pq

from benchmarks import inputs
from benchmarks.measure import table
from dnm_spark import Run, pipeline
from dnm_spark.som.compiled import all_cores

N_ROWS, N_QUERIES, COUNT = 10_000_000, 1000, 20


def run() -> None:
    faiss.omp_set_num_threads(all_cores())
    with tempfile.TemporaryDirectory() as folder:
        rows = inputs.write_jittered(Path(folder, "rows"), N_ROWS, as_array=False)
        settings = {"autoencoder": "none", "scale": "none", "map": "30x30"}  # any map would do
        pipeline.fit(rows, out := Path(folder, "run"), settings, pipeline.Options(quiet=True))
        _compare(out)


def _compare(folder: Path) -> None:
    ids = np.random.default_rng(0).choice(N_ROWS, N_QUERIES, replace=False)
    Run(folder).similar(ids[:1])  # loads the compiled code, and the files into the page cache
    opened, index = Run(folder), faiss.IndexFlatL2(12)

    def search() -> tuple[np.ndarray, np.ndarray]:
        return index.search(index.reconstruct_batch(ids), COUNT + 1)

    def read() -> None:
        for file in sorted((folder / "latent").glob("*.parquet")):
            for batch in pq.ParquetFile(file).iter_batches(columns=["latent"]):
                index.add(batch[0].flatten().to_numpy().reshape(-1, 12))

    first, _ = _cpu(lambda: opened.similar(ids, count=COUNT))
    again, found = _cpu(lambda: opened.similar(ids, count=COUNT))
    (reading, _), (searching, (_, theirs)) = _cpu(read), _cpu(search)
    row = table("1,000 queries, seconds of CPU", "", "Run.similar", "faiss flat", "Our lead")
    row("From the files", first, reading + searching, (reading + searching) / first)
    row("With the index in memory", again, searching, searching / again)
    ours = found.row_id.to_numpy().reshape(N_QUERIES, COUNT)
    shared = np.mean([np.isin(a, b).mean() for a, b in zip(ours, theirs, strict=True)])
    print(f"\nfaiss, in float32, finds {shared:.2%} of the same rows.")


def _cpu(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result

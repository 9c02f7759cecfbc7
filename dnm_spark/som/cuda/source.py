"""Rows in memory as a source of per-neuron sums, kept on the GPU from epoch to epoch."""

import numpy as np

from dnm_spark.som.cuda.gpu import free_bytes, select
from dnm_spark.som.cuda.search import CudaSearch, GpuRows, batch_rows, row_bytes, upload
from dnm_spark.som.cuda.sums import CudaAdder, uploaded
from dnm_spark.som.rows import Rows, key_limit
from dnm_spark.som.search import Metric
from dnm_spark.som.sums import FixedPoint
from dnm_spark.som.training import ArraySource

#: Of the GPU's free memory. The rest is for the map, which grows as it trains, and for streaming.
_SHARE_FOR_ROWS = 0.5


class CudaSource(ArraySource):
    """The first rows, as many as fit, are uploaded once. The rest are streamed in every epoch."""

    def __init__(self, rows: Rows, metric: Metric, threads: int, gpu: int) -> None:
        super().__init__(rows, metric, threads)
        self._gpu = gpu
        self._seed_of_keys: int | None = None
        select(gpu)
        fitting = free_bytes() * _SHARE_FOR_ROWS / row_bytes(rows, metric)
        n_resident = int(min(fitting, len(rows.values)))
        self._resident = list(rows.take(slice(n_resident)).batches(batch_rows(rows, metric)))
        self._batches: list[GpuRows] = [uploaded(few, metric) for few in self._resident]
        self._streamed = rows.take(slice(n_resident, None))

    def sums(
        self, codebook: np.ndarray, fixed: FixedPoint, fraction: float, seed: int
    ) -> np.ndarray:
        adder = CudaAdder(CudaSearch(codebook, self.metric, self.threads, self._gpu), fixed)
        if fraction < 1 and seed != self._seed_of_keys:
            self._upload_keys(seed)
        for batch in self._batches:
            adder.add_batch(batch, key_limit(fraction) if fraction < 1 else None)
        adder.add(self._streamed.share(fraction, seed, self.threads))
        return adder.sums()

    def _upload_keys(self, seed: int) -> None:
        select(self._gpu)
        self._batches = [
            batch._replace(keys=upload(few.keys(seed, self.threads)))
            for batch, few in zip(self._batches, self._resident, strict=True)
        ]
        self._seed_of_keys = seed

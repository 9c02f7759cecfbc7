"""Rows in memory as a source of per-neuron sums, kept on the card from epoch to epoch."""

import numpy as np

from dnm_spark.som.cuda.card import free_bytes, select
from dnm_spark.som.cuda.search import Batch, CudaSearch, batch_rows, row_bytes, upload
from dnm_spark.som.cuda.sums import CudaAdder, uploaded
from dnm_spark.som.rows import Rows, key_limit
from dnm_spark.som.search import Metric
from dnm_spark.som.sums import FixedPoint
from dnm_spark.som.training import ArraySource

#: Of the card's free memory. The rest is for the map, which grows as it trains, and for streaming.
_SHARE_FOR_ROWS = 0.5


class CudaSource(ArraySource):
    """The first rows, as many as fit, are uploaded once. The rest are streamed in every epoch."""

    def __init__(self, rows: Rows, metric: Metric, threads: int, card: int) -> None:
        super().__init__(rows, metric, threads)
        self._card = card
        self._seed_of_keys: int | None = None
        select(card)
        fitting = free_bytes() * _SHARE_FOR_ROWS / row_bytes(rows, metric)
        n_kept = int(min(fitting, len(rows.values)))
        self._kept = list(rows.take(slice(n_kept)).batches(batch_rows(rows, metric)))
        self._batches: list[Batch] = [uploaded(few, metric) for few in self._kept]
        self._streamed = rows.take(slice(n_kept, None))

    def sums(
        self, codebook: np.ndarray, fixed: FixedPoint, fraction: float, seed: int
    ) -> np.ndarray:
        adder = CudaAdder(CudaSearch(codebook, self.metric, self.threads, self._card), fixed)
        if fraction < 1 and seed != self._seed_of_keys:
            self._upload_keys(seed)
        for batch in self._batches:
            adder.add_batch(batch, key_limit(fraction) if fraction < 1 else None)
        adder.add(self._streamed.share(fraction, seed, self.threads))
        return adder.sums()

    def _upload_keys(self, seed: int) -> None:
        select(self._card)
        self._batches = [
            batch._replace(keys=upload(few.keys(seed, self.threads)))
            for batch, few in zip(self._batches, self._kept, strict=True)
        ]
        self._seed_of_keys = seed

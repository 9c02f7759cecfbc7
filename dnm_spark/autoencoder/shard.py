"""One rank's rows, shuffled on local disk so that memory stays bounded."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dnm_spark.som.rows import Rows
from dnm_spark.tables.counts import CountScale

BUCKET_BYTES = 32 << 20
VALIDATION_SHARE = 0.1
MAX_VALIDATION_ROWS = 16_384


class Extras(NamedTuple):
    """What training knows of each row besides its values. In a block, these columns follow them."""

    counts: CountScale | None = None  # with this, a column of each row's total
    n_batches: int = 0  # with any, a column of each row's batch, numbered from 0

    @property
    def width(self) -> int:
        return bool(self.counts) + bool(self.n_batches)

    def totals(self, block: np.ndarray) -> np.ndarray | None:
        return block[..., -1 - self.width] if self.counts else None

    def batches(self, block: np.ndarray) -> np.ndarray | None:
        return block[..., -2].astype(np.int32) if self.n_batches else None


def as_block(rows: Rows, mean_weight: float, extras: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Pack the rows that have values and weight into one float32 array, with the weight last."""
    weights = (rows.weights_or_ones() / mean_weight).astype(np.float32)
    useful = (weights > 0) & ~np.isnan(rows.values).all(axis=1)
    return np.column_stack(
        [rows.values, *(x.astype(np.float32) for x in extras), weights]
    ).compress(useful, axis=0)


class Shard:
    """Deals rows at random into files that each fit in memory, and reads those back shuffled.

    That is a uniform shuffle whatever order the rows came in. `blocks` are float32 (n, width).
    """

    def __init__(
        self,
        blocks: Iterable[np.ndarray],
        width: int,
        expected_rows: int,
        folder: Path,
        random: np.random.Generator,
    ) -> None:
        self._width, self._random = width, random
        count = max(math.ceil(4 * width * expected_rows / BUCKET_BYTES), 1)
        self._buckets = [folder / str(number) for number in range(count)]
        for bucket in self._buckets:
            bucket.touch()
        total = 0
        for block in blocks:
            sizes = random.multinomial(len(block), np.full(count, 1 / count))
            parts = np.split(random.permutation(block), np.cumsum(sizes)[:-1])
            for bucket, part in zip(self._buckets, parts, strict=True):
                with bucket.open("ab") as file:
                    file.write(part.data)
            total += len(block)

        first = self._read(self._buckets[0])
        first = first.take(random.permutation(len(first)), axis=0)
        held = min(int(VALIDATION_SHARE * total), MAX_VALIDATION_ROWS, len(first) // 2)
        self.validation = first[:held].copy()
        first[held:].tofile(self._buckets[0])
        self.n_rows = total - held

    def blocks(self) -> Iterator[np.ndarray]:
        """Every row once, the validation rows too."""
        yield self.validation
        yield from map(self._read, self._buckets)

    def chunks(self, size: int) -> Iterator[np.ndarray]:
        """Training rows without end, `size` at a time, pass after pass; zeros if there are none."""
        chunk, filled = np.zeros((size, self._width), np.float32), 0
        while not self.n_rows:
            yield chunk
        while True:
            for number in self._random.permutation(len(self._buckets)):
                rows = self._read(self._buckets[number])
                # Going round a tiny shard several times at once spares it hundreds of reads.
                order = self._random.permutation(len(rows) * max(size // self.n_rows, 1))
                while len(order):
                    now, order = np.split(order, [size - filled])
                    rows.take(now, 0, chunk[filled : filled + len(now)], "wrap")
                    filled += len(now)
                    if filled == size:
                        yield chunk
                        chunk, filled = np.empty_like(chunk), 0

    def _read(self, bucket: Path) -> np.ndarray:
        if not bucket.stat().st_size:  # cannot be mapped
            return np.empty((0, self._width), np.float32)
        return np.asarray(np.memmap(bucket, np.float32, "r")).reshape(-1, self._width)

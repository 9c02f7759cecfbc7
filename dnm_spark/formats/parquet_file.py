"""Reading any range of rows from one Parquet file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dnm_spark.errors import DnmError
from dnm_spark.formats.matrix import unique
from dnm_spark.formats.registry import PARQUET, naming
from dnm_spark.storage.paths import is_remote


class ParquetFile(NamedTuple):
    """One Parquet file's row groups, and unique names for columns that it repeats."""

    path: Path
    edges: np.ndarray  # of its row groups
    repeats: dict[str, tuple[str, int]]  # a repeated column's stored name, and which of those it is
    counters: dict[str, range]  # a named pandas RangeIndex, which only the metadata holds

    @staticmethod
    def at(path: Path) -> tuple["ParquetFile", pa.Schema]:
        """Read a file's footer. The schema is returned separately, since tasks do not need it."""
        with naming(path, PARQUET), _opened(path) as file:
            sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            schema, repeats = file.schema_arrow, {}
            if len(set(stored := schema.names)) < len(stored):
                names = unique(stored)
                for i, (name, own) in enumerate(zip(names, stored, strict=True)):
                    if len(places := schema.get_all_field_indices(own)) > 1 or name != own:
                        repeats[name] = own, sorted(places).index(i)
                schema = pa.schema(zip(names, schema.types, strict=True), schema.metadata)
            counters = _counters(schema, sum(sizes))
        for name in counters:
            schema = schema.append(pa.field(name, pa.int64()))
        return ParquetFile(path, np.cumsum([0, *sizes]), repeats, counters), schema

    def read(
        self, names: Sequence[str], size: int, start: int = 0, stop: int | None = None
    ) -> Iterator[tuple[int, int, dict[str, pa.Array]]]:
        """Yield each batch's first row number, its length, and those of `names` that it has."""
        stop = int(self.edges[-1]) if stop is None else stop
        groups = np.flatnonzero((self.edges[:-1] < stop) & (self.edges[1:] > start)).tolist()
        if not groups:
            return
        repeats = {name: self.repeats[name] for name in names if name in self.repeats}
        stored = list(dict.fromkeys(repeats[n][0] if n in repeats else n for n in names))
        buffer = max((16 << 20) // max(len(names), 1), 4096)
        with naming(self.path, PARQUET), _opened(self.path, buffer) as reader:
            if reader.metadata.num_rows != self.edges[-1]:
                raise DnmError("It changed while it was being read.")
            at = int(self.edges[groups[0]])
            for whole in reader.iter_batches(size, groups, stored, use_threads=False):
                first, past = max(at, start), min(at + len(whole), stop)
                if first < past:
                    batch = whole.slice(first - at, past - first)
                    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                    for name, (own, which) in repeats.items():
                        columns[name] = batch[
                            sorted(batch.schema.get_all_field_indices(own))[which]
                        ]
                    for name in self.counters.keys() & names:
                        columns[name] = pa.array(self.counters[name][first:past], pa.int64())
                    yield first, past - first, columns
                if (at := at + len(whole)) >= stop:
                    break


def _opened(path: Path, buffer: int = 0) -> pq.ParquetFile:
    source = path.open("rb") if is_remote(path) else str(path)
    # In Arrow's default nanoseconds, Spark's and Hive's dates after 2262 overflow.
    return pq.ParquetFile(
        source, buffer_size=buffer, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )


def _counters(schema: pa.Schema, n_rows: int) -> dict[str, range]:
    counters = {}
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] not in (None, *schema.names):
            counters[str(index["name"])] = range(index["start"], index["stop"], index["step"])
    # A program that filters a file may copy the metadata unchanged.
    return {name: values for name, values in counters.items() if len(values) == n_rows}

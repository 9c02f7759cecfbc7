"""Parquet files as one table, any stretch of which a task can read by itself.

Spark hands a table to Python row by row, and plans it column by column. That is five times slower
on a narrow table, and takes minutes on one of 10,000 columns.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from dnm_spark.errors import DnmError
from dnm_spark.formats.parts import common_schema
from dnm_spark.formats.registry import PARQUET, naming
from dnm_spark.formats.request import Request
from dnm_spark.paths import absolute, filesystem, is_remote
from dnm_spark.tables.arrays import is_plain, width_of


class _File(NamedTuple):
    path: Path
    first: int  # its first row's position in the table
    edges: np.ndarray  # of its row groups
    constants: dict[str, Any]  # from folders named column=value


class ParquetFiles:
    def __init__(self, paths: Sequence[Path], top: Path) -> None:
        paths, self._files, self.n_rows = list(map(absolute, paths)), [], 0
        with ThreadPoolExecutor(8) as pool:
            schemas, edges = zip(*pool.map(_footer, paths), strict=True)
        folders, constants = _folder_columns(paths, top)
        for path, own_edges, own_constants in zip(paths, edges, constants, strict=True):
            self._files.append(_File(path, self.n_rows, own_edges, own_constants))
            self.n_rows += int(own_edges[-1])
        self.schema = common_schema([*schemas, folders], str(top))

    @staticmethod
    def written(folder: Path) -> "ParquetFiles":
        """A folder that the product wrote."""
        paths = sorted(folder.glob("[!._]*.parquet"))
        if not paths:
            raise DnmError(f"{folder} is missing or empty.")
        return ParquetFiles(paths, folder)

    def width(self, name: str) -> int | None:
        """The length of a column's arrays; None for a plain column."""
        if is_plain(self.schema.field(name).type):
            return None
        return width_of(name, (batch[0] for batch in self.batches({name: name}, 256)))

    def batches(
        self, columns: Mapping[str, str | None], size: int, start: int = 0, stop: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        """`columns` gives new names to the table's, or to None for a row's position.

        A column that a file lacks is null there.
        """
        types = {name: self.schema.field(name).type for name in columns.values() if name}
        for file, first, batch in self._read(list(types), size, start, stop):
            found: dict = dict(zip(batch.schema.names, batch.columns, strict=True))
            for name, kind in types.items():
                if name not in found:
                    found[name] = pa.repeat(pa.scalar(file.constants.get(name)), len(batch))
                if found[name].type != kind:
                    found[name] = found[name].cast(kind, safe=not pa.types.is_floating(kind))
            found[None] = pa.array(np.arange(first, first + len(batch)))
            yield pa.record_batch({new: found[old] for new, old in columns.items()})

    def _read(
        self, names: list[str], size: int, start: int, stop: int | None
    ) -> Iterator[tuple[_File, int, pa.RecordBatch]]:
        stop = self.n_rows if stop is None else stop
        for file in self._files:
            edges = file.first + file.edges
            groups = np.flatnonzero((edges[:-1] < stop) & (edges[1:] > start)).tolist()
            if not groups:
                continue
            buffer = max((16 << 20) // max(len(names), 1), 4096)
            with naming(file.path, PARQUET), _opened(file.path, buffer) as reader:
                if reader.metadata.num_rows != file.edges[-1]:
                    raise DnmError("It changed while it was being read.")
                at = int(edges[groups[0]])
                for batch in reader.iter_batches(size, groups, names, use_threads=False):
                    first, past = max(at, start), min(at + len(batch), stop)
                    if first < past:
                        yield file, first, batch.slice(first - at, past - first)
                    if (at := at + len(batch)) >= stop:
                        break


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with _opened(path) as file:
        yield from (pa.table(batch) for batch in file.iter_batches())


def _opened(path: Path, buffer: int = 0) -> AbstractContextManager[pq.ParquetFile]:
    source = path.open("rb") if is_remote(path) else str(path)
    return pq.ParquetFile(source, buffer_size=buffer, pre_buffer=False)


def _footer(path: Path) -> tuple[pa.Schema, np.ndarray]:
    with naming(path, PARQUET), _opened(path) as file:
        sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        return file.schema_arrow, np.cumsum([0, *sizes])


def _folder_columns(paths: Sequence[Path], top: Path) -> tuple[pa.Schema, list[dict[str, Any]]]:
    system, base = filesystem(top)
    if not any("=" in filesystem(path.parent)[1].removeprefix(base) for path in paths):
        return pa.schema([]), [{}] * len(paths)
    dataset = ds.dataset(
        [filesystem(path)[1] for path in paths],
        filesystem=system,
        partitioning=ds.HivePartitioning.discover(),
        partition_base_dir=base,
    )
    constants = [ds.get_partition_keys(f.partition_expression) for f in dataset.get_fragments()]
    return dataset.partitioning.schema, constants

"""The frames and series that pandas' `to_hdf` writes, in its fixed and table formats.

Pandas' own reader unpickles parts of a file, which can run any code, so h5py reads the arrays.
"""

import pickletools
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.errors import DnmError
from dnm_spark.formats.numpy_columns import as_column
from dnm_spark.formats.request import Request
from dnm_spark.tables.columns import some_of

#: Gives a column's values in a slice of the rows. None stands for a column of pickled objects.
ColumnReaders = dict[str, Callable[[slice], pa.Array] | None]


def read(group: h5py.Group, request: Request) -> Iterator[pa.Table]:
    n_rows, columns = _table(group) if "table" in group else _fixed(group)
    names = request.wanted(columns)
    readers = {name: reader for name in names if (reader := columns[name])}
    if pickled := [name for name in names if name not in readers]:
        # No rows first, so that a job can choose among the columns and leave these out.
        none = {name: reader(slice(0, 0)) for name, reader in readers.items()}
        yield pa.table({name: none.get(name, pa.array([], pa.string())) for name in names})
        raise DnmError(
            f"pandas pickled {some_of(pickled)}, and reading a pickle can run any code; save the "
            "frame with to_hdf(format='table'), or as Parquet."
        )
    for rows in request.slices(n_rows, 8 * len(columns)):
        yield pa.table({name: reader(rows) for name, reader in readers.items()})


def stored_rows(array: h5py.Dataset, rows: slice) -> np.ndarray:
    """Read `array[rows]` without converting types, which HDF5 cannot do for PyTables' booleans."""
    if array.dtype.hasobject:
        return array[rows]
    first, past, _ = rows.indices(len(array))
    values = np.empty((past - first, *array.shape[1:]), array.dtype)
    if values.size:
        chosen = array.id.get_space()
        chosen.select_hyperslab((first, *[0] * (array.ndim - 1)), values.shape)
        array.id.read(h5py.h5s.create_simple(values.shape), chosen, values, array.id.get_type())
    return values


def _fixed(group: h5py.Group) -> tuple[int, ColumnReaders]:
    """Open a frame in the fixed format, which has an array per block of columns of one type."""
    if "values" in group:
        axis, order = "index", [_name(group.attrs["name"]) or "0"]
        blocks = [(order, group["values"])]
    elif _text(group.attrs.get("axis0_variety")) == "regular":
        axis, order = "axis1", _labels(group["axis0"])
        count = range(group.attrs["nblocks"])
        blocks = [(_labels(group[f"block{n}_items"]), group[f"block{n}_values"]) for n in count]
    else:
        raise DnmError("Its columns have several levels of names; save the frame as Parquet.")
    columns: ColumnReaders = {}
    for names, array in blocks:
        block = _cached(array)
        for i, name in enumerate(names):
            reader = partial(
                _of_block, block, i, _type_of(array, "value_type"), "tz" in array.attrs
            )
            columns[name] = None if array.dtype.kind == "O" else reader

    index: ColumnReaders = {}
    for n in range(group.attrs.get(f"{axis}_nlevels", 1)):
        codes = group.get(f"{axis}_label{n}")
        array = group[axis if codes is None else f"{axis}_level{n}"]
        # pandas stores an array without rows as one value, with its true shape beside it.
        n_rows = 0 if "shape" in array.attrs else len(array if codes is None else codes)
        name = _name(array.attrs["name"])
        if name or codes is not None or not _counts_rows(_cached(array), n_rows):
            reader = partial(_of_index, array, codes)
            index[name or f"__index_level_{n}__"] = None if array.dtype.kind == "O" else reader
    return n_rows, _joined(index, {name: columns[name] for name in order})


def _table(group: h5py.Group) -> tuple[int, ColumnReaders]:
    """Open a frame in the table format: one array of records, with a field per block of columns."""
    array = group["table"]
    records, info = _cached(array), _words(group.attrs["info"])
    if "MultiIndex" in info[: info.index("index")]:
        raise DnmError("Its columns have several levels of names; save the frame as Parquet.")
    fields = array.dtype.names

    def about(field: str) -> list[str]:
        """What `info` says of a field: the words from its name to the next field's."""
        words = info[info.index(field) + 1 :] if field in info else []
        ends = (
            i for i, word in enumerate(words) if word in fields and words[i - 1] != "index_name"
        )
        return words[: next(ends, None)]

    def reader(field: str, i: int) -> Callable[[slice], pa.Array]:
        kind = _text(array.attrs[f"{field}_kind" if field == "index" else f"{field}_dtype"])
        is_coded = _text(array.attrs.get(f"{field}_meta")) == "category"
        categories = _table(group[f"meta/{field}/meta"])[1]["values"] if is_coded else None

        def values(rows: slice) -> pa.Array:
            column = _of_block(lambda r: records(r)[field], i, kind, "tz" in about(field), rows)
            if column.type == pa.string():
                return pc.if_else(pc.equal(column, _text(group.attrs["nan_rep"])), None, column)
            return _decoded(categories(slice(None)), column) if categories else column

        return values

    columns: ColumnReaders = {}
    for field in fields[1:]:
        names = _words(array.attrs[f"{field}_kind"])
        if len(names) != np.prod(array.dtype[field].shape):
            raise DnmError("Its column names are pickled objects; save the frame as Parquet.")
        columns |= {name: reader(field, i) for i, name in enumerate(names)}
    words = about("index")
    name = words[words.index("index_name") + 1] if "index_name" in words else None
    keeps_index = name or not _counts_rows(lambda rows: records(rows)["index"], len(array))
    index: ColumnReaders = {name or "__index_level_0__": reader("index", 0)} if keeps_index else {}
    order = [name for name in _words(group.attrs["non_index_axes"])[1:] if name in columns]
    return len(array), _joined(index, {name: columns[name] for name in [*order, *columns]})


def _joined(index: ColumnReaders, columns: ColumnReaders) -> ColumnReaders:
    """Put the index before the columns, renaming it `NAME_index` if a column has its name."""
    return {f"{n}_index" if n in columns else n: x for n, x in index.items()} | columns


def _counts_rows(index: Callable[[slice], np.ndarray], n_rows: int) -> bool:
    """Whether an index is pandas' default, to judge by its ends."""
    ends = slice(0, min(n_rows, 1000)), slice(max(n_rows - 1000, 0), n_rows)
    return all(np.array_equal(index(end), np.arange(end.start, end.stop)) for end in ends)


def _cached(array: h5py.Dataset) -> Callable[[slice], np.ndarray]:
    """Reads a slice once for all the columns that share it."""
    read_rows = lru_cache(1)(lambda start, stop: stored_rows(array, slice(start, stop)))
    return lambda rows: read_rows(rows.start, rows.stop)


def _of_block(block: Callable, i: int, kind: str, is_utc: bool, rows: slice) -> pa.Array:
    values = block(rows)
    values = values if values.ndim == 1 else values[:, i]
    if not kind.startswith(("datetime64", "timedelta64")):
        return as_column(values.astype(bool) if kind == "bool" else values)
    unit = kind.partition("[")[2][:2].strip("],") or "ns"
    time = pa.timestamp(unit, "UTC" if is_utc else None) if kind[0] == "d" else pa.duration(unit)
    return as_column(values, values == np.iinfo(np.int64).min).cast(time)


def _of_index(array: h5py.Dataset, codes: h5py.Dataset | None, rows: slice) -> pa.Array:
    values = partial(_of_block, _cached(array), 0, _type_of(array, "kind"), "tz" in array.attrs)
    return values(rows) if codes is None else _decoded(values(slice(None)), pa.array(codes[rows]))


def _decoded(values: pa.Array, codes: pa.Array) -> pa.Array:
    return values.take(pc.if_else(pc.less(codes, 0), None, codes))


def _type_of(array: h5py.Dataset, key: str) -> str:
    is_bits = array.id.get_type().get_class() == h5py.h5t.BITFIELD
    return "bool" if is_bits else _text(array.attrs.get(key))


def _labels(array: h5py.Dataset) -> list[str]:
    if array.dtype.kind == "O":
        raise DnmError("Its column names are pickled objects; save the frame as Parquet.")
    return list(map(_text, array[:]))


def _name(attribute: Any) -> str:
    """Read a name from an attribute, where PyTables pickles None and numbers but not text."""
    is_pickle = _text(attribute) == "N." or _text(attribute).endswith("\n.")
    return "".join(_words(attribute)) if is_pickle else _text(attribute)


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _words(pickle: bytes) -> list[str]:
    """The text and numbers that are written out in a pickle. Nothing in it is run or built."""
    words: list[str] = []
    memo: dict[Any, str | None] = {}
    last = None
    for code, argument, _ in pickletools.genops(bytes(pickle)):
        if code.name == "PUT":
            memo[argument] = last
            continue
        last = memo.get(argument) if code.name == "GET" else None
        if code.name in ("UNICODE", "STRING", "INT", "LONG", "FLOAT"):
            last = str(argument)
        words += [] if last is None else [last]
    return words

"""Writing tables as the Parquet files of one folder, which Spark, pandas and DuckDB all read."""

from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dnm_spark.errors import DnmError
from dnm_spark.formats.request import COLUMN_BYTES, TABLE_BYTES
from dnm_spark.paths import creating
from dnm_spark.tables.arrays import is_vector
from dnm_spark.tables.batching import runs_of
from dnm_spark.tables.layout import noted, notes_of


class Part(NamedTuple):
    name: str
    rows: int
    schema: pa.Schema


def write_parts(tables: Iterable[pa.Table], folder: Path, stem: str) -> list[Part]:
    """A file for each run of tables with one schema. Written again, it has the same name."""
    parts: list[Part] = []
    filled = (portable(table) for table in tables if len(table))
    for schema, run in groupby(filled, key=lambda table: table.schema):
        name, rows = f"part-{stem}-{len(parts):05d}.parquet", 0
        with creating(folder / name) as file, _writer(file, schema) as writer:
            least = max(TABLE_BYTES / 2, COLUMN_BYTES * len(schema))
            groups = runs_of(least, run, pa.Table.get_total_buffer_size)
            for group in map(pa.concat_tables, groups):
                writer.write_table(
                    group, max(TABLE_BYTES * len(group) // (group.nbytes + 1), 4096) * 2
                )
                rows += len(group)
        parts.append(Part(name, rows, schema))
    return parts


def write_file(table: pa.Table, path: Path) -> None:
    with creating(path) as file:
        pq.write_table(table, file)


def portable(table: pa.Table) -> pa.Table:
    """Without the types that Spark cannot read."""
    kinds = table.schema.types
    if all(_portable(kind) == kind for kind in set(kinds)):
        return table
    fields = [field.with_type(_portable(field.type)) for field in table.schema]
    return table.cast(pa.schema(fields, table.schema.metadata), safe=False)


def common_schema(schemas: Sequence[pa.Schema], where: str) -> pa.Schema:
    """Every column, in a type that holds its values from all of `schemas`."""
    distinct = [s for s, last in zip(schemas, [None, *schemas], strict=False) if not _same(s, last)]
    kinds: dict[str, dict[pa.DataType, None]] = {}
    for schema in distinct:
        for name, kind in zip(schema.names, schema.types, strict=True):
            kinds.setdefault(name, {})[_portable(kind)] = None
    notes = [notes_of(schema) for schema in distinct if len(schema)]
    if any(note["elements"] != notes[0]["elements"] for note in notes):
        raise DnmError(f"The matrices in {where} do not have the same features in the same order.")
    annotations = set(chain.from_iterable(note["annotations"] for note in notes))
    fields = [(name, _common_type(name, list(types), where)) for name, types in kinds.items()]
    warnings = sorted(set(chain.from_iterable(note["warnings"] for note in notes)))
    elements = notes[0]["elements"] if notes else []
    has_notes = annotations or elements or warnings
    return pa.schema(fields, noted(annotations, elements, warnings=warnings) if has_notes else None)


def without_null_types(schema: pa.Schema) -> pa.Schema:
    fields = [f.with_type(pa.float64()) if f.type == pa.null() else f for f in schema]
    return pa.schema(fields, schema.metadata)


def rewrite(path: Path, schema: pa.Schema) -> None:
    """Give a part the columns and types of all the others."""
    with path.open("rb") as old, creating(path) as new, _writer(new, schema) as writer:
        file = pq.ParquetFile(old)
        for table in map(file.read_row_group, range(file.num_row_groups)):
            writer.write_table(conformed(table, schema))


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    own = dict(zip(table.column_names, table.columns, strict=True))
    columns = []
    for field in schema:
        try:
            columns.append(own.get(field.name, pa.nulls(len(table))).cast(field.type))
        except pa.ArrowInvalid:
            raise DnmError(
                f"Column '{field.name}' has reals, and whole numbers that no real holds exactly."
            ) from None
    return pa.table(columns, schema=schema)


def _same(schema: pa.Schema, other: pa.Schema | None) -> bool:
    return other is not None and schema.equals(other, check_metadata=True)


def _common_type(name: str, kinds: list[pa.DataType], where: str) -> pa.DataType:
    if len(kinds) == 1:
        return kinds[0]
    whole = [kind for kind in kinds if pa.types.is_integer(kind) or pa.types.is_decimal(kind)]
    if set(kinds) - {*whole, pa.null()} == {pa.string()}:  # ids that are digits in some files
        return pa.string()
    try:
        schemas = [pa.schema({name: kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        found = " and ".join(map(str, kinds))
        raise DnmError(f"Column '{name}' has differing types in {where}: {found}.") from None


def _portable(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _portable(kind.value_type)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    return pa.float32() if kind == pa.float16() else kind


def _writer(file: object, schema: pa.Schema) -> pq.ParquetWriter:
    vectors = [field.name for field in schema if is_vector(field.type)]
    # A dictionary rarely shortens measurements, and trying one doubles the time.
    repetitive = [f.name for f in schema if not (pa.types.is_floating(f.type) or f.type.num_fields)]
    repetitive += [f"{n}.{part}.list.element" for n in vectors for part in ("indices", "values")]
    return pq.ParquetWriter(file, schema, use_dictionary=repetitive)

"""Writing tables as the Parquet files of one folder, which Spark, pandas and DuckDB all read."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from dnm_spark.formats.column_types import cast_exactly, portable_type
from dnm_spark.formats.merging import Member, genes_in, merged, respelled
from dnm_spark.formats.request import COLUMN_BYTES, TABLE_BYTES
from dnm_spark.storage.paths import creating
from dnm_spark.tables.arrays import as_lists, as_sparse, as_vectors, is_list, is_vector
from dnm_spark.tables.batching import runs_of
from dnm_spark.tables.layout import MATRIX, notes_of

_FILE = b"dnm_file"


class Part(NamedTuple):
    """One Parquet file that `write_parts` wrote."""

    name: str
    rows: int
    schema: pa.Schema
    file: str = ""  # the input that its first rows came from


def from_file(table: pa.Table, name: str) -> pa.Table:
    """Mark a table with its input file, so that a conflict between files can name them."""
    return table.replace_schema_metadata((table.schema.metadata or {}) | {_FILE: name})


def write_parts(tables: Iterable[pa.Table], folder: Path, stem: str) -> list[Part]:
    """Write tables as Parquet files, starting a new file whenever the columns or notes change.

    A task that runs again writes the same names.
    """
    parts: list[Part] = []
    filled = (portable(table) for table in tables if len(table))
    for (schema, _), run in groupby(filled, key=lambda t: (s := _unmarked(t), s.metadata)):
        name, rows, source = f"part-{stem}-{len(parts):05d}.parquet", 0, ""
        with creating(folder / name) as file, _writer(file, schema) as writer:
            least = max(TABLE_BYTES / 2, COLUMN_BYTES * len(schema))
            groups = runs_of(least, run, pa.Table.get_total_buffer_size)
            for group in map(pa.concat_tables, groups):
                writer.write_table(
                    group, max(TABLE_BYTES * len(group) // (group.nbytes + 1), 4096) * 2
                )
                rows, source = rows + len(group), source or _file_of(group)
        parts.append(Part(name, rows, schema, source))
    return parts


def write_file(table: pa.Table, path: Path) -> None:
    """Write a table as one Parquet file."""
    with creating(path) as file:
        pq.write_table(table, file)


def portable(table: pa.Table) -> pa.Table:
    """Cast the columns whose types Spark cannot read to types that it can."""
    kinds = table.schema.types
    if all(portable_type(kind) == kind for kind in set(kinds)):
        return table
    fields = [field.with_type(portable_type(field.type)) for field in table.schema]
    return table.cast(pa.schema(fields, table.schema.metadata), safe=False)


def schema_of_parts(parts: Sequence[Part], folder: Path, where: str) -> pa.Schema:
    """Merge the parts' schemas. Where types differ, the values in `folder` help to choose."""
    members = [Member(p.schema, p.file, partial(_column, folder / p.name)) for p in parts]
    return without_null_types(merged(members, where, rewritten=True).checked())


def concatenated(tables: Sequence[pa.Table], where: str) -> pa.Table:
    """The tables as one, with the types that `schema_of_parts` would choose."""
    members = [Member(_unmarked(t), _file_of(t), partial(_chunks, t)) for t in tables]
    schema = without_null_types(merged(members, where, rewritten=True).checked())
    return pa.concat_tables(conformed(table, schema) for table in tables)


def without_null_types(schema: pa.Schema) -> pa.Schema:
    """Give float64 to the columns that have no type because all their values are null."""
    fields = [f.with_type(pa.float64()) if f.type == pa.null() else f for f in schema]
    return pa.schema(fields, schema.metadata)


def rewrite(path: Path, schema: pa.Schema) -> None:
    """Rewrite one Parquet file with the columns and types of `schema`."""
    with path.open("rb") as old, creating(path) as new, _writer(new, schema) as writer:
        file = pq.ParquetFile(old)
        for table in map(file.read_row_group, range(file.num_row_groups)):
            writer.write_table(conformed(table, schema))


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with the names and types of `schema`, and nulls for the columns that it lacks."""
    spelled = respelled(table.column_names, dict.fromkeys(schema.names))
    own = {spelled.get(n, n): x for n, x in zip(table.column_names, table.columns, strict=True)}
    if MATRIX in own and not has_genes_of(table.schema, schema):
        own[MATRIX] = _with_genes(table, schema)
    nulls = pa.nulls(len(table))
    columns = [cast_exactly(own.get(f.name, nulls), f.type, f.name) for f in schema]
    return pa.table(columns, schema=schema)


def has_genes_of(schema: pa.Schema, wanted: pa.Schema) -> bool:
    """Whether the two tables' matrices have the same elements, in the same order."""
    is_same = schema.metadata == wanted.metadata
    return is_same or notes_of(schema)["elements"] == notes_of(wanted)["elements"]


def _with_genes(table: pa.Table, schema: pa.Schema) -> pa.Array:
    """The table's matrix with the elements that `schema` names."""
    own = genes_in(notes_of(table.schema))
    places = {name: place for place, name in enumerate(own.names)}
    kept = [places[name] for name in genes_in(notes_of(schema)).found_in(own).values()]
    matrix = as_sparse(table[MATRIX].combine_chunks(), MATRIX, len(places))[:, kept]
    return as_lists(matrix) if is_list(table[MATRIX].type) else as_vectors(sparse.csr_array(matrix))


def _file_of(table: pa.Table) -> str:
    return (table.schema.metadata or {}).get(_FILE, b"").decode()


def _unmarked(table: pa.Table) -> pa.Schema:
    notes = {key: value for key, value in (table.schema.metadata or {}).items() if key != _FILE}
    return table.schema.with_metadata(notes) if notes else table.schema.remove_metadata()


def _chunks(table: pa.Table, name: str) -> list[pa.Array]:
    return table[name].chunks


def _column(path: Path, name: str) -> Iterator[pa.Array]:
    with path.open("rb") as file:
        yield from (batch[name] for batch in pq.ParquetFile(file).iter_batches(columns=[name]))


def _writer(file: object, schema: pa.Schema) -> pq.ParquetWriter:
    vectors = [field.name for field in schema if is_vector(field.type)]
    # A dictionary rarely shortens measurements, and trying one doubles the time.
    repetitive = [f.name for f in schema if not (pa.types.is_floating(f.type) or f.type.num_fields)]
    repetitive += [f"{n}.{part}.list.element" for n in vectors for part in ("indices", "values")]
    repetitive += [f"{f.name}.list.element" for f in schema if f.type == pa.list_(pa.int8())]
    return pq.ParquetWriter(file, schema, use_dictionary=repetitive)

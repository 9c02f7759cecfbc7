"""The columns that a table offers, and the notes that readers attach to its schema.

Thousands of genes are one column, `X`, of arrays or sparse vectors. The schema's metadata names
its elements, and each can then be chosen like a column of its own.
"""

import json
import warnings
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from dnm_spark.errors import DnmWarning
from dnm_spark.tables.arrays import holds_numbers

MATRIX = "X"
#: What a reader can know a matrix to hold.
GENOTYPES, EMBEDDING = "genotypes", "embedding"
_KEY = b"dnm"


class Layout:
    """The columns and named matrix elements that can be chosen from a table with this schema."""

    def __init__(self, schema: pa.Schema) -> None:
        notes = notes_of(schema)
        self.schema = schema
        #: Each named element's position in `MATRIX`.
        self.elements: dict[str, int] = {name: i for i, name in enumerate(notes["elements"])}
        #: Columns that describe a row, and are features only where named in full.
        self.annotations = frozenset(notes["annotations"])
        #: The second name of some genes, such as an Ensembl id.
        self.aliases: dict[str, str] = notes["aliases"]
        #: `GENOTYPES`, `EMBEDDING` or empty.
        self.kind: str = notes["kind"]
        plain = (field for field in schema if not (self.elements and field.name == MATRIX))
        #: Every column and element, in order, and whether it holds numbers.
        self.numeric = {field.name: holds_numbers(field.type) for field in plain}
        self.numeric |= dict.fromkeys(self.elements, True)


def notes_of(schema: pa.Schema) -> dict:
    """Read the notes in a schema's metadata: those of a `Layout`, and `warnings`."""
    stored = json.loads((schema.metadata or {}).get(_KEY, "{}"))
    return {"elements": [], "annotations": [], "warnings": [], "aliases": {}, "kind": ""} | stored


def with_notes(table: pa.Table, **more: Sequence[str]) -> pa.Table:
    """Add to a table's `annotations` or `warnings`.

    Readers run in tasks, where nobody sees a warning, so it travels to the driver as a note.
    """
    notes = notes_of(table.schema)
    notes |= {name: [*notes[name], *added] for name, added in more.items()}
    return table.replace_schema_metadata(noted(**notes))


def extended(
    schema: pa.Schema, columns: Mapping[str, pa.DataType], annotations: Sequence[str]
) -> pa.Schema:
    """A schema with more columns, and with more names among its `annotations`."""
    if not columns and not annotations:
        return schema
    notes = notes_of(schema)
    notes["annotations"] = {*notes["annotations"], *annotations}
    return pa.schema(
        [*schema, *columns.items()], noted(**notes) if annotations else schema.metadata
    )


def show_warnings(schema: pa.Schema) -> None:
    """Issue the warnings that readers noted."""
    for text in notes_of(schema)["warnings"]:
        warnings.warn(text, DnmWarning, stacklevel=2)


def noted(
    annotations: Collection[str] = (), elements: Sequence[str] = (), **more: object
) -> dict[bytes, str]:
    """Build the schema metadata that `notes_of` and `Layout` read."""
    return {_KEY: json.dumps({"elements": elements, "annotations": sorted(annotations), **more})}

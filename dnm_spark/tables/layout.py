"""What a table's columns are, for those who choose among them.

Thousands of genes are one column, `X`, of arrays or sparse vectors. The schema's metadata names
its elements, and each can then be chosen like a column of its own.
"""

import json
from collections.abc import Collection, Sequence

import pyarrow as pa

from dnm_spark.tables.arrays import holds_numbers

MATRIX = "X"
_KEY = b"dnm"


class Layout:
    def __init__(self, schema: pa.Schema) -> None:
        notes = notes_of(schema)
        self.schema = schema
        #: Each named element's position in `MATRIX`.
        self.elements: dict[str, int] = {name: i for i, name in enumerate(notes["elements"])}
        #: Columns that describe a row, and are features only where named in full.
        self.annotations = frozenset(notes["annotations"])
        plain = (field for field in schema if not (self.elements and field.name == MATRIX))
        #: Every column and element, in order, and whether it holds numbers.
        self.numeric = {field.name: holds_numbers(field.type) for field in plain}
        self.numeric |= dict.fromkeys(self.elements, True)


def notes_of(schema: pa.Schema) -> dict:
    return {"elements": [], "annotations": []} | json.loads((schema.metadata or {}).get(_KEY, "{}"))


def noted(
    annotations: Collection[str] = (), elements: Sequence[str] = (), **more: object
) -> dict[bytes, str]:
    """Schema metadata that `Layout` reads."""
    return {_KEY: json.dumps({"elements": elements, "annotations": sorted(annotations), **more})}

"""Reading files as tasks would, without Spark."""

import pickle

import pandas as pd
import pyarrow as pa

from dnm_spark.formats.files import Files, Piece
from dnm_spark.formats.merging import Member, merged
from dnm_spark.formats.parts import conformed, portable
from dnm_spark.formats.request import Request
from dnm_spark.settings import ReadSettings
from dnm_spark.tables.arrays import as_matrix
from dnm_spark.tables.layout import MATRIX, Layout


def read(path, pieces=3, table_bytes=200, **settings):
    """In several pieces and small tables, where the format allows."""
    files = Files.at(path, ReadSettings(**settings))
    files = pickle.loads(pickle.dumps(files))  # as it reaches an executor
    parts = files.pieces(1)
    if files.form.splits and not files.transposes and not str(path).endswith("gz"):
        parts = [Piece(part.names, number, pieces) for part in parts for number in range(pieces)]
    request = Request(files.settings, table_bytes=table_bytes)
    tables = [
        portable(table) for part in parts for table in files.read(part, request) if len(table)
    ]
    schema = common_schema(tables)
    return pa.concat_tables(conformed(table, schema) for table in tables)


def common_schema(tables):
    return merged([Member(table.schema) for table in tables], "", rewritten=True).checked()


def features(table):
    """The default features, by name."""
    layout = Layout(table.schema)
    if layout.elements:
        values = as_matrix(table[MATRIX].combine_chunks(), MATRIX, len(layout.elements))
        frame = pd.DataFrame(values, columns=list(layout.elements))
    else:
        frame = table.to_pandas()
    return frame[[name for name in frame if name not in layout.annotations]]

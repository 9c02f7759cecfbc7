"""Joining results to the table that they were computed from."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.errors import DnmError
from dnm_spark.tables.columns import Finder
from dnm_spark.tables.names import POSITION


def in_order_of(
    table: pa.Table,
    results: pa.Table,
    by_position: bool | None,
    check_order: Callable[[pa.Table], None],
) -> pa.Table:
    """Reorder `results` to match the rows of `table`, with nulls for rows that have none.

    The first column of `results` is the id.

    `by_position` tells whether that id is a row's position; None where that is not known.
    `check_order` is given the joined results where only the rows' order ties them to the table.
    """
    name, ids, finder = results.column_names[0], results[0], Finder(table.column_names)
    own = next(filter(finder.has, (name, name.removeprefix("input_"))), name)
    positions = np.arange(len(table))
    if by_position is None and name == POSITION:
        column = table[finder.find(own)] if finder.has(own) else positions[:0]
        by_position = not np.array_equal(np.sort(column), np.sort(ids))
        is_shuffle = np.array_equal(ids, positions) and not np.array_equal(column, positions)
        if not by_position and is_shuffle:
            raise DnmError(f"The results' {name} could be the table's column, or a row's position.")
    if by_position and len(results) != len(table):
        raise DnmError(
            f"The table has {len(table):,} rows and the results {len(results):,}; without an id "
            "column they can only be joined by position."
        )
    keys = pa.chunked_array([positions]) if by_position else table[finder.find(own)]
    if keys.type != ids.type:
        keys, ids = keys.cast(pa.string()), ids.cast(pa.string())
    repeats = len(ids.unique()) < len(ids)
    if repeats and not keys.equals(ids):
        raise DnmError(f"'{name}' repeats, and the table's rows are not the results' in order.")
    if not keys.equals(ids):
        order = pc.index_in(keys, ids.combine_chunks())
        if lost := len(ids) - len(order.drop_null().unique()):
            raise DnmError(f"{lost:,} of the results' '{name}' values are not in the table.")
        results = results.take(order)
    if by_position or repeats:
        check_order(results)
    return results


def findings(results: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Return the result columns, without the id and the label."""
    return {
        name: results[name] for name in results.column_names[results.schema.names.index("neuron") :]
    }


def beside(table: pa.Table, results: pa.Table) -> pa.Table:
    """Append the result columns to the table. One whose name is taken gets the prefix `dnm_`."""
    taken = {name.casefold() for name in table.column_names}
    for name, column in findings(results).items():
        while name.casefold() in taken:
            name = f"dnm_{name}"
        table = table.append_column(name, column)
    return table

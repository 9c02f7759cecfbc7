"""Finding a table's batches, and refusing a column that cannot be one of batches."""

import warnings
from collections import Counter

from dnm_spark.errors import DnmError, DnmWarning
from dnm_spark.tables import passes
from dnm_spark.tables.arrays import is_plain
from dnm_spark.tables.columns import ColumnChoice
from dnm_spark.tables.passes import Table

FEWEST_PER_BATCH = 5  # rows, on average


def learn_batches(table: Table, choice: ColumnChoice) -> dict[str, int]:
    """Count each batch's rows, and warn if the batches are the classes under other names."""
    if not choice.batch:
        return {}
    if choice.batch in table.layout.elements or not is_plain(
        table.layout.schema.field(choice.batch).type
    ):
        raise DnmError(
            f"Column '{choice.batch}' is a feature or holds arrays, so it cannot be the batch."
        )
    classes: dict = {choice.label: ()} if choice.label else {}
    found = passes.count_batches(
        table.select(ColumnChoice((), categories=classes, batch=choice.batch))
    )
    rows = Counter[str]()
    for (name, _), count in found.items():
        rows[name] += count
    if len(rows) > 1 and rows.total() < FEWEST_PER_BATCH * len(rows):
        raise DnmError(
            f"Column '{choice.batch}' has {len(rows):,} values in {rows.total():,} rows, too few "
            "rows each to tell how batches differ."
        )
    pairs = [pair for pair in found if pair[1] is not None]
    if len({label for _, label in pairs}) > 1 and len(dict(pairs)) == len(pairs):
        warnings.warn(
            f"Each '{choice.batch}' has only one '{choice.label}', so the batch is the same thing "
            "as the label: taking out the one takes out the other.",
            DnmWarning,
            stacklevel=2,
        )
    return dict(sorted(rows.items()))

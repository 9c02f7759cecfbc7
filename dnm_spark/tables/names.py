"""What the id and the label are called in results, and the column that marks filtered rows."""

import pyarrow as pa

from dnm_spark.tables.columns import ColumnChoice

POSITION, BATCH = "row_id", "latent_batch"
#: Why `--where` left a row out of training; null for the others.
FILTERED, FAILS = "filtered_reason", "it fails "

_OWN_COLUMNS = {
    *("latent", "latent_error", "latent_weight", "reconstruction_error", "known_share"),
    *("neuron", "map_row", "map_col", "distance", "cluster", "outlier_score", "unplaced_reason"),
    *("prediction", "probability", "uncertainty", "covered", "selected", "reference_weight"),
    *("worst_feature", "worst_residual", "flagged", BATCH, FILTERED),
}


def carried_names(choice: ColumnChoice) -> dict[str, str]:
    """Name the `id` and `label` in results: as in the table, after `input_` if that is taken."""
    names, taken = {}, set(_OWN_COLUMNS)
    for part, name in ("id", choice.id or POSITION), ("label", choice.label):
        while name and name.casefold() in taken:
            name = f"input_{name}"
        if name:
            names[part] = name
            taken.add(name.casefold())
    return names


def unfiltered(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The rows that have no `FILTERED` reason, without that column."""
    if FILTERED not in batch.schema.names:
        return batch
    return batch.drop_columns(FILTERED).filter(batch[FILTERED].is_null())

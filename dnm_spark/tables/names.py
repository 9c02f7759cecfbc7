"""What the id and the label are called in results."""

from dnm_spark.tables.columns import ColumnChoice

POSITION = "row_id"

_OWN_COLUMNS = {
    *("latent", "latent_error", "latent_weight", "reconstruction_error", "known_share"),
    *("neuron", "map_row", "map_col", "distance", "cluster", "outlier_score", "unplaced_reason"),
    *("prediction", "probability", "uncertainty", "covered", "selected", "reference_weight"),
    *("worst_feature", "worst_residual", "flagged"),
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

"""What the first stages add to `metrics.json`."""

from typing import Any

import numpy as np

from dnm_spark.autoencoder.network import Trained
from dnm_spark.model.trained import Model
from dnm_spark.tables.layout import Layout
from dnm_spark.tables.names import carried_names
from dnm_spark.tables.preparation import Preparation


def prepare_record(learned: Preparation, layout: Layout) -> dict[str, Any]:
    """The measures of the prepare stage: what was counted, changed and left out."""
    choice = learned.choice
    used = {*choice.numeric, *choice.counted, *choice.categories, *choice.carried.values()}
    used |= {choice.batch}
    used |= {*learned.left_out, *layout.elements}
    return {
        "rows": learned.rows,
        "features": learned.n_features,
        "preparation": learned.steps,
        "missing_values": sum(learned.missing),
        "empty_features": np.compress(np.invert(learned.used), learned.features).tolist(),
        "left_out_columns": learned.left_out,
        "missing_value_codes": _counts(learned.cleaning.read, learned.coded),
        "extreme_values": _counts(learned.features, learned.tamed),
        "unused_columns": [name for name in layout.numeric if name not in used],
        "carried_columns": carried_names(choice),
    }


def autoencoder_record(trained: Trained, model: Model) -> dict[str, Any]:
    """The measures of the autoencoder stage."""
    asked = model.settings.n_latent(model.preparation.n_features)
    return {
        "workers": model.settings.workers * model.settings.needs_ranks,
        "horovod": trained.horovod,
        "training_rows": trained.rows,
        "unexplained_variance": trained.unexplained,
        "dropped_latent": asked - trained.network.n_latent,
        "validation_losses": trained.losses,
    }


def _counts(names: list[str], counts: list[int]) -> dict[str, int]:
    return {name: count for name, count in zip(names, counts, strict=True) if count}

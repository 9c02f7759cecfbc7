"""Counting each sample's rows in the parts of a map."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.model.columns import NEURON
from dnm_spark.model.trained import Model
from dnm_spark.spark.io.table import Selection
from dnm_spark.spark.runtime.arrow import Batches
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.scan import reduced
from dnm_spark.spark.stages.assign import apply_model
from dnm_spark.tables.arrays import trimmed


def count_by_sample(
    selection: Selection, model: Model, samples: list[str], divisions: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Count the rows by the sample that their `label` names, as (samples, parts).

    There is one such table for each of `divisions`, which give each neuron's part.
    """
    placed, known = apply_model(selection, model, NEURON, carried=["label"]), pa.array(samples)
    fetch = broadcast(placed.frame.sparkSession, divisions, sum(x.nbytes for x in divisions))

    def pieces(batches: Batches) -> list[list[np.ndarray]]:
        counts = [np.zeros((len(known), parts.max() + 1), np.int64) for parts in fetch()]
        for batch in batches:
            numbers = pc.index_in(trimmed(batch["label"].cast(pa.string())), known)
            rows = pa.record_batch({"sample": numbers, "neuron": batch["neuron"]}).drop_null()
            for own, parts in zip(counts, fetch(), strict=True):
                np.add.at(own, (rows["sample"].to_numpy(), parts[rows["neuron"].to_numpy()]), 1)
        return [counts]

    def merged(held: list[list[np.ndarray]]) -> list[np.ndarray]:
        return [np.add.reduce(same) for same in zip(*held, strict=True)]

    total = reduced(placed, pieces, merged)
    assert total is not None
    return total

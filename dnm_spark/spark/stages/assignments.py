"""One pass that places the training rows, writes them, and adds up all that is said of them."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.analysis.neuron_tally import NeuronTally, for_every_neuron, majority_labels
from dnm_spark.formats.parts import Part, write_parts
from dnm_spark.model.columns import PLACE, PLACEMENT
from dnm_spark.model.top_outliers import described, oddest
from dnm_spark.model.trained import Model
from dnm_spark.som.compiled import all_cores
from dnm_spark.spark.io.writing import finish
from dnm_spark.spark.runtime.arrow import PACKED, Batches, by_key, gathered, pack
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.tasks import task_number
from dnm_spark.spark.stages.assign import apply_model
from dnm_spark.spark.stages.encode import Latent
from dnm_spark.storage import paths
from dnm_spark.tables.names import carried_names

_BLOCK_NEURONS = 1 << 18  # that one reducer adds up
_HELD_ENTRIES = 1 << 22  # of a tally, before they are merged
_PARTITION = -1  # the key of a `_Partition`; a tally has its block's number


class Assignments(NamedTuple):
    """What the placed rows add up to."""

    neurons: dict[str, pa.ChunkedArray]  # hits, distances, ids and labels, for every neuron
    cluster_labels: list[dict]
    top_outliers: list[dict] | None  # None for rows without ids
    n_topographic_errors: int


class _Partition(NamedTuple):
    files: list[Part]
    oddest: list[pa.RecordBatch]


class _NeuronRange(NamedTuple):
    per_neuron: list[pa.Table]
    per_cluster: list[pa.Table]


def assign_and_tally(latent: Latent, model: Model, folder: Path | None) -> Assignments:
    """Place latent rows that were `searched`, and write them into `folder` if there is one."""
    assert model.clusters is not None
    placed = apply_model(latent, model, PLACEMENT, carried=latent.rows.schema.names)
    names = carried_names(model.preparation.choice)
    written = {field.name: names[field.name] for field in placed.carried}
    written |= dict(zip(PLACE.names, PLACE.names, strict=True))
    target, size = folder and paths.absolute(folder), model.lattice.size
    fetch = broadcast(placed.frame.sparkSession, model.clusters, model.clusters.nbytes)

    def reducer(batches: Batches) -> Batches:
        for key, pieces in by_key(batches):
            if key == _PARTITION:
                yield from map(pack, pieces)
            else:
                tally = NeuronTally.merge(_merged_when_long(pieces))
                yield pack(_NeuronRange(tally.per_neuron(), tally.per_cluster(fetch())))

    pieces = placed.map(partial(_place, target, written), PACKED)
    shuffled = pieces.repartition(-(-size // _BLOCK_NEURONS), "key").sortWithinPartitions("key")
    results = list(gathered(shuffled.mapInArrow(reducer, PACKED)))
    partitions = [result for result in results if isinstance(result, _Partition)]
    blocks = [result for result in results if isinstance(result, _NeuronRange)]
    if target:
        finish([file for partition in partitions for file in partition.files], target)

    neurons: dict[str, pa.ChunkedArray] = {}
    for tables in zip(*(block.per_neuron for block in blocks), strict=True):
        neurons |= for_every_neuron(pa.concat_tables(tables), size)
    neurons["hits"] = neurons["hits"].fill_null(0)
    labels = majority_labels([table for block in blocks for table in block.per_cluster])
    top = [rows for partition in partitions for rows in partition.oddest]
    outliers = described(oddest(top), model, all_cores()) if top else None
    return Assignments(neurons, labels, outliers, pc.sum(neurons.pop("topographic_errors")).as_py())


def _place(folder: Path | None, written: dict[str, str], batches: Batches) -> Batches:
    tallies: list[NeuronTally] = []
    top: list[pa.RecordBatch] = []

    def tables() -> Iterator[pa.Table]:
        for batch in batches:
            tallies[:] = _merged_when_long([*tallies, NeuronTally.of(batch)])
            top[:] = [oddest([*top, batch])] if "id" in written else []
            yield pa.table({new: batch[old] for old, new in written.items()})

    rows = tables()
    files = write_parts(rows, folder, f"{task_number():05d}") if folder else []
    deque(rows, 0)  # with no folder, they are only added up
    if tallies:
        yield from (pack(x, key=n) for n, x in NeuronTally.merge(tallies).blocks(_BLOCK_NEURONS))
    yield pack(_Partition(files, top), key=_PARTITION)


def _merged_when_long(tallies: Iterable[NeuronTally]) -> list[NeuronTally]:
    """The same totals, in a list whose memory follows the neurons and not the rows."""
    held: list[NeuronTally] = []
    for tally in tallies:
        held.append(tally)
        if sum(len(x.totals) for x in held[1:]) > max(_HELD_ENTRIES, len(held[0].totals)):
            held = [NeuronTally.merge(held)]
    return held

"""Making sure that results and a table hold the same rows, where no unique id ties them."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.errors import DnmError, DnmWarning
from dnm_spark.formats.parquet import ParquetFiles
from dnm_spark.model.placing import InMemory
from dnm_spark.model.trained import Model
from dnm_spark.storage import paths
from dnm_spark.storage.outputs import MODEL_COPY, UNORDERED
from dnm_spark.tables.columns import ColumnChoice
from dnm_spark.tables.names import FAILS

_MOST_IDS_COUNTED = 1 << 20  # beside more rows than this, a copy of the model costs little
_ROWS_PER_TIE = 10_000  # on another machine, rounding can tip a tie between two neurons


def note_order(
    folder: Path, ordered: bool, choice: ColumnChoice, model: Model | None = None
) -> None:
    """Add to the rows in `folder` what a later join by position needs.

    That is a mark if their table has no lasting order, and otherwise a copy of the `model` that
    placed them, unless a unique id makes the order irrelevant.
    """
    if not (ordered or choice.id):
        paths.write(folder / UNORDERED, b"")
    elif model and (not choice.id or _ids_may_repeat(ParquetFiles.written(folder))):
        own = replace(model.preparation.choice, id=choice.id)
        replace(model, preparation=replace(model.preparation, choice=own)).save(folder / MODEL_COPY)


def _ids_may_repeat(files: ParquetFiles) -> bool:
    if files.n_rows > _MOST_IDS_COUNTED:
        return True
    ids = pa.chunked_array(b[0] for b in files.batches({"id": files.schema.names[0]}, 2**16))
    return len(ids.unique()) < len(ids)


def model_of(rows: Path) -> Model | None:
    """The model that placed the rows in this folder, if it is at hand."""
    if (rows / MODEL_COPY / "model.json").exists():
        return Model.load(rows / MODEL_COPY)
    beside = paths.absolute(rows).parent / "model"
    return Model.load(beside) if rows.name == "assignments" and beside.exists() else None


def check_order(model: Model | None, tables: Iterable[pa.Table], results: pa.Table) -> None:
    """Place the rows of `tables` again, and refuse them unless each lands where `results` say."""
    if model is None:
        warnings.warn(
            "These results have no unique id and no model to check the table with, so they are "
            "joined by position unchecked; run assign or lookup again if it may be re-sorted.",
            DnmWarning,
            stacklevel=2,
        )
        return
    assert model.codebook is not None
    codebook = model.codebook.reshape(model.lattice.size, -1)
    neurons = results["neuron"].fill_null(-1).to_numpy()
    distances, rounding = results["distance"].to_numpy(), 1e-4 * codebook.std()
    filtered = pc.starts_with(results["unplaced_reason"], FAILS).fill_null(False).to_numpy()
    done, ties = 0, len(results) // _ROWS_PER_TIE
    for placed in _placed(model, tables):
        rows = slice(done, done + len(placed))
        differs = ~np.isclose(placed.distance, distances[rows], 1e-3, rounding, equal_nan=True)
        now, then = placed.neuron.fillna(-1).to_numpy(int), neurons[rows]
        moved, differs = (now != then) & ~filtered[rows], differs & ~filtered[rows]
        # Neurons that settled on one much-repeated row differ only by rounding.
        moved[moved] = np.abs(codebook[now[moved]] - codebook[then[moved]]).max(axis=1) > rounding
        if (ties := ties - int(moved.sum())) < 0 or differs.any():
            raise DnmError(
                f"Row {done + int(np.argmax(differs | moved)) + 1:,} of the table is not the row "
                "that was mapped there. Without a unique id, the table must be the same one in "
                "the same order; `dnm assign` places this one."
            )
        done += len(placed)


def _placed(model: Model, tables: Iterable[pa.Table]) -> Iterator[pd.DataFrame]:
    placer = _Placer(model)
    try:
        yield from map(placer.assign, tables)
    except DnmError as error:
        raise DnmError(
            f"Without a unique id, the table must be the one that was mapped. {error}"
        ) from None


class _Placer(InMemory):
    def __init__(self, model: Model) -> None:
        self.model = model

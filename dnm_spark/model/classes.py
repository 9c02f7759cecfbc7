"""A table's classes laid on a map, and the columns that they give a classifier."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dnm_spark.analysis.class_tally import ClassTally, OutOfFoldShares
from dnm_spark.analysis.contents import as_points, completed
from dnm_spark.errors import DnmError
from dnm_spark.model.columns import VECTOR, OutputColumns
from dnm_spark.model.trained import Encoded, Model
from dnm_spark.som.search import NO_NEURON, Matches
from dnm_spark.storage import paths
from dnm_spark.tables.arrays import as_lists

_FILE = "classes.npz"


class ClassesOnMap(NamedTuple):
    """The `labels` in order, and the `tally` of their rows."""

    labels: np.ndarray
    tally: ClassTally

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.tally)

    def save(self, folder: Path) -> None:
        paths.save_arrays(folder / _FILE, {"labels": self.labels, **self.tally._asdict()})

    @staticmethod
    def load(folder: Path, model: Model) -> "ClassesOnMap | None":
        """Read what `save` wrote beside this `model`, if anything."""
        if not (folder / _FILE).exists():
            return None
        try:
            arrays = paths.load_arrays(folder / _FILE)
            tally = ClassTally(*(arrays[name] for name in ClassTally._fields))
            if tally.sums.shape != (len(tally.keys), model.n_latent):
                raise ValueError("its parts do not fit together")
            return ClassesOnMap(arrays["labels"], tally)
        except (OSError, ValueError, LookupError, EOFError, BadZipFile) as error:
            raise DnmError(f"The model in {folder} is damaged: {error!r}.") from None


def classifier_vector(fetch: Callable[[], ClassesOnMap | None]) -> OutputColumns:
    """One `vector`: a row's own, its position from -1 to 1, and the shares of any classes."""

    def begin(model: Model, threads: int) -> tuple[Model, OutOfFoldShares | None]:
        classes = fetch()
        return model, classes and OutOfFoldShares(classes.tally, len(classes.labels), threads)

    return OutputColumns({"vector": VECTOR}, _vector, begin=begin)


def _vector(
    parts: tuple[Model, OutOfFoldShares | None], encoded: Encoded, found: Matches
) -> list[pa.Array]:
    model, shares = parts
    assert model.codebook is not None
    placed = found.neurons[:, 0] != NO_NEURON
    rows, bmus = encoded.rows.take(np.flatnonzero(placed)), found.neurons[placed, 0]
    positions = np.column_stack(np.divmod(bmus, model.lattice.cols))
    columns = [completed(rows.values, bmus, model.codebook)]
    columns.append((2 * positions + 1) / model.lattice.shape - 1)
    if shares:
        columns.append(shares(as_points(rows, bmus, model.codebook, model.settings.metric)))
    vectors = as_lists(np.hstack(columns, dtype=np.float32))
    return [pc.take(vectors, pa.array(placed.cumsum() - 1, mask=~placed))]

"""A trained model, and its stored form in `model/`: JSON and NumPy arrays, never pickle."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from dnm_spark.analysis.batches import BatchCorrection
from dnm_spark.analysis.clusters import ClusterTree
from dnm_spark.analysis.outliers import OutlierModel
from dnm_spark.analysis.outliers_format_1 import Format1OutlierModel
from dnm_spark.autoencoder.network import Inlet, Layer, Network, WorstMiss
from dnm_spark.errors import DnmError
from dnm_spark.settings import Settings
from dnm_spark.som.lattice import Lattice
from dnm_spark.som.rows import Rows
from dnm_spark.storage import paths
from dnm_spark.tables.extraction import Extractor
from dnm_spark.tables.names import FILTERED, unfiltered
from dnm_spark.tables.preparation import Preparation

FORMAT = 3

#: Of genotypes, so many variants get planes and markers.
MOST_PROFILED = 2000
_IMPUTING_ROUNDS = 2

#: The measure that names rows. A model gets shared, so only `metrics.json` stores this one.
NAMES_ROWS = "top_outliers"


class Encoded(NamedTuple):
    """A batch of rows after preparation and any autoencoder."""

    rows: Rows  # the vectors that the map sees
    unexplained: np.ndarray | None  # each one's reconstruction error
    extras: np.ndarray  # (rows, values that ride along)
    known: np.ndarray | None = None  # behind an autoencoder, the share of features that each had
    worst: WorstMiss | None = None  # likewise
    batches: pa.Array | None = None  # each one's batch, if the model was trained with any
    filtered: pa.Array | None = None  # why `where` left each out of training; null if it did not
    residuals: np.ndarray | None = None  # the features less their reconstruction; never stored

    def among(self, reasons: pa.Array) -> "Encoded":
        """These rows where the `reasons` are null, and rows without values in between."""
        kept = reasons.is_null().to_numpy(zero_copy_only=False)

        def spread(part: Any, blank: float = np.nan) -> Any:
            if isinstance(part, pa.Array):
                return part.take(pa.array(kept.cumsum() - 1, mask=~kept))
            if part is None:
                return None
            every = np.full((len(kept), *part.shape[1:]), blank, part.dtype)
            every[kept] = part
            return every

        (values, weights, errors), worst = self.rows, self.worst
        return Encoded(
            rows=Rows(spread(values), spread(weights, 0), spread(errors, 1)),
            unexplained=spread(self.unexplained),
            extras=spread(self.extras),
            known=spread(self.known, 0),
            worst=worst and WorstMiss(*(spread(part, 0) for part in worst)),
            batches=spread(self.batches),
            filtered=reasons,
        )


@dataclass(frozen=True)
class Model:
    """A trained model: the preparation, the autoencoder, the map and its clusters.

    A part is None until its stage has run.
    """

    settings: Settings
    preparation: Preparation
    records: dict[str, dict[str, Any]]  # each finished stage's share of metrics.json
    network: Network | None = None
    codebook: np.ndarray | None = None
    clusters: np.ndarray | None = None  # per neuron
    outlier_model: OutlierModel | Format1OutlierModel | None = None
    tree: ClusterTree | None = None  # that `clusters` is a cut of; format 1 has none
    correction: BatchCorrection | None = None  # is learned when the rows are encoded

    @property
    def lattice(self) -> Lattice:
        assert self.codebook is not None
        rows, cols, _ = self.codebook.shape
        return Lattice(rows, cols, self.settings.topology, self.settings.toroidal)

    @property
    def n_latent(self) -> int:
        """The length of the vectors that the map sees."""
        return self.network.n_latent if self.network else self.preparation.n_features

    @property
    def nbytes(self) -> int:
        """Roughly how much memory the model takes."""
        layers = [*self.network.encoder, *self.network.decoder] if self.network else []
        of_map = 0 if self.codebook is None else self.codebook.nbytes + 8 * self.lattice.size
        scoring = self.outlier_model.as_arrays().values() if self.outlier_model else []
        of_map += sum(part.nbytes for part in scoring)
        of_map += self.correction.nbytes if self.correction else 0
        return of_map + sum(layer.kernel.nbytes for layer in layers)

    @cached_property
    def profiled(self) -> np.ndarray | slice:
        """Which features get planes and markers. Of genotypes, those that the code says most of."""
        if not (self.preparation.are_genotypes and self.network) or self.settings.convolutional:
            return slice(None)
        loadings = np.square(self.network.decoder[-1].kernel).sum(axis=0)
        return np.sort(np.argsort(-loadings, kind="stable")[:MOST_PROFILED])

    @cached_property
    def profiled_features(self) -> list[str]:
        """The names of the `profiled` features."""
        return np.array(self.preparation.used_features, object)[self.profiled].tolist()

    def reading(self, format_name: str) -> dict[str, Any]:
        """The settings that read a table of that format as the training table was read."""
        same = self.records["prepare"].get("format") == format_name
        own = "format", "annotations"  # belong to the one table
        return {n: x for n, x in self.settings.reading.items() if same and x and n not in own}

    def with_record(self, stage: str, facts: dict[str, Any]) -> "Model":
        """A copy with a stage's measures added."""
        return replace(self, records=self.records | {stage: {"seconds": {}} | facts})

    def without_map(self) -> "Model":
        """A copy that only prepares and encodes rows."""
        return replace(self, codebook=None, clusters=None, outlier_model=None, tree=None)

    @property
    def metrics(self) -> dict[str, Any]:
        """The records of all stages in one dictionary, as `metrics.json` has them."""
        metrics: dict[str, Any] = {"workers": 0}
        seconds: dict[str, float] = {}
        for record in self.records.values():
            metrics, seconds = metrics | record, seconds | record["seconds"]
        return metrics | {"seconds": seconds}

    def encode(self, batch: pa.RecordBatch, extractor: Extractor) -> Encoded:
        """Prepare a batch of a table's rows, and pass it through any autoencoder and correction."""
        if FILTERED in batch.schema.names:
            return self.encode(unfiltered(batch), extractor).among(batch[FILTERED])
        matrix, choice = extractor(batch), extractor.choice
        rows = self.preparation(matrix, choice.weight)
        extras = matrix[:, matrix.shape[1] - len(extractor.names(choice.extras)) :]
        batches = extractor.batch_names(batch) if self.settings.batch else None
        encoded = Encoded(rows, None, extras, batches=batches)
        if self.network:
            latent = self.network.encode(rows.values, _IMPUTING_ROUNDS * bool(choice.absent))
            residuals = rows.values - self.network.decode(latent)
            unexplained, worst = self.network.unexplained(residuals)
            encoded = encoded._replace(
                rows=rows._replace(values=latent),
                unexplained=unexplained,
                known=self.preparation.known_share(rows.values),
                worst=worst,
                residuals=residuals,
            )
        if not self.correction:
            return encoded
        values = self.correction(encoded.rows.values, encoded.batches)
        return encoded._replace(rows=encoded.rows._replace(values=values))

    def save(self, folder: Path) -> None:
        """Write `model.json` and the arrays into `folder`."""
        description = {
            "format": FORMAT,
            "settings": self.settings.model_dump(mode="json"),
            "preparation": TypeAdapter(Preparation).dump_python(self.preparation),
            "records": {
                stage: {name: fact for name, fact in record.items() if name != NAMES_ROWS}
                for stage, record in self.records.items()
            },
            "network": self.network and _save_network(self.network, folder / "network.npz"),
            "map": self.codebook is not None,
            "batches": self.correction and self.correction.names,
        }
        if self.correction:
            paths.save_arrays(folder / "batches.npz", self.correction.as_arrays())
        if self.codebook is not None:
            outliers = self.outlier_model
            finished = {"clusters": self.clusters, **outliers.as_arrays()} if outliers else {}
            finished |= {f"tree.{n}": x for n, x in vars(self.tree).items()} if self.tree else {}
            paths.save_arrays(folder / "map.npz", {"codebook": self.codebook, **finished})
        paths.write(folder / "model.json", json.dumps(description, indent=1))

    @staticmethod
    def load(folder: Path) -> "Model":
        """Read what `save` wrote. A damaged or newer model raises a `DnmError`."""
        if not (folder / "model.json").is_file():
            raise DnmError(f"{folder.parent} is not a run: it has no model/model.json.")
        try:
            description = json.loads((folder / "model.json").read_text())
            if description["format"] > FORMAT:
                raise DnmError(
                    f"{folder} has format {description['format']}, and this dnm-spark reads up "
                    f"to {FORMAT}; upgrade it."
                )
            network = description["network"]
            model = Model(
                Settings().changed(description["settings"]),
                TypeAdapter(Preparation).validate_python(description["preparation"]),
                description["records"],
                network and _load_network(network, folder / "network.npz"),
                *(_load_map(folder / "map.npz") if description["map"] else ()),
            )
            if names := description.get("batches"):
                arrays = paths.load_arrays(folder / "batches.npz")
                model = replace(model, correction=BatchCorrection.of_arrays(names, arrays))
            model._check()
            return model
        except DnmError:
            raise
        except (OSError, ValueError, LookupError, TypeError, EOFError, BadZipFile) as error:
            raise DnmError(f"The model in {folder} is damaged: {error!r}.") from None

    def _check(self) -> None:
        """Refuse parts that do not fit together, since the compiled search does not check sizes."""
        prepared = self.preparation
        lists = prepared.used, prepared.centre, prepared.spread, prepared.extremes.low
        fits = [len(part) == len(prepared.features) for part in lists]
        if self.network:
            fits.append(len(self.network.inlet.mean) == prepared.n_features)
        if self.codebook is not None:
            fits += [
                self.codebook.shape[2] == self.n_latent,
                bool(np.isfinite(self.codebook).all()),
            ]
        if self.outlier_model and self.clusters is not None:
            fits.append(len(self.clusters) == self.lattice.size)
            fits.append(self.outlier_model.fits(self.lattice.size, self.n_latent))
        if self.correction:
            fits.append(self.correction.fits(self.n_latent))
        if self.tree:
            fits.append(self.tree.fits(self.lattice.size))
        if not all(fits):
            raise ValueError("its parts do not fit together")


def _load_map(path: Path) -> tuple:
    arrays = paths.load_arrays(path)
    if "clusters" not in arrays:
        return (arrays["codebook"],)
    kind = Format1OutlierModel if "typical" in arrays else OutlierModel
    parts = {name[5:]: part for name, part in arrays.items() if name.startswith("tree.")}
    tree = ClusterTree(**parts) if parts else None
    return arrays["codebook"], arrays["clusters"], kind.of_arrays(arrays), tree


def _save_network(network: Network, path: Path) -> dict:
    inlet = network.inlet
    arrays = {"mean": inlet.mean, "places": inlet.places}
    description: dict[str, Any] = {"spread": inlet.spread, "width": inlet.width}
    for half, layers in ("encoder", network.encoder), ("decoder", network.decoder):
        description[half] = [layer._asdict() for layer in layers]
        for i, layer in enumerate(description[half]):
            arrays |= {f"{half}.{i}.{name}": layer.pop(name) for name in ("kernel", "bias")}
    paths.save_arrays(path, arrays)
    return description


def _load_network(description: dict, path: Path) -> Network:
    arrays = paths.load_arrays(path)
    encoder, decoder = (
        [
            Layer(arrays[f"{half}.{i}.kernel"], arrays[f"{half}.{i}.bias"], **layer)
            for i, layer in enumerate(description[half])
        ]
        for half in ("encoder", "decoder")
    )
    inlet = Inlet(arrays["mean"], description["spread"], arrays["places"], description["width"])
    return Network(inlet, encoder, decoder)

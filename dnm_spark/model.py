"""A trained model, and its stored form in `model/`: JSON and NumPy arrays, never pickle."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pydantic import TypeAdapter

from dnm_spark.autoencoder.network import Inlet, Layer, Network
from dnm_spark.errors import DnmError
from dnm_spark.settings import Settings
from dnm_spark.som.lattice import Lattice
from dnm_spark.som.rows import Rows
from dnm_spark.tables.preparation import Preparation

FORMAT = 1


@dataclass(frozen=True)
class Model:
    """What the stages so far have learned."""

    settings: Settings
    preparation: Preparation
    records: dict[str, dict[str, Any]]  # each finished stage's share of metrics.json
    network: Network | None = None
    codebook: np.ndarray | None = None
    clusters: np.ndarray | None = None  # per neuron

    @property
    def lattice(self) -> Lattice:
        assert self.codebook is not None
        rows, cols, _ = self.codebook.shape
        return Lattice(rows, cols, self.settings.topology, self.settings.toroidal)

    @property
    def n_latent(self) -> int:
        return self.network.n_latent if self.network else self.preparation.n_features

    def latent(self, matrix: np.ndarray, weight: str | None = None) -> Rows:
        """The vectors that the map sees, from a selection's matrix."""
        rows = self.preparation(matrix, weight)
        return rows._replace(values=self.network.encode(rows.values)) if self.network else rows

    def save(self, folder: Path) -> None:
        folder.mkdir()
        description = {
            "format": FORMAT,
            "settings": self.settings.model_dump(mode="json"),
            "preparation": asdict(self.preparation),
            "records": self.records,
            "network": self.network and _save_network(self.network, folder / "network.npz"),
            "map": self.codebook is not None,
        }
        if self.codebook is not None and self.clusters is not None:
            np.savez(folder / "map.npz", codebook=self.codebook, clusters=self.clusters)
        (folder / "model.json").write_text(json.dumps(description, indent=1))

    @staticmethod
    def load(folder: Path) -> "Model":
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
            return Model(
                Settings().changed(description["settings"]),
                TypeAdapter(Preparation).validate_python(description["preparation"]),
                description["records"],
                network and _load_network(network, folder / "network.npz"),
                **(np.load(folder / "map.npz") if description["map"] else {}),
            )
        except DnmError:
            raise
        except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
            raise DnmError(
                f"The model in {folder} is damaged: {error!r}.".replace("\n", " ")
            ) from None


def _save_network(network: Network, path: Path) -> dict:
    inlet = network.inlet
    arrays = {"mean": inlet.mean, "places": inlet.places}
    description: dict[str, Any] = {"spread": inlet.spread, "width": inlet.width}
    for half, layers in ("encoder", network.encoder), ("decoder", network.decoder):
        description[half] = [layer._asdict() for layer in layers]
        for i, layer in enumerate(description[half]):
            arrays |= {f"{half}.{i}.{name}": layer.pop(name) for name in ("kernel", "bias")}
    np.savez(path, **arrays)  # type: ignore[arg-type]
    return description


def _load_network(description: dict, path: Path) -> Network:
    with np.load(path) as arrays:
        encoder, decoder = (
            [
                Layer(arrays[f"{half}.{i}.kernel"], arrays[f"{half}.{i}.bias"], **layer)
                for i, layer in enumerate(description[half])
            ]
            for half in ("encoder", "decoder")
        )
        inlet = Inlet(arrays["mean"], description["spread"], arrays["places"], description["width"])
        return Network(inlet, encoder, decoder)

"""A finished run folder, opened without Spark."""

import html
import json
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dnm_spark.errors import DnmError
from dnm_spark.model.placing import InMemory, latent_rows
from dnm_spark.model.similar import StoredRows, as_batch, check_request
from dnm_spark.model.trained import NAMES_ROWS, Model
from dnm_spark.som.compiled import all_cores
from dnm_spark.storage.paths import located
from dnm_spark.tables.columns import find

_DECODING_BUDGET = 2e10  # multiplications, for planes that take a second or two
_NEURONS_PER_PROFILE = 256


class Run(InMemory):
    """A finished run, opened without Spark: its model, measures and neurons.

    Parameters
    ----------
    folder : str or Path
        A run folder, or a saved Spark ML model, which has only `model/`.

    Attributes
    ----------
    model : Model
    lattice : Lattice
    features : list of str
        The names of the features that were mapped.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = located(folder)
        self.model = Model.load(self.folder / "model")
        if self.model.clusters is None:
            raise DnmError(f"{folder} has no map yet; run its map stage first.")
        self.lattice = self.model.lattice
        preparation = self.model.preparation
        self.features: list[str] = np.compress(preparation.used, preparation.features).tolist()

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """What `metrics.json` holds; for a `model/` by itself, all but the top outliers."""
        if not (path := self.folder / "metrics.json").exists():
            return self.model.metrics
        try:
            return self.model.metrics | {NAMES_ROWS: json.loads(path.read_text())[NAMES_ROWS]}
        except (ValueError, LookupError, TypeError) as error:
            raise DnmError(f"{path} is damaged: {error!r}.") from None

    @cached_property
    def neurons(self) -> pd.DataFrame:
        """`neurons.parquet`: a row per neuron, with its place, cluster, hits and labels."""
        with (self.folder / "neurons.parquet").open("rb") as file:
            table = pq.read_table(file)
        ids = {name: pd.arrays.ArrowExtensionArray(table[name]) for name in ("first_id", "last_id")}
        return table.drop_columns(list(ids)).to_pandas().assign(**ids)  # floats would round them

    @cached_property
    def classes(self) -> list[str]:
        """The labels that lead or come second on some neuron; the commonest twenty come first."""
        rows = self.neurons.groupby("label").label_hits.sum().sort_values(ascending=False)
        first = sorted(rows.index[:20], key=lambda name: (len(name) * name.isdigit(), name))
        seconds = self.neurons.second_label.dropna().unique()
        return list(dict.fromkeys([*first, *rows.index, *seconds]))

    @cached_property
    def clusters(self) -> pd.DataFrame:
        """Per cluster with rows: `rows`, a `middle` neuron, commonest `label`, `label_share`."""
        hit = self.neurons.loc[self.neurons.hits > 0, ["cluster", "hits", "map_row", "map_col"]]
        groups, place = hit.groupby("cluster"), ["map_row", "map_col"]
        off_centre = ((hit[place] - groups[place].transform("median")) ** 2).sum(axis=1)
        middle = off_centre.groupby(hit.cluster).idxmin()
        table = pd.DataFrame({"rows": groups.hits.sum(), "middle": middle})
        names = ["cluster", "label", "with_label", "labelled"]
        labels = pd.DataFrame(self.metrics.get("cluster_labels", []), columns=names)
        labels = labels.set_index("cluster")
        share = labels.with_label / labels.labelled
        return table.assign(label=labels.label.astype(object), label_share=share.astype(object))

    def similar(
        self,
        ids: Any = None,
        table: pd.DataFrame | pa.Table | np.ndarray | None = None,
        count: int = 20,
    ) -> pd.DataFrame:
        """Find the run's exact nearest rows, in latent space, to some of its own or to new ones.

        The first call reads `latent/` and builds search trees, which are kept if memory allows.

        Parameters
        ----------
        ids : an id, a list of them, or str with commas
            The run's rows that are the queries.
        table : pandas.DataFrame, pyarrow.Table or array, optional
            New rows as the queries, instead; as for `assign`.
        count : int
            How many rows to find for each query. A row is not its own neighbour.

        Returns
        -------
        pandas.DataFrame
            `query` (its id, or else its position in `table`), the id of the row that was found,
            `rank` (from 1) and `distance`.
        """
        check_request(ids, table, count)
        if isinstance(table, str | Path):
            raise DnmError("Run.similar takes rows in memory; give a file to pipeline.similar.")
        stored = self._stored_rows
        rows = stored.with_ids(ids) if table is None else as_batch(latent_rows(table, self.model))
        return stored.similar(rows, count).to_pandas()

    @cached_property
    def _stored_rows(self) -> StoredRows:
        return StoredRows(self.folder / "latent", self.model, all_cores())

    def _repr_html_(self) -> str:
        """The report, as a notebook shows it."""
        page = html.escape((self.folder / "report.html").read_text(encoding="utf-8"))
        frame = 'sandbox="allow-scripts allow-downloads" width="100%" height="860" frameborder="0"'
        return f'<iframe {frame} srcdoc="{page}"></iframe>'

    def prototypes(self, neurons: np.ndarray) -> np.ndarray:
        """Decode neurons into the rows that they stand for.

        Parameters
        ----------
        neurons : array of int

        Returns
        -------
        array of shape (neurons, features)
            In the table's own units.
        """
        return self.model.preparation.restore(self._scaled(neurons))

    def planes(self, features: Sequence[str]) -> np.ndarray:
        """Decode the component planes of some features: every neuron's value of each.

        Where decoding them all would be slow, a square of neurons shares the value of its first.

        Parameters
        ----------
        features : list of str

        Returns
        -------
        array of shape (features, neurons)
            In the table's own units.
        """
        columns = [self.features.index(find(name, self.features)) for name in features]
        cost = self.model.network.decoding_cost if self.model.network else len(self.features)
        stride = math.ceil(math.sqrt(cost * self.lattice.size / _DECODING_BUDGET))
        grid = np.arange(self.lattice.size).reshape(self.lattice.shape)[::stride, ::stride]
        parts = np.array_split(grid.ravel(), grid.size * len(self.features) // 2**20 + 1)
        values = np.concatenate([self.prototypes(part)[:, columns] for part in parts])
        row, col = np.divmod(np.arange(self.lattice.size), self.lattice.cols)
        return values.T[:, row // stride * grid.shape[1] + col // stride]

    @cached_property
    def profiles(self) -> pd.DataFrame:
        """Per cluster with rows, and feature: its prototypes' `mean`, and that as a `z` score."""
        hit = self.neurons.loc[self.neurons.hits > 0, ["cluster", "hits"]]
        groups, random = hit.groupby("cluster").hits, np.random.default_rng(0)
        drawn = [random.choice(g.index, _NEURONS_PER_PROFILE, p=g / g.sum()) for _, g in groups]
        moments = np.array([(x.mean(axis=0), x.var(axis=0)) for x in map(self.prototypes, drawn)])
        means, within, sizes = moments[:, 0], moments[:, 1], groups.sum()
        gaps = means - np.average(means, 0, sizes)
        # Measured against at least a fifth of a typical feature's spread, noise stays unremarkable.
        unit = np.compress(self.model.preparation.used, self.model.preparation.spread)
        spread = np.sqrt(np.average(within + gaps**2, 0, sizes)) / unit
        z = gaps / unit / np.maximum(spread, spread.mean() / 5 + 1e-12)
        index = pd.MultiIndex.from_product(
            [sizes.index, self.features], names=["cluster", "feature"]
        )
        return pd.DataFrame({"mean": means.ravel(), "z": z.ravel()}, index)

    def _scaled(self, neurons: np.ndarray) -> np.ndarray:
        assert self.model.codebook is not None
        vectors = self.model.codebook.reshape(self.lattice.size, -1)[neurons]
        if self.model.settings.metric == "cosine":  # such neurons have only a direction
            vectors = vectors * self.model.metrics["mean_length"]
        return self.model.network.decode(vectors) if self.model.network else vectors

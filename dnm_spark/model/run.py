"""A finished run folder, opened without Spark."""

import copy
import html
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dnm_spark.analysis.clusters import ClusterTree
from dnm_spark.analysis.profiles import GroupMoments
from dnm_spark.errors import DnmError
from dnm_spark.model.placing import InMemory, latent_rows
from dnm_spark.model.profiles import cluster_markers, cluster_profiles, load_moments, read_planes
from dnm_spark.model.similar import StoredRows, as_batch, check_request
from dnm_spark.model.trained import NAMES_ROWS, Model
from dnm_spark.som.compiled import all_cores
from dnm_spark.storage.paths import located
from dnm_spark.tables.columns import Finder

_UPDATE = "Run `dnm stage results INPUT --out RUN --overwrite`, with the table it was trained on."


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
        self.features = self.model.preparation.used_features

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
        """Read the component planes of some features: the mean of each neuron's rows.

        Parameters
        ----------
        features : list of str

        Returns
        -------
        array of shape (features, neurons)
            In the table's own units, and NaN where a neuron has no row with a value.
        """
        self._measured()
        names = list(map(Finder(self.features).find, features))
        if others := set(names) - set(self.model.profiled_features):
            raise DnmError(f"'{others.pop()}' has no plane; only the variants in `markers` do.")
        return read_planes(self.folder, names, self.lattice.size)

    @cached_property
    def profiles(self) -> pd.DataFrame:
        """Per cluster and feature, the `mean` of its rows, and that as a `z` score among all."""
        return cluster_profiles(self.model, self._measured())

    @cached_property
    def markers(self) -> pd.DataFrame:
        """Per cluster and feature, how its rows differ from all others; the highest `score` first.

        `score` is Welch's t and `effect_size` Cohen's d. `share_inside` and `share_outside` are
        the shares of values above zero, and `p_adjusted` is by Benjamini and Hochberg's method.
        """
        return cluster_markers(self.model, self._measured())

    @property
    def has_profiles(self) -> bool:
        """Whether the run has `profiles`, `markers` and `planes`."""
        return self._moments is not None

    @property
    def cluster_tree(self) -> np.ndarray:
        """The hierarchy of fine groups as a linkage matrix, for SciPy's `dendrogram`."""
        return self._tree().linkage

    def recluster(self, n_clusters: int | None = None) -> Self:
        """Cut the hierarchy at another level. The folder stays as it is.

        Parameters
        ----------
        n_clusters : int, optional
            By default as many as stand apart.

        Returns
        -------
        Run
            With these clusters in `neurons`, `clusters`, `profiles`, `markers` and `assign`. The
            clusters have no commonest labels.
        """
        clusters = self._tree().clusters(n_clusters)
        other = copy.copy(self)
        for cached in "clusters", "profiles", "markers", "_placer":
            vars(other).pop(cached, None)
        other.model = replace(self.model, clusters=clusters)
        if (self.folder / "neurons.parquet").exists():
            other.neurons = self.neurons.assign(cluster=clusters)
        stale = "homogeneity", "cluster_labels"
        other.metrics = {name: x for name, x in self.metrics.items() if name not in stale}
        other.metrics["n_clusters"] = int(clusters.max()) + 1
        other.metrics[NAMES_ROWS] = [
            row | {"cluster": int(clusters[row["neuron"]])}
            for row in self.metrics.get(NAMES_ROWS, [])
        ]
        return other

    @cached_property
    def _moments(self) -> GroupMoments | None:
        return load_moments(self.folder, self.model)

    def _measured(self) -> GroupMoments:
        if self._moments is None:
            raise DnmError(f"{self.folder} has no means of its rows. {_UPDATE}")
        return self._moments

    def _tree(self) -> ClusterTree:
        if self.model.tree is None:
            raise DnmError(f"{self.folder} has no hierarchy of clusters. {_UPDATE}")
        return self.model.tree

    def _scaled(self, neurons: np.ndarray) -> np.ndarray:
        assert self.model.codebook is not None
        vectors = self.model.codebook.reshape(self.lattice.size, -1)[neurons]
        if self.model.settings.metric == "cosine":  # such neurons have only a direction
            vectors = vectors * self.model.metrics["mean_length"]
        return self.model.network.decode(vectors) if self.model.network else vectors

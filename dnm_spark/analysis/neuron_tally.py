"""What placed rows add up to in each neuron: the columns of `neurons.parquet`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MERGED_BY = {
    "hits": "sum",
    "total_distance": "sum",
    "topographic_errors": "sum",
    "max_outlier_score": "max",
    "first_id": "min",
    "last_id": "max",
}


class NeuronTally(NamedTuple):
    """Totals for the neurons that have rows. Those of partitions `merge`."""

    totals: pa.Table  # `neuron`, and the columns of `_MERGED_BY`; no ids for rows that have none
    labels: pa.Table | None  # `neuron`, `label` and its `count`

    @staticmethod
    def of(placed: pa.RecordBatch) -> "NeuronTally":
        """An entry for each row that has a neuron, from its place and any `topographic_error`."""
        names = placed.schema.names
        ones, neuron = np.ones(len(placed), np.int64), placed["neuron"]
        totals = {
            "neuron": neuron,
            "hits": ones,
            "total_distance": placed["distance"].cast(pa.float64()),
            "topographic_errors": placed["topographic_error"].cast(pa.int64()),
            "max_outlier_score": placed["outlier_score"],
        }
        totals |= dict.fromkeys(["first_id", "last_id"], placed["id"]) if "id" in names else {}
        table, labels = pa.table(totals), None
        if "label" in names:
            labels = pa.table({"neuron": neuron, "label": placed["label"], "count": ones})
            labels = labels.drop_null()
        return NeuronTally(table.filter(neuron.is_valid()) if neuron.null_count else table, labels)

    @staticmethod
    def merge(parts: Sequence["NeuronTally"]) -> "NeuronTally":
        totals = _grouped([part.totals for part in parts], ["neuron"], _MERGED_BY)
        labels = [part.labels for part in parts if part.labels is not None]
        by_label = _grouped(labels, ["neuron", "label"], {"count": "sum"}) if labels else None
        return NeuronTally(totals, by_label)

    def blocks(self, size: int) -> Iterator[tuple[int, "NeuronTally"]]:
        """The tally by range of `size` neurons, each with its range's number."""
        tables = [table for table in self if table is not None]
        numbers = [table["neuron"].to_numpy() // size for table in tables]
        for number in np.flatnonzero(np.bincount(numbers[0])).tolist():
            totals, *labels = (
                x.filter(own == number) for x, own in zip(tables, numbers, strict=True)
            )
            yield number, NeuronTally(totals, labels[0] if labels else None)

    def per_neuron(self) -> list[pa.Table]:
        """Tables by `neuron`: of its totals, and of its commonest and second commonest label."""
        totals, mean = self.totals, pc.divide(self.totals["total_distance"], self.totals["hits"])
        others = [name for name in totals.column_names if name in list(_MERGED_BY)[2:]]
        tables = [totals.select(["neuron", "hits", *others]).add_column(2, "mean_distance", mean)]
        if self.labels is not None:
            ranked, ranks = _ranked(self.labels, "neuron")
            for rank, name in enumerate(["label", "second_label"]):
                part = ranked.filter(ranks == rank)
                named = {name: as_text(part["label"]), f"{name}_hits": part["count"]}
                tables.append(pa.table({"neuron": part["neuron"]} | named))
        return tables

    def per_cluster(self, clusters: np.ndarray) -> list[pa.Table]:
        """The `count` of each `label` in each `cluster`, if the rows have labels."""
        if self.labels is None:
            return []
        labels = self.labels.append_column("cluster", [clusters[self.labels["neuron"].to_numpy()]])
        return [_grouped([labels], ["cluster", "label"], {"count": "sum"})]


def for_every_neuron(table: pa.Table, n_neurons: int) -> dict[str, pa.ChunkedArray]:
    """The columns of a table by `neuron`, with nulls for the neurons that it lacks."""
    where = np.full(n_neurons, -1)
    where[table["neuron"].to_numpy()] = np.arange(len(table))
    spread = table.drop_columns("neuron").take(pa.array(where, mask=where < 0))
    return dict(zip(spread.column_names, spread.columns, strict=True))


def majority_labels(per_cluster: Sequence[pa.Table]) -> list[dict]:
    """Per cluster with labelled rows: its commonest `label`, that label's rows and all of them."""
    if not per_cluster:
        return []
    ranked, ranks = _ranked(
        _grouped(per_cluster, ["cluster", "label"], {"count": "sum"}), "cluster"
    )
    top = ranked.filter(ranks == 0)
    labelled = np.bincount(ranked["cluster"].to_numpy(), ranked["count"].to_numpy())
    columns = {
        "cluster": top["cluster"],
        "label": as_text(top["label"]),
        "with_label": top["count"],
    }
    return pa.table(columns | {"labelled": labelled[labelled > 0].astype(int)}).to_pylist()


def as_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Ids or labels as text. A whole real number keeps its point, as in `1.0`."""
    if pa.types.is_binary(values.type):
        texts = values.to_pandas().str.decode("utf-8", "backslashreplace")
        return pa.chunked_array([pa.array(texts, pa.string(), from_pandas=True)])
    text, is_real = values.cast(pa.string()), pa.types.is_floating(values.type)
    return pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0") if is_real else text


def _grouped(tables: Sequence[pa.Table], keys: list[str], how: dict[str, str]) -> pa.Table:
    rows = pa.concat_tables(tables)
    wanted = [(name, way) for name, way in how.items() if name in rows.column_names]
    grouped = rows.group_by(keys, use_threads=False).aggregate(wanted)
    return pa.table({k: grouped[k] for k in keys} | {n: grouped[f"{n}_{way}"] for n, way in wanted})


def _ranked(counts: pa.Table, key: str) -> tuple[pa.Table, np.ndarray]:
    """Counts of labels in order of `key`, the commonest first, and each one's rank from 0."""
    ranked = counts.sort_by([(key, "ascending"), ("count", "descending"), ("label", "ascending")])
    keys = ranked[key].to_numpy()
    return ranked, np.arange(len(keys)) - keys.searchsorted(keys)

"""What placed rows add up to, per neuron and per cluster."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from dnm_spark.spark.runtime.arrow import collected

QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}


def per_neuron(placed: DataFrame, n_neurons: int) -> dict[str, pa.Array]:
    """Each neuron's hits, mean distance, highest outlier score, and range of any ids.

    A neuron with no rows has 0 hits, and nulls.
    """
    placed = placed.dropna(subset="neuron")
    totals = placed.groupBy("neuron").agg(
        F.count("*").alias("hits"),
        F.avg("distance").alias("mean_distance"),
        F.max("outlier_score").alias("max_outlier_score"),
        *[F.min("id").alias("first_id"), F.max("id").alias("last_id")] * ("id" in placed.columns),
    )
    columns = _for_every_neuron(collected(totals), n_neurons)
    columns["hits"] = columns["hits"].fill_null(0)
    return columns


def labels_per_neuron(placed: DataFrame, n_neurons: int) -> dict[str, pa.Array]:
    """Each neuron's two commonest labels, with their counts."""
    top = _commonest(placed, "neuron", 2)
    columns: dict[str, pa.Array] = {}
    for rank, name in (1, "label"), (2, "second_label"):
        part = top.filter(np.equal(top["rank"], rank)).select(["neuron", "label", "count"])
        named = part.rename_columns(["neuron", name, f"{name}_hits"])
        columns |= _for_every_neuron(named, n_neurons)
    return columns


def covered_hits(placed: DataFrame, n_neurons: int) -> list[np.ndarray]:
    """Each neuron's rows, and those of them that are `covered`."""
    groups = placed.dropna(subset="neuron").groupBy("neuron")
    counts = collected(groups.agg(F.count("*"), F.count_if("covered")))
    return [x.fill_null(0).to_numpy() for x in _for_every_neuron(counts, n_neurons).values()]


def majority_labels(placed: DataFrame) -> list[dict]:
    """Per cluster with labelled rows: its commonest `label`, that label's rows and all of them."""
    top = _commonest(placed, "cluster", 1).drop_columns("rank").sort_by("cluster")
    return top.rename_columns({"count": "with_label"}).to_pylist()


def statistics(placed: DataFrame, keys: Sequence[str], names: Sequence[str]) -> DataFrame:
    """A row per group of `keys` and element of the array `extras`, which have these `names`."""
    if not names:
        return placed.groupBy(*keys).agg(F.count("*").alias("rows"))
    long = placed.select(*keys, F.posexplode("extras").alias("place", "value"))
    value = F.when(~F.isnan("value"), F.col("value"))
    groups = long.groupBy(*keys, "place").agg(
        F.count("*").alias("rows"),
        F.count(value).alias("count"),
        F.avg(value).alias("mean"),
        F.stddev(value).alias("std"),
        F.min(value).alias("min"),
        F.percentile_approx(value, list(QUANTILES.values()), 10_000).alias("quantiles"),
        F.max(value).alias("max"),
    )
    columns = placed.sparkSession.createDataFrame([*enumerate(names)], "place int, column string")
    named = groups.join(F.broadcast(columns), "place")
    quantiles = [F.col("quantiles")[i].alias(name) for i, name in enumerate(QUANTILES)]
    return named.select(*keys, "column", "rows", "count", "mean", "std", "min", *quantiles, "max")


def _commonest(placed: DataFrame, key: str, how_many: int) -> pa.Table:
    known = placed.dropna(subset=[key, "label"])
    counts, group = known.groupBy(key, "label").count(), Window.partitionBy(key)
    ranked = counts.select(
        key,
        F.col("label").cast("string"),
        "count",
        F.sum("count").over(group).alias("labelled"),
        F.row_number().over(group.orderBy(F.desc("count"), "label")).alias("rank"),
    )
    return collected(ranked.where(F.col("rank") <= how_many))


def _for_every_neuron(table: pa.Table, n_neurons: int) -> dict[str, pa.Array]:
    where = np.full(n_neurons, -1)
    where[table["neuron"].to_numpy()] = np.arange(len(table))
    spread = table.drop_columns("neuron").take(pa.array(where, mask=where < 0))
    return dict(zip(spread.column_names, spread.columns, strict=True))

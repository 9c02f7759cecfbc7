"""Statistics of a table's columns per neuron or cluster, by Spark SQL."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}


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

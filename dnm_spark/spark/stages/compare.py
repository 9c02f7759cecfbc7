"""A comparison on Spark: one bounded sample of the table, and a task per trial."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession
from threadpoolctl import threadpool_limits

from dnm_spark.comparison.design import Design, Sample
from dnm_spark.comparison.trial import Outcome, run_trial
from dnm_spark.errors import DnmError
from dnm_spark.settings import Settings
from dnm_spark.som.rows import Rows
from dnm_spark.spark.io.table import SparkTable
from dnm_spark.spark.runtime.arrow import PACKED, Batches, gathered, pack
from dnm_spark.spark.runtime.broadcast import broadcast
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.runtime.tasks import task_random, task_threads
from dnm_spark.storage.relay import post
from dnm_spark.tables.columns import find
from dnm_spark.tables.learning import chosen, learn_preparation
from dnm_spark.tables.names import unfiltered

MAX_ROWS, MAX_VALUES = 1_000_000, 128_000_000


def draw_sample(table: SparkTable, settings: Settings, split: str | None) -> tuple[Sample, int]:
    """Bring the prepared rows to the driver, or a random share of a large table's.

    Also returns the number of rows in the table.
    """
    split = split and find(split, table.layout.numeric)
    settings = settings.changed({"exclude": [*settings.exclude, *([split] if split else [])]})
    # No result names a row, so the id's place is free to carry the split.
    choice, derivation = chosen(table, settings)
    choice = replace(choice, id=split)
    selection, preparation = learn_preparation(table, choice, derivation, settings)
    fraction = min(MAX_ROWS, MAX_VALUES / preparation.n_features) / preparation.rows
    extractor, weight = selection.extractor, selection.choice.weight

    def task(batches: Batches) -> Batches:
        random = task_random(settings.seed)
        for batch in batches:
            batch = unfiltered(batch.filter(random.random(len(batch)) < fraction))
            matrix, totals = extractor.with_totals(batch)
            yield pack((preparation(matrix, weight), batch.select(["id", "label"]), totals))

    rows, carried, totals = zip(*gathered(selection.rows.map(task, PACKED)), strict=True)
    parts, labels = (column.cast(pa.string()).to_pandas() for column in pa.concat_batches(carried))
    classes, names = pd.factorize(labels, sort=True)
    is_test = _is_test(parts, split) if split else None
    sample = Sample(Rows.concatenate(rows), preparation.used, classes, list(names), is_test)
    if scale := preparation.count_scale:
        sample = sample._replace(totals=np.concatenate(totals), count_scale=scale)
    return sample, preparation.rows


def run_trials(
    spark: SparkSession,
    sample: Sample,
    design: Design,
    trials: Sequence[Sequence[Settings]],
    progress: Path,
) -> list[Outcome]:
    """Run each trial as a task. A finished one posts a line in the folder `progress`."""
    fetch = broadcast(spark, sample, sample.rows.values.nbytes)

    def trial(number: int) -> Batches:
        with threadpool_limits(task_threads()):
            yield from map(pack, run_trial(fetch(), design, trials[number], task_threads()))
        post(progress / str(number), "done")

    return list(gathered(Scan.of_tasks(spark, len(trials), pa.schema([]), trial).map(iter, PACKED)))


def _is_test(parts: pd.Series, column: str) -> np.ndarray:
    parts = parts.str.strip().str.lower()
    if len(other := parts[~parts.isin(["train", "test"])]):
        raise DnmError(f"Column '{column}' must hold train or test, not {other.iloc[0]!r}.")
    return (parts == "test").to_numpy()

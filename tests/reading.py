"""Reading a table as a run would."""

import tempfile
import uuid
from pathlib import Path

import numpy as np

from dnm_spark.settings import Settings
from dnm_spark.spark.io.inputs import find_source
from dnm_spark.spark.runtime.arrow import PACKED, gathered, pack
from dnm_spark.spark.runtime.cleanup import spark_work
from dnm_spark.tables.learning import chosen, learn_preparation


def read(spark, path, **settings):
    """The features' names, their values in id order, and the ids."""
    with spark_work(), tempfile.TemporaryDirectory() as scratch:
        given = Settings(**settings)
        source = find_source(spark, path, given.reading, Path(scratch, "fetched"))
        table = source.table(Path(scratch, "copy"))
        choice, derivation = chosen(table, given)
        every = Settings(features=choice.features)
        selection, learned = learn_preparation(table, choice, derivation, every)
        extractor = selection.extractor
        packed = selection.rows.map(
            lambda batches: (pack((extractor(b), b["id"].to_pylist())) for b in batches), PACKED
        )
        values, ids = zip(*gathered(packed), strict=True)
    ids = [one for some in ids for one in some]
    return learned.features, np.concatenate(values)[np.argsort(ids)], sorted(ids)


def only_for_spark(spark, folder):
    """A URI of the folder in Hadoop's view file system, for which Python has no driver."""
    name = uuid.uuid4().hex
    hadoop = spark.sparkContext._jsc.hadoopConfiguration()
    hadoop.set(f"fs.viewfs.mounttable.{name}.link./data", folder.as_uri())
    return f"viewfs://{name}/data"

"""What `.ci/standalone` checks from inside its cluster."""

import sys

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

from dnm_spark import SOM, Run, pipeline
from dnm_spark.autoencoder.ranks import joined
from dnm_spark.demo import digits
from dnm_spark.errors import DnmError
from dnm_spark.ml import SelfOrganizingMap
from dnm_spark.spark.runtime.arrow import PACKED, gathered, pack
from dnm_spark.spark.runtime.barrier import check_slots, rendezvous


def main(folder, placed, unshared):
    spark, run = SparkSession.builder.getOrCreate(), Run(folder)
    assert (run.metrics["workers"], run.metrics["horovod"]) == (3, True)
    assert run.metrics["homogeneity"] > 0.6
    som = SOM((40, 30)).fit(np.stack(pd.read_parquet(run.folder / "latent").latent))
    np.testing.assert_array_equal(run.model.codebook, som.codebook_)
    np.testing.assert_array_equal(pd.read_parquet(placed).neuron, som.labels_)

    def rank(_):
        import os

        with rendezvous(), joined(1) as ranks:
            hvd, total = ranks.horovod, ranks.sum(np.array([1 + ranks.rank]))
            place = hvd.local_rank(), hvd.local_size(), hvd.cross_rank(), hvd.cross_size()
            yield pack((os.environ["HOROVOD_HOSTNAME"], *place, int(total[0])))

    check_slots(spark, 4)
    found = sorted(gathered(spark.range(4, numPartitions=4).mapInArrow(rank, PACKED, barrier=True)))
    print("host, local rank and size, cross rank and size, sum:", *found, sep="\n")
    assert [(host, local) for host, local, *_ in found] == [
        (f"10.77.0.{host}", local) for host in (2, 3) for local in (0, 1)
    ]
    assert {(size, across, total) for _, _, size, _, across, total in found} == {(2, 2, 10)}
    assert sorted(cross for _, local, _, cross, *_ in found if local == 0) == [0, 1]

    try:
        pipeline.fit(digits(), unshared)
    except DnmError as error:
        assert "executors do not see" in str(error)  # noqa: PT017
    else:
        raise AssertionError("a folder that only the driver sees was accepted")
    frame = spark.createDataFrame(digits())
    model = SelfOrganizingMap(labelCol="digit", mapShape=(9, 9)).fit(frame)
    assert model.transform(frame).where("neuron IS NOT NULL").count() == 1797


if __name__ == "__main__":
    main(*sys.argv[1:])

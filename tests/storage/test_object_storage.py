import os
import shutil
import subprocess
import sys

import pytest

from tests.s3 import SECRET, s3_server

SCRIPT = """
import anndata, numpy as np, pandas as pd, pytest, s3fs
from astropy.table import Table
from dnm_spark import Run, pipeline
from dnm_spark.errors import DnmError
from dnm_spark.spark.runtime.session import own_session

rows, s3 = pd.read_parquet("in.parquet"), s3fs.S3FileSystem(use_listings_cache=False)
Table.from_pandas(rows).write("in.fits")
Table.from_pandas(rows).write("in.h5", path="rows")
rows.to_parquet("s3://bucket/table", partition_cols=["class"])
s3.put(["in.fits", "in.h5"], "bucket/")
with own_session(None, None):
    settings = {"map": "7x5", "id": "object id", "label": "class", "max_epochs": 3}
    pipeline.fit("s3://bucket/table", "s3://bucket/run", settings)
    with pytest.raises(DnmError, match="add --overwrite"):
        pipeline.fit("s3://bucket/table", "s3://bucket/run", settings)
    with pytest.raises(DnmError, match="does not exist"):
        pipeline.convert("s3://bucket/absent.csv", "s3://bucket/nothing")
    again = pipeline.Options(overwrite=True)
    pipeline.run_stage("map", "s3://bucket/table", "s3://bucket/run", {"map": "8x4"}, again)
    pipeline.assign("s3a://bucket/run", "s3a://bucket/in.h5", "s3://bucket/new")
pipeline.export("s3://bucket/run", "s3://bucket/all.csv", "s3://bucket/in.fits")
expected = Run("s3://bucket/run").assign(rows).neuron
for found in pd.read_parquet("s3://bucket/new"), pd.read_csv("s3://bucket/all.csv"):
    np.testing.assert_array_equal(found.neuron, expected)
s3.get("bucket/run", "run", recursive=True)
"""


@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's weed on the PATH")
def test_tables_and_runs_on_s3(blobs, tmp_path):
    (tmp_path / "server").mkdir()
    blobs.assign(**{"class": blobs["class"].str.strip("<b>/$_")}).to_parquet(
        tmp_path / "in.parquet"
    )
    with s3_server(tmp_path / "server") as variables:
        env = os.environ | variables | {"DNM_SPARK_LOG": "spark.log"}
        result = subprocess.run(
            [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=env, capture_output=True, text=True
        )
    assert result.returncode == 0, result.stderr[-4000:]
    parts = ".dnm-files.json assignments figures latent metrics.json model neurons.parquet"
    parts += " planes profiles.npz report.html"
    assert sorted(path.name for path in (tmp_path / "run").iterdir()) == parts.split()
    kept = [tmp_path / "spark.log", *filter(os.path.isfile, (tmp_path / "run").rglob("*"))]
    assert not any(SECRET.encode() in path.read_bytes() for path in kept)
    assert SECRET not in result.stdout + result.stderr

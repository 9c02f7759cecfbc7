"""A saved stage: Spark's `metadata/` beside a `model/` like that of a run folder.

Spark decides where a path leads, which need not be the driver's disk. Where Python cannot see
that place, the files go through Spark.
"""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReader
from pyspark.sql import SparkSession

from dnm_spark.errors import DnmError
from dnm_spark.spark.runtime.tasks import is_connect
from dnm_spark.storage import paths

_CHUNK_BYTES = 16 << 20  # Spark Connect refuses a row of over 128 MB


class StageWriter(DefaultParamsWriter):
    """Saves a stage's Params and, if it is fitted, what `save_model` writes to a folder."""

    def __init__(self, stage: Any, save_model: Callable[[Path], None] | None) -> None:
        super().__init__(stage)
        self._save_model = save_model

    def _handleOverwrite(self, path: str) -> None:
        if is_connect(self.sparkSession):
            from pyspark.ml.connect.readwrite import RemoteMLWriter

            RemoteMLWriter.handleOverwrite(path, True)
        else:
            super()._handleOverwrite(path)

    def saveImpl(self, path: str) -> None:
        super().saveImpl(path)  # refuses a path that is taken
        if self._save_model is None:
            return
        if _seen(path, "metadata"):
            self._save_model(paths.located(path) / "model")
            return
        with tempfile.TemporaryDirectory() as folder:
            self._save_model(Path(folder))
            for file in sorted(Path(folder).iterdir(), key=lambda file: file.suffix == ".json"):
                _upload(self.sparkSession, file, f"{path}/model/{file.name}")


class StageReader(MLReader):
    """Loads a fitted stage, from where it was saved or from a run folder."""

    def __init__(self, load_stage: Callable[[Path], Any]) -> None:
        super().__init__()
        self._load_stage = load_stage

    def load(self, path: str) -> Any:
        if seen := _seen(path, "model/model.json"):
            stage = self._load_stage(paths.located(path) / "model")
        else:
            with tempfile.TemporaryDirectory() as folder:
                _download(self.sparkSession, f"{path}/model", Path(folder))
                stage = self._load_stage(Path(folder))
        if not seen or _seen(path, "metadata"):  # a run folder has none
            metadata = DefaultParamsReader.loadMetadata(path, self._context)
            stage._resetUid(metadata["uid"])
            DefaultParamsReader.getAndSetParams(stage, metadata)
        return stage

    @property
    def _context(self) -> Any:
        """What Spark reads metadata through: the session, or before Spark 4 its SparkContext."""
        spark = self.sparkSession
        return spark.sparkContext if spark.version < "4" else spark


def _seen(path: str, name: str) -> bool:
    with suppress(DnmError, OSError):
        return (paths.located(path) / name).exists()
    return False


def _upload(spark: SparkSession, file: Path, target: str) -> None:
    if is_connect(spark):
        spark.copyFromLocalToFs(str(file), target)
        return
    context: Any = spark.sparkContext
    path = context._jvm.org.apache.hadoop.fs.Path
    system = path(target).getFileSystem(context._jsc.hadoopConfiguration())
    system.copyFromLocalFile(path(file.as_uri()), path(target))


def _download(spark: SparkSession, source: str, folder: Path) -> None:
    starts = f"explode(sequence(1, int(greatest(length, 1)), {_CHUNK_BYTES})) AS start"
    chunks = spark.read.load(source, "binaryFile").selectExpr("path", "content", starts)
    rows = chunks.selectExpr("path", "start", f"substring(content, start, {_CHUNK_BYTES})")
    for path, _, chunk in sorted(map(tuple, rows.collect())):
        with (folder / path.rpartition("/")[2]).open("ab") as file:
            file.write(chunk)

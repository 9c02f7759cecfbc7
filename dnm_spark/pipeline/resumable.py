"""What a run folder adds to the training sequence: stored rows, and checkpoints to resume from."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from dnm_spark.analysis.profiles import GroupMoments
from dnm_spark.errors import DnmError
from dnm_spark.formats.parts import write_file
from dnm_spark.model.checkpoints import Checkpoints, EpochCheckpoint
from dnm_spark.model.profiles import PLANES, load_moments, save_moments
from dnm_spark.model.row_order import note_order
from dnm_spark.model.trained import Model
from dnm_spark.pipeline.job import Job
from dnm_spark.pipeline.training import Record, Stages
from dnm_spark.settings import Settings
from dnm_spark.spark.io.sources import InputSource
from dnm_spark.spark.io.table import SparkTable, with_columns
from dnm_spark.spark.io.writing import write
from dnm_spark.spark.runtime.scan import Scan
from dnm_spark.spark.stages.encode import Latent, StoredLatent
from dnm_spark.spark.stages.filtering import FilteredTable
from dnm_spark.spark.stages.profiles import profile
from dnm_spark.storage import paths
from dnm_spark.tables.names import carried_names


class RunFolderStages(Stages):
    """Writes into the job's new results, and finds what it did not write itself in `folder`.

    The stages that read only `latent/` need no `source`.
    """

    def __init__(
        self,
        job: Job,
        source: InputSource | None,
        folder: Path,
        settings: Settings,
        earlier: Model | None,
    ) -> None:
        super().__init__(settings, job.options.device, job.reporter, earlier)
        self._job, self._source, self._folder, self._new = job, source, folder, job.work.new
        self._has_encoded = False

    def run(self, names: Sequence[str]) -> Model:
        """Run those of the stages that an interrupted job with the same inputs did not finish."""
        fingerprint, earlier = self._source.fingerprint if self._source else "", self._earlier
        start = earlier and (earlier.records, earlier.preparation)
        identity = None if fingerprint is None else (names, self._settings, fingerprint, start)
        self._checkpoints = Checkpoints(self._job.work.checkpoints, self._new, identity)
        done, model = self._checkpoints.finished(names)
        if self._checkpoints.discarded:
            self._reporter.info("An unfinished run had another input or settings; starting afresh.")
        if done:
            self._reporter.info(f"Resuming after the {names[done - 1]} stage.")
        if model := model or earlier:
            self.model = model
        for name in names[done:]:
            super().run([name])
            if name != names[-1]:
                self._checkpoints.finish(name, self.model)
        return self.model

    def prepare(self) -> Record:
        assert self._source
        record = super().prepare() | {"format": self._source.format}
        return record | ({"filtered_rows": self._n_filtered} if self._settings.where else {})

    def results(self) -> Record:
        measures = super().results()
        write_file(self.neurons, self._new / "neurons.parquet")
        if self.moments:
            save_moments(self._new, self.model, self.moments)
        return measures

    def _profile(self) -> GroupMoments | None:
        """Also write `planes/`. Without the table, keep what was measured on this same tree."""
        if self._source:
            rows, extractor = self._selection.values, self._selection.extractor
            if self._has_encoded and isinstance(self._latent, StoredLatent):  # so in the same order
                assert self._latent.matches
                every = self._selection.rows if self._settings.where else rows
                rows = with_columns(every, self._latent.matches)
            return profile(rows, extractor, self.model, self._new / PLANES)
        if moments := load_moments(self._folder, self.model):
            for name in paths.files_in(self._folder / PLANES):
                paths.write(self._new / PLANES / name, (self._folder / PLANES / name).read_bytes())
        else:
            self._reporter.info("Profiles, markers and planes need the table; give it as INPUT.")
        return moments

    @cached_property
    def _table(self) -> SparkTable:  # type: ignore[override]
        assert self._source
        return self._job.filtered(self._source.table(self._job.scratch()), self._settings)

    @property
    def _n_filtered(self) -> int:
        return self._table.n_filtered if isinstance(self._table, FilteredTable) else 0

    @cached_property
    def _latent(self) -> Latent:  # type: ignore[override]
        top = self._new if (self._new / "latent" / "_SUCCESS").exists() else self._folder
        return StoredLatent(
            self._job.spark, top / "latent", self.model.n_latent, self._job.scratch()
        )

    def _store_latent(self, vectors: Scan) -> None:
        assert self._source
        choice, expected = self._selection.choice, self.model.preparation.rows
        count = write(vectors.renamed(carried_names(choice)), self._new / "latent").rows
        note_order(self._new / "latent", self._source.ordered, choice)
        self._has_encoded = True
        if count - self._n_filtered != expected:
            raise DnmError(
                f"The table changed: it has {count:,} rows, and {expected:,} were prepared."
            )

    def _held(self, vectors: Scan) -> Latent:
        write(vectors, folder := self._job.scratch())
        return StoredLatent(self._job.spark, folder, self.model.n_latent)

    def _assignments_folder(self) -> Path:
        return self._new / "assignments"

    def _checkpoint(self, stage: str) -> EpochCheckpoint:
        return self._checkpoints.epoch(stage)

    def _progress_folder(self) -> Path:
        return self._job.scratch()

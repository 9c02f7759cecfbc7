"""Results as one file of a researcher's own kind, joined by id to the table that they are about."""

import importlib.util
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats import output
from dnm_spark.formats.files import FILE_COLUMN, Files
from dnm_spark.formats.matrix import unique
from dnm_spark.formats.parquet import ParquetFiles
from dnm_spark.formats.parts import concatenated, portable
from dnm_spark.formats.registry import CSV, FCS, PARQUET, Format
from dnm_spark.formats.request import Request
from dnm_spark.formats.sheet import Sheet
from dnm_spark.formats.spellings import partly_text
from dnm_spark.model.row_order import check_order, model_of
from dnm_spark.model.trained import Model
from dnm_spark.settings import Settings
from dnm_spark.storage import paths
from dnm_spark.storage.outputs import UNORDERED
from dnm_spark.storage.runfolder import check_apart, naming_a_full_disk
from dnm_spark.tables.arrays import as_matrix, holds_numbers, width_of
from dnm_spark.tables.columns import Finder
from dnm_spark.tables.joining import beside, findings, in_order_of
from dnm_spark.tables.layout import show_warnings

MAX_BYTES = 8 << 30  # of the results, and of the table


def export(
    results: str | Path,
    out: str | Path,
    table: str | Path | None = None,
    overwrite: bool = False,
    reading: Mapping[str, Any] | None = None,
) -> int:
    """Write results as one file, by themselves or joined to their table. No Spark is started.

    Parameters
    ----------
    results : str or Path
        A run, or the folder that `assign` or `lookup` wrote.
    out : str or Path
        A .parquet, .csv, .fits, .h5ad or .fcs file. Several FCS files get one each.
    table : str or Path, optional
        The table that was mapped. The file then has its rows and columns too.
    overwrite : bool
        Replace `out` if it exists.
    reading : dict, optional
        Any of the settings `format`, `part`, `transpose`, `compensate` and `annotations`.

    Returns
    -------
    int
        The number of rows.
    """
    folder, target = paths.located(results), paths.located(out)
    kind = re.sub(r"^fit$", "fits", target.suffix.lower()[1:])
    if kind not in (*output.WRITERS, "h5ad", "fcs"):
        raise DnmError(f"{out} must end in .parquet, .csv, .fits, .h5ad or .fcs.")
    if (library := {"fits": "astropy", "h5ad": "anndata"}.get(kind)) and not (
        importlib.util.find_spec(library)
    ):
        raise DnmError(f"Writing {kind} files needs `pip install {library}`.")
    check_apart(target)
    own = next((folder / n for n in ("assignments", "rows") if (folder / n).exists()), folder)
    model = None if table is None else model_of(own)
    files = None if table is None else _files(paths.located(table), reading or {}, model)
    if kind == "h5ad" and not (files and files.form.file_is_sample):
        raise DnmError("An .h5ad export needs the cells' matrix as --table; or export a .csv.")
    if kind == "fcs" and not (files and files.form is FCS and not files.transposes):
        raise DnmError("An .fcs export is a copy of the FCS files given as --table.")
    targets = _one_each(target, files) if files and kind == "fcs" else [target]
    for each in targets:
        if files and str(paths.absolute(each)) in map(str, files.paths):
            raise DnmError(f"{each} is the table itself; export to a copy.")
        if each.exists() and not overwrite:
            raise DnmError(f"{each} exists; add --overwrite to replace it.")

    if files and any((place / UNORDERED).exists() for place in (own, folder / "latent")):
        raise DnmError(
            f"{results} came from a table with no lasting order, so its row_id is no position in "
            f"{table}; map the files themselves, or give the table an id."
        )
    rows = _whole(_every(ParquetFiles.written(own)))
    if files and "neuron" not in rows.column_names:
        raise DnmError(f"{results} holds no rows on a map, so there is nothing to join to {table}.")
    with naming_a_full_disk(target):
        files, sheet = _with_sheet(files, model) if files else (None, None)
        if files and kind == "h5ad":
            return _into_anndata(rows, model, folder, files, sheet, target)
        if files:
            source = _read(files, rows.column_names[0])
            show_warnings(source.schema)
            source = next(_annotated([source], sheet))
            check = partial(check_order, model, _as_mapped(files, source, model))
            rows = in_order_of(source, rows, _by_position(model), check)
            if kind == "fcs":
                return _into_fcs(rows, files, targets)
            rows = beside(source, rows)
        with paths.creating(target) as file:
            output.WRITERS[kind](rows, file)
    return len(rows)


def _one_each(target: Path, files: Files) -> list[Path]:
    """Where each FCS file's copy goes: for several, `OUT_NAME.fcs`."""
    if len(files.sizes) == 1:
        return [target]
    stems = unique(name.rpartition(".")[0].replace("/", "_") for name in files.sizes)
    return [target.with_name(f"{target.stem}_{stem}{target.suffix}") for stem in stems]


def _with_sheet(files: Files, model: Model | None) -> tuple[Files, Sheet | None]:
    """The annotations that were asked for, or else those that the model's batches came from."""
    name = files.settings.annotations
    own = model and model.settings.batch and model.settings.annotations
    if not name and own and paths.located(own).exists():
        name = own
    sheet, files = Sheet.read(name).for_input(files) if name else (None, files)
    return files, sheet


def _annotated(tables: Iterable[pa.Table], sheet: Sheet | None) -> Iterator[pa.Table]:
    matched = None
    for table in tables:
        matched = matched or (sheet and sheet.for_table(table.schema))
        yield matched.beside(table) if matched else table


def _into_fcs(rows: pa.Table, files: Files, targets: list[Path]) -> int:
    """Write a copy of each FCS file with its events' results as further channels."""
    from dnm_spark.formats.fcs import write_copy

    numbers = {n: x for n, x in findings(rows).items() if holds_numbers(x.type)}
    channels = {
        f"dnm_{n}": x.cast(pa.float32(), safe=False).fill_null(-1) for n, x in numbers.items()
    }
    left = pa.table(channels)
    for source, target in zip(files.paths, targets, strict=True):
        with paths.creating(target) as file:
            left = left[write_copy(source, Request(files.settings), left, file) :]
    return len(rows)


def _by_position(model: Model | None) -> bool | None:
    return None if model is None else not model.preparation.choice.id


def _files(table: Path, reading: Mapping[str, Any], model: Model | None) -> Files:
    files = Files.at(table, Settings().changed(reading))
    same = model.reading(files.form.name) if model else {}
    return replace(files, settings=Settings().changed(same | dict(reading)))


def _every(files: ParquetFiles, schema: pa.Schema | None = None) -> Iterable[pa.Table]:
    schema = schema or files.schema
    columns = {name: name for name in schema.names}
    batches = files.batches(columns, 2**16)
    return (pa.table(batch).replace_schema_metadata(schema.metadata) for batch in batches)


def _is_plain(files: Files, form: Format) -> bool:
    return files.form is form and not files.transposes


def _read(files: Files, id_name: str) -> pa.Table:
    """Every column of the table, with the types that `dnm convert` would give them."""
    if _is_plain(files, PARQUET):
        return _whole(_every(ParquetFiles(files.paths, files.top, FILE_COLUMN * files.names_files)))
    if not files.form.module:
        raise DnmError(f"Only Spark reads {files.form.name}; `dnm convert` the table first.")
    if not _is_plain(files, CSV):
        return _whole(files.every_table())
    # As a job read it, an id in a text file is not rounded to a real.
    text = (id_name,) if Finder(files.head().column_names).has(id_name) else ()
    tables = _held(files.every_table(text=text))
    if verbatim := partly_text([table.schema for table in tables]):
        del tables  # before the second copy is read
        return _whole(files.every_table(text=text, verbatim=verbatim))
    return _whole(tables)


def _as_mapped(files: Files, whole: pa.Table, model: Model | None) -> Iterator[pa.Table]:
    """The model's columns as a job reads them, which is not always as `whole` holds them."""
    if not model or not (_is_plain(files, PARQUET) or _is_plain(files, CSV)):
        yield whole
        return
    if files.form is PARQUET:  # a feature can be a field within a column
        parquet = ParquetFiles(files.paths, files.top)
        tables = _every(parquet, parquet.choosable)
    else:  # 007 is a number in a feature, and text elsewhere
        choice = model.preparation.match(dict.fromkeys(whole.column_names, True))
        own = Finder(files.schema().names)
        columns = tuple(name for name in choice.read if own.has(name))
        text = tuple(set(columns) - {*choice.numeric, *choice.counted})
        tables = filter(len, files.every_table(columns=columns, text=text))
    batch, done = model.preparation.choice.batch, 0
    for table in tables:  # the batch may come from a sample sheet
        if batch in whole.column_names and batch not in table.column_names:
            table = table.append_column(batch, whole[batch][done : done + len(table)])
        done += len(table)
        yield table


def _whole(tables: Iterable[pa.Table]) -> pa.Table:
    return concatenated(_held(tables), "the table")


def _held(tables: Iterable[pa.Table]) -> list[pa.Table]:
    """The tables in memory, unless they are too large for one file."""
    held, size = [], 0
    for table in tables:
        held.append(portable(table))
        if (size := size + table.nbytes) > MAX_BYTES:
            raise DnmError(
                f"One file takes at most {MAX_BYTES >> 30} GB; join the Parquet folders in Spark."
            )
    if not held:
        raise DnmError("The table has no rows.")
    return held


def _into_anndata(
    rows: pa.Table,
    model: Model | None,
    folder: Path,
    files: Files,
    sheet: Sheet | None,
    target: Path,
) -> int:
    """Write a copy of an .h5ad file with the results in it, and return the number of rows.

    Only `obs` and `obsm` are touched, so the matrix is never loaded whole. Other formats, and
    several files, are first written as one .h5ad file.
    """
    from dnm_spark.formats import h5ad

    by_position = _by_position(model)
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy.h5ad")
        if files.form.name == "h5ad" and len(files.paths) == 1:
            with files.paths[0].open("rb") as old, copy.open("wb") as new:
                shutil.copyfileobj(old, new)
            tables = _annotated(files.every_table(), sheet)
        else:
            h5ad.write(whole := next(_annotated([_whole(files.every_table())], sheet)), copy)
            tables = iter([whole])
        with h5ad.annotating(copy) as (about, obs, obsm):
            check = partial(check_order, model, tables)
            own = in_order_of(about, rows, by_position, check)
            for name, column in findings(own).items():
                obs[f"dnm_{name}"] = _for_obs(name, column.to_pandas())
            obsm["X_dnm"] = np.column_stack([own["map_col"], own["map_row"]]).astype(np.float32)
            if (folder / "latent").exists():
                latent = _whole(_every(ParquetFiles.written(folder / "latent")))
                latent = in_order_of(about, latent, by_position, lambda _: None)  # checked above
                vectors = latent["latent"].combine_chunks()
                width = width_of("latent", [vectors]) or 1
                obsm["X_dnm_latent"] = as_matrix(vectors, "latent", width)
        with copy.open("rb") as old, paths.creating(target) as new:
            shutil.copyfileobj(old, new)
    return len(own)


def _for_obs(name: str, values: pd.Series) -> Any:
    """Convert a column for `obs`. Scanpy groups and colours only by categories of text."""
    whole = values.astype("Int32") if name in ("neuron", "map_row", "map_col", "cluster") else None
    if whole is not None and name == "cluster":
        return whole.astype("category").cat.rename_categories(str).array
    if whole is not None:
        return whole.array if whole.hasnans else whole.to_numpy(np.int32)
    if values.dtype.kind == "O":  # which includes text
        categories = pd.Index(sorted(values.dropna().map(str).unique()), object)
        return pd.Categorical(values.map(str, "ignore"), categories)
    return values.to_numpy()
